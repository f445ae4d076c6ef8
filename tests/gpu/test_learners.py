"""The GPU's learners against the plain one: on the CPU with stand-ins for CUDA, and on a real GPU."""

import functools

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import channel
from rltrain.base.spec import Progress, Spec
from rltrain.engine import choice, tables
from rltrain.engine import cuda as graphs_module
from rltrain.engine.learner import Engine
from rltrain.engine.tables import mirror_if_it_fits
from tests.engine import agents
from tests.rigs import Rig, agent_of, buffer_of, changed, defaults, learner_of, random_steps
from tests.support import assert_same

BOX, MASKED = Spec((5,), 2, False), Spec((5,), 3, True, masked=True)
PIXELS = Spec((2, 4, 4), 3, True, (1, 4, 4), frame_stack=2)
CASES = {
    "ddpg": (BOX, "prioritized", {"actor_every": 2}),
    "td3": (BOX, "uniform", {"actor_every": 3, "max_grad_norm": 0.1}),
    "sac": (BOX, "uniform", {"layer_norm": True}),
    "dqn": (MASKED, "prioritized", {"target_every": 3}),
    "dqn pixels": (PIXELS, "uniform", {"target_every": 3}),
    "cacla": (BOX, "uniform", {"target_every": 3}),
    "ppo": (BOX, "rollout", {}),
    "ppo masked": (MASKED, "rollout", {}),
}
USERS = [agents.Annealed, agents.Branching, agents.OwnNoise, agents.Sampling, agents.Running]


class Tape(TorchDispatchMode):
    """A CUDA graph for the CPU: a replay runs the recorded operations on the same memory, and no Python."""

    def __init__(self):
        super().__init__()
        self.operations, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        by_numbers = operation is torch.ops.aten.index.Tensor and args[1][0].dtype == torch.int64
        assert by_numbers or not waits, f"{operation} makes the host wait, which a capture forbids"
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.operations.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operation, args, kwargs, result in self.operations:
            again = operation(*args, **kwargs)
            for place, value in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if place is not None and place is not value:
                    place.data.copy_(value)


@pytest.fixture
def cuda(monkeypatch):
    """Stand-ins for `torch.cuda`. `.free` is the GPU's memory."""

    class StandIn:
        free, tapes = 10**9, []

    def capture(perform, restore):
        with Tape() as tape:
            perform()
        restore()  # a capture runs nothing
        StandIn.tapes.append(tape)
        return tape.replay

    monkeypatch.setattr(graphs_module, "capture", capture)
    monkeypatch.setattr(tables, "HOST", None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (StandIn.free, 10**9))
    return StandIn


def as_on_cuda(rig, graphs):
    engine = Engine(rig.agent, changed(defaults("agent=ddpg").device, cuda_graphs=graphs))
    engine.backends.is_compiled = False
    return rig._replace(learner=engine), choice._on_cuda(engine, rig.buffer)


def rig_of(case, device="cpu"):
    spec, kind, keys = CASES[case]
    agent = agent_of(case.split()[0], spec, device, hidden=[8], batch_size=8, lr_decay_steps=100, **keys)
    return Rig(agent, buffer_of(spec, kind, capacity=None if kind == "rollout" else 50), agent)


def train(rig):
    """Cycles in which the ring wraps, the rates fall and the normaliser moves."""
    rng, history = np.random.default_rng(0), []
    for cycle in range(4):
        step = random_steps(rig.agent.spec, 24 if rig.buffer.on_policy else (30, 15, 70, 1)[cycle], rng)
        rig.buffer.add(step)
        rig.agent.on_cycle(rig.buffer, Progress(env_steps=20 * cycle))
        history.append(rig.learn(4))
        rig.agent.observe(step.obs, warmup_over=True)
    return {"metrics": history, "agent": rig.agent.state_dict(), "buffer": rig.buffer.state_dict()}


@functools.cache
def plainly_trained(case):
    return train(rig_of(case))


@pytest.mark.parametrize(
    ("case", "fits", "graphs"),
    [
        *((case, True, True) for case in CASES),
        *((case, True, False) for case in ("dqn", "cacla", "ppo")),
        *((case, False, True) for case in ("dqn", "sac", "dqn pixels")),
    ],
)
def test_the_same_results_as_the_plain_learner_bit_for_bit(cuda, case, fits, graphs):
    cuda.free = 10**9 if fits else 100
    rig, reason = as_on_cuda(rig_of(case), graphs)
    assert ("on the GPU" in reason) == fits
    actual, expected = train(rig), dict(plainly_trained(case))
    for ours, plain in zip(actual.pop("metrics"), expected.pop("metrics"), strict=True):
        assert ours == pytest.approx(plain, rel=1e-5, abs=1e-7)  # graphs add them up in float64
    assert_same(actual, expected)
    assert (sum(tape.replays for tape in cuda.tapes) >= 10) == graphs


