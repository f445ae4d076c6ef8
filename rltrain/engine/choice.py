"""Which device and which engine a run gets."""

from functools import partial

import torch

from rltrain.agents import Agent
from rltrain.base.errors import ConfigError
from rltrain.base.jit import IS_DISABLED
from rltrain.base.notices import notify
from rltrain.base.spec import Spec
from rltrain.buffers import Buffer, Replay
from rltrain.config.checks import is_shipped
from rltrain.config.schema import Config
from rltrain.engine.acting import TracedOutputs
from rltrain.engine.compiler.llvm import HAS_BFLOAT16
from rltrain.engine.fallback import check_allowed
from rltrain.engine.learner import Engine
from rltrain.engine.tracing.record import is_users
from rltrain.networks.policy import Policy

WIDEST_ON_CPU = 512  # a GPU is unlikely to help MLPs up to this width


def choose_device(config: Config, spec: Spec) -> torch.device:
    """`auto` is the CPU, since the GPU code has never run on a GPU."""
    name = config.device.name
    if name == "auto":
        widths = config.agent.hidden + (config.agent.critic_hidden or [])
        is_large = spec.image_shape is not None or max(widths, default=0) > WIDEST_ON_CPU
        if is_large and config.device.engine != "fused" and torch.cuda.is_available():
            notify("This run uses the CPU. device=cuda may be faster, but has not been tested on a GPU.")
        return torch.device("cpu")
    if name != "cpu" and not getattr(torch, name).is_available():
        raise ConfigError(
            f"device={name}: PyTorch {torch.__version__} finds no such device here. Use device=cpu."
        )
    return torch.device(name)


def choose_engine(config: Config, agent: Agent, policy: Policy, buffer: Buffer) -> tuple[Engine, str, str]:
    """The engine, its name, and the reason."""
    device, kind = config.device, agent.device.type
    if device.cuda_graphs and kind != "cuda":
        raise ConfigError(
            f"device.cuda_graphs=true needs CUDA, and this run's device is {kind}. "
            "Use device=cuda, or device.cuda_graphs=false."
        )
    if obstacle := _obstacle(agent, device.engine):
        check_allowed(device.model_copy(update={"cuda_graphs": False}), obstacle)  # CUDA traces by itself
    if device.precision == "bfloat16" and not HAS_BFLOAT16:
        raise ConfigError(
            "device.precision=bfloat16 needs a CPU with AVX512-BF16. Use device.precision=float32."
        )
    engine = Engine(agent, device)
    if kind == "cuda":
        return engine, "torch", _on_cuda(engine, buffer)
    if obstacle:
        engine.fallback.is_eager = True
        return engine, "torch", obstacle
    is_own = bool(config.agent.network) or is_users(type(agent).__module__)
    # The user's own parts may change the policy between any two steps.
    policy.accelerator = partial(TracedOutputs, is_guarded=is_own or not is_shipped(config.noise))
    if is_own and device.engine == "auto":
        return engine, "fused", "if the first update can be traced; otherwise torch, with a notice"
    return engine, "fused", "traced and compiled"


def _on_cuda(engine: Engine, buffer: Buffer) -> str:
    where = "rollouts on the GPU" if buffer.on_policy else "batches from the host"
    if isinstance(buffer, Replay) and buffer.gives_rows:
        where = "replay on the GPU" if engine.backends.mirror(buffer) else "replay too large for the GPU"
    return f"{where}, CUDA graphs" if engine.config.cuda_graphs else where


def _obstacle(agent: Agent, wanted: str) -> str | None:
    if wanted == "torch":
        return "as asked"
    if IS_DISABLED:
        return "NUMBA_DISABLE_JIT is set"
    if agent.device.type != "cpu":
        return f"the device is {agent.device.type}"
    return None if agent.learns else "it learns nothing"
