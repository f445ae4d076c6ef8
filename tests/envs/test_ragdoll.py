import math

import numpy as np
import pytest

from rltrain.base.errors import ConfigError
from rltrain.envs.ragdoll import Ragdoll
from rltrain.envs.ragdoll.scene import FLIGHT

REST = np.zeros(14)
EVERYTHING = {"start": "fallen", "ball_every": 7, "rough": True, "grips": True}


def play(env, seed, steps=60):
    """Random actions. Yields each step's result."""
    env.reset(seed=seed)
    for action in np.random.default_rng(seed).uniform(-1, 1, (steps, *env.action_space.shape)):
        yield env.step(action)


def test_it_stands_with_a_persons_size_and_mass():
    env = Ragdoll()
    obs, info = env.reset(seed=0)
    assert (len(env.bodies), len(env.humanoid.motors)) == (16, 14) and obs in env.observation_space
    assert sum(body.mass for body in env.bodies.values()) == pytest.approx(73.8, abs=0.05)
    assert info["head_height"] == pytest.approx(1.76, abs=0.02)
    assert all(env.step(REST)[4]["head_height"] > 1.7 for _ in range(10))


def test_joints_hold_within_10_mm():
    env = Ragdoll(start="fallen")
    gaps = [
        (joint.anchorA - joint.anchorB).length
        for seed in (0, 10, 20)  # the last two strain it most, of thirty
        for _ in play(env, seed, 450)
        for joint in env.humanoid.joints
    ]
    assert 0 < max(gaps) < 0.01


def test_a_fall_ends_only_an_episode_that_began_standing():
    *_, info = next(result for result in play(Ragdoll(), 0, 200) if result[2])
    assert 0.5 < info["head_height"] < 1
    fallen = Ragdoll(start="fallen")
    assert fallen.reset(seed=0)[1]["head_height"] < 0.5
    assert not any(result[2] for result in play(fallen, 0))


def test_an_episode_depends_on_its_seed_and_actions_alone():
    used = Ragdoll(**EVERYTHING)
    episodes = [[obs.tolist() for obs, *_ in play(used, seed)] for seed in (1, 2, 1)]
    assert episodes[0] == episodes[2] != episodes[1]


@pytest.mark.parametrize(("steps", "gaits"), [(4, [-3, 0, 3]), (12, [3, 0, -3])])
def test_ducking_never_pays_more_than_the_wrong_foot_ahead(steps, gaits):
    env = Ragdoll()
    env.reset(seed=0)
    env.clock, env.steps = 0, steps
    for head, wanted in ((1.6, gaits), (1.2, [-3, -3, -3])):
        infos = [{"head_height": head, "feet_apart": lead} for lead in (-0.5, 0, 0.5)]
        assert [env._gait_terms(0, REST, info)["gait"] for info in infos] == pytest.approx(wanted)


def test_the_reward_by_hand():
    env = Ragdoll()
    env.reset(seed=0)
    env.clock, env.steps = 1, 3  # a quarter of a stride: the left foot should lead
    env.bodies["head"].position, env.bodies["pelvis"].position = (0, 1.4), (0, 0.45)
    terms = env._gait_terms(0.1, np.full(14, 0.5), {"head_height": 1.4, "feet_apart": -0.15})
    height = (0.875 + 0.5) / 2
    assert terms == pytest.approx({"height": height, "speed": 0.6, "gait": -2.25, "effort": -0.05})
    _, reward, _, _, info = env.step(REST)
    assert reward == pytest.approx(sum(value for name, value in info.items() if name.startswith("reward_")))

    classic = Ragdoll(reward="classic")
    classic.reset(seed=0)
    assert classic.step(REST)[1] == pytest.approx((500 * 1.71 + 40) / 3, abs=3)


@pytest.mark.parametrize("seed", range(4))
def test_a_ball_arrives_at_the_chest(seed):
    env = Ragdoll()
    env.reset(seed=seed)
    env.balls.throw(env.bodies["chest"], env.np_random)
    (ball,) = env.balls.bodies
    arrival = ball.position + FLIGHT * ball.linearVelocity + FLIGHT**2 / 2 * env.world.gravity
    assert math.dist(arrival, env.bodies["chest"].position) < 0.01 < 1 < abs(ball.position.x)


def test_a_grip_holds_only_what_touches_the_ground_and_lets_go():
    env = Ragdoll(grips=True)
    env.reset(seed=0)
    for _ in range(5):
        env.step(np.r_[REST, np.ones(4)])
    assert set(env.grips) == {"left foot", "right foot"} and env.world.jointCount == 17
    env.step(np.r_[REST, -np.ones(4)])
    assert env.world.jointCount == 15


def test_rough_ground_starts_flat_and_grows_uneven():
    env = Ragdoll(rough=True)
    env.reset(seed=0)
    near, far = (np.abs(env.ground.height(np.arange(x, x + 20))).max() for x in (0, 100))
    assert env.ground.height(1) == 0 < near < 0.1 and 0.3 < far <= 0.5


def test_it_is_drawn():
    env = Ragdoll("rgb_array", **EVERYTHING)
    frames = [env.render() for _ in play(env, 0, 2)]
    assert frames[0].shape == (288, 480, 3) and (frames[0] != frames[1]).any()


@pytest.mark.parametrize(
    "kwargs", [{"start": "sitting"}, {"ball_every": 0}, {"rough": "no"}, {"motor_speed": 0}]
)
def test_a_bad_option_is_named(kwargs):
    with pytest.raises(ConfigError, match=f"{next(iter(kwargs))} must be"):
        Ragdoll(**kwargs)
