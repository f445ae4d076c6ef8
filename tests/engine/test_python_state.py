"""Python's state and Python's numbers mean in a trace what they mean without one."""

import array
import contextlib
import functools
import math
import os
import sys
import threading
import types

import numpy as np
import pytest
import torch

from rltrain.agents import Agent
from rltrain.buffers import Replay
from rltrain.engine.acting import TracedOutputs
from rltrain.networks import adam
from tests.engine import agents
from tests.engine.agents import assert_close, assert_like_eager, rig_of

pytestmark = pytest.mark.filterwarnings("ignore:.*plain PyTorch")
OBS = np.ones((2, 5), np.float32)


def agent_with(weight):
    return type("Own", (agents.Weighted,), {"weight": weight})


def imported(self):
    import knobs_of_a_test

    return knobs_of_a_test.gain


@torch.no_grad()
def with_attribute(self):
    return getattr(with_attribute.__wrapped__, "gain", 1.0)


def closure():
    gain = 1.0

    def change(agent, patch):
        nonlocal gain
        gain = 0.0

    return property(lambda self: lambda: gain), change


def in_c(holder, key):
    holder[key] = 1.0
    return lambda self: holder[key], lambda agent, patch: holder.__setitem__(key, 0.0)


def thread_local():
    local = threading.local()
    local.gain = 1.0
    return lambda self: local.gain, lambda agent, patch: setattr(local, "gain", 0.0)


def cached():
    settings = functools.cache(lambda: {"gain": 1.0})
    return lambda self: settings()["gain"], lambda agent, patch: settings().update(gain=0.0)


def bound_method():
    settings = {}
    get = settings.get
    return lambda self: get("gain", 1.0), lambda agent, patch: settings.update(gain=0.0)


def constant(change):
    return lambda: (lambda self: 1.0, change)


def first_weight(agent):
    return next(agent.q.parameters())


def global_hook(agent, patch):
    patch.setitem(torch.nn.modules.module._global_forward_hooks, -1, lambda module, args, output: output / 2)


def new_class(agent, patch):
    agent.__class__ = agent_with(lambda self: 0.0)


def optional(owner):
    return lambda: (
        lambda self: getattr(np if owner is np else self, "gain", 1.0),
        lambda agent, patch: patch.setattr(owner or type(agent), "gain", 0.0, raising=False),
    )


def variable(weight):
    return lambda: (weight, lambda agent, patch: patch.setenv("RLTRAIN_TEST_GAIN", "0"))


# Each gives the loss's weight, and what changes in mid-run.
FOLLOWED = {
    "import in the function": lambda: (imported, lambda _, patch: patch.setattr("knobs_of_a_test.gain", 0.0)),
    "function attribute": lambda: (
        with_attribute,
        lambda _, patch: patch.setattr(with_attribute.__wrapped__, "gain", 0.0, raising=False),
    ),
    "new class attribute": optional(None),
    "new attribute of a shipped class": optional(Agent),
    "new attribute of a library": optional(np),
    "shipped constant": constant(lambda _, patch: patch.setattr(adam, "BETA1", 0.5)),
    "gradient hook": constant(lambda agent, _: first_weight(agent).register_hook(lambda grad: grad * 0)),
    "hook after accumulation": constant(
        lambda agent, _: first_weight(agent).register_post_accumulate_grad_hook(
            lambda x: (x.grad.zero_(), None)[1]
        )
    ),
    "global hook": constant(global_hook),
    "new class": constant(new_class),
    "environ": variable(lambda self: float(os.environ.get("RLTRAIN_TEST_GAIN", "1"))),
    "getenv": variable(lambda self: float(os.getenv("RLTRAIN_TEST_GAIN", "1"))),
    "closure of a property": closure,
    "bound method": bound_method,
}
REFUSED = {
    "array": lambda: in_c(array.array("d", [0]), 0),
    "object array": lambda: in_c(np.zeros(1, object), 0),
    "thread local": thread_local,
    "cache": cached,
}


@pytest.fixture
def knobs(monkeypatch):
    module = types.ModuleType("knobs_of_a_test")
    module.gain = 1.0
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


