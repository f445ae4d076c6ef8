"""A policy and its env's codecs as one torch module, from raw observations to the env's own actions."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from rltrain.envs.actions import ActionCodec, JointActions, MixedActions, PartActions, ScaledActions
from rltrain.envs.codec import Codec
from rltrain.envs.normalizers import Scaling
from rltrain.envs.observations import Vector, has_channels_last
from rltrain.envs.spaces import Path, choices, leaves
from rltrain.networks.policy import Policy

MASK = "action_mask"


class Port(NamedTuple):
    """An input or output: one leaf of a space."""

    name: str
    path: Path
    leaf: Any


def ports(space: Space, root: str) -> list[Port]:
    return [Port(".".join(map(str, (root, *path))), path, leaf) for path, leaf in leaves(space)]


class RawPolicy(nn.Module):
    """`Codec.encode`, `Policy.act` and `Codec.decode`, for a batch.

    It takes a tensor for each leaf of the observation, then the mask if the env has one, and returns one
    for each leaf of the action. With frame stacking, the frames are each observation's second axis.
    """

    def __init__(self, policy: Policy, codec: Codec, scaling: Scaling | None = None) -> None:
        super().__init__()
        self.policy, self.codec, self.spec = policy, codec, policy.spec
        self.scaling = scaling  # of a normalising wrapper, whose observation is one Box
        self.inputs, self.outputs = ports(codec.observation_space, "obs"), ports(codec.action_space, "action")

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if self.scaling:
            mean, deviation = map(torch.tensor, self.scaling[:2])
            inputs = (((inputs[0] - mean) / deviation).float().clamp(*self.scaling[2:]), *inputs[1:])
        parts = {port.path: self._frames(x) for port, x in zip(self.inputs, inputs, strict=False)}
        mask = inputs[-1].reshape(-1, self.spec.mask_size) if self.spec.masked else None
        flat = _numbers(self.codec.actions, self.policy(self._encode(parts), mask))
        sizes = [math.prod(port.leaf.shape) // self.codec.members for port in self.outputs]
        return tuple(
            part.reshape(-1, *port.leaf.shape).to(getattr(torch, port.leaf.dtype.name))
            for port, part in zip(self.outputs, flat.split(sizes, dim=1), strict=True)
        )

    def _frames(self, x: Tensor) -> Tensor:
        """A flat row for each frame of each member of each observation, in that order from the inside."""
        depth, members = self.spec.frame_stack, self.codec.members
        size = math.prod(x.shape[1:]) // (depth * members)
        if depth > 1 and members > 1:
            x = x.reshape(-1, depth, members, size).transpose(1, 2)
        return x.reshape(-1, size)

    def _encode(self, parts: dict[Path, Tensor]) -> Tensor:
        codec = self.codec.observations
        columns = [_channels_first(parts[path], leaf).float() for path, leaf in codec.images]
        columns += [_floats(parts[vector.path], vector) for vector in codec.vectors]
        return torch.cat(columns, dim=1).reshape(-1, *self.spec.obs_shape)


def _numbers(codec: ActionCodec, action: Tensor) -> Tensor:
    """`ActionCodec.numbers`."""
    if isinstance(codec, JointActions):
        return torch.tensor(codec.numbers(np.arange(codec.size))).index_select(0, action)
    if isinstance(codec, PartActions):
        return action + torch.tensor(codec.starts)
    if isinstance(codec, MixedActions):
        size = codec.scaled.size
        both = [
            _numbers(codec.scaled, action[:, :size]),
            _numbers(codec.chosen, action[:, size:].long()).double(),
        ]
        return torch.cat(both, dim=1).index_select(1, torch.tensor(codec.order))
    assert isinstance(codec, ScaledActions)
    middle, reach, low, high = map(torch.tensor, (codec.middle, codec.reach, codec.low, codec.high))
    flat = (middle + reach * action).clamp(low, high)
    return torch.where(torch.tensor(codec.whole), flat.round(), flat) if codec.whole.any() else flat


def _channels_first(rows: Tensor, leaf: Any) -> Tensor:
    return rows.reshape(-1, *leaf.shape).movedim(-1, -3).flatten(1) if has_channels_last(leaf) else rows


def _floats(rows: Tensor, vector: Vector) -> Tensor:
    if not isinstance(vector.leaf, spaces.Discrete | spaces.MultiDiscrete):
        return vector.scale * rows.float()
    counts, starts = choices(vector.leaf)
    # Each one-hot column compares one element with one of its values.
    element = np.repeat(np.arange(len(counts)), counts)
    value = np.concatenate([start + np.arange(count) for start, count in zip(starts, counts, strict=True)])
    return (rows.long().index_select(1, torch.tensor(element)) == torch.tensor(value)).float()
