"""Both ways between an env's spaces and an agent's rows."""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array, Spec
from rltrain.config.env import EnvConfig
from rltrain.vecenv.actions import action_codec
from rltrain.vecenv.masks import MaskCodec
from rltrain.vecenv.observations import ObservationCodec, push
from rltrain.vecenv.spaces import (
    Description,
    Path,
    assemble,
    describe,
    describe_observation,
    leaves,
    member_space,
    pick,
    rebuild,
)


class Codec:
    """For a team env, what it encodes and decodes has a leading axis of members."""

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
        self.observations = ObservationCodec(own_spaces[0])
        self.actions = action_codec(own_spaces[1], config.action_bounds, config.joint_actions)
        self.has_choices = self.actions.discrete or bool(self.actions.parts)
        if config.action_mask and not self.has_choices:
            raise ConfigError("env.action_mask=true needs discrete actions.")

    @staticmethod
    def describe(observation_space: Space, action_space: Space, mask_method: bool = False) -> Description:
        """`mask_method` says that the env has sb3-contrib's `action_masks`, and so its layout of masks."""
        both = {"obs": describe_observation(observation_space), "action": describe(action_space)}
        return both | {"mask_method": True} if mask_method else both

    @cached_property
    def masks(self) -> MaskCodec:
        if not self.has_choices:
            raise ValueError("only discrete actions have masks")
        return MaskCodec(self.actions, self.members, self.description.get("mask_method"))

    def spec(self, turn_based: bool = False) -> Spec:
        first, *rest = self.observations.shape
        return Spec(
            obs_shape=(first * self.config.frame_stack, *rest),
            action_size=self.actions.size,
            discrete=self.actions.discrete,
            image_shape=self.observations.image_shape,
            frame_stack=self.config.frame_stack,
            num_envs=self.config.num_envs,
            members=self.members,
            masked=self.config.action_mask,
            turn_based=turn_based,
            parts=self.actions.parts,
        )

    def features(self) -> dict[Path, Array]:
        """The columns of a frame that hold each leaf, images aside."""
        vectors = self.observations.vectors
        ends = self.observations.pixels + np.cumsum([vector.size for vector in vectors], dtype=int)
        return {each.path: np.arange(end - each.size, end) for each, end in zip(vectors, ends, strict=True)}

    def allowed(self, mask: Any, obs: Any) -> Array | None:
        """A row of flags for each member. `ValueError` for a mask that does not fit."""
        return None if mask is None else self.masks.read(mask)

    def encode(self, obs: Any, before: Array | None = None) -> Array:
        """`obs`, stacked onto the episode's encoded observation `before`."""
        frame = (
            self.observations.encode_rows(obs, self.members) if self.team else self.observations.encode(obs)
        )
        depth = self.config.frame_stack
        return frame if depth == 1 else push(before, frame, depth, axis=int(self.team))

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
        if not self.team:
            return np.array([self.actions.encode(action)])
        columns = [np.reshape(pick(action, path), (self.members, -1)) for path, _ in self.action_leaves]
        return np.array([self.actions.row(numbers) for numbers in np.concatenate(columns, axis=1)])
