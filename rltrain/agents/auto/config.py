"""The keys of agent=auto."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from rltrain.base.spec import Spec
from rltrain.config.fields import (
    Amount,
    Fraction,
    Number,
    Positive,
    Resumable,
    Shaping,
    Size,
    at_most,
    must_be,
)
from rltrain.config.schema import Widths
from rltrain.networks.memory import MemoryConfig

BY_ACTION_KIND = {  # each key's usual value, and that for many-part actions
    "n_step": (2, 1),
    "critic_lr": (1e-3, 5e-4),
    "weight_decay": (0.03, 1.0),
    "choice_entropy": (0.2, 0.35),
    "centre_on_best": (False, True),
    "choice_smoothing": (0, 0.25),
}


class AutoConfig(MemoryConfig):
    needs_masks: ClassVar[bool] = True

    scale_rewards: Literal[True]  # the atoms need it
    critics: Shaping[Annotated[Size, at_most(1000)]]
    atoms: Shaping[Annotated[int, Field(ge=2, le=10_000), must_be("a whole number from 2 to 10,000")]]
    curvature: Shaping[Annotated[Positive, at_most(20)]]
    actor_lr: Resumable[Amount]
    critic_lr: Resumable[Amount | None]
    temperature_lr: Resumable[Amount]
    weight_decay: Resumable[Fraction | None]
    temperature: Positive
    goal_temperature: Resumable[Amount]
    most_temperature: Resumable[Positive | None]
    target_entropy: Resumable[Number]
    choice_entropy: Resumable[Fraction | None]
    longest_horizon: Size | None
    fast_horizon: Size
    horizon_doubling: Size | None
    robust_features: Shaping[bool]
    critic_clock: Shaping[bool]
    tail_hidden: Shaping[Widths | None]
    encoder_size: Shaping[Annotated[Size, at_most(4096)] | None]
    pessimism: Resumable[Fraction]
    tau: Resumable[Fraction]
    actor_every: Resumable[Size]
    centre_on_best: bool | None
    choice_smoothing: Fraction | None

    @property
    def needs_ages(self) -> bool:
        return self.critic_clock or self.robust_features

    def defaults_for(self, spec: Spec) -> dict[str, Any]:
        """Each of many parts changes little beside the luck that they share, so noise must be kept down."""
        column = int(spec.action_kind == "many-part")
        defaults = {key: values[column] for key, values in BY_ACTION_KIND.items()}
        if spec.picks is not None:  # good items differ by far less than a random next pick would cost
            defaults |= {"n_step": 1, "centre_on_best": spec.discrete}
        return defaults
