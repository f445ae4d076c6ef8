"""Observations of images beside a vector, as bytes: one for each pixel, and four for each other feature."""

import math

import numpy as np
import torch
from torch import Tensor

from rltrain.base.spec import Array, Spec


class Packing:
    def __init__(self, spec: Spec) -> None:
        assert spec.image_shape is not None
        self.stack, self.pixels = spec.frame_stack, math.prod(spec.image_shape)
        self.shape = (4 * spec.obs_size - 3 * self.stack * self.pixels,)

    def pack(self, obs: Array) -> Array:
        frames = obs.reshape(len(obs), self.stack, -1)
        vector = np.ascontiguousarray(frames[..., self.pixels :], np.float32).view(np.uint8)
        image = frames[..., : self.pixels].astype(np.uint8)
        return np.concatenate([image, vector], axis=2).reshape(-1, *self.shape)

    def unpack(self, packed: Tensor) -> Tensor:
        """In torch, so that it can run where the bytes are."""
        frames = packed.unflatten(1, (self.stack, -1))
        vector = frames[..., self.pixels :].flatten(1).clone(memory_format=torch.contiguous_format)
        floats = torch.view_copy(vector, torch.float32).unflatten(1, (self.stack, -1))
        return torch.cat([frames[..., : self.pixels].float(), floats], dim=2).flatten(1)
