"""Both ways between an env's spaces and an agent's rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array, Spec
from rltrain.config.env import EnvConfig
from rltrain.vecenv.codecs.actions import action_codec
from rltrain.vecenv.codecs.masks import MASK, MaskCodec
from rltrain.vecenv.codecs.observations import ObservationCodec, Scaling, push_rows
from rltrain.vecenv.codecs.rate import RateLimit, with_last
from rltrain.vecenv.codecs.sets import check_named, find_sets, padded_space
from rltrain.vecenv.codecs.spaces import (
    Description,
    Path,
    assemble,
    check_ignored,
    describe,
    describe_observation,
    leaves,
    member_space,
    pick,
    rebuild,
)


class Codec:
    """For a team env, what it encodes and decodes has a leading axis of members."""

    shared: Spec  # of one frame of one member
    scaling: Scaling | None = None  # in place of a normalising wrapper that training had
    limit: RateLimit | None = None

    def __init__(self, description: Description, config: EnvConfig) -> None:
        assert not description.get("by_name"), "make_codec gives the right kind"
        self.description, self.config, self.team = description, config, config.team
        self.observation_space, self.action_space = (
            rebuild(description["obs"]),
            rebuild(description["action"]),
        )
        self.action_leaves = leaves(self.action_space)
        own_spaces, self.members = (self.observation_space, self.action_space), 1
        if self.team:
            self.members = (self.action_leaves[0][1].shape or (1,))[0]
            own_spaces = (
                member_space(own_spaces[0], self.members),
                member_space(own_spaces[1], self.members),
            )
        self.actions = action_codec(own_spaces[1], config.action_bounds, config.joint_actions)
        check_named([own_spaces[0]], config)
        sets = find_sets(own_spaces[0], self.actions, config)
        picks = next((index for index, each in enumerate(sets) if each.name == config.picks), None)
        # A mask in the observation has a flag for each position, and would tie the network to their order.
        masks = [path for path, _ in leaves(own_spaces[0]) if path[:1] == (MASK,)]
        self.observations = ObservationCodec(own_spaces[0], sets, [] if picks is None else masks)
        self.observations.subtract(self.offsets(self.observations.shape))
        self.has_choices = self.actions.discrete or bool(self.actions.parts)
        if config.action_mask and not self.has_choices:
            raise ConfigError("env.action_mask=true needs discrete actions.")
        shape = self.observations.shape
        if config.action_rate is not None:
            self.limit = RateLimit(self.actions, config.action_rate)
            shape = (math.prod(shape) + self.limit.width,)
        self.shared = Spec(
            shape,
            self.actions.size,
            self.actions.discrete,
            self.observations.image_shape,
            masked=bool(config.action_mask) or picks is not None,
            parts=self.actions.parts,
            sets=tuple(self.observations.blocks),
            picks=picks,
        )

    @staticmethod
    def describe(
        observation_space: Space,
        action_space: Space,
        mask_method: bool = False,
        ignore: Sequence[str] | None = (),
    ) -> Description:
        """`mask_method` says that the env has sb3-contrib's `action_masks`, and so its layout of masks."""
        check_ignored([observation_space], ignore)
        both = {"obs": describe_observation(observation_space, ignore), "action": describe(action_space)}
        return both | {"mask_method": True} if mask_method else both

    @property
    def passes_vectors(self) -> bool:
        """Whether a frame is the env's own vector, rounded to float32."""
        return (
            self.observations.is_box
            and len(self.observations.box_shape) == 1
            and not (self.team or self.scaling)
        )

    @cached_property
    def masks(self) -> MaskCodec:
        if not self.has_choices:
            raise ValueError("only discrete actions have masks")
        # What the env or the config declares decides where a flat mask could be read in two ways.
        is_by_part = False if self.config.joint_actions else None
        return MaskCodec(self.actions, self.members, self.description.get("mask_method") or is_by_part)

    def spec(self, turn_based: bool = False) -> Spec:
        (first, *rest), depth = self.shared.obs_shape, self.config.frame_stack
        sets, picks = self.shared.sets, self.shared.picks
        return replace(
            self.shared,
            # An item need not keep its row, so each frame's sets count as others.
            sets=tuple(x._replace(start=x.start + frame * first) for frame in range(depth) for x in sets),
            picks=None if picks is None else picks + (depth - 1) * len(sets),
            obs_shape=(first * depth, *rest),
            frame_stack=depth,
            num_envs=self.config.num_envs,
            members=self.members,
            turn_based=turn_based,
            constraints=len(self.config.constraints),
        )

    def features(self) -> dict[Path, Array]:
        """The columns of a frame that hold each leaf, images and sets aside."""
        return self.observations.features()

    def item_features(self) -> dict[Path, Array]:
        return self.observations.item_features()

    @property
    def lengths(self) -> dict[Path, int]:
        """The most items of each set."""
        return {each.path: each.most for each in self.observations.sets}

    @cached_property
    def padded_space(self) -> Space:
        return padded_space(self.observation_space, self.lengths)

    @property
    def set_names(self) -> list[str]:
        """Of `shared.sets`."""
        return [each.name for each in self.observations.sets]

    def missed_images(self) -> list[str]:
        return self.observations.missed_images()

    @property
    def unexplained_lists(self) -> list[str]:
        """The Sequences that the action could pick from, where no key says whether it does."""
        if self.config.picks is not None or len(self.shared.choices) != 1:
            return []
        return [each.name for each in self.observations.sets if each.name not in self.config.sets]

    def only_present(self, mask: Array | None, frames: Array) -> Array | None:
        """`mask`, without the choices that would pick an absent item."""
        if self.shared.picks is None:
            return mask
        picked = self.shared.sets[self.shared.picks]
        flags = np.ones((len(frames), self.shared.mask_size), bool)
        flags[:, : picked.most] = picked.present(frames)
        return flags if mask is None else flags & mask

    def allowed(self, mask: Any, obs: Any) -> Array | None:
        """A row of flags for each member. `ValueError` for a mask that does not fit."""
        if mask is None and self.config.action_mask and isinstance(obs, Mapping):
            mask = obs.get(MASK)
        return None if mask is None else self.masks.read(mask)

    def frames(self, obs: Any, copies: int | None = None) -> Array:
        """A row for each member, or for each of the `copies` in a vector env's batch."""
        if self.scaling:
            obs = self.scaling(obs, () if copies is None else (copies,))
        if copies is None and not self.team:
            return self.observations.encode(obs)[None]
        return self.observations.encode_rows(obs, copies or self.members)

    def encode(self, obs: Any, before: Array | None = None, last: Array | None = None) -> Array:
        """The `frames` of `obs`, stacked onto the episode's rows `before`. `last` is the rate limit's."""
        frames = self.frames(obs) if last is None else with_last(self.frames(obs), last)
        return push_rows(before, frames, self.config.frame_stack)

    def taken(self, chosen: Array, obs: Array) -> Array:
        """The rows to `decode`, from those that an agent chose on seeing `obs`."""
        return self.limit.taken(chosen, obs[:, -self.limit.width :]) if self.limit else chosen

    def chosen(self, taken: Array, obs: Array) -> Array:
        """The reverse of `taken`."""
        return self.limit.chosen(taken, obs[:, -self.limit.width :]) if self.limit else taken

    def decode(self, rows: Array) -> Any:
        """The env's action, from a row for each member."""
        if not self.team:
            return self.actions.decode(rows[0])
        space = self.action_space
        if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
            return (space.start + rows).astype(space.dtype, copy=False)
        pairs = zip(self.actions.columns(rows), self.action_leaves, strict=True)
        return assemble(space, (column.astype(leaf.dtype, copy=False) for column, (_, leaf) in pairs))

    def encode_action(self, action: Any) -> Array:
        """The reverse of `decode`."""
        columns = [np.reshape(pick(action, path), (self.members, -1)) for path, _ in self.action_leaves]
        return np.array([self.actions.row(numbers) for numbers in np.concatenate(columns, axis=1)])

    def offsets(self, shape: tuple[int, ...]) -> Array:
        """`env.obs_offsets`, for each column of a frame of this shape."""
        offsets = np.zeros(np.prod(shape))
        for feature, offset in self.config.obs_offsets or ():
            if feature < len(offsets):  # or the env has other spaces, which `difference` will tell
                offsets[feature] = offset
        return offsets
