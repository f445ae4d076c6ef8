"""A policy and its env's codecs as one torch module, from raw observations to the env's own actions."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from rltrain.base.spec import Array
from rltrain.export.guards import Guards
from rltrain.networks.normalizer import InputRange
from rltrain.networks.policy import Policy
from rltrain.vecenv.codecs.actions import ActionCodec, JointActions, MixedActions, PartActions, ScaledActions
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.masks import MASK
from rltrain.vecenv.codecs.members import Member, MembersCodec
from rltrain.vecenv.codecs.observations import Vector, has_channels_last
from rltrain.vecenv.codecs.sets import COUNT, Items
from rltrain.vecenv.codecs.spaces import Path, leaves

STATE, NEXT_STATE = "state", "next_state"  # the input and the output for a memory and a rate limit


class Port(NamedTuple):
    """An input or output: one leaf of a space."""

    name: str
    path: Path
    leaf: Any


class Mask(NamedTuple):
    """An input after the observation's."""

    name: str
    shape: tuple[int, ...]
    codec: Codec  # of the actions that it limits


def ports(space: Space, root: str) -> list[Port]:
    """Named by their paths. Where a key with a dot makes two names alike, the later one gets a number."""
    named = [Port(".".join(map(str, (root, *path))), path, leaf) for path, leaf in leaves(space)]
    taken, seen = {port.name for port in named}, set()
    for index, port in enumerate(named):
        if port.name in seen:
            name = next(each for n in itertools.count(2) if (each := f"{port.name}_{n}") not in taken)
            named[index] = port._replace(name=name)
            taken.add(name)
        seen.add(port.name)
    return named


