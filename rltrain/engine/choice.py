"""Which device and which engine a run gets."""

from functools import partial

import torch

from rltrain.agents import Agent
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Spec
from rltrain.buffers import Buffer, Replay
from rltrain.config.schema import Config
from rltrain.engine.acting import TracedOutputs
from rltrain.engine.compiler.llvm import HAS_BFLOAT16
from rltrain.engine.learner import Engine
from rltrain.engine.tracing.record import is_users
from rltrain.networks.policy import Policy

WIDEST_ON_CPU = 512  # device=auto keeps MLPs up to this width off the GPU


def choose_device(config: Config, spec: Spec) -> torch.device:
    name = config.device.name
    if name == "auto":
        widths = config.agent.hidden + (config.agent.critic_hidden or [])
        large = spec.image_shape is not None or max(widths, default=0) > WIDEST_ON_CPU
        return torch.device(
            "cuda" if large and config.device.engine != "fused" and torch.cuda.is_available() else "cpu"
        )
    if name != "cpu" and not getattr(torch, name).is_available():
        raise ConfigError(
            f"device={name}: PyTorch {torch.__version__} finds no such device here. Use device=cpu."
        )
    return torch.device(name)


def choose_engine(config: Config, agent: Agent, policy: Policy, buffer: Buffer) -> tuple[Engine, str, str]:
    """The engine, its name, and the reason."""
    device, kind = config.device, agent.device.type
    is_own = is_users(type(agent).__module__) or config.agent.network is not None
    engine = Engine(agent, device)
    obstacle = _obstacle(agent, device.engine) or (engine.obstacle() if is_own else None)
    if obstacle and device.engine == "fused":
        raise ConfigError(f"device.engine=fused cannot run this: {obstacle}. Use device.engine=auto.")
    if device.precision == "bfloat16" and (obstacle or not HAS_BFLOAT16):
        cause = (
            f"the fused engine, which cannot run this: {obstacle}" if obstacle else "a CPU with AVX512-BF16"
        )
        raise ConfigError(f"device.precision=bfloat16 needs {cause}. Use device.precision=float32.")
    if kind == "cuda":
        return engine, "torch", _on_cuda(engine, buffer)
    if device.cuda_graphs:
        raise ConfigError(
            f"device.cuda_graphs=true needs CUDA, and this run's device is {kind}. "
            "Use device=cuda, or device.cuda_graphs=false."
        )
    if obstacle:
        engine.is_eager = True
        return engine, "torch", obstacle
    policy.accelerator = partial(TracedOutputs, is_guarded=is_own)
    return engine, "fused", "traced and compiled"


def _on_cuda(engine: Engine, buffer: Buffer) -> str:
    graphs = engine.config.cuda_graphs
    if graphs and (obstacle := engine.obstacle()):
        raise ConfigError(
            f"device.cuda_graphs=true cannot run this: {obstacle}. Use device.cuda_graphs=false."
        )
    where = "rollouts on the GPU" if buffer.on_policy else "batches from the host"
    if isinstance(buffer, Replay) and buffer.gives_rows:
        where = "replay on the GPU" if engine.mirror(buffer) else "replay too large for the GPU"
    return f"{where}, CUDA graphs" if graphs else where


def _obstacle(agent: Agent, wanted: str) -> str | None:
    if wanted == "torch":
        return "as asked"
    if agent.device.type != "cpu":
        return f"the device is {agent.device.type}"
    if agent.spec.image_shape:
        return "images need a CNN"
    return None if agent.learns else "it learns nothing"
