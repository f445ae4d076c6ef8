"""The units of an env's rewards and observations do not matter."""

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml

import rltrain
from rltrain.agents.returns import RewardScale
from rltrain.base.spec import Batch
from rltrain.config.arguments import CONF
from tests.rigs import transition
from tests.support import parts_of, rows_of, train

pytestmark = pytest.mark.usefixtures("workdir")


def slide(discrete, reward=1.0, scale=1.0, shift=0.0, offset=0.0, edge=1.5):
    class Slide(gym.Env):
        """A point that is paid for being near zero."""

        observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
        action_space = gym.spaces.Discrete(3) if discrete else gym.spaces.Box(-1, 1, (1,))

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.x = self.np_random.uniform(-1, 1)
            return self.seen(), {}

        def step(self, action):
            self.x += 0.3 * (action - 1 if discrete else float(action[0]))
            return self.seen(), offset - reward * abs(self.x), abs(self.x) > edge, False, {}

        def seen(self):
            return np.array([scale * self.x + shift], np.float32)

    return Slide


def run_on(env, *overrides):
    return train("env.max_episode_steps=10 train.warmup_steps=32 train.random_steps=32", *overrides, env=env)


@pytest.mark.parametrize(
    ("agent", "discrete"),
    [("auto", False), ("ddpg", False), ("sac", False), ("dqn", True), ("cacla", False)],
)
def test_other_units_give_the_same_run_with_values_in_those_units(agent, discrete):
    def outcome(reward, scale, shift):
        run = run_on(slide(discrete, reward, scale, shift), f"agent={agent}")
        policy, obs = rltrain.load_policy(run, "last"), np.float32([0.5 * scale + shift])
        row, action = rows_of(run)[-1], policy(obs)
        values = [row["train/return"], row["eval/return"]]
        values += [] if agent == "cacla" else [row["train/q"], policy.q(obs, action)]
        return [row["loss/critic"], *np.ravel(action), *np.divide(values, reward)]

    assert outcome(1e6, 1e-4, 0) == pytest.approx(outcome(1e-6, 1e3, 5e4), rel=0.01, abs=1e-5)


def test_a_large_constant_in_the_reward_only_adds_its_worth_to_autos_values():
    def outcome(offset):
        run = run_on(slide(False, offset=offset, edge=99), "agent=auto agent.gamma=0.9")
        policy, obs = rltrain.load_policy(run, "last"), np.float32([0.5])
        values = [rows_of(run)[-1]["train/q"], policy.q(obs, policy(obs))]
        return [rows_of(run)[-1]["loss/critic"], *policy(obs), *np.subtract(values, offset / (1 - 0.9))]

    assert outcome(100) == pytest.approx(outcome(-3000), abs=0.02)


def test_an_ending_puts_the_constant_back(capsys):
    agent = parts_of("agent=auto", env=slide(False)).agent
    agent.reward_offset.offset.fill_(7)
    ages = {"age": torch.zeros(3), "next_age": torch.tensor([1.0, 2, 2])}
    batch = Batch(None, None, None, None, torch.tensor([0.5, 0.25, 0]), None, None, **ages)
    assert agent.reward_offset.within(batch, gamma=0.5).tolist() == [7, 10.5, 10.5]
    agent.note_endings(transition(end="terminated", states=1, next_state=0))
    assert agent.reward_offset.offset == 0
    run_on(slide(False, offset=1e3, edge=0.5), "agent=auto")
    assert "The reward is nearly constant" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:Rewards are far smaller")
@pytest.mark.parametrize(("reward", "unit"), [(8000, 4000), (20, 1000), (1, 0.5)])
def test_an_inherited_unit_stays_unless_rewards_are_larger_or_far_smaller(reward, unit):
    scale = RewardScale(value_range=2)
    scale.largest.fill_(2000)
    scale.inherit()
    scale.add(np.zeros(1), transition(reward=reward), gamma=0.5)
    scale.fit()
    assert scale.unit == unit


def test_the_unit_follows_the_largest_discounted_sum_across_time_limits_but_not_endings():
    scale, sums, units = RewardScale(value_range=2), np.zeros(1), []
    for reward, end in [(0, None), (-4, "truncated"), (-4, "terminated"), (-4, None), (10, None)]:
        scale.add(sums, transition(reward=reward, end=end), gamma=0.5)
        scale.fit()
        units.append(scale.unit.item())
    assert units == [1, 2, 3, 3, 4]


def test_init_from_a_run_on_raw_rewards_keeps_them_raw():
    env = slide(False, reward=1e3)
    source = run_on(env, "agent=sac agent.scale_rewards=false")
    run = run_on(env, f"agent=sac init_from={source}")
    assert rltrain.load_policy(run, "last").agent.reward_unit == 1


def test_init_from_a_run_on_scaled_rewards_needs_them_scaled():
    env = slide(False, reward=1e3)
    source = run_on(env, "agent=sac")
    with pytest.raises(rltrain.ConfigError, match=r"Set agent\.scale_rewards=true"):
        run_on(env, f"agent=sac agent.scale_rewards=false init_from={source}")


def test_presets_that_were_tuned_on_raw_rewards_keep_them():
    scaled = {*(CONF / "preset").glob("ppo*"), CONF / "preset/ddpg_ragdoll.yaml", CONF / "preset/none.yaml"}
    for file in {*(CONF / "preset").glob("*.yaml")} - scaled:
        preset = yaml.safe_load(file.read_text())
        keeps = {"scale_by": "horizon"} if "cacla" in file.name else {"scale_rewards": False}
        assert "defaults" in preset or keeps.items() <= preset["agent"].items(), file.name


@pytest.mark.parametrize("agent", ["auto", "td3", "cacla", "ppo"])
def test_critic_hidden_widens_only_the_critics(agent):
    parts = parts_of(f"agent={agent} agent.hidden=[7] agent.critic_hidden=[9,11]", env=slide(False))
    critics = getattr(parts.agent, "critics", None) or parts.agent.critic

    def widths(module):
        layers = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
        return {layer.in_features for layer in layers[1:]} - {layers[0].in_features}

    assert (widths(parts.policy), widths(critics)) == ({7}, {9, 11})
