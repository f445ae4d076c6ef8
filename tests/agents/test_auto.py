"""The maths of agent=auto, its exploration, and when it is the default."""

from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml

import rltrain
from rltrain.base.spec import Progress, Spec
from rltrain.config.arguments import CONF
from rltrain.networks.categorical import Support
from tests.rigs import (
    agent_of,
    both_engines,
    buffer_of,
    learner_of,
    noise_of,
    random_steps,
    set_table,
    transition,
)
from tests.support import TINY, auto_after, config_of, summary_of, words

LINE, CHOICE = Spec((2,), 1, False), Spec((2,), 3, True, masked=True)
SMALL = {"hidden": [16], "batch_size": 16, "n_step": 1, "gamma": 0.5, "critic_lr": 0.02, "tau": 0.2}


def test_a_label_has_the_mean_of_its_value():
    support, values = Support(51, 3), torch.tensor([-5, -0.013, 0, 0.4, 2.77, 6])
    np.testing.assert_allclose(support.label(values) @ support.atoms, values, rtol=1e-4, atol=1e-5)
    assert support.label(torch.tensor([1e30])).argmax() == 50


@pytest.mark.parametrize(("end", "share"), [("truncated", 0.5 * 0.9), ("terminated", 0.25 * 0.5)])
def test_the_target_takes_the_mean_critic_and_the_episodes_horizon_until_one_terminates(end, share):
    """The critics say 0 and x, and episodes last 10 steps."""
    agent = agent_of("auto", LINE, hidden=[], gamma=0.5, batch_size=1, critic_lr=0, temperature=1e-9)
    for critics in (agent.critics, agent.target_critics):
        for critic, atom in zip(critics, (25, 40), strict=True):
            list(critic.parameters())[-1].data[atom] = 100
    buffer = buffer_of(LINE)
    buffer.add(transition(action=[0.0]))
    agent.before_store(buffer, transition(action=[0.0], end=end))
    for env_steps in (30, 39):
        agent.on_cycle(buffer, Progress(env_steps=env_steps, episodes=3))
    agent.updates, x = 1, agent.support.atoms[40].item()
    _, td_error = agent.update(agent.tensors(buffer.sample(1)._replace(noise=agent.draw_noise())))
    assert td_error.item() == pytest.approx(share * x - x / 2, abs=1e-4)


@pytest.mark.parametrize(("kind", "expected"), [("uniform", 1e-9), ("her", 0.02 * 5 * 0.5)])
def test_the_temperature_has_a_floor_with_hindsight(kind, expected):
    agent = agent_of("auto", LINE, hidden=[], gamma=0.5, temperature=1e-9)
    agent.on_cycle(buffer_of(LINE, kind), Progress())
    assert agent.log_temperature[0].exp().tolist() == pytest.approx([expected, 1e-9], rel=1e-5)


def test_a_gamma_on_the_command_line_holds():
    assert config_of("agent=auto agent.gamma=0.9").agent.longest_horizon is None


@pytest.mark.parametrize(
    ("states", "correlation", "gamma"), [("00000111", 0.7, 0.995), ("01100110", 0, 0.99)]
)
def test_the_horizon_is_short_where_a_step_changes_the_observation_much(states, correlation, gamma):
    """Of the first seven states two are 1, and one step in seven changes: 1 - (6/49) / (2 * 10/49) is 0.7."""
    agent = agent_of("auto", LINE, hidden=[])
    for state, after in pairwise(map(int, states)):
        agent.observe_rewards(transition(state, [0.0], 1, after))
    assert agent.autocorrelation.mean == pytest.approx(correlation)
    assert agent.current_gamma == gamma


def test_the_horizon_ends_at_the_time_limit_that_cut_the_longest_episode():
    agent, gammas = agent_of("auto", LINE, hidden=[], horizon_doubling=None), []
    for length, end in ((3, "terminated"), (20, "truncated"), (5, "truncated"), (21, "terminated")):
        agent.note_endings(transition(action=[0.0], end=end, age=length - 1))
        gammas.append(agent.current_gamma)
    assert gammas == [0.995, 0.95, 0.95, 0.995]


@both_engines
def test_weight_decay_shrinks_matrices_by_the_rate(engine):
    """The second feature never varies, so its column has no gradient."""
    agent = agent_of("auto", LINE, **SMALL | {"actor_every": 1, "weight_decay": 0.5, "actor_lr": 0.2})
    buffer, layer = buffer_of(LINE), agent.actor.layers[0].linear
    buffer.add(transition(0, [0.0], 1, 0))
    before = layer.weight[:, 1].clone()
    learner_of(agent, buffer, engine).learn(buffer, 3)
    assert layer.weight[:, 1].tolist() == pytest.approx((0.9**3 * before).tolist(), rel=1e-5)


def test_values_and_the_actor_follow_the_best_allowed_choice():
    """State 0 leads to state 1, whose choices pay 100, 200 and 900. The last is allowed only in state 0."""
    agent = agent_of("auto", CHOICE, **SMALL, actor_lr=0.02, choice_entropy=0.01, lr_decay_steps=None)
    buffer = type(buffer_of(CHOICE))(CHOICE, buffer_of(CHOICE).config, agent.config, np.random.default_rng(0))
    first, second = np.array([True, True, True]), np.array([True, True, False])
    steps = [transition(0, a, 0, 1, end="truncated", mask=first, next_mask=second) for a in range(3)]
    steps += [
        transition(1, a, 100 * (a + 1), 0, end="terminated", mask=second, next_mask=first) for a in (0, 1)
    ]
    steps += [transition(1, 2, 900, 0, end="terminated", mask=second, next_mask=first)]
    for step in steps:
        buffer.add(step)
        agent.observe_rewards(step)
    learner_of(agent, buffer, "fused").learn(buffer, 1500)
    q = agent.q_value(torch.eye(2)[[0, 1, 1]], torch.tensor([0, 0, 1])) * agent.reward_unit
    assert q.tolist() == pytest.approx([100, 100, 200], abs=15)
    assert agent.policy().act(np.eye(2, dtype=np.float32)[[1]], second[None]) == [1]


