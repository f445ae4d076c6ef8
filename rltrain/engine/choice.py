"""Which device and which engine a run gets."""

import pkgutil

import torch

from rltrain.agents import CACLA, DDPG, DQN, PPO, SAC, Agent
from rltrain.agents.base import Learner
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Spec
from rltrain.buffers import Buffer, PrioritizedReplay, Replay, Rollout
from rltrain.config.schema import Config
from rltrain.engine.gpu.learners import PERIODS, ReplayLearner, RolloutLearner
from rltrain.engine.gpu.mirror import mirror_if_it_fits
from rltrain.engine.kernels.acting import accelerate
from rltrain.engine.kernels.views import ACTIVATIONS
from rltrain.networks.policy import Policy

KERNELS: dict[type[Agent], str] = {
    DDPG: "rltrain.engine.kernels.ddpg:FusedDDPG",
    SAC: "rltrain.engine.kernels.sac:FusedSAC",
    DQN: "rltrain.engine.kernels.dqn:FusedDQN",
    CACLA: "rltrain.engine.kernels.cacla:FusedCACLA",
    PPO: "rltrain.engine.kernels.ppo:FusedPPO",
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
    if agent.device.type == "cuda":
        return _on_cuda(agent, buffer, config.device.cuda_graphs)
    if config.device.cuda_graphs:
        raise ConfigError(
            f"device.cuda_graphs=true needs CUDA, and this run's device is {agent.device.type}. "
            "Use device=cuda, or device.cuda_graphs=false."
        )
    if obstacle or config.device.engine == "torch":
        return agent, "torch", obstacle or "as asked"
    policy.accelerator = accelerate
    return pkgutil.resolve_name(KERNELS[type(agent)])(agent), "fused", "MLPs on a CPU"


def _on_cuda(agent: Agent, buffer: Buffer, graphs: bool) -> tuple[Learner, str, str]:
    how = ", CUDA graphs" if graphs else ""
    if type(agent) is PPO and type(buffer) is Rollout:
        return RolloutLearner(agent, graphs), "torch", f"rollouts on the GPU{how}"
    if type(agent) in PERIODS and (type(buffer) is Replay or type(buffer) is PrioritizedReplay):
        mirror = mirror_if_it_fits(buffer, agent.device)
        where = "replay on the GPU" if mirror else "replay too large for the GPU"
        return ReplayLearner(agent, mirror, graphs), "torch", f"{where}{how}"
    if graphs:
        raise ConfigError(
            "device.cuda_graphs=true serves only ddpg, td3, sac, dqn and ppo with the shipped buffers, not "
            f"{type(agent).__name__} with {type(buffer).__name__}. Use device.cuda_graphs=false."
        )
    return agent, "torch", "batches from the host"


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
