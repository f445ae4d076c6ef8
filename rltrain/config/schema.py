"""The typed schema: every key's type and range. Defaults and comments stand in conf/.

An agent, a buffer or a noise declares its own keys beside its code.
"""

import math
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny

from rltrain.config.constraints import Constraint
from rltrain.config.env import EnvConfig, EvalEnvConfig, Targets
from rltrain.config.fields import (
    Amount,
    Count,
    Fraction,
    Number,
    PartConfig,
    Positive,
    Resumable,
    Section,
    Shaping,
    Size,
    at_most,
    must_be,
)
from rltrain.migrations import FORMAT

if TYPE_CHECKING:  # it imports NumPy, which a mistyped command need not wait for
    from rltrain.base.spec import Spec

Widths = Annotated[list[Annotated[Size, at_most(32_768)]], Field(max_length=100)]


class AgentConfig(PartConfig):
    """The keys that every agent has."""

    resumable_names = ("*lr", "lr_*", "tau", "*_every", "*_weight", "clip", "target_*", "*_penalty")
    needs_masks: ClassVar[bool] = False  # whether replay keeps `Batch.mask` too

    hidden: Shaping[Widths]
    critic_hidden: Shaping[Widths | None]
    item_hidden: Shaping[Annotated[Widths, Field(min_length=1)]]
    activation: Shaping[Literal["relu", "tanh", "elu", "gelu", "silu", "leaky_relu"]]
    layer_norm: Shaping[bool]
    cnn: Shaping[Literal["small", "nature"]]
    pad_images: Shaping[bool]
    network: Annotated[
        Shaping[dict[str, Any] | None],
        BeforeValidator(lambda value: {"_target_": value} if isinstance(value, str) else value),
    ]
    normalize: Literal["none", "warmup", "running"]
    obs_clip: Resumable[Positive | None]
    batch_size: Resumable[Annotated[Size, at_most(1e7)]]
    gamma: Fraction
    n_step: Annotated[Size | None, at_most(100_000)]
    scale_rewards: bool
    max_grad_norm: Resumable[Positive | None]
    lr_decay_steps: Resumable[Size | None]
    lr_end_factor: Resumable[Fraction]

    @property
    def needs_ages(self) -> bool:
        """Whether replay keeps `Batch.age` and `Batch.next_age`."""
        return False

    @property
    def measures_rewards(self) -> bool:
        """Whether the agent has a `RewardScale`."""
        return self.scale_rewards

    def defaults_for(self, spec: "Spec") -> dict[str, Any]:
        """The values of the keys whose null depends on the env."""
        return {"n_step": 1}

    def for_spec(self, spec: "Spec") -> Self:
        filled = {key: value for key, value in self.defaults_for(spec).items() if getattr(self, key) is None}
        return self.replace(**filled) if filled else self


class BufferConfig(PartConfig):
    resumable_names = ("beta*",)

    capacity: Size | None


class NoiseConfig(PartConfig):
    resumable_names = ("epsilon_*", "delta*", "sigma*", "theta")


class TrainConfig(Section):
    epochs: Size | None
    cycles: Size
    rollout_steps: Annotated[Size, at_most(1e7)]
    train_steps: Annotated[Count, at_most(1e7)]
    total_steps: Size | None
    patience: Size
    target_return: Number | None
    max_seconds: Positive | None
    warmup_steps: Count
    random_steps: Count
    rough_steps: Count
    overlap: bool
    demo_episodes: Annotated[Size, at_most(1e6)]
    demo_share: Fraction


USUAL_STEP_LIMIT = 10_000  # of an evaluation episode that does not end


