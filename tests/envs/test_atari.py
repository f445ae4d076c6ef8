import sys

import gymnasium as gym
import numpy as np
import pytest

import rltrain.envs  # noqa: F401
from rltrain.base.errors import ConfigError
from rltrain.envs.atari import Atari, _rom_name

ale_py = pytest.importorskip("ale_py")


def play(env, seed, steps=1000):
    """A game of random actions: its frames, rewards and lives."""
    frame, info = env.reset(seed=seed)
    frames, rewards, lives = [frame], [], [info["lives"]]
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=steps):
        frame, reward, terminated, truncated, info = env.step(action)
        frames.append(frame)
        rewards.append(reward)
        lives.append(info["lives"])
        if terminated or truncated:
            break
    return np.array(frames), rewards, lives


def test_episodes_depend_on_seed_and_actions_alone():
    used = Atari("breakout", sticky_actions=0.25)
    play(used, 1)  # to the game's end
    play(used, 2, steps=30)  # and one left half-way
    seed = 2**63 + 5  # more than ALE itself takes
    np.testing.assert_equal(play(used, seed), play(Atari("breakout", sticky_actions=0.25), seed))


def test_an_episode_is_a_whole_game_and_ends_on_its_own_frame():
    env = Atari("breakout")
    frames, rewards, lives = play(env, 0)
    assert frames.shape[1:] == (1, 84, 84) and frames.dtype == np.uint8
    assert list(dict.fromkeys(lives)) == [5, 4, 3, 2, 1, 0]
    assert {type(count) for count in lives} == {int}
    assert sum(rewards) > 0
    bricks = frames[:, 0, 23:37].sum(axis=(1, 2))
    assert bricks[-1] < bricks[0]  # a new game would have them all again
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_rewards_are_those_of_the_bare_emulator_four_frames_at_a_time():
    ale = ale_py.ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(ale_py.roms.get_rom_path("space_invaders"))
    ale.reset_game()
    buttons = ale.getMinimalActionSet()
    actions = np.random.default_rng(0).integers(len(buttons), size=200)
    expected = [sum(ale.act(buttons[action]) for _ in range(4)) for action in actions]

    _, rewards, _ = play(Atari("SpaceInvaders", noop_max=0, fire_on_reset=False), 0, steps=200)
    assert rewards == expected
    assert max(rewards) > 1


@pytest.mark.parametrize("fire_on_reset", [True, False])
def test_fire_on_reset_serves_the_ball(fire_on_reset):
    env = Atari("breakout", fire_on_reset=fire_on_reset)
    env.reset(seed=0)
    lives = [env.step(0)[4]["lives"] for _ in range(60)]
    assert lives[-1] == (4 if fire_on_reset else 5)


def test_the_time_limit_truncates():
    assert gym.spec("rltrain/Atari-v0").max_episode_steps == 27_000
    env = gym.make("rltrain/Atari-v0", game="pong", max_episode_steps=3)
    env.reset(seed=0)
    assert [env.step(0)[2:4] for _ in range(3)] == [(False, False), (False, False), (False, True)]


def test_the_colour_screen_shows_the_game_being_played():
    env = Atari("breakout", sticky_actions=0.25, render_mode="rgb_array")
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=80):
        frame, screen = env.step(action)[0][0], env.render()
        paddle_in_frame = np.median(np.flatnonzero(frame[76, 5:-5] > 50)) + 5
        paddle_on_screen = np.median(np.flatnonzero(screen[191, 9:-9, 0] > 50)) + 9
        assert paddle_in_frame / 84 == pytest.approx(paddle_on_screen / 160, abs=0.02)
    assert screen.shape == (210, 160, 3)
    assert (screen[..., 0] != screen[..., 2]).any()


@pytest.mark.parametrize(
    "game",
    [
        "space_invaders",
        "SpaceInvaders",
        "Space Invaders",
        "ALE/SpaceInvaders-v5",
        "SpaceInvadersNoFrameskip-v4",
    ],
)
def test_any_usual_spelling_names_a_game(game):
    assert _rom_name(ale_py, game) == "space_invaders"


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"game": "SpaceInvader"}, "Did you mean space_invaders"),
        ({"game": "warlords"}, "cannot play"),
        ({"sticky_actions": True}, "probability"),
        ({"noop_max": -1}, "noop_max"),
        ({"frame_skip": 0}, "frame_skip"),
    ],
)
def test_mistakes_are_explained(kwargs, message):
    with pytest.raises(ConfigError, match=message):
        Atari(**kwargs)


def test_it_is_quiet_and_refuses_an_unknown_action(capfd):
    env = Atari()
    env.reset(seed=0)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(ValueError, match="Discrete"):
        env.step(6)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(ConfigError, match="atari extra"):
        Atari()
