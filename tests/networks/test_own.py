"""A user's own network."""

import numpy as np
import pytest
import torch
from torch import nn

import rltrain
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Spec
from tests.rigs import agent_of, buffer_of, random_steps
from tests.support import summary_of, train

CHOICE = Spec((3,), 2, True)


class Late(nn.Linear):
    def forward(self, obs):
        self.scale = nn.Parameter(torch.ones(()))
        return super().forward(obs) * self.scale


class Counting(nn.Sequential):
    calls = 0

    def forward(self, obs):
        self.calls += 1
        return super().forward(obs)


KINDS = {
    "late": lambda outputs: Late(3, outputs),
    "weight_norm": lambda outputs: Counting(nn.utils.weight_norm(nn.Linear(3, outputs))),
    "dropout": lambda outputs: nn.Sequential(nn.Linear(3, outputs), nn.Dropout(0.1)),
    "batch_norm": lambda outputs: nn.Sequential(nn.Linear(3, outputs), nn.BatchNorm1d(outputs)),
    "too_wide": lambda outputs: nn.Linear(3, outputs + 1),
    "recurrent": lambda outputs: nn.GRU(3, outputs),
    "nothing": lambda outputs: None,
    "frozen": lambda outputs: nn.Linear(3, outputs).requires_grad_(False),
    "half_frozen": lambda outputs: nn.Sequential(
        nn.Linear(3, 4).requires_grad_(False), nn.Linear(4, outputs)
    ),
    "lazy": lambda outputs: Counting(nn.LazyLinear(4), nn.LazyLinear(outputs)),
}


def network(spec, action_size, outputs, kind):
    return KINDS[kind](outputs)


def dqn(**keys):
    return agent_of("dqn", CHOICE, network={"_target_": f"{__file__}:network", **keys})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"knd": "lazy"}, "unexpected keyword argument 'knd'"),
        ({"kind": "dropout"}, "holds Dropout"),
        ({"kind": "batch_norm"}, "holds BatchNorm1d"),
        ({"kind": "too_wide"}, r"shape \(2, 3\), not \(2, 4\)"),
        ({"kind": "recurrent"}, "not a tuple"),
        ({"kind": "nothing"}, "must give a torch.nn.Module"),
        ({"kind": "frozen"}, "parameters to learn"),
        ({"kind": "late"}, "makes parameters at its first call"),
    ],
)
def test_a_network_that_cannot_serve_is_refused(keys, cause):
    with pytest.raises(ConfigError, match=cause):
        dqn(**keys)


@pytest.mark.parametrize(("kind", "first_moves"), [("half_frozen", False), ("lazy", True)])
def test_frozen_layers_stay_and_lazy_ones_learn(kind, first_moves):
    agent, buffer = dqn(kind=kind), buffer_of(CHOICE, capacity=20)
    buffer.add(random_steps(CHOICE, 20, np.random.default_rng(0)))
    before = [layer.weight.clone() for layer in agent.network]
    agent.learn(buffer, 2)
    moved = [not torch.equal(layer.weight, old) for layer, old in zip(agent.network, before, strict=True)]
    assert moved == [first_moves, True]


@pytest.mark.filterwarnings("ignore:.*weight_norm` is deprecated")
@pytest.mark.parametrize("kind", ["lazy", "weight_norm"])
def test_a_network_that_is_complete_only_after_a_call_gets_no_made_up_one(kind):
    network = dqn(kind=kind).network
    assert network.calls == 0
    assert network(torch.ones(1, 3)).shape == (1, 3)


class Dropping(nn.Linear):
    def __init__(self, spec, action_size, outputs, always=False):
        super().__init__(spec.obs_size + action_size, outputs)
        self.always = always

    def forward(self, *inputs):
        return nn.functional.dropout(super().forward(torch.cat(inputs, 1)), 0.5, self.training or self.always)


DROPPING = "env=pendulum eval.confirm_episodes=0 agent.network._target_=tests.networks.test_own:Dropping"


def test_functional_dropout_is_off_in_evaluation_and_in_a_loaded_policy(workdir, command):
    run = train(DROPPING)
    policy = rltrain.load_policy(run)
    assert len({(policy([1, 0, 3]).item(), policy.q([1, 0, 3], [1])) for _ in range(20)}) == 1
    output = command("eval", run, "--episodes", "1", "--seed", "10000", "--json")[1]
    assert str(summary_of(run)["best_return"]) in output


def test_a_network_that_is_random_in_evaluation_too_is_refused(workdir):
    with pytest.raises(ConfigError, match="even in evaluation mode"):
        train(DROPPING, "agent.network.always=true")