@pytest.mark.parametrize("case", FOLLOWED | REFUSED)
def test_a_change_between_cycles_counts_at_once(case, knobs):
    def run(engine):
        weight, change = (FOLLOWED | REFUSED)[case]()
        rig = rig_of(agent_with(weight), engine, buffer="uniform")
        rig.learn(5)
        with pytest.MonkeyPatch.context() as patch:
            change(rig.agent, patch)
            rig.learn(3)
        return rig

    fused = run("auto")
    assert_close(fused.agent.state_dict(), run("torch").agent.state_dict())
    assert fused.learner.name == ("fused" if case in FOLLOWED else "torch")


def test_a_change_by_a_buffer_counts_at_once(knobs):
    class Annealing(Replay):
        def sample(self, batch_size):
            knobs.gain *= 0.5
            return super().sample(batch_size)

    rig = rig_of(agent_with(imported), "fused", buffer="uniform")
    rig.buffer.__class__ = Annealing
    rig.learn(4)
    assert rig.agent.total == 0.5 + 0.25 + 0.125 + 0.0625


def test_acting_follows_what_its_network_imports_and_a_replaced_network(knobs):
    class Gained(torch.nn.Linear):
        def forward(self, obs):
            return super().forward(obs) * imported(self)

    policy = rig_of(agents.Plain, "torch").agent.policy()
    policy.network, policy.accelerator = Gained(5, 3), TracedOutputs
    for step in range(4):
        knobs.gain *= 0.5
        if step == 3:
            policy.network = Gained(5, 3)
        np.testing.assert_allclose(policy.outputs(OBS), policy.outputs_in_torch(OBS), rtol=1e-5)
    assert not policy.outputs.gave_up


def test_a_class_attribute_that_an_update_creates_counts_each_update_once():
    def weight(self):
        type(self).calls = getattr(self, "calls", 0) + 1
        return 1.0

    rig = rig_of(agent_with(weight), "fused")
    rig.learn(5)
    assert rig.agent.calls == 5


def test_an_array_changes_in_place_for_all_who_hold_it():
    def weight(self):
        counts = self._counts
        counts += 1
        return 1.0

    rig = rig_of(agent_with(weight), "fused")
    rig.agent._counts = held = np.zeros(2)
    rig.learn(5)
    assert rig.agent._counts is held and held.tolist() == [5, 5]


def test_an_update_that_saves_a_file_saves_it_each_time(tmp_path):
    path = str(tmp_path / "weight.pt")
    rig = rig_of(agent_with(lambda self: torch.save(first_weight(self), path) or 1.0), "auto")
    rig.learn(6)
    before = first_weight(rig.agent).clone()
    rig.learn(1)
    assert torch.load(path).equal(before)


def caught(error, function):
    def weight(self):
        with contextlib.suppress(error):
            return function(self.updates)
        return 0.3

    return weight


NUMBERS = {
    "division": caught(ZeroDivisionError, lambda n: 1 / (n % 5)),
    "floor division": caught(ZeroDivisionError, lambda n: 7 // (n % 5) + 0.5),
    "modulo": caught(ZeroDivisionError, lambda n: 7.5 % (n % 5)),
    "logarithm": caught(ValueError, lambda n: 1 / (1 + math.log(n % 5))),
    "root": caught(ValueError, lambda n: math.sqrt(5 - n)),
    "overflow": caught(OverflowError, lambda n: min(1.0, math.exp(100 * n))),
    "int of infinity": caught(OverflowError, lambda n: min(1.0, int(1e308 * (1 + n // 5)) / 1e308)),
    "large power": lambda self: min(2 ** (8 * self.updates), 1000) / 1000,
    "large product": lambda self: self.updates * 2**51 * 2**10 % 7 / 7,
    "negative power": lambda self: 2 ** (3 - self.updates) / 4,
    "complex power": lambda self: abs((4.5 - self.updates) ** 0.5),
    "PyTorch's error": caught(RuntimeError, lambda n: torch.linalg.cholesky(torch.eye(1) * (n % 5)).item()),
}


@pytest.mark.parametrize("case", NUMBERS)
def test_numbers_give_pythons_results_and_errors(case):
    def update(self, batch):
        weight = NUMBERS[case](self)
        self.total += weight
        return {"weight": weight}, weight * batch.reward

    agent = type("Own", (agents.Weighted,), {"update": update})
    assert_like_eager(rig_of(agent, "auto"), rig_of(agent, "torch"))