class EvalConfig(Section):
    episodes: Annotated[Count, at_most(1e6)]
    steps: Count
    confirm_episodes: Annotated[Count, at_most(1e6)]
    confirm_above: Number | None
    target_episodes: Annotated[Count, at_most(1e6)]
    test_episodes: Annotated[Count | None, at_most(1e6)]
    max_steps: Size | None
    seed: Count
    epsilon: Fraction
    average_steps: Size | None
    video_every: Size | None
    env: Annotated[EvalEnvConfig, BeforeValidator(lambda value: value or {})]

    @property
    def step_limit(self) -> int:
        """The steps that count of an episode that does not end."""
        return self.max_steps or USUAL_STEP_LIMIT

    @property
    def held_out_episodes(self) -> int:
        return 3 * self.episodes if self.test_episodes is None else self.test_episodes


class CheckpointConfig(Section):
    every_seconds: Amount
    keep_every_epochs: Size | None


class DeviceConfig(Section):
    name: Literal["auto", "cpu", "cuda", "mps"]
    threads: Annotated[Size | None, at_most(1024)]
    engine: Literal["auto", "torch", "fused"]
    cuda_graphs: bool
    precision: Literal["float32", "bfloat16"]


class TrackerConfig(Section):
    name: Literal["none", "mlflow", "wandb"]
    project: str | None = None
    uri: str | None


class Config(Section):
    seed: Count
    init_from: str | None
    demos: str | None
    agent: SerializeAsAny[AgentConfig]
    env: EnvConfig
    constraints: dict[str, Constraint]
    buffer: SerializeAsAny[BufferConfig]
    noise: SerializeAsAny[NoiseConfig]
    device: DeviceConfig
    train: TrainConfig
    eval: EvalConfig
    checkpoint: CheckpointConfig
    tracker: TrackerConfig
    callbacks: Targets
    code_paths: list[str]
    usual: dict[str, Any]  # see usual.py
    format: Annotated[int, Field(ge=FORMAT, le=FORMAT), must_be(str(FORMAT))] = FORMAT
    # Those that the env has yet to decide. Until then they have their usual values here, and null in `plain`.
    null_keys: list[str] = Field(exclude=True)

    @property
    def cycle_steps(self) -> int:
        """`rollout_steps`, rounded up so that every env takes as many."""
        return math.ceil(self.train.rollout_steps / self.env.num_envs) * self.env.num_envs

    @property
    def asks_teacher(self) -> bool:
        """Whether `demos` labels the clone's own steps, which then fill the rest of each batch."""
        return self.agent.name == "bc" and self.demos is not None and self.train.demo_share < 1

    @property
    def test_may_grow(self) -> bool:
        """Whether the final test plays more than `held_out_episodes` if the constraints need them."""
        return self.is_usual("eval.test_episodes") and bool(self.constraints)

    def is_usual(self, key: str) -> bool:
        """Whether it has a default that may give way."""
        return key in self.usual or attrgetter(key)(self) is None

    @property
    def is_open_ended(self) -> bool:
        return self.train.total_steps is None and self.train.epochs is None

    @property
    def total_steps(self) -> int:
        """For an open-ended run, the least."""
        if self.train.total_steps is None and self.train.epochs:
            return self.train.epochs * self.train.cycles * self.cycle_steps
        return (
            math.ceil((self.train.total_steps or self.train.patience) / self.cycle_steps) * self.cycle_steps
        )

    def for_evaluation(self) -> "Config":
        """A copy whose `env` is the one that evaluation plays."""
        return self.with_values({"env": self.eval.env.over(self.env), "eval.env": EvalEnvConfig()})

    def with_values(self, values: dict[str, Any]) -> "Config":
        """A copy with these values, unchecked, for keys such as `seed` or `env.workers`."""
        config = self
        for key, value in values.items():
            section, _, name = key.partition(".")
            new = getattr(config, section).replace(**{name: value}) if name else value
            config = config.replace(**{section: new})
        return config

    def plain(self) -> dict[str, Any]:
        # Not as JSON, which would turn the infinities and whole-number keys of env.kwargs into others.
        data = self.model_dump(by_alias=True)
        for key in self.null_keys:
            section, name = key.split(".")
            data[section][name] = None
        return data
