"""From an env's own observations to what agents see: flat float32, or uint8 [channels, height, width]."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from rltrain.base.spec import Array, ItemSet
from rltrain.vecenv.codecs.spaces import Path, choices, in_shape, leaves, name_of, pick

if TYPE_CHECKING:
    from rltrain.vecenv.codecs.sets import Items

CAMERA_SIDE = 32  # two axes as long suggest a picture


class Scaling(NamedTuple):
    """What a frozen normalising wrapper, and any clipping after it, does to an observation."""

    mean: Array
    deviation: Array
    low: float
    high: float

    def __call__(self, obs: Any, batch: tuple[int, ...] = ()) -> Array:
        scaled = (in_shape(np.asarray(obs), (*batch, *self.mean.shape)) - self.mean) / self.deviation
        # An infinite reading stays one, to be refused.
        return np.where(np.isinf(scaled), scaled, scaled.clip(self.low, self.high)).astype(np.float32)


class ObservationCodec:
    """Images, joined along their channels; the other leaves in order, discrete ones one-hot; then sets."""

    def __init__(self, space: Space, sets: Sequence["Items"] = (), unseen: Sequence[Path] = ()) -> None:
        self.space, self.sets = space, sets
        self.apart = [*(each.path for each in sets), *unseen]
        parts = [(path, leaf) for path, leaf in leaves(space) if path not in self.apart]
        sides = next((image_shape(leaf)[1:] for _, leaf in parts if is_image(leaf)), None)
        self.images = [
            (path, leaf) for path, leaf in parts if is_image(leaf) and image_shape(leaf)[1:] == sides
        ]
        seen = [path for path, _ in self.images]
        self.vectors = [Vector(path, leaf) for path, leaf in parts if path not in seen]
        channels = sum(image_shape(leaf)[0] for _, leaf in self.images)
        self.image_shape = (channels, *sides) if sides else None
        self.pixels = math.prod(self.image_shape or (0,))
        size = self.pixels + sum(vector.size for vector in self.vectors)
        self.blocks: list[ItemSet] = []  # of the sets
        for each in sets:
            self.blocks.append(ItemSet(size, each.most, each.width))
            size += each.size
        self.only_pixels = not (self.vectors or sets)
        self.shape = self.image_shape if self.image_shape and self.only_pixels else (size,)
        self.is_box = isinstance(space, spaces.Box) and not is_image(space) and not sets
        self.box_shape = space.shape or ()

    def features(self) -> dict[Path, Array]:
        """The columns of a frame that hold each leaf, images and sets aside."""
        ends = self.pixels + np.cumsum([vector.size for vector in self.vectors], dtype=int)
        return {
            each.path: np.arange(end - each.size, end) for each, end in zip(self.vectors, ends, strict=True)
        }

    def missed_images(self) -> list[str]:
        """A message for each part that is shaped like a camera's picture, but becomes plain numbers."""
        messages = []
        for vector in self.vectors:
            leaf, name = vector.leaf, name_of(vector.path)
            long_sides = sum(side >= CAMERA_SIDE for side in leaf.shape)
            if not isinstance(leaf, spaces.Box) or long_sides < 2:
                continue
            remedy = "If it is a picture, give it as a uint8 Box from 0 to 255."
            if is_image(leaf):
                first = name_of(self.images[0][0])
                remedy = f"That takes images of one size, which {first} sets. Resize or ignore one of them."
            messages.append(f"{name} counts as {vector.size:,} plain numbers, and misses the CNN. {remedy}")
        return messages

    def item_features(self) -> dict[Path, Array]:
        """The same for each leaf of a set's items, by its path in `padded_space`: a row for each item."""
        return {
            each.place(path): block.start + columns
            for each, block in zip(self.sets, self.blocks, strict=True)
            for path, columns in each.features().items()
        }

    def subtract(self, offsets: Array) -> None:
        """From now on, one for each column of a frame, before it is rounded to float32."""
        for vector, columns in zip(self.vectors, self.features().values(), strict=True):
            if offsets[columns].any() and not vector.ranges:
                vector.offset, self.is_box = offsets[columns], False

    def encode(self, obs: Any) -> Array:
        """Always a new array, since an env may go on to change its own."""
        if self.is_box:
            flat = np.array(obs, np.float32)
            if flat.shape == self.box_shape == self.shape:
                return flat
            return in_shape(flat, self.box_shape).reshape(self.shape)
        images = [channels_first(pick(obs, path), leaf) for path, leaf in self.images]
        if self.only_pixels:
            return np.ascontiguousarray(np.concatenate(images))
        flat, start = np.zeros(self.shape, np.float32), self.pixels
        if images:
            flat[:start] = np.concatenate(images).ravel()
        for vector in self.vectors:
            vector.write(pick(obs, vector.path), flat[start : start + vector.size])
            start += vector.size
        for each in self.sets:
            flat[start : start + each.size] = each.encode(pick(obs, each.path))
            start += each.size
        return flat

    def encode_rows(self, obs: Any, count: int) -> Array:
        """For a batch, in which each leaf has a leading axis."""
        if self.is_box:
            return in_shape(np.array(obs, np.float32, order="C"), (count, *self.box_shape)).reshape(count, -1)
        images = [channels_first(pick(obs, path), leaf, (count,)) for path, leaf in self.images]
        if self.only_pixels:
            return np.ascontiguousarray(np.concatenate(images, axis=1))
        columns = [image.reshape(count, -1) for image in images]
        columns += [vector.rows(pick(obs, vector.path), count) for vector in self.vectors]
        columns += [each.encode_rows(pick(obs, each.path), count) for each in self.sets]
        return np.concatenate(columns, axis=1, dtype=np.float32)


