"""Whatever an update does, the engine gives eager PyTorch's result: by a trace, or else by saying why not."""

import copy
import gc
import inspect
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from rltrain.base.errors import ConfigError
from rltrain.engine import learner
from rltrain.engine.acting import TracedOutputs
from rltrain.networks.own import check_deterministic
from tests.engine import agents
from tests.engine.agents import assert_like_eager, rig_of, trained
from tests.rigs import agent_of
from tests.support import TINY, assert_same, summary_of, train, words

TRACED = [
    *(agents.Annealed, agents.Counting, agents.Branching, agents.Sampling, agents.ByHand, agents.Categorical),
    *(agents.WithGRU, agents.WithBatchNorm, agents.InLists, agents.Accumulating, agents.WithVmap),
]
EAGER = {
    agents.Reseeding: "sets a generator's state",
    agents.Uncloned: "keep a clone",
    agents.WithFloatTensor: "copies a tensor's values",
    agents.WithNumPy: "compute with it in torch",
    agents.WithMask: "use torch.where",
    agents.WithHistory: "changes the length of history",
    agents.WithGlobalNumPy: "use self.rng",
    agents.WithRandom: "draw from self.rng",
    agents.WithClock: "calls time",
    agents.WithCounter: "uses _ticks",
}


def marked_line(agent):
    lines, first = inspect.getsourcelines(agent)
    return f"agents.py:{first + next(i for i, line in enumerate(lines) if '# here' in line)} "


@pytest.mark.parametrize("agent", TRACED)
def test_it_is_traced_and_learns_as_in_eager_pytorch(agent):
    assert_like_eager(rig_of(agent, "fused"), rig_of(agent, "torch"))


@pytest.mark.parametrize("agent", [agents.Scheduled, agents.Running, agents.WithTorchOptim, agents.OwnNoise])
def test_it_learns_as_in_eager_pytorch_whenever_it_was_traced(agent):
    whole, resumed, eager = (rig_of(agent, each, buffer="uniform") for each in ("fused", "fused", "torch"))
    assert_like_eager(whole, eager)
    resumed.agent.load_state_dict(copy.deepcopy(whole.agent.state_dict()))
    resumed.buffer.load_state_dict(whole.buffer.state_dict())
    assert trained(resumed, range(4, 6)) == trained(whole, range(4, 6))
    assert_same(resumed.agent.state_dict(), whole.agent.state_dict())


@pytest.mark.parametrize("agent", EAGER)
def test_what_cannot_be_traced_runs_eagerly_and_its_line_is_named(agent):
    rig = rig_of(agent, "auto")
    with pytest.warns(match=f"go on in plain PyTorch, since {marked_line(agent)}.*{EAGER[agent]}"):
        assert_like_eager(rig, rig_of(agent, "torch"))
    assert rig.learner.name == "torch"
    with pytest.raises(ConfigError, match=f"{marked_line(agent)}.*{EAGER[agent]}"):
        rig_of(agent, "fused").learn(1)


def test_a_learn_of_ones_own_sees_only_real_data():
    fused, eager = rig_of(agents.Keeping, "fused"), rig_of(agents.Keeping, "torch")
    assert (fused.agent._cycles, fused.agent.sizes, fused.agent.typical) == (0, [], None)
    assert_like_eager(fused, eager)
    assert (fused.agent._cycles, fused.agent.sizes, fused.agent.typical) == (
        4,
        [100] * 4,
        eager.agent.typical,
    )


@pytest.mark.parametrize(
    ("agent", "cause"), [(agents.Bypassing, "calls no self.updater"), (agents.WithLambda, "new functions")]
)
def test_a_learn_that_the_engine_cannot_serve_is_named(agent, cause, monkeypatch):
    monkeypatch.setattr(learner, "MOST_METHODS", 1)
    rig = rig_of(agent, "auto")
    with pytest.warns(match=cause):
        assert_like_eager(rig, rig_of(agent, "torch"))
    assert rig.learner.name == "torch"


def test_a_network_keeps_nothing_of_the_checks_on_it():
    agent = agent_of("dqn", agents.SPEC, network=f"{agents.__name__}:Centring")
    network = agent.policy().network
    check_deterministic(network, torch.ones(2, 5))
    assert [layer.centre for layer in network.modules() if isinstance(layer, agents.Centring)] == [None]


def test_without_numbas_compiler_a_run_takes_the_torch_engine(workdir):
    program = "import rltrain; rltrain.load_policy(rltrain.train(%r))([0, 0, 0, 0])"
    overrides = [*words(TINY), "agent=dqn", "env=cartpole", "device.engine=auto", "hydra.run.dir=run"]
    overrides += ["train.epochs=1", "train.cycles=1"]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", program % overrides], env=environment, check=True)
    assert summary_of(Path("run"))["engine"] == "torch"


