"""Learned values stay within reach of real returns, on every kind of action."""

import dataclasses
import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Spec
from rltrain.buffers import Replay
from rltrain.networks.categorical import ADVANTAGE_SCALE, Situation
from rltrain.training.loop import Loop
from tests.rigs import agent_of, buffer_of, set_table, transition
from tests.support import parts_of
from tests.toys import with_spaces

PARTS, CHOICES, LENGTH = 8, 5, 20
TWO_PARTS = Spec((2,), 4, True, parts=(2, 2))
SPACES = {
    "discrete": Discrete(CHOICES),
    "masked": MultiDiscrete([CHOICES] * PARTS),
    "continuous": Box(-1, 1, (2,)),
    "mixed": Tuple([Box(-1, 1, (2,)), MultiDiscrete([CHOICES] * PARTS)]),
}


class Stall(gym.Env):
    """Chance earns nothing, so the best policy's values lie far above the returns that a beginner sees."""

    observation_space = Box(-1, 1, (2,))

    def __init__(self, kind):
        self.action_space, self.kind = SPACES[kind], kind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look()

    def look(self):
        mask = {"action_mask": np.tile(np.arange(CHOICES) < CHOICES - 1, PARTS)}
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), mask if self.kind == "masked" else {}

    def step(self, action):
        gain = 0.0
        for part in action if self.kind == "mixed" else [action]:
            is_numbers = np.asarray(part).dtype.kind == "f"
            gain += np.mean(part) if is_numbers else np.mean(np.equal(part, 1)) - 1 / CHOICES
        self.t += 1
        obs, info = self.look()
        return obs, gain + 0.3 * self.np_random.normal(), False, self.t == LENGTH, info


@pytest.mark.parametrize(("agent", "kind"), [*(("auto", kind) for kind in SPACES), ("dqn", "masked")])
def test_values_end_near_the_policys_return(agent, kind):
    settings = "agent.hidden=[32] agent.batch_size=32 agent.gamma=0.95 agent.tau=0.1 agent.layer_norm=true"
    schedule = "train.warmup_steps=200 train.random_steps=200 noise.epsilon_steps=2000"
    mask = "env.action_mask=true" if kind == "masked" else ""
    targets = "agent.target_every=1" if agent == "dqn" else "agent.critic_lr=1e-3"
    parts = parts_of(f"agent={agent}", targets, settings, schedule, mask, env=lambda: Stall(kind))
    loop, values = Loop(parts), []
    while loop.progress.env_steps < 3000:
        loop.cycle(None)
        values.append(loop.stats.take().get("train/q", 0))
    score = np.mean([episode.score for episode in parts.evaluator.arena.play(parts.policy, range(10))])
    assert score > 12  # of 16, or more with continuous actions
    assert max(np.abs(values)) < 2 * score and values[-1] == pytest.approx(score, rel=0.3)


def one_update(agent, action, **keys):
    """The TD error of a step from state 0 to state 1 that pays nothing, and has a discount of 0.5."""
    buffer = Replay(agent.spec, buffer_of(agent.spec).config, agent.config, np.random.default_rng(0))
    buffer.add(transition(action=action, **keys))
    agent.updates = 1
    return agent.update(agent.tensors(buffer.sample(1)._replace(noise=agent.draw_noise())))[1].item()


def tabular_auto(spec, advantages, logits, **keys):
    """Its critic gives every state a value of 0, and these advantages before they are centred."""
    keys |= {"hidden": [], "gamma": 0.5, "n_step": 1, "batch_size": 1, "critic_lr": 0, "choice_smoothing": 0}
    agent = agent_of("auto", spec, critic_clock=False, **keys)
    for critics in (agent.critics, agent.target_critics):
        row = [0.0] * agent.config.atoms + [each / ADVANTAGE_SCALE for each in advantages]
        set_table(critics[0].network, [row, row])
    set_table(agent.actor, [logits, logits])
    return agent


@pytest.mark.parametrize(("advantage", "next_value"), [(3, 6), (300, 10)])
def test_a_target_never_looks_beyond_the_last_atom(advantage, next_value):
    """The action takes one part's better choice and the other's worse, so it is worth 0."""
    agent = tabular_auto(TWO_PARTS, [-advantage, advantage] * 2, [0, 1] * 2, centre_on_best=False)
    assert one_update(agent, [0, 1]) == pytest.approx(0.5 * next_value, abs=1e-4)


@pytest.mark.parametrize(("mask", "next_value"), [([1, 1, 1, 1], 0), ([1, 0, 1, 1], -2)])
def test_many_parts_are_valued_from_their_best_choices(mask, next_value):
    """The best action is worth 0. One part's worse choice costs 2, and the other's 5."""
    agent = tabular_auto(dataclasses.replace(TWO_PARTS, masked=True), [1, 3, 7, 2], [0, 1, 1, 0])
    actions = torch.tensor([[1, 0], [0, 0], [1, 1], [0, 1]])
    assert agent.q_value(torch.eye(2)[[0] * 4], actions).tolist() == pytest.approx([0, -2, -5, -7], abs=1e-4)
    masks = {"mask": np.ones(4, bool), "next_mask": np.array(mask, bool)}
    assert one_update(agent, [1, 1], **masks) == pytest.approx(0.5 * next_value + 5, abs=1e-4)


def test_smoothing_passes_an_output_to_its_neighbours_within_a_part():
    """Of three choices, neighbours are half the range apart: a width of 0.5 gives them exp(-1/2)."""
    spec = Spec((2,), 5, True, parts=(3, 2))
    critic = agent_of("auto", spec, hidden=[], choice_smoothing=0.5, critic_clock=False).critics[0]
    set_table(critic.network, [[0] * 51 + [1 / ADVANTAGE_SCALE, 0, 0, 0, 0]] * 2)
    near, far = math.exp(-0.5), math.exp(-2)
    edge, middle = math.hypot(1, near, far), math.hypot(1, near, near)
    first = np.array([1 / edge + 0.2, near / middle, far / edge])
    advantages = critic(Situation(torch.eye(2), torch.zeros(2, 0)), torch.zeros(2, 0)).advantages[0]
    assert advantages.tolist() == pytest.approx([*first - first.mean(), 0, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("", (1, 1, True, 0.25)),
        ("agent.n_step=2 agent.weight_decay=0", (2, 0, True, 0.25)),
        ("env.joint_actions=true", (2, 0.03, False, 0)),
    ],
)
def test_the_config_records_what_the_kind_of_action_decides(typed, expected):
    parts = parts_of("agent=auto", typed, env=with_spaces(action_space=MultiDiscrete([2, 3])))
    agent = parts.config.agent
    assert (agent.n_step, agent.weight_decay, agent.centre_on_best, agent.choice_smoothing) == expected
    assert parts.buffer.n_step.n == expected[0]


def test_centring_on_the_best_needs_choices_alone():
    with pytest.raises(ConfigError, match="no continuous part"):
        parts_of("agent=auto env=pendulum agent.centre_on_best=true")
