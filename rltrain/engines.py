"""Which device and which engine a run gets."""

import pkgutil

import torch

from rltrain.agents import CACLA, DDPG, DQN, PPO, SAC, Agent
from rltrain.agents.base import Learner
from rltrain.buffers import Buffer, PrioritizedReplay, Replay, Rollout
from rltrain.config.schema import Config
from rltrain.errors import ConfigError
from rltrain.kernels.acting import accelerate
from rltrain.kernels.views import ACTIVATIONS
from rltrain.networks.policy import Policy
from rltrain.spec import Spec

KERNELS: dict[type[Agent], str] = {
    DDPG: "rltrain.kernels.ddpg:FusedDDPG",
    SAC: "rltrain.kernels.sac:FusedSAC",
    DQN: "rltrain.kernels.dqn:FusedDQN",
    CACLA: "rltrain.kernels.cacla:FusedCACLA",
    PPO: "rltrain.kernels.ppo:FusedPPO",
}
WIDEST_ON_CPU = 512  # device=auto keeps MLPs up to this width off the GPU


def choose_device(config: Config, spec: Spec) -> torch.device:
    name = config.device.name
    if name == "auto":
        large = spec.image_shape is not None or max(config.agent.hidden, default=0) > WIDEST_ON_CPU
        return torch.device(
            "cuda" if large and config.device.engine != "fused" and torch.cuda.is_available() else "cpu"
        )
    if name != "cpu" and not getattr(torch, name).is_available():
        raise ConfigError(
            f"device={name}: PyTorch {torch.__version__} finds no such device here. Use device=cpu."
        )
    return torch.device(name)


def choose_engine(config: Config, agent: Agent, policy: Policy, buffer: Buffer) -> tuple[Learner, str, str]:
    """The learner, its engine's name, and the reason."""
    obstacle = _obstacle(config, agent, buffer)
    if obstacle and config.device.engine == "fused":
        raise ConfigError(f"device.engine=fused cannot run this: {obstacle}. Use device.engine=auto.")
    if obstacle or config.device.engine == "torch":
        return agent, "torch", obstacle or "as asked"
    policy.accelerator = accelerate
    return pkgutil.resolve_name(KERNELS[type(agent)])(agent), "fused", "MLPs on a CPU"


def _obstacle(config: Config, agent: Agent, buffer: Buffer) -> str | None:
    if type(agent) not in KERNELS:
        return f"{type(agent).__name__} has no kernel"
    if type(buffer) not in (Replay, PrioritizedReplay, Rollout):
        return f"{type(buffer).__name__} has no kernel"
    if agent.device.type != "cpu":
        return f"the device is {agent.device.type}"
    if agent.spec.image_shape:
        return "images need a CNN"
    if config.agent.network is not None:
        return "agent.network is set"
    if config.agent.activation not in ACTIVATIONS:
        return f"{config.agent.activation} has no kernel"
    return None