@pytest.mark.parametrize(
    ("agent", "cause"), [(agents.Printing, "calls print"), (agents.ManyPaths, "takes more than 3")]
)
def test_a_late_obstacle_gets_a_notice_and_a_resume_remembers_it(agent, cause, capsys, monkeypatch):
    monkeypatch.setattr("rltrain.engine.function.MOST_PATHS", 3)
    rig = rig_of(agent, "auto")
    with pytest.warns() as notices:
        assert_like_eager(rig, rig_of(agent, "torch"))
    assert f"go on in plain PyTorch, since {marked_line(agent)}{cause}" in str(notices[-1].message)
    assert capsys.readouterr().out == ("late\n" * 20 if agent is agents.Printing else "")
    resumed = rig_of(agent, "auto").learner
    with pytest.warns(match=cause):
        resumed.load_state_dict(rig.learner.state_dict())
    assert resumed.fallback.is_eager


def test_a_rare_obstacle_slows_only_its_own_updates(capsys):
    rig = rig_of(agents.Logging, "auto")
    with pytest.warns(match=f"Some updates run in plain PyTorch, since {marked_line(agents.Logging)}calls"):
        assert_like_eager(rig, rig_of(agents.Logging, "torch"))
    assert capsys.readouterr().out == "1\n8\n15\n" * 2
    resumed = rig_of(agents.Logging, "auto").learner
    resumed.load_state_dict(rig.learner.state_dict())
    assert resumed.fallback.misses == 3
    ((function,),) = (updater.functions for updater in rig.learner.updaters.values())
    traces, rig.learner.fallback.misses = function.traces, 0
    with pytest.warns(match="Some updates"):
        rig.learn(14)
    assert not rig.learner.fallback.is_eager and function.traces == traces


def test_state_that_no_guard_sees_is_found_by_tracing_again():
    rig = rig_of(agents.OutOfSight, "auto")
    rig.learn(70), rig.learn(300)
    assert not rig.learner.fallback.is_eager
    torch.manual_seed(3)
    with pytest.warns(
        match=f"{marked_line(agents.OutOfSight)}depends on something that changes out of sight"
    ):
        rig.learn(1)


@pytest.mark.parametrize("agent", [agents.Inspecting, agents.SlightlyInspecting, agents.InspectingAMetric])
def test_a_trace_that_differs_from_the_plain_call_is_not_used(agent):
    with pytest.warns(match="gives other results when it is traced"):
        assert_like_eager(rig_of(agent, "auto"), rig_of(agent, "torch"))


def test_an_update_cannot_swallow_the_refusal():
    with pytest.warns(match="catches BaseException"):
        assert_like_eager(rig_of(agents.Swallowing, "auto"), rig_of(agents.Swallowing, "torch"))


def test_the_garbage_collectors_callbacks_are_no_part_of_a_trace():
    thresholds, times = gc.get_threshold(), []
    gc.callbacks.append(lambda *_: times.append(time.time()))
    gc.set_threshold(10, 10**6, 10**6)
    try:
        rig_of(agents.Plain, "fused").learn(1)
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)
    assert times and gc.isenabled()


def test_an_index_out_of_range_raises_as_in_pytorch():
    rig = rig_of(agents.Plain, "auto")
    rig.learn(2)
    rig.buffer.ring.columns["action"][:] = 3
    with pytest.warns(match="out of bounds"), pytest.raises(RuntimeError, match="out of bounds"):
        rig.learn(1)


def test_the_log_names_the_line_and_the_summary_the_engine_that_ran(workdir):
    target = f"{Path(agents.__file__)}:WithMask"
    run = train("agent=dqn env=cartpole device.engine=auto", f"agent._target_={target}")
    assert summary_of(run)["engine"] == "torch"
    log = (run / "train.log").read_text()
    assert "fused on cpu (if the first update can be traced" in log
    assert f"PyTorch, since {marked_line(agents.WithMask)}makes a tensor" in log


def test_acting_follows_the_networks_python_state_and_replaced_weights():
    class Tempered(torch.nn.Linear):
        temperature = 1.0

        def forward(self, obs):
            return super().forward(obs) / self.temperature

    policy, obs = rig_of(agents.Plain, "torch").agent.policy(), np.ones((2, 5), np.float32)
    policy.network, policy.accelerator = Tempered(5, 3), TracedOutputs
    for temperature in (1.0, 2.0, 4.0):
        policy.network.temperature = temperature
        if temperature == 4:
            policy.network.weight.data = torch.ones(3, 5)
        np.testing.assert_allclose(policy.outputs(obs), policy.outputs_in_torch(obs), rtol=1e-5)
    assert not policy.outputs.gave_up
