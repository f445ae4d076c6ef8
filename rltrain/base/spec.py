"""The plain records that the parts of a run hand to each other."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from rltrain.base.state import Stateful

Array = np.ndarray
Column = TypeVar("Column")  # an array or a tensor, with a row for each transition
Metrics = dict[str, Any]

ACTION_KINDS = ("continuous", "discrete", "many-part", "mixed")
MOST_INFO = 16  # numbers of a step's info that hindsight replay keeps


class ItemSet(NamedTuple):
    """A block of an observation, with `most` rows: an item's `width` numbers and a 1, or else padding.

    Its methods take a batch of observations, as an array or a tensor.
    """

    start: int
    most: int
    width: int

    @property
    def end(self) -> int:
        return self.start + self.most * (self.width + 1)

    def items(self, obs: Any) -> Any:
        """[B, most, width]."""
        return self._rows(obs)[:, :, : self.width]

    def present(self, obs: Any) -> Any:
        """bool [B, most]."""
        return self._rows(obs)[:, :, self.width] > 0

    def _rows(self, obs: Any) -> Any:
        return obs[:, self.start : self.end].reshape(-1, self.most, self.width + 1)


@dataclass(frozen=True)
class Spec:
    """All that agents, buffers and noises know of an env.

    An action has `continuous_size` numbers in [-1, 1], and then an index for each entry of `choices`.
    """

    obs_shape: tuple[int, ...]  # (features,) of float32, or (channels, height, width) of uint8
    action_size: int  # the continuous dimensions, plus the choices of every discrete part
    discrete: bool  # there are no continuous dimensions
    image_shape: tuple[int, ...] | None = None  # one frame's pixels; they lead a flat observation
    frame_stack: int = 1
    num_envs: int = 1
    members: int = 1  # rows of a team env
    masked: bool = False
    turn_based: bool = False  # a member decides only on the steps on which it is active
    parts: tuple[int, ...] = ()  # `choices`, for many-part and mixed actions
    constraints: int = 0
    sets: tuple[ItemSet, ...] = ()  # in the order of their columns
    picks: int | None = None  # the one of `sets` whose items are the first choices

    @property
    def choices(self) -> tuple[int, ...]:
        """How many values each discrete part has."""
        return self.parts or ((self.action_size,) if self.discrete else ())

    @property
    def mask_size(self) -> int:
        return sum(self.choices)

    @property
    def continuous_size(self) -> int:
        return self.action_size - self.mask_size

    @property
    def action_kind(self) -> str:
        """One of `ACTION_KINDS`."""
        if self.parts:
            return "many-part" if self.discrete else "mixed"
        return "discrete" if self.discrete else "continuous"

    @property
    def action_shape(self) -> tuple[int, ...]:
        return () if self.action_kind == "discrete" else (self.continuous_size + len(self.parts),)

    @property
    def action_dtype(self) -> type:
        return np.int64 if self.discrete else np.float32

    @property
    def cost_columns(self) -> int:
        """Of `Batch.costs`."""
        return 2 * self.constraints + 1 if self.constraints else 0

    @property
    def streams(self) -> int:
        return self.num_envs * self.members

    @property
    def obs_size(self) -> int:
        return math.prod(self.obs_shape)

    @property
    def only_pixels(self) -> bool:
        return len(self.obs_shape) == 3

    @property
    def obs_dtype(self) -> type:
        return np.uint8 if self.only_pixels else np.float32


@dataclass
class Step:
    """Experience, oldest first: a row for each step of each stream (env x team member).

    `extras` may hold `mask`, `next_mask`, `active`, `next_active`, `info`, `age`, `costs`, a memory's
    `state`, and what the noise recorded. A row whose `present` is false only keeps its stream's place: its
    member was away, or its copy was being reset. It pays nothing and counts as truncated. Only an on-policy
    buffer gets it.
    """

    stream: Array
    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminated: Array
    truncated: Array
    extras: dict[str, Array] = field(default_factory=dict)

    @property
    def ages(self) -> Array:
        """The steps of each row's episode that came before it. Zeros unless the agent `needs_ages`."""
        return self.extras.get("age", np.zeros(len(self.reward), np.int64))

    def without_random_marks(self) -> "Step":
        """Its n-step returns then span random choices."""
        return replace(self, extras={name: rows for name, rows in self.extras.items() if name != "is_random"})

    def transitions(self) -> "Step":
        """The rows that are present."""
        if (present := self.extras.get("present")) is None:
            return self
        columns = {name: column[present] for name, column in vars(self).items() if name != "extras"}
        extras = {name: column[present] for name, column in self.extras.items() if name != "present"}
        return Step(**columns, extras=extras)


class Batch(NamedTuple, Generic[Column]):
    """B transitions to learn from: arrays out of a buffer, tensors by the time `update` sees them."""

    obs: Column  # [B, *obs_shape], not yet normalised
    action: Column  # [B, *action_shape], of action_dtype
    reward: Column  # [B]: the discounted sum over k <= n steps
    next_obs: Column  # [B, *obs_shape]: k steps later
    discount: Column  # [B]: gamma ** k, or 0 after termination
    weight: Column  # [B]: importance weights
    index: Column  # type: ignore[assignment]  # int64 [B]: for `update_priorities`
    next_mask: Column | None = None  # bool [B, mask_size]: the choices that `next_obs` allows
    noise: Column | None = None  # as `Agent.draw_noise` shapes it
    mask: Column | None = None  # as `next_mask`, for `obs`; only if the agent's config has `needs_masks`
    # Only for an agent with memory: sequences of steps, as `Memory.unroll` takes them.
    history: Column | None = None  # [steps x sequences, *obs_shape]
    states: Column | None = None  # [steps x sequences, state size]
    places: Column | None = None  # int64 [2, B]: each transition's first and last step among those
    last_action: Column | None = None  # [B, *action_shape]: that of its last step
    # Only if the agent's config has `needs_ages`: the episode's steps before `obs` and `next_obs`.
    age: Column | None = None
    next_age: Column | None = None
    # Only with constraints, [B, cost_columns]: their charges, the squares and a 1, summed like rewards.
    costs: Column | None = None


class Rows(NamedTuple):
    """A batch by its row numbers, so that an engine can gather it where it computes."""

    source: Any  # a replay buffer, or a named tuple of arrays
    index: Array  # type: ignore[assignment]
    weight: Array | None = None
    noise: Array | None = None

    def gather(self) -> Any:
        if isinstance(self.source, tuple):
            return type(self.source)(*(column[self.index] for column in self.source))
        return self.source.batch(self.index, self.weight)._replace(noise=self.noise)


@dataclass
class Progress(Stateful):
    """The counters that schedules follow."""

    env_steps: int = 0
    episodes: int = 0
    epochs: int = 0
    learning_epochs: int = 0  # those that ended after the warm-up
    cycle: int = 0  # within the epoch
    paid_at: int | None = None  # the env step of the first reward that was more than a constant or a cost

    saved = ("env_steps", "episodes", "epochs", "learning_epochs", "cycle", "paid_at")


def linear(start: float, end: float, elapsed: int, duration: int | None) -> float:
    """From `start` to `end` over `duration`, then flat. Without a duration, `start`."""
    if duration is None:
        return start
    return end if elapsed >= duration else start + (end - start) * elapsed / duration
