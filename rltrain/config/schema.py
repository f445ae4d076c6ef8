"""The typed schema: every key's type and range. Defaults and comments stand in conf/.

A default here serves only runs that were stored before the key existed: see runs/migrations.py.
"""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, SerializeAsAny

from rltrain.config.env import EnvConfig
from rltrain.config.fields import Amount, Count, Fraction, Number, Part, Positive, Section, Size, number


class AgentConfig(Part):
    hidden: list[Size]
    activation: Literal["relu", "tanh", "elu", "gelu", "silu", "leaky_relu"]
    layer_norm: bool
    cnn: Literal["small", "nature"]
    network: Annotated[
        dict[str, Any] | None,
        BeforeValidator(lambda value: {"_target_": value} if isinstance(value, str) else value),
    ]
    normalize: Literal["none", "warmup", "running"]
    batch_size: Size
    gamma: Fraction
    n_step: Size
    max_grad_norm: Positive | None
    lr_decay_steps: Size | None
    lr_end_factor: Fraction


class ActorCriticConfig(AgentConfig):
    actor_lr: Amount
    critic_lr: Amount
    tau: Fraction
    actor_every: Size
    critics: Size
    critic_input: Literal["joined", "split"]


class DDPGConfig(ActorCriticConfig):
    target_noise: Amount
    target_noise_clip: Amount
    action_penalty: Amount


class SACConfig(ActorCriticConfig):
    temperature: Positive
    temperature_lr: Amount
    target_entropy: Number


class DQNConfig(AgentConfig):
    lr: Amount
    loss: Literal["huber", "squared"]
    double: bool
    dueling: bool
    target_network: bool
    target_every: Size
    tau: Fraction


class CACLAConfig(AgentConfig):
    actor_lr: Amount
    critic_lr: Amount
    mode: Literal["cacla", "td", "ptd"]
    critics: Size
    target_every: Count
    scale_rewards: bool
    td_scale: Amount
    standardize_td: bool


class PPOConfig(AgentConfig):
    lr: Amount
    gae_lambda: Fraction
    clip: Positive
    value_weight: Amount
    entropy_weight: Amount
    log_std: Number
    scale_rewards: bool


class BufferConfig(Part):
    capacity: Size | None


class ReplayConfig(BufferConfig):
    capacity: Size


class PrioritizedConfig(ReplayConfig):
    alpha: Fraction
    beta: Fraction
    beta_steps: Size | None
    epsilon: Amount


class ParameterNoiseConfig(Part):
    sigma: Positive
    sigma_factor: Annotated[float, number("a number, 1 or more", 1)]
    delta: Amount
    delta_decay: Fraction
    delta_min: Amount
    perturb: Literal["cycle", "episode"]
    batch_size: Size


class ActionNoiseConfig(Part):
    sigma: Amount


class OUConfig(ActionNoiseConfig):
    theta: Fraction


class EpsilonConfig(Part):
    epsilon_start: Fraction
    epsilon_end: Fraction
    epsilon_steps: Count
    epsilon_episodes: Count | None
    epsilon_extra: Fraction


class GaussianConfig(ActionNoiseConfig):
    epsilon_start: Fraction
    epsilon_end: Fraction
    epsilon_steps: Count


class TrainConfig(Section):
    epochs: Size
    cycles: Size
    rollout_steps: Size
    train_steps: Count
    total_steps: Size | None
    target_return: Number | None
    max_seconds: Positive | None
    warmup_steps: Count
    random_steps: Count
    overlap: bool


class EvalConfig(Section):
    episodes: Count
    confirm_episodes: Count
    confirm_above: Number | None
    confirm_margin: Amount = 0
    max_steps: Size
    seed: Count
    epsilon: Fraction
    average_steps: Size | None
    video_every: Size | None


class CheckpointConfig(Section):
    every_seconds: Amount
    keep_every_epochs: Size | None


class DeviceConfig(Section):
    name: Literal["auto", "cpu", "cuda", "mps"]
    threads: Size | None
    engine: Literal["auto", "torch", "fused"]
    cuda_graphs: bool


class Config(Section):
    seed: Count
    init_from: str | None
    agent: SerializeAsAny[AgentConfig]
    env: EnvConfig
    buffer: SerializeAsAny[BufferConfig]
    noise: SerializeAsAny[Part]
    device: DeviceConfig
    train: TrainConfig
    eval: EvalConfig
    checkpoint: CheckpointConfig
    code_paths: list[str]

    @property
    def cycle_steps(self) -> int:
        """`rollout_steps`, rounded up so that every env takes as many."""
        return math.ceil(self.train.rollout_steps / self.env.num_envs) * self.env.num_envs

    @property
    def total_steps(self) -> int:
        if self.train.total_steps is None:
            return self.train.epochs * self.train.cycles * self.cycle_steps
        return math.ceil(self.train.total_steps / self.cycle_steps) * self.cycle_steps

    def plain(self) -> dict[str, Any]:
        # Not as JSON, which would turn the infinities and whole-number keys of env.kwargs into others.
        return self.model_dump(by_alias=True)


# The name whose schema a shipped class needs, whatever a user's YAML calls it.
CLASSES = {
    "rltrain.agents.DDPG": "ddpg",
    "rltrain.agents.SAC": "sac",
    "rltrain.agents.DQN": "dqn",
    "rltrain.agents.CACLA": "cacla",
    "rltrain.agents.PPO": "ppo",
    "rltrain.buffers.Replay": "uniform",
    "rltrain.buffers.PrioritizedReplay": "prioritized",
    "rltrain.noise.ParameterNoise": "parameter",
    "rltrain.noise.GaussianNoise": "gaussian",
    "rltrain.noise.OUNoise": "ou",
    "rltrain.noise.PinkNoise": "pink",
    "rltrain.noise.EpsilonGreedy": "epsilon",
}

# The shipped parts by group and name, and the schema of any other name.
PARTS: dict[str, tuple[dict[str, type[Part]], type[Part]]] = {
    "agent": (
        {
            "ddpg": DDPGConfig,
            "td3": DDPGConfig,
            "sac": SACConfig,
            "dqn": DQNConfig,
            "cacla": CACLAConfig,
            "ppo": PPOConfig,
        },
        AgentConfig,
    ),
    "buffer": ({"uniform": ReplayConfig, "prioritized": PrioritizedConfig}, BufferConfig),
    "noise": (
        {
            "parameter": ParameterNoiseConfig,
            "gaussian": GaussianConfig,
            "ou": OUConfig,
            "pink": ActionNoiseConfig,
            "epsilon": EpsilonConfig,
        },
        Part,
    ),
}