@pytest.mark.parametrize("case", [case for case in CASES if "ppo" not in case and case != "cacla"])
def test_an_update_keeps_to_the_agents_device(cuda, monkeypatch, case):
    """The meta device holds no data, so reading from it fails, and so does mixing in a tensor of the CPU."""
    monkeypatch.setattr(torch, "_fused_adam_", lambda *_, **__: None)  # which that device lacks
    agent, buffer, _ = rig_of(case, "meta")
    buffer.add(random_steps(agent.spec, 20, np.random.default_rng(0)))
    mirror = mirror_if_it_fits(buffer, agent.device)
    mirror.take(buffer)
    slots, weight, noise = (
        None if x is None else agent.tensor(x) for x in (*buffer.draw(8), agent.draw_noise())
    )
    metrics, td_error = agent.update(mirror.gather(slots, weight, noise))
    assert {tensor.device.type for tensor in (td_error, *metrics.values())} == {"meta"}


def test_only_new_rows_are_uploaded(cuda):
    buffer, rng = buffer_of(BOX, capacity=5), np.random.default_rng(0)
    mirror = mirror_if_it_fits(buffer, torch.device("cpu"))
    buffer.add(random_steps(BOX, 4, rng))
    mirror.take(buffer)
    mirror.columns["reward"].zero_()
    buffer.add(random_steps(BOX, 2, rng))
    mirror.take(buffer)
    assert mirror.columns["reward"].nonzero().ravel().tolist() == [0, 4]


def test_graphs_are_refused_where_they_cannot_run(cuda):
    buffer = buffer_of(BOX, capacity=5)
    with pytest.raises(ConfigError, match="needs CUDA, and this run's device is cpu"):
        learner_of(agent_of("ddpg", BOX), buffer, cuda_graphs=True)
    refusal = r"cuda_graphs=true cannot run this: agents.py:\d+ copies a tensor"
    with pytest.warns(match="Some updates"), pytest.raises(ConfigError, match=refusal):
        as_on_cuda(agents.rig_of(agents.WithNumPy, "torch"), graphs=True)[0].learn(4)


def test_a_failed_capture_stops_the_run_with_its_cause(cuda, monkeypatch):
    def capture(perform, restore):
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing\nSearch for it")

    monkeypatch.setattr(graphs_module, "capture", capture)
    rig, _ = as_on_cuda(rig_of("td3"), graphs=True)
    with pytest.raises(RunError, match=r"stream is capturing\. Use device\.cuda_graphs=false"):
        train(rig)
    assert not rig.agent.critic_optimizer.steps


@pytest.mark.parametrize("agent", USERS)
def test_graphs_serve_a_users_agent(cuda, agent):
    rig, _ = as_on_cuda(agents.rig_of(agent, "torch"), graphs=True)
    agents.assert_like_eager(rig, agents.rig_of(agent, "torch"))
    assert not rig.learner.fallback.is_eager and sum(tape.replays for tape in cuda.tapes) >= 12


@pytest.mark.parametrize(
    ("spec", "hidden", "engine", "hints"),
    [
        (BOX, [512, 512], "auto", 0),
        (BOX, [64, 1024], "auto", 1),
        (BOX, [64, 1024], "fused", 0),
        (PIXELS, [64], "auto", 1),
    ],
)
def test_auto_stays_on_the_cpu_and_says_where_a_gpu_may_help(monkeypatch, spec, hidden, engine, hints):
    config = defaults("agent=ddpg")
    sections = {
        "agent": changed(config.agent, hidden=hidden),
        "device": changed(config.device, engine=engine),
    }
    for available in (True, False):
        monkeypatch.setattr(torch.cuda, "is_available", lambda available=available: available)
        notices = []
        with channel(notices.append):
            chosen = choice.choose_device(config.model_copy(update=sections), spec)
        assert (chosen.type, len(notices)) == ("cpu", hints if available else 0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_on_a_real_gpu(case, graphs):
    rig = rig_of(case, "cuda")
    actual = train(rig._replace(learner=learner_of(rig.agent, rig.buffer, cuda_graphs=graphs)))
    for ours, plain in zip(actual["metrics"], train(rig_of(case, "cuda"))["metrics"], strict=True):
        assert ours == pytest.approx(plain, rel=1e-3, abs=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("agent", USERS)
def test_a_users_agent_on_a_real_gpu(agent):
    rig = agents.rig_of(agent, "auto", "cuda", cuda_graphs=True)
    agents.assert_like_eager(rig, agents.rig_of(agent, "torch", "cuda"))
    assert not rig.learner.fallback.is_eager