class Vector:
    """A leaf that becomes `size` floats."""

    def __init__(self, path: Path, leaf: Any) -> None:
        self.path, self.leaf = path, leaf
        self.offset: Array | None = None
        self.scale = 1 / 255 if is_image(leaf) else 1.0
        one_hot = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
        counts, starts = choices(leaf) if one_hot else (np.zeros(0, np.int64),) * 2
        self.ranges = [range(start, start + count) for start, count in zip(starts, counts, strict=True)]
        # Each one-hot column compares one element with one of its values.
        self.elements = np.repeat(np.arange(len(counts)), counts)
        self.values = np.array([value for allowed in self.ranges for value in allowed], np.int64)
        self.size = int(counts.sum()) if one_hot else math.prod(leaf.shape)

    def write(self, value: Any, zeros: Array) -> None:
        values = in_shape(np.asarray(value), self.leaf.shape).ravel()
        if not self.ranges:
            zeros[:] = self._numbers(values)
            return
        start = 0
        for element, allowed in zip(values.tolist(), self.ranges, strict=True):
            if element not in allowed:
                raise ValueError(f"{value} is not in {self.leaf}")
            zeros[start + allowed.index(element)] = 1
            start += len(allowed)

    def rows(self, value: Any, count: int) -> Array:
        values = in_shape(np.asarray(value), (count, *self.leaf.shape)).reshape(count, -1)
        if not self.ranges:
            return self._numbers(values)
        flags = values[:, self.elements] == self.values
        if flags.sum() != values.size:
            raise ValueError(f"{values[flags.sum(axis=1).argmin()].squeeze()} is not in {self.leaf}")
        return flags

    def _numbers(self, values: Array) -> Array:
        return self.scale * values if self.offset is None else values - self.offset


def is_image(leaf: Any) -> bool:
    """Bytes from 0 to 255: grey, with channels first or last, or a stack of those."""
    is_bytes = isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8 and leaf.high.max() == 255
    return is_bytes and 2 <= len(leaf.shape) <= 4


def has_channels_last(leaf: Any) -> bool:
    """The channels are the odd one out of a square image, and else the shorter end."""
    if len(leaf.shape) < 3:
        return False
    first, middle, last = leaf.shape[-3:]
    if min(first, last) > 4 and (first == middle) != (middle == last):
        return first == middle
    return last < first


def image_shape(leaf: Any) -> tuple[int, ...]:
    return channels_first(leaf.low, leaf).shape


def channels_first(image: Any, leaf: Any, batch: tuple[int, ...] = ()) -> Array:
    pixels = in_shape(np.asarray(image), (*batch, *leaf.shape))
    if pixels.dtype != np.uint8:
        pixels = _as_bytes(pixels)
    if has_channels_last(leaf):
        pixels = np.moveaxis(pixels, -1, -3)
    return pixels.reshape(*batch, -1, *pixels.shape[-2:])


def _as_bytes(image: Array) -> Array:
    low, high = image.min(), image.max()
    is_fractions = image.dtype.kind == "f" and high <= 1 and (image % 1).any()
    if is_fractions or not -1 < low <= high < 256:
        raise ValueError(
            f"the space is of uint8 pixels from 0 to 255, and the image holds {image.dtype} from {low:g} "
            f"to {high:g}. Scale the image to that range"
        )
    return image.astype(np.uint8)


def push_rows(stacks: Array | None, frames: Array, depth: int, fresh: Array | None = None) -> Array:
    """Each row's last `depth` frames, oldest first. A new or `fresh` stack repeats its first frame."""
    if depth == 1:
        return frames
    if stacks is None:
        return np.concatenate([frames] * depth, axis=1)
    pushed = np.concatenate([stacks[:, frames.shape[1] :], frames], axis=1)
    if fresh is not None:
        pushed[fresh] = push_rows(None, frames[fresh], depth)
    return pushed
