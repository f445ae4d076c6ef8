"""Observation normalisation."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.base.notices import notify
from rltrain.base.sets import SetLayout
from rltrain.base.spec import Array, Spec
from rltrain.base.state import State, Stateful

LINEAR_RANGE = 5.0  # beyond it, 10 becomes 8.5, 100 becomes 20, and a million 66
WIDEST_UNIT = 4.0  # deviations: one spike must not shrink a feature's usual values to nothing
LATE_RANGE = 0.1, 10.0  # for the farthest reading of a feature that first moves once the rest are fixed
PIXEL_SCALE = 1 / 64
FLOAT32_RANGE = 1e30  # scales and ratios stay within it, so that none becomes infinite
RANGE_MARGIN = 0.05  # of its width: a sample's extremes fall short of those that it was drawn from


class InputRange(NamedTuple):
    """What counts as seen in training, with a margin on each side."""

    low: Array  # of each column of a frame
    high: Array
    fewest: Array  # items, in each of a frame's sets
    most: Array


class Moments(Stateful):
    """The running mean, variance and range of rows."""

    saved: tuple[str, ...] = ("count", "mean", "variance", "low", "high")

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0
        self.mean, self.variance = np.zeros(shape), np.zeros(shape)
        self.low, self.high = np.full(shape, np.inf), np.full(shape, -np.inf)

    def add(self, rows: Array) -> None:
        if not self.count:
            self.mean[...] = rows[0]  # or the square of a large offset would round the variance away
        self.count += len(rows)
        share = len(rows) / self.count
        offsets = rows - self.mean
        shift = share * offsets.mean(axis=0)
        self.mean += shift
        self.variance += share * (np.square(offsets).mean(axis=0) - self.variance) - shift**2
        self.widen(rows)

    def widen(self, rows: Array) -> None:
        """Only the range takes these rows."""
        np.minimum(self.low, rows.min(axis=0), out=self.low)
        np.maximum(self.high, rows.max(axis=0), out=self.high)

    @property
    def reach(self) -> Array:
        """How far the rows have been from their mean."""
        return np.maximum(self.high - self.mean, self.mean - self.low)

    @property
    def deviation(self) -> Array:
        return np.sqrt(np.maximum(self.variance, 0))

    def range_with_margin(self, depth: int) -> tuple[Array, Array]:
        """Over the `depth` frames of a row."""
        low, high = self.low.reshape(depth, -1).min(axis=0), self.high.reshape(depth, -1).max(axis=0)
        margin = RANGE_MARGIN * np.maximum(high - low, 0)
        return (low - margin).astype(np.float32), (high + margin).astype(np.float32)

    def placed(self, unit: Array) -> tuple[Array, Array]:
        """Each feature's centre and unit."""
        return self.mean, unit

    def add_with_ages(self, rows: Array, ages: Array) -> None:
        """For `runs_away`, in a subclass that measures it."""

    def runs_away(self) -> Array:
        """A flag for each feature that leaves its working range far behind."""
        return np.zeros(0, bool)


class SetMoments(Moments):
    """A feature of a set has the same moments in every row: those of all the items that were present."""

    saved = ("parts", "lengths")

    def __init__(self, spec: Spec, make: Callable[[tuple[int, ...]], Moments]) -> None:
        super().__init__(spec.obs_shape)
        self.layout = SetLayout(spec)
        self.parts = [make(self.layout.ordinary.shape), *(Moments((each.width,)) for each in spec.sets)]
        self.lengths = Moments((len(spec.sets),))  # only their range is kept

    def add(self, rows: Array) -> None:
        for part, values in zip(self.parts, self.layout.split(rows), strict=True):
            if len(values):
                part.add(values)
        self.lengths.widen(self.layout.lengths(rows))
        self._spread()

    def widen(self, rows: Array) -> None:
        for part, values in zip(self.parts, self.layout.split(rows), strict=True):
            if len(values):
                part.widen(values)
        self.lengths.widen(self.layout.lengths(rows))
        self._spread()

    def placed(self, unit: Array) -> tuple[Array, Array]:
        centre, unit, ordinary = self.mean.copy(), unit.copy(), self.layout.ordinary
        centre[ordinary], unit[ordinary] = self.parts[0].placed(unit[ordinary])
        return centre, unit

    def add_with_ages(self, rows: Array, ages: Array) -> None:
        self.parts[0].add_with_ages(rows[:, self.layout.ordinary], ages)

    def runs_away(self) -> Array:
        return self.parts[0].runs_away()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._spread()

    def _spread(self) -> None:
        """Over the columns. An item's flag gets moments that leave it as it is."""
        ordinary, *sets = self.parts
        self.count = ordinary.count
        for name, of_flag in (("mean", 0), ("variance", 0), ("low", 0), ("high", 1)):
            features = [getattr(ordinary, name), *(np.append(getattr(each, name), of_flag) for each in sets)]
            setattr(self, name, np.concatenate(features)[self.layout.feature])


def make_moments(spec: Spec, make: Callable[[tuple[int, ...]], Moments] = Moments) -> Moments:
    """For observations. `make` gives those of the columns outside any set, from their shape."""
    return SetMoments(spec, make) if spec.sets else make(spec.obs_shape)


