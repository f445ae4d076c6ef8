"""What the collector and the loop make of an env's steps, and what they log."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from rltrain.training.loop import Loop
from tests.support import TINY, parts_of


class Script(gym.Env):
    """Observes its step count, and pays these rewards in an episode that is cut off."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Box(-1, 1, (1,))
    rewards = (4, -1, -100, 9)

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        obs = np.full(1, self.time, np.float32)
        return obs, self.rewards[self.time - 1], False, self.time == 4, {"time": self.time}


class Pair(gym.Env):
    """A team whose second member decides at every other step. Each has its own pay and mask."""

    observation_space, action_space = gym.spaces.Box(0, 99, (2, 2)), gym.spaces.MultiDiscrete([3, 3])

    def reset(self, seed=None, options=None):
        self.time = -1
        obs, *_, info = self.step([0, 2])
        return obs, info

    def step(self, action):
        assert action[0] != 2 and action[1] != 0
        self.time += 1
        info = {"reward": [1, 8], "active": [True, self.time % 2 == 0], "action_mask": [[1, 1, 0], [0, 1, 1]]}
        return np.array([[0, self.time], [1, self.time]], np.float32), 100, False, self.time == 4, info


def run(*overrides, env=Script):
    """The buffer, and each epoch's metrics."""
    loop = Loop(parts_of(TINY, "agent.n_step=1 agent.gamma=0.5 eval.episodes=0", *overrides, env=env))
    epochs, no = [], lambda: None
    observer = SimpleNamespace(
        stopping=no,
        out_of_time=no,
        too_late_to_evaluate=no,
        before_cycle=no,
        after_cycle=no,
        save=no,
        after_epoch=epochs.append,
    )
    loop.run(observer, threaded=False)
    return loop.buffer.ring.columns, epochs


def test_rewards_are_floored_capped_then_scaled_and_scores_are_not():
    columns, epochs = run("agent=ddpg env.reward_min=-5 env.reward_max=8 env.reward_scale=0.5")
    assert columns["reward"][:4].tolist() == [2, -0.5, -2.5, 4]
    assert (epochs[0]["train/return"], epochs[0]["train/reward"], epochs[0]["info/time"]) == (-88, -22, 2.5)


def test_a_failure_reward_terminates_the_episode():
    columns, epochs = run("agent=ddpg env.failure_reward=-1")
    assert columns["obs"][:4, 0].tolist() == [0, 1, 0, 1]
    assert columns["discount"][:4].tolist() == [0.5, 0, 0.5, 0]
    assert epochs[0]["train/episode_length"] == 2


@pytest.mark.parametrize("overlap", [False, True])
def test_in_a_warm_up_longer_than_the_buffer_sigma_adapts_and_delta_waits(overlap):
    _, epochs = run(
        f"agent=ddpg train.epochs=4 train.warmup_steps=96 buffer.capacity=10 train.overlap={overlap}",
        "noise.sigma=0.1 noise.sigma_factor=1.01 noise.delta=8 noise.delta_decay=0.5",
    )
    assert [{"loss/actor", "loss/critic"} <= epoch.keys() for epoch in epochs] == [False, False, True, True]
    assert [epoch["noise/delta"] for epoch in epochs] == [8, 8, 8, 4]
    # The very first cycle has nothing to measure on.
    assert [epoch["noise/sigma"] for epoch in epochs] == pytest.approx(0.1 * 1.01 ** np.array([2, 5, 8, 11]))
    assert all(0 < epoch["noise/distance"] < 2 for epoch in epochs)


def test_random_steps_count_as_exploratory():
    columns, _ = run("agent=cacla train.random_steps=20 noise.epsilon_start=0 noise.epsilon_end=0")
    assert columns["exploratory"][:96].tolist() == [True] * 20 + [False] * 76


def test_a_teams_members_share_a_buffer_with_their_own_rewards_masks_and_waits():
    columns, epochs = run("agent=dqn env.team=true env.action_mask=true train.random_steps=8", env=Pair)
    names = ("obs", "reward", "next_obs", "discount", "next_mask")
    rows = sorted(zip(*(columns[name][:6].tolist() for name in names), strict=True))
    assert rows == [
        *(([0, time], 1, [0, time + 1], 0.5, [True, True, False]) for time in range(4)),
        *(([1, time], 12, [1, time + 2], 0.25, [False, True, True]) for time in (0, 2)),
    ]
    assert epochs[0]["train/return"] == 400