def test_the_fused_engine_gives_the_same_update():
    def metrics(engine):
        agent, buffer = agent_of("auto", LINE, **SMALL), buffer_of(LINE)
        buffer.add(step := random_steps(LINE, 100, np.random.default_rng(0)))
        agent.observe_rewards(step)
        agent.discount_power.fill_(0.3)
        return learner_of(agent, buffer, engine).learn(buffer, 6)

    assert metrics("fused") == pytest.approx(metrics("torch"), rel=1e-3)


def test_bursts_begin_only_if_nothing_is_paid_and_fade_once_something_is():
    policy = agent_of("auto", LINE, hidden=[]).policy()

    def shares(*moments):
        noise = noise_of("bursts", LINE, policy, after=200, fade_steps=1000)
        for env_steps, paid_at in moments:
            noise.on_cycle(policy, None, Progress(env_steps=env_steps, paid_at=paid_at))
            actions = np.ravel([noise.act(policy, np.zeros((1, 2), np.float32), None)[0] for _ in range(300)])
            assert (np.mean(actions[1:] == actions[:-1]) > 0.1) == (noise.share > 0)
            yield noise.share

    assert list(shares((100, None), (300, 150))) == [0, 0]
    assert list(shares((200, None), (750, 500), (1500, 500))) == [1, 0.75, 0]
    assert list(shares((200, None), (5000, 4000))) == [1, 0.75]


@pytest.mark.parametrize(("near_policy", "changed"), [(True, 0.1), (False, 0.4)])
def test_the_parts_of_an_action_share_epsilon(near_policy, changed):
    """The policy is sure of each of four parts, and half of the random choices agree with it."""
    spec = Spec((1,), 8, True, parts=(2,) * 4)
    agent = agent_of("auto", spec, hidden=[])
    set_table(agent.actor, [[99, 0] * 4])
    noise = noise_of("bursts", spec, agent.policy(), epsilon_start=0.8, near_policy=near_policy)
    actions, _ = noise.act(agent.policy(), np.ones((2000, 1), np.float32), None)
    assert actions.mean() == pytest.approx(changed, abs=0.02)


class Ridge(gym.Env):
    """Stop for nothing, or go on to a second choice between a noisy 1 and a noisy -5."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_out = False
        return np.float32([0]), {}

    def step(self, action):
        if self.is_out:
            return np.float32([1]), self.np_random.normal(1 if action else -5), True, False, {}
        self.is_out = bool(action)
        return np.float32([1]), 0, not action, False, {}


def test_a_choice_is_not_blamed_for_the_random_one_after_it():
    parts = auto_after(Ridge, 1200, "noise.epsilon_end=1 agent.horizon_doubling=null")
    values = parts.agent.q_value(torch.zeros(2, 1), torch.arange(2)) * parts.agent.reward_unit
    assert values.tolist() == pytest.approx([0, 1], abs=0.4)


@pytest.mark.parametrize("buffer", ["uniform", "prioritized"])
@pytest.mark.parametrize(("steps", "is_blamed"), [(750, True), (800, False)])
def test_rough_steps_carry_that_blame_until_they_leave_replay(buffer, steps, is_blamed):
    settings = f"buffer={buffer} train.rough_steps=100 train.random_steps=800 train.train_steps=0"
    batch = auto_after(Ridge, steps, settings).buffer.sample(3000)
    assert batch.reward[batch.obs[:, 0] == 0].any() == is_blamed


@pytest.mark.parametrize(("end", "reward"), [("terminated", 1), ("truncated", 1 + 0.5 * 8)])
def test_returns_span_a_random_choice_while_only_the_clock_ends_episodes(end, reward):
    spec = Spec((2,), 2, True)
    agent, buffer = agent_of("auto", spec, gamma=0.5, n_step=2), buffer_of(spec, n_step=2)
    agent.before_store(buffer, transition(end=end))
    agent.on_cycle(buffer, Progress(env_steps=10, episodes=1))
    for step in (transition(reward=1, is_random=True), transition(reward=8, is_random=True)):
        buffer.add(agent.before_store(buffer, step))
    assert buffer.ring.columns["reward"][0] == reward


def test_it_is_the_agent_of_a_command_that_names_none(command):
    printed = yaml.safe_load(command("env=cartpole", "--cfg", "job")[1])
    trained = summary_of(rltrain.train([*words(TINY)[1:], "env=pendulum", "train.epochs=1"]))
    assert (printed["agent"]["name"], trained["agent"]) == ("auto", "auto")


def test_a_search_means_the_agent_of_its_name(command):
    printed = yaml.safe_load(command("-m", "search=sac", "env=pendulum", "--cfg", "job")[1])
    assert printed["agent"]["name"] == "sac"


def test_no_preset_applies_to_it():
    assert not list((CONF / "preset").glob("auto*"))