class Normalizer(nn.Module):
    """(obs - mean) * scale, with logarithmic tails. Until it is fitted, it only brings pixels to [0, 1].

    A feature's unit is its deviation, widened if rare readings would lie in the tails. So they stay apart,
    yet a feature that hardly moved so far cannot swamp the rest. With `obs_clip` the unit is the deviation,
    and the tails are cut off.
    """

    mean: Tensor
    scale: Tensor
    clip: Tensor  # where the tails begin
    tail: Tensor  # 1, or 0 to cut them off

    def __init__(self, spec: Spec, obs_clip: float | None = None) -> None:
        super().__init__()
        self.obs_clip = obs_clip
        self.reported: set[str] = set()
        pixels = np.zeros((spec.frame_stack, spec.obs_size // spec.frame_stack), bool)
        pixels[:, : math.prod(spec.image_shape or (0,))] = True
        self.is_pixel = pixels.reshape(spec.obs_shape)
        self.only_pixels = spec.only_pixels
        self.stretches_pixels = False  # to the range of a byte, since a grid's cells may hold small codes
        self.keeps_stretch = False  # once it is learned from, or one hot pixel would shrink every input
        self.register_buffer("mean", torch.zeros(spec.obs_shape))
        self.register_buffer("scale", torch.tensor(np.where(self.is_pixel, 1 / 255, 1), dtype=torch.float32))
        self.register_buffer("clip", torch.tensor([math.inf]))
        self.register_buffer("tail", torch.zeros(1))
        self.layout = SetLayout(spec) if spec.sets else None
        if self.layout:  # its state then fits any number of items
            self.register_state_dict_post_hook(_store_by_feature)
            self.register_load_state_dict_pre_hook(_load_by_feature)

    def fit(self, moments: Moments, min_std: float = 0.0) -> None:
        """A feature that deviates by `min_std` or less is left unscaled."""
        deviation = moments.deviation
        varies = deviation > max(min_std, 1 / FLOAT32_RANGE)
        centre, unit = moments.mean, deviation
        if not self.obs_clip:
            unit = np.clip(moments.reach / LINEAR_RANGE, deviation, WIDEST_UNIT * deviation)
            centre, unit = moments.placed(unit)
        pixel_scale = PIXEL_SCALE
        if self.stretches_pixels and self.keeps_stretch:
            pixel_scale = self.scale.flatten()[0].item()
        elif self.stretches_pixels:
            pixel_scale *= 255 / max(1, moments.high[self.is_pixel].max())
        scale = np.where(self.is_pixel, pixel_scale, 1 / np.where(varies, unit, 1))
        self.mean.copy_(torch.from_numpy(centre.astype(np.float32)))
        self.scale.copy_(torch.from_numpy(scale.astype(np.float32)))
        self.clip.fill_(self.obs_clip or LINEAR_RANGE)
        self.tail.fill_(0 if self.obs_clip else 1)

    def fit_late_features(self, obs: Array, moments: Moments) -> None:
        """Scales the features that were constant when the normaliser was fixed, as they begin to move."""
        was_constant = (moments.variance == 0) & ~self.is_pixel
        if not was_constant.any():
            return
        moments.widen(np.where(was_constant, obs, moments.mean))
        reach = moments.reach
        has_moved = was_constant & (reach > 1 / FLOAT32_RANGE)
        scale = self.scale.numpy(force=True).copy()
        scale[has_moved] = reach[has_moved].clip(*LATE_RANGE) / reach[has_moved]
        self.scale.copy_(torch.from_numpy(scale))

    def forward(self, obs: Tensor) -> Tensor:
        z = (obs - self.mean) * self.scale
        if self.only_pixels:
            return z
        beyond = (z.abs() / self.clip).clamp(1.0, FLOAT32_RANGE)
        return z.clamp(-self.clip, self.clip) * (1 + self.tail * beyond.log())

    def report_losses(self, obs: Array, moments: Moments) -> None:
        """Gives a notice for each way in which these observations lose something on their way in."""
        if self.only_pixels:
            return
        if self.layout:
            obs = np.where(self.layout.is_real(obs), obs, moments.mean)
        deviation, size = moments.deviation, np.abs(moments.mean)
        reach = np.maximum(obs.max(axis=0) - moments.mean, moments.mean - obs.min(axis=0))
        coarse = deviation < 1e-6 * size
        losses = {
            "is too large for its changes, since float32 holds 7 digits. Subtract its offset in the env.": (
                coarse & (size > np.where(deviation > 0, 1e3, 1e6))
            ),
        }
        if self.obs_clip:
            losses[f"was cut off by agent.obs_clip={self.obs_clip:g}; null keeps rare readings apart."] = (
                reach > self.obs_clip * np.where(deviation > 0, deviation, 1)
            )
        for loss, features in losses.items():
            if loss not in self.reported and (found := np.flatnonzero(features & ~self.is_pixel)).size:
                self.reported.add(loss)
                notify(f"Feature {found[0]} of the observation {loss}")


def _store_by_feature(normalizer: Any, state: State, prefix: str, *_: Any) -> None:
    for key in (f"{prefix}mean", f"{prefix}scale"):
        state[key] = state[key][normalizer.layout.first]


def _load_by_feature(normalizer: Any, state: State, prefix: str, *_: Any) -> None:
    for key in (f"{prefix}mean", f"{prefix}scale"):
        state[key] = state[key][normalizer.layout.feature]
