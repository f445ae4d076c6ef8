"""What an exported policy does with inputs that it cannot trust, and how it tells its caller."""

import math

import torch
from torch import Tensor

from rltrain.base.spec import Array, Spec
from rltrain.networks import heads

STATUS = "status"  # the output that holds the sum of the flags
# For each flag: its value, and when it is set.
FLAGS = {
    "BAD_INPUT": (1, "an input is NaN, infinite, no value of its discrete space, or makes the action NaN"),
    "NO_CHOICE": (2, "a mask allows no choice"),
    "OUTSIDE_TRAINING": (4, "an input lies outside the range that training saw"),
}


class Guards:
    """For one call. It is shown tensors with a row for each member of each observation."""

    def __init__(self, spec: Spec, batch: Tensor) -> None:
        self.spec = spec
        self.flags = {name: torch.zeros(batch.shape[0], dtype=torch.bool) for name in FLAGS}

    def finite(self, values: Tensor, otherwise: Tensor | float = 0.0) -> Tensor:
        is_finite = values.abs() < math.inf
        self._set("BAD_INPUT", ~is_finite)
        return torch.where(is_finite, values, otherwise)

    def check_range(self, obs: Tensor, low: Array, high: Array) -> None:
        frames = obs.reshape(-1, self.spec.frame_stack, len(low))
        self._set("OUTSIDE_TRAINING", (frames < torch.tensor(low)) | (frames > torch.tensor(high)))

    def check_mask(self, mask: Tensor) -> None:
        for part in heads.split(self.spec, mask.float()):
            self._set("NO_CHOICE", part.sum(dim=-1) == 0)

    def status(self) -> Tensor:
        first, second, third = (self.flags[name].int() * value for name, (value, _) in FLAGS.items())
        return first + second + third

    def _set(self, name: str, found: Tensor) -> None:
        by_observation = found.float().reshape(-1, self.spec.members * math.prod(found.shape[1:]))
        self.flags[name] = self.flags[name] | (by_observation.sum(dim=1) > 0)
