"""Convolutional networks for images, alone or beside a vector."""

import math

import torch
from torch import Tensor, nn

from rltrain.base.spec import Spec

# (channels, kernel, stride) of each convolution
CONVOLUTIONS = {
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "small": [(16, 8, 4), (32, 4, 2)],
}
SMALLEST_SIDE = 36  # the strides above leave nothing of a smaller image
FOR_TINY_IMAGES = [(16, 3, 1), (32, 3, 2)]


class CNN(nn.Module):
    """Normalised observations to `features` flat features."""

    def __init__(self, spec: Spec, kind: str) -> None:
        super().__init__()
        assert spec.image_shape is not None
        self.spec = spec
        self.pixels = math.prod(spec.image_shape)
        channels, height, width = spec.image_shape
        self.shape = (channels * spec.frame_stack, height, width)
        tiny = min(height, width) < SMALLEST_SIDE
        layers: list[nn.Module] = []
        inputs = self.shape[0]
        for outputs, kernel, stride in FOR_TINY_IMAGES if tiny else CONVOLUTIONS[kind]:
            layers += [nn.Conv2d(inputs, outputs, kernel, stride, padding=int(tiny)), nn.ReLU(inplace=True)]
            inputs = outputs
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.features = self(torch.zeros(1, *spec.obs_shape)).shape[1]

    def forward(self, obs: Tensor) -> Tensor:
        if self.spec.only_pixels:
            return self._convolve(obs)
        frames = obs.unflatten(1, (self.spec.frame_stack, -1))
        image, vector = frames[..., : self.pixels], frames[..., self.pixels :]
        return torch.cat([self._convolve(image.reshape(-1, *self.shape)), vector.flatten(1)], dim=1)

    def _convolve(self, image: Tensor) -> Tensor:
        # Flattened in memory order, which needs no copy.
        return self.layers(image).permute(0, 2, 3, 1).flatten(1)


class ImageNetwork(nn.Module):
    """A CNN in front of a network's observation input."""

    def __init__(self, cnn: CNN, head: nn.Module) -> None:
        super().__init__()
        self.cnn, self.head = cnn, head

    def forward(self, obs: Tensor, *action: Tensor) -> Tensor:
        return self.head(self.cnn(obs), *action)
