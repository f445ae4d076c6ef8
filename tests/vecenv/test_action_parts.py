"""Many-part and mixed actions, from the heads' arithmetic to an exported file."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import rltrain
from rltrain.agents import DQN
from rltrain.base.spec import Batch, Spec
from rltrain.networks import heads
from rltrain.noise import Noise
from tests.rigs import agent_of, set_table
from tests.runs.test_exact_resume import check_exact
from tests.support import TINY, interrupted, learned, parts_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")
SMALL = "preset=none device=cpu agent.hidden=[32] agent.batch_size=64 env.action_mask=true"
AGENTS = {
    "ppo": "agent=ppo agent.lr=0.01 train.rollout_steps=128 train.train_steps=8",
    "auto": "agent=auto train.warmup_steps=100 noise.epsilon_steps=500",
    "dqn": "agent=dqn agent.lr=0.005 train.warmup_steps=100",
}


class Orders(gym.Env):
    """Each of 8 parts pays for the value that the cue names. The value after it is masked."""

    observation_space, action_space = Discrete(2), MultiDiscrete([4] * 6 + [3, 5], start=[-1] * 8)

    def __init__(self, flat=False):
        self.flat = flat

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.wanted = (np.arange(8) + self.cue) % 2
        masks = [
            np.arange(n) != index + 1 for n, index in zip(self.action_space.nvec, self.wanted, strict=True)
        ]
        return self.cue, {"action_mask": np.concatenate(masks) if self.flat else tuple(map(np.int8, masks))}

    def step(self, action):
        assert self.action_space.contains(action) and not (action == self.wanted).any()
        return self.cue, np.mean(action + 1 == self.wanted), True, False, {}


class Drive(gym.Env):
    """The cue names a gear, two lights and a speed. Only one gear is ever masked."""

    observation_space = Discrete(2)
    action_space = Dict(
        gear=Discrete(4, start=-1), lights=MultiBinary(2), pedal=Box(10, 20, (1,)), wiper=Discrete(2)
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.cue, {"action_mask": {"gear": np.int8([0, 1, 1, 1]), "lights": None, "wiper": None}}

    def step(self, action):
        assert self.action_space.contains(action) and action["gear"] != -1
        fits = [action["gear"] == 1 + self.cue, *(action["lights"] == [self.cue, 1 - self.cue])]
        speed = 1 - abs(action["pedal"][0] - (12, 18)[self.cue]) / 3
        return self.cue, (np.mean(fits) + speed) / 2, True, False, {}


def test_the_heads_arithmetic():
    spec = Spec((1,), 7, True, parts=(2, 2, 3))
    scores, indices = torch.tensor([[1.0, 3, 8, 2, 0, 9, 6]]), torch.tensor([[0, 1, 2]])
    mask = torch.tensor([[1, 1, 0, 1, 1, 0, 1]]).bool()
    assert heads.best(spec, scores).tolist() == [[1, 0, 1]]
    assert heads.best(spec, scores, mask).tolist() == [[1, 1, 2]]
    assert heads.best_in_numpy(spec, scores.numpy(), mask.numpy()).tolist() == [[1, 1, 2]]
    assert heads.total(spec, scores, indices).tolist() == [1 + 2 + 6]
    assert heads.one_hot(spec, indices).tolist() == [[1, 0, 0, 1, 0, 0, 1]]
    assert heads.centered(spec, scores).tolist() == [[-1, 1, 3, -3, -5, 4, 1]]
    assert heads.log_softmax(spec, 0 * scores, mask).exp().tolist() == [[0.5, 0.5, 0, 1, 0.5, 0, 0.5]]


def test_dqns_target_takes_each_parts_best_allowed_choice():
    spec = Spec((2,), 5, True, masked=True, parts=(2, 3))
    agent = agent_of("dqn", spec, hidden=[], normalize="none", dueling=False, target_network=False)
    set_table(agent.network, [[1, 2, 10, 20, 30], [4, 3, 50, 70, 60]])
    obs, one = torch.eye(2), torch.ones(1)
    mask = torch.tensor([[1, 1, 1, 0, 1]]).bool()
    _, td_error = agent.update(Batch(obs[:1], torch.tensor([[1, 0]]), one, obs[1:], one / 2, one, one, mask))
    assert td_error.item() == 1 + (4 + 60) / 2 - (2 + 10)


def test_ppo_adds_up_the_parts_log_probabilities_and_entropies():
    agent = agent_of("ppo", Spec((1,), 6, False, parts=(2, 3)), log_std=0)
    mask = torch.tensor([[1, 1, 0, 1, 0]]).bool()
    log_prob, entropy = agent.evaluate_actions(torch.zeros(1, 6), torch.tensor([[2.0, 1, 1]]), mask)
    assert log_prob.item() == pytest.approx(-2 - math.log(2 * math.pi) / 2 + math.log(1 / 2))
    assert entropy.item() == pytest.approx(math.log(2 * math.pi * math.e) / 2 + math.log(2))


@pytest.mark.parametrize(
    ("agent", "env", "steps"),
    [
        ("dqn", Orders, 400),
        ("ppo", Drive, 1000),
        ("auto", Drive, 600),
    ],
)
def test_it_learns(agent, env, steps):
    before, after = learned(SMALL, AGENTS[agent], env=env, steps=steps)
    assert before < 0.7 and after > 0.9


class Long(Drive):
    def step(self, action):
        return self.cue, super().step(action)[1], False, False, {"action_mask": [0, 1, 1, 1] + [1] * 6}


def test_exact_resume():
    check_exact("agent=auto env.num_envs=2 env.action_mask=true", env=Long)


def test_a_loaded_policy_takes_both_forms_of_mask():
    policy = rltrain.load_policy(train("agent=dqn env.action_mask=true +env.kwargs.flat=true", env=Orders))
    wanted = [0, 1, 2, 3, 0, 1, 2, 4]
    masks = [np.arange(n) == index for n, index in zip(Orders.action_space.nvec, wanted, strict=True)]
    for mask in (tuple(map(np.int8, masks)), np.concatenate(masks)):
        assert (policy(0, mask) + 1).tolist() == wanted
    assert np.isfinite(policy.q(0, policy(0, mask)))


class Mine(DQN):
    pass


class Modern(DQN):
    actions = ("discrete", "many-part")


class Still(Noise):
    def act(self, policy, obs, mask):
        return np.zeros(len(obs), int), {}


class Diagonal(Counter):
    action_space = MultiDiscrete([3, 3])

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], self.info()

    def info(self):
        return {"action_mask": np.eye(3).ravel()}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("settings", "choices"),
    [
        ("", (3, 3)),
        (f"agent._target_={__name__}:Modern", (3, 3)),
        (f"agent._target_={__name__}:Mine", (9,)),
        (f"noise=none noise._target_={__name__}:Still", (9,)),
        ("env.action_mask=null", (9,)),
        ("env.joint_actions=true", (9,)),
    ],
)
def test_who_gets_joint_actions(settings, choices):
    parts = parts_of(TINY, "agent=dqn env.action_mask=false", settings, env=Diagonal)
    assert (parts.spec.choices, parts.config.env.joint_actions) == (choices, choices == (9,))


def test_a_joint_run_resumes_and_passes_its_joint_actions_on():
    run = rltrain.resume(interrupted(32, "agent=dqn env.action_mask=true", env=Diagonal))
    assert "new episode" not in (run / "train.log").read_text()
    first, second = rltrain.load_policy(run)([0], np.eye(3))
    assert first == second
    assert rltrain.load_policy(
        train(f"agent=dqn train.epochs=1 init_from={run}", env=Diagonal)
    ).policy.spec.choices == (9,)
