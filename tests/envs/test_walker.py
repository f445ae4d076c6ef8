import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.box2d.bipedal_walker import BipedalWalkerHeuristics

import rltrain.envs  # noqa: F401
from rltrain.base.errors import ConfigError
from rltrain.envs.walker import BALL_COLOR, FreshWorld, Walker, WalkerBalls

REST = np.zeros(4, dtype=np.float32)
FEET, LIDAR = [8, 13], slice(14, 24)


def play(env, seed, steps=120):
    """An episode of random actions, a row a step: observation, reward, terminated."""
    rows = [[*env.reset(seed=seed)[0], 0, 0]]
    for action in np.random.default_rng(seed).uniform(-1, 1, (steps, 4)).astype(np.float32):
        obs, reward, terminated, _, _ = env.step(action)
        rows.append([*obs, reward, terminated])
        if terminated:
            break
    return np.array(rows, dtype=np.float64)


def touches_ball(env, body):
    return any(edge.contact.touching and edge.other in env.balls for edge in body.contacts)


@pytest.mark.parametrize(
    ("make_used", "original"),
    [
        (lambda: gym.make("rltrain/Walker-v0"), "BipedalWalker-v3"),
        (lambda: FreshWorld(gym.make("BipedalWalker-v3")), "BipedalWalker-v3"),
        (lambda: FreshWorld(gym.make("BipedalWalkerHardcore-v3")), "BipedalWalkerHardcore-v3"),
    ],
)
def test_every_episode_is_that_of_a_new_bipedal_walker(make_used, original):
    used = make_used()
    for seed in range(5):
        np.testing.assert_array_equal(play(used, seed), play(gym.make(original), seed))


def test_a_walk_over_the_hills_is_the_originals_bit_for_bit():
    ours, original, gait = Walker(), gym.make("BipedalWalker-v3"), BipedalWalkerHeuristics()
    obs, _ = ours.reset(seed=3)
    original.reset(seed=3)
    for _ in range(1200):
        action = gait.step_heuristic(obs).astype(np.float32)
        obs, reward, terminated, _, info = ours.step(action)
        expected = original.step(action)
        assert (obs.tolist(), reward, terminated) == (expected[0].tolist(), *expected[1:3])
        if terminated:
            break
    assert info["distance"] > 15  # past the flat start


def test_episodes_with_balls_depend_on_seed_and_actions_alone():
    used = WalkerBalls(ball_every=7, ball_lifetime=30)
    for seed in range(4):
        np.testing.assert_array_equal(play(used, seed), play(Walker(ball_every=7, ball_lifetime=30), seed))


def test_fresh_world_refuses_other_envs():
    with pytest.raises(TypeError, match="CartPole"):
        FreshWorld(gym.make("CartPole-v1"))


def test_info_follows_the_hull_until_it_falls():
    env = Walker()
    env.reset(seed=0)
    start = x = env.hull.position.x
    for _ in range(300):
        _, reward, terminated, _, info = env.step(REST)
        before, x = x, env.hull.position.x
        assert info == pytest.approx({"distance": x - start, "speed": (x - before) * 50, "fell": terminated})
        if terminated:
            break
    assert info["fell"] and reward == -100
    assert [type(value) for value in info.values()] == [float, float, bool]


def test_balls_change_nothing_until_one_is_thrown():
    plain, pelted = play(Walker(), 1), play(WalkerBalls(ball_every=10), 1)
    np.testing.assert_array_equal(plain[:10], pelted[:10])
    assert not np.array_equal(plain[:45], pelted[:45])


@pytest.mark.parametrize("seed", range(4))
def test_a_ball_hits_the_hull_and_is_no_fall(seed):
    env = Walker(ball_every=10, ball_speed=12)
    env.reset(seed=seed)
    hit = False
    for _ in range(30):
        assert not env.step(REST)[2]
        hit |= touches_ball(env, env.hull)
    assert hit


def test_a_ball_is_no_foothold_and_no_lidar_echo():
    env = Walker(ball_every=1, ball_lifetime=5)
    env.reset(seed=0)
    env.world.gravity = (0, 0)
    for body in (env.hull, *env.legs):
        body.position += (0, 1)
    for _ in range(3):
        obs = env.step(REST)[0]
    assert not obs[FEET].any()

    foot, ball = env.legs[1], env.balls[-1]
    ball.position, ball.linearVelocity = foot.position, (0, 0)
    next_obs = env.step(REST)[0]
    assert touches_ball(env, foot)
    assert not next_obs[FEET].any()
    np.testing.assert_allclose(next_obs[LIDAR], obs[LIDAR], atol=0.05)


def test_old_balls_are_removed():
    env = Walker(ball_every=4, ball_lifetime=12, ball_radius=[0.05, 0.06])
    env.reset(seed=0)
    bodies = env.world.bodyCount
    for _ in range(40):
        env.step(REST)
    assert env.world.bodyCount == bodies + 3
    assert all(0.05 <= ball.fixtures[0].shape.radius <= 0.06 for ball in env.balls)


def test_balls_are_drawn():
    env = gym.make("rltrain/WalkerBalls-v0", ball_every=5, render_mode="rgb_array")
    env.reset(seed=0)
    assert not (env.render() == BALL_COLOR).all(axis=-1).any()
    for _ in range(15):
        env.step(REST)
    assert (env.render() == BALL_COLOR).all(axis=-1).sum() > 20


@pytest.mark.parametrize("walker", [Walker, WalkerBalls])
def test_a_pickled_copy_keeps_its_settings(walker):
    copy = pickle.loads(pickle.dumps(walker(ball_every=3, ball_speed=5)))
    assert (copy.ball_every, copy.ball_speed) == (3, (5, 5))


@pytest.mark.parametrize(
    ("key", "value"),
    [("ball_every", 0), ("ball_lifetime", 1.5), ("ball_radius", [0.3, 0.1]), ("ball_speed", "fast")],
)
def test_bad_ball_settings_are_named(key, value):
    with pytest.raises(ConfigError, match=key):
        Walker(**{key: value})