class RawPolicy(nn.Module):
    """`Codec.encode`, `Policy.act` and `Codec.decode`, for a batch.

    It takes a tensor for each leaf of the observation, then one for each of `masks`, and returns one
    for each leaf of the action. With frame stacking, the frames are each observation's second axis.
    A further input and output hold the state: a memory's, and then `RateLimit`'s for each frame.
    The last output is the status that `Guards` finds.
    """

    def __init__(self, policy: Policy, codec: Codec, training_range: InputRange | None) -> None:
        super().__init__()
        self.training_range = training_range
        self.policy, self.codec, self.spec = policy, codec, policy.spec
        self.scaling = codec.scaling  # of a normalising wrapper, whose observation is one Box
        self.inputs, self.outputs = ports(codec.padded_space, "obs"), ports(codec.action_space, "action")
        members = [self.spec.members] if codec.team or isinstance(codec, MembersCodec) else []
        self.memory_size = policy.memory.state_size if policy.memory else 0
        size = self.memory_size + (self.spec.frame_stack * codec.limit.width if codec.limit else 0)
        self.state_shape = (*members, size) if size else None

    @property
    def masks(self) -> list[Mask]:
        if not self.codec.config.action_mask:
            return []
        members = [self.codec.members] if self.codec.team else []
        return [Mask(MASK, (*members, self.spec.mask_size), self.codec)]

    def mask_argument(self, masks: list[Any]) -> Any:
        """What `load_policy` takes in place of these inputs."""
        return masks[0] if masks else None

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        memory, limit, after = self.policy.memory, self.codec.limit, []
        guards = Guards(self.spec)
        obs, mask = self.encode(*inputs[: -1 if self.state_shape else None])
        if self.training_range:
            width = obs.shape[1] if limit else len(self.training_range.low)
            guards.check_range(obs, self.training_range, width)
        if self.state_shape:
            state = guards.finite(inputs[-1].reshape(-1, self.state_shape[-1]))
        if limit:
            lasts = state[:, self.memory_size :].reshape(-1, self.spec.frame_stack, limit.width)
            frames = obs.reshape(-1, self.spec.frame_stack, self.codec.shared.obs_size - limit.width)
            obs = torch.cat([frames, lasts], dim=2).flatten(1)
        if not self.spec.only_pixels:
            obs = guards.finite(obs, self.policy.normalizer.mean)
        if self.spec.picks is not None:
            mask = self._only_present(mask, obs)
        if mask is not None:
            guards.check_mask(mask)
        if memory:
            obs = memory(self.policy.normalizer(obs), state[:, : self.memory_size])
        action = self.policy(obs, mask)
        if not self.spec.discrete:  # NaN would pass through the clamp to the bounds
            action = guards.finite(action)
        if memory:
            after.append(memory.state_after(obs, action))
        if limit:
            low, high = limit.window(lasts[:, -1], torch.tensor(limit.step))
            numbers = low + (high - low) * (action[:, : limit.size].clip(-1, 1) + 1) / 2
            action = torch.cat([numbers, action[:, limit.size :]], dim=1) if self.spec.parts else numbers
            if self.spec.frame_stack > 1:
                after.append(lasts[:, 1:].flatten(1))
            after += [numbers, torch.ones_like(numbers[:, :1])]
        states = [torch.cat(after, dim=1).reshape(inputs[-1].shape)] if after else []
        return *self.decode(action), *states, guards.status(inputs[0])

    def encode(self, *inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """The policy's rows of observations and of masks."""
        if self.scaling:
            mean, deviation = map(torch.tensor, self.scaling[:2])
            scaled = ((inputs[0] - mean) / deviation).float()
            clipped = torch.where(scaled.abs() < math.inf, scaled.clamp(*self.scaling[2:]), scaled)
            inputs = (clipped, *inputs[1:])
        parts = {port.path: self._frames(x) for port, x in zip(self.inputs, inputs, strict=False)}
        obs = _encode(self.codec, parts)
        if not self.codec.limit:  # whose part of each frame is still to come
            obs = obs.reshape(-1, *self.spec.obs_shape)
        return obs, inputs[-1].reshape(-1, self.spec.mask_size) if self.masks else None

    def decode(self, action: Tensor) -> tuple[Tensor, ...]:
        return self._leaves(_decode(self.codec, action))

    def _only_present(self, mask: Tensor | None, obs: Tensor) -> Tensor:
        """`Codec.only_present`."""
        assert self.spec.picks is not None
        flags = self.spec.sets[self.spec.picks].present(obs)
        if others := self.spec.mask_size - flags.shape[1]:
            flags = torch.cat([flags, torch.ones_like(flags[:, :1]).expand(-1, others)], dim=1)
        return flags if mask is None else flags & mask

    def _frames(self, x: Tensor) -> Tensor:
        """A flat row for each frame of each member of each observation, in that order from the inside."""
        depth, members = self.spec.frame_stack, self.codec.members
        size = math.prod(x.shape[1:]) // (depth * members)
        if depth > 1 and members > 1:
            x = x.reshape(-1, depth, members, size).transpose(1, 2)
        return x.reshape(-1, size)

    def _leaves(self, columns: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(
            column.reshape(-1, *port.leaf.shape).to(getattr(torch, port.leaf.dtype.name))
            for port, column in zip(self.outputs, columns, strict=True)
        )


class MembersPolicy(RawPolicy):
    """For a PettingZoo env, as `MembersCodec` lays it out. Each member has inputs and outputs of its own."""

    codec: MembersCodec

    @property
    def masks(self) -> list[Mask]:
        return [Mask(f"{MASK}.{each.name}", (each.spec.mask_size,), each.codec) for each in self._masked]

    @property
    def _masked(self) -> list[Member]:
        members = self.codec.each if self.codec.config.action_mask else []
        return [each for each in members if each.codec.has_choices and not each.observes_mask]

    def mask_argument(self, masks: list[Any]) -> Any:
        return {each.name: mask for each, mask in zip(self._masked, masks, strict=True)}

    def encode(self, *inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        spec, given = self.spec, self.mask_argument(list(inputs[len(self.inputs) :]))
        obs, masks = [], []
        for member, open_choices in zip(self.codec.each, self.codec.open, strict=True):
            parts = {
                port.path[1:]: x.reshape(-1, math.prod(port.leaf.shape))
                for port, x in zip(self.inputs, inputs, strict=False)
                if port.path[0] == member.name
            }
            ones = np.arange(self.codec.shared.obs_size) == member.identity
            frames = _spread(_encode(member.codec, parts), member.columns, ones)
            obs.append(frames.reshape(-1, spec.obs_size))
            if spec.masked:
                own = obs[-1][:, :0]
                if member.name in given:
                    own = given[member.name].float()
                elif member.observes_mask and member.codec.has_choices:
                    own = torch.cat([x.float() for path, x in parts.items() if path[0] == MASK], dim=1)
                    own = own.reshape(-1, spec.frame_stack, member.spec.mask_size)[:, -1]
                masks.append(_spread(own, member.choices[: own.shape[1]], open_choices))
        mask = torch.cat(masks, dim=1).reshape(-1, spec.mask_size) != 0 if masks else None
        return torch.cat(obs, dim=1).reshape(-1, *spec.obs_shape), mask

    def decode(self, action: Tensor) -> tuple[Tensor, ...]:
        spec = self.spec
        rows, columns = action.reshape(-1, spec.members, math.prod(spec.action_shape)), list[Tensor]()
        for index, member in enumerate(self.codec.each):
            own = rows[:, index].index_select(1, torch.tensor(member.places))
            own = own.long() if member.spec.discrete else own
            columns += _decode(member.codec, own.reshape(-1, *member.spec.action_shape))
        return self._leaves(columns)


def _spread(rows: Tensor, columns: Array, others: Array) -> Tensor:
    """Rows of the constants `others`, with `rows` in these columns."""
    fixed = torch.tensor(others, dtype=torch.float32)
    if not len(columns):
        return fixed.expand(rows.shape[0], -1)
    source = np.full(len(others), -1)
    source[columns] = np.arange(len(columns))
    return torch.where(torch.tensor(source >= 0), rows.index_select(1, torch.tensor(source.clip(0))), fixed)


def _encode(codec: Codec, parts: dict[Path, Tensor]) -> Tensor:
    columns = [_channels_first(parts[path], leaf).float() for path, leaf in codec.observations.images]
    columns += [_floats(parts[vector.path], vector) for vector in codec.observations.vectors]
    columns += [_items(parts, each).flatten(1) for each in codec.observations.sets]
    return torch.cat(columns, dim=1)


def _items(parts: dict[Path, Tensor], items: Items) -> Tensor:
    """`Items.encode`. What lies beyond the count is never read, and a count beyond the rows gives NaN."""
    columns = []
    for vector in items.vectors:
        values = parts[items.place(vector.path)].reshape(-1, math.prod(vector.leaf.shape))
        columns.append(_floats(values, vector).reshape(-1, items.most, vector.size))
    rows = torch.cat(columns, dim=2)
    if items.is_padded:
        return torch.cat([rows, (rows != 0).any(dim=2, keepdim=True).float()], dim=2)
    count = parts[*items.path, COUNT].reshape(-1, 1, 1)
    present = torch.arange(items.most).reshape(1, -1, 1) < count
    flags = torch.where((count >= 0) & (count <= items.most), present.float(), math.nan)
    return torch.cat([torch.where(present, rows, 0.0), flags], dim=2)


def _decode(codec: Codec, action: Tensor) -> list[Tensor]:
    numbers = _numbers(codec.actions, action)
    return [numbers[:, span] for span in codec.actions.spans]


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
        if vector.offset is not None:
            return (rows.double() - torch.tensor(vector.offset)).float()
        return vector.scale * rows.float()
    values = rows.long().index_select(1, torch.tensor(vector.elements))
    ranges = [vector.ranges[element] for element in vector.elements]
    is_valid = (values >= torch.tensor([x.start for x in ranges])) & (
        values < torch.tensor([x.stop for x in ranges])
    )
    return torch.where(is_valid, (values == torch.tensor(vector.values)).float(), math.nan)
