"""What an exported policy does with inputs that it cannot trust, and how it tells its caller."""

import math

import torch
from torch import Tensor

from rltrain.base.sets import SetLayout
from rltrain.base.spec import Spec
from rltrain.networks import heads
from rltrain.networks.normalizer import RANGE_MARGIN, InputRange

STATUS = "status"  # the output that holds the sum of the flags
# For each flag: its value, and when it is set.
FLAGS = {
    "BAD_INPUT": (1, "an input is NaN, infinite, no value of its discrete space, or makes the action NaN"),
    "NO_CHOICE": (2, "a mask allows no choice"),
    "OUTSIDE_TRAINING": (4, f"an input lies outside training's range, by over {RANGE_MARGIN:.0%} of it"),
    "UNSEEN_LENGTH": (8, "a list is longer or shorter than training's, by the same measure"),
}


class Guards:
    """For one call. It is shown tensors with a row for each member of each observation."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.found: dict[str, list[Tensor]] = {}  # for each flag, with a row for each observation

    def finite(self, values: Tensor, otherwise: Tensor | float = 0.0) -> Tensor:
        is_finite = values.abs() < math.inf
        self._set("BAD_INPUT", ~is_finite)
        return torch.where(is_finite, values, otherwise)

    def check_range(self, obs: Tensor, seen: InputRange, width: int) -> None:
        """`obs` has the first `width` columns of each frame."""
        frames, low, high = obs.reshape(-1, self.spec.frame_stack, width), seen.low[:width], seen.high[:width]
        is_outside = (frames < torch.tensor(low)) | (frames > torch.tensor(high))
        if self.spec.sets:  # padding lies in no range
            flag = SetLayout(self.spec).flag[:width]
            is_present = frames.index_select(2, torch.tensor(flag.clip(0))) > 0
            is_outside = is_outside & (is_present | torch.tensor(flag < 0))
            for each, fewest, most in zip(self.spec.sets, seen.fewest, seen.most, strict=False):
                lengths = each.present(frames.flatten(0, 1)).float().sum(dim=1).reshape(-1, frames.shape[1])
                self._set("UNSEEN_LENGTH", (lengths < float(fewest)) | (lengths > float(most)))
        self._set("OUTSIDE_TRAINING", is_outside)

    def check_mask(self, mask: Tensor) -> None:
        for part in heads.split(self.spec, mask):
            self._set("NO_CHOICE", ~part.any(dim=-1))

    def status(self, batch: Tensor) -> Tensor:
        """`batch` has a row for each observation."""
        flags = [
            torch.cat(found, dim=1).any(dim=1).int() * FLAGS[name][0] for name, found in self.found.items()
        ]
        return sum(flags[1:], flags[0]) if flags else torch.zeros(batch.shape[0], dtype=torch.int32)

    def _set(self, name: str, found: Tensor) -> None:
        by_observation = found.reshape(-1, self.spec.members * math.prod(found.shape[1:]))
        self.found.setdefault(name, []).append(by_observation)
