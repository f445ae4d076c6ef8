"""Convolutional networks for images, alone or beside a vector."""

import dataclasses
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rltrain.base.spec import Spec
from rltrain.config.schema import AgentConfig

# (channels, kernel, stride) of each convolution
CONVOLUTIONS = {
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "small": [(16, 8, 4), (32, 4, 2)],
}
SMALLEST_SIDE = 36  # the strides above leave nothing of a smaller image
WHOLE_STRIDE = 8  # of all the layers together
FOR_TINY_IMAGES = [(16, 3, 1), (32, 3, 2)]
SHIFT_SHARE = 4 / 84  # of an image's side, as in DrQ (Kostrikov et al., 2021)


class CNN(nn.Module):
    """Normalised observations to `features` flat features."""

    def __init__(self, spec: Spec, config: AgentConfig) -> None:
        super().__init__()
        assert spec.image_shape is not None
        self.spec = spec
        self.pixels = math.prod(spec.image_shape)
        channels, height, width = spec.image_shape
        self.shape = (channels * spec.frame_stack, height, width)
        convolutions = CONVOLUTIONS[config.cnn]
        paddings = [(0, 0)] * len(convolutions)
        if min(height, width) < SMALLEST_SIDE:
            convolutions, paddings = FOR_TINY_IMAGES, [(1, 1)] * len(FOR_TINY_IMAGES)
        elif config.pad_images:
            paddings[0] = _margin(height), _margin(width)
        layers: list[nn.Module] = []
        inputs = self.shape[0]
        for (outputs, kernel, stride), padding in zip(convolutions, paddings, strict=True):
            layers += [nn.Conv2d(inputs, outputs, kernel, stride, padding), nn.ReLU(inplace=True)]
            inputs = outputs
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.features = self(torch.zeros(1, *spec.obs_shape)).shape[1]

    def forward(self, obs: Tensor) -> Tensor:
        image, readings = self.split(obs)
        return _beside(self.convolve(image), readings)

    def split(self, obs: Tensor) -> tuple[Tensor, Tensor | None]:
        """The image, and the readings beside it."""
        if self.spec.only_pixels:
            return obs, None
        frames = obs.unflatten(1, (self.spec.frame_stack, -1))
        return frames[..., : self.pixels].reshape(-1, *self.shape), frames[..., self.pixels :].flatten(1)

    def convolve(self, image: Tensor) -> Tensor:
        # Flattened in memory order, which needs no copy.
        return self.layers(image).permute(0, 2, 3, 1).flatten(1)


def _margin(side: int) -> int:
    """The padding at each end, without which the strides would never reach the last pixels."""
    return math.ceil((SMALLEST_SIDE - side) % WHOLE_STRIDE / 2)


class Encoder(nn.Module):
    """One CNN for all of an agent's networks: `size` features of the image, and then the readings."""

    def __init__(self, spec: Spec, config: AgentConfig, size: int) -> None:
        super().__init__()
        self.cnn = CNN(spec, config)
        readings = spec.obs_size - math.prod(self.cnn.shape)
        self.trunk = nn.Sequential(
            nn.Linear(self.cnn.features - readings, size), nn.LayerNorm(size), nn.Tanh()
        )
        # What the networks behind it take for an observation.
        self.features = dataclasses.replace(
            spec, obs_shape=(size + readings,), image_shape=None, frame_stack=1
        )
        side = min(self.cnn.shape[1:])
        self.reach = round(SHIFT_SHARE * side) if side >= SMALLEST_SIDE else 0  # each cell of a grid counts

    def forward(self, obs: Tensor, shifts: Tensor | None = None) -> Tensor:
        """`shifts` [B, 2] moves each image by whole pixels, up to `reach`."""
        image, readings = self.cnn.split(obs)
        if shifts is not None and self.reach:
            image = shifted(image, shifts.long(), self.reach)
        return _beside(self.trunk(self.cnn.convolve(image)), readings)


def shifted(images: Tensor, shifts: Tensor, reach: int) -> Tensor:
    """Up and to the left. What comes into view is 0, which is the mean image."""
    count, _, height, width = images.shape
    crops = pad(images, [reach] * 4).unfold(2, height, 1).unfold(3, width, 1)
    return crops[torch.arange(count, device=images.device), :, reach + shifts[:, 0], reach + shifts[:, 1]]


def _beside(features: Tensor, readings: Tensor | None) -> Tensor:
    return features if readings is None else torch.cat([features, readings], dim=1)


class ImageNetwork(nn.Module):
    """A CNN in front of a network's observation input."""

    def __init__(self, cnn: CNN | Encoder, head: nn.Module) -> None:
        super().__init__()
        self.cnn, self.head = cnn, head

    def forward(self, obs: Tensor, *action: Tensor) -> Tensor:
        return self.head(self.cnn(obs), *action)
