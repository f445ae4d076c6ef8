"""Observation normalisation."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.base.spec import Array, Spec
from rltrain.base.state import Stateful

CLIP = 5.0  # deviations: a feature that hardly moved so far must not swamp the rest
PIXEL_SCALE = 1 / 64


class Moments(Stateful):
    """The running mean and variance of rows."""

    saved = ("count", "mean", "variance")

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0
        self.mean, self.variance = np.zeros(shape), np.zeros(shape)

    def add(self, rows: Array) -> None:
        self.count += len(rows)
        share = len(rows) / self.count
        offsets = rows - self.mean
        shift = share * offsets.mean(axis=0)
        self.mean += shift
        self.variance += share * (np.square(offsets).mean(axis=0) - self.variance) - shift**2


class Normalizer(nn.Module):
    """(obs - mean) * scale, clipped. Until it is fitted, it only brings pixels to [0, 1]."""

    mean: Tensor
    scale: Tensor
    clip: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        pixels = np.zeros((spec.frame_stack, spec.obs_size // spec.frame_stack), bool)
        pixels[:, : math.prod(spec.image_shape or (0,))] = True
        self.is_pixel = pixels.reshape(spec.obs_shape)
        self.only_pixels = spec.only_pixels
        self.register_buffer("mean", torch.zeros(spec.obs_shape))
        self.register_buffer("scale", torch.tensor(np.where(self.is_pixel, 1 / 255, 1), dtype=torch.float32))
        self.register_buffer("clip", torch.tensor([math.inf]))
        if spec.only_pixels:
            for name in ("mean", "scale"):
                batch = getattr(self, name)[None].contiguous(memory_format=torch.channels_last)
                setattr(self, name, batch[0])

    def fit(self, moments: Moments) -> None:
        deviation = np.sqrt(np.maximum(moments.variance, 0))
        scale = np.where(self.is_pixel, PIXEL_SCALE, 1 / np.where(deviation > 1e-6, deviation, 1))
        self.mean.copy_(torch.from_numpy(moments.mean.astype(np.float32)))
        self.scale.copy_(torch.from_numpy(scale.astype(np.float32)))
        self.clip.fill_(CLIP)

    def forward(self, obs: Tensor) -> Tensor:
        if self.only_pixels:
            # Reordered while still bytes, into the layout in which convolutions are fastest.
            image = torch.stack(obs.unbind(1), dim=3).permute(0, 3, 1, 2)
            return image.to(torch.float32, copy=True).sub_(self.mean).mul_(self.scale)
        return ((obs - self.mean) * self.scale).clamp(-self.clip, self.clip)
