"""The codec of a PettingZoo env, whose members may differ in their spaces and yet share one policy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
from gymnasium import spaces

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array, Spec
from rltrain.config.env import EnvConfig
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.masks import MASK
from rltrain.vecenv.codecs.observations import push_rows
from rltrain.vecenv.codecs.sets import check_named
from rltrain.vecenv.codecs.spaces import (
    Description,
    Path,
    check_ignored,
    describe,
    describe_observation,
    leaves,
    name_of,
    rebuild,
)

MOST_NAMED = 64  # members that are told apart one by one; a larger team is, only by their spaces


class Member:
    """Its own codec, and where its numbers lie in the shared row."""

    columns: Array  # of the observation
    identity: int | None  # the observation's column that holds a 1 for it
    places: Array  # of the action
    choices: Array  # of the mask

    def __init__(self, name: Any, description: Description, config: EnvConfig) -> None:
        alone = config.model_copy(
            update={"team": False, "frame_stack": 1, "action_mask": False, "obs_offsets": []}
        )
        own = {role: description[role]["parts"][name] for role in ("obs", "action")}
        names = [name_of(path) for path, _ in leaves(rebuild(own["obs"]))]
        alone = alone.replace(sets=[each for each in config.sets if each in names])
        self.codec = Codec(own | {"mask_method": description.get("mask_method")}, alone)
        self.name, self.spec = name, self.codec.spec()
        space = self.codec.observation_space
        self.observes_mask = isinstance(space, spaces.Dict) and MASK in space.spaces
        self.layout = repr(
            [(vector.path, vector.leaf.shape, vector.size) for vector in self.codec.observations.vectors]
            + [(each.path, each.most, each.width) for each in self.codec.observations.sets]
        )


class MembersCodec(Codec):
    """Observations hold any image, a block for each layout of the other parts, and who the member is.

    Actions are as large as the largest member's, and a mask keeps each member to its own choices.
    """

    def __init__(self, description: Description, config: EnvConfig) -> None:
        self.description, self.config, self.team = description, config, True
        self.observation_space, self.action_space = (
            rebuild(description["obs"]),
            rebuild(description["action"]),
        )
        check_named([rebuild(part) for part in description["obs"]["parts"].values()], config)
        self.each = [Member(name, description, config) for name in description["obs"]["parts"]]
        self.members, self.names = len(self.each), {member.name for member in self.each}
        self.shape, self.image_shape = self._lay_out_observations()
        self.shared = self._with_sets(self._lay_out_actions())
        self.has_choices = self.shared.masked
        offsets = self.offsets(self.shape)
        for member in self.each:
            member.codec.observations.subtract(offsets[member.columns])

    @staticmethod
    def describe_members(observations: Any, actions: Any, ignore: Sequence[str] | None) -> Description:
        """From Dict spaces by member. `ignore` names parts of each member's own observation."""
        check_ignored(list(observations.values()), ignore)
        parts = {name: describe_observation(space, ignore) for name, space in observations.items()}
        return {"obs": {"kind": "Dict", "parts": parts}, "action": describe(actions), "by_name": True}

    @property
    def passes_vectors(self) -> bool:
        return False

    def _lay_out_observations(self) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
        images = {member.spec.image_shape for member in self.each} - {None}
        if len(images) > 1:
            raise ConfigError(
                f"The members' images must have one shape, not {' and '.join(map(str, images))}."
            )
        image = next(iter(images), None)
        size, blocks = math.prod(image or (0,)), dict[str, Array]()
        for member in self.each:
            pixels = member.codec.observations.pixels
            if member.layout not in blocks:
                blocks[member.layout] = size + np.arange(member.spec.obs_size - pixels)
                size += len(blocks[member.layout])
            member.columns, member.identity = np.concatenate([np.arange(pixels), blocks[member.layout]]), None
        kinds = [repr((member.layout, member.codec.action_space)) for member in self.each]
        if image and len(set(kinds)) == 1 and self.each[0].spec.only_pixels:
            return image, image
        roles = list(range(self.members)) if self.members <= MOST_NAMED else list(map(kinds.index, kinds))
        for member, role in zip(self.each, np.unique(roles, return_inverse=True)[1].tolist(), strict=True):
            member.identity = size + role
        return (size + len(set(roles)),), image

    def _lay_out_actions(self) -> Spec:
        size = max(member.spec.continuous_size for member in self.each)
        choices = tuple(map(max, zip_longest(*(member.spec.choices for member in self.each), fillvalue=1)))
        starts = np.cumsum([0, *choices])
        self.open = np.zeros((self.members, sum(choices)), bool)  # the masks that forbid nothing of their own
        self.open[:, starts[:-1]] = True
        for row, member in zip(self.open, self.each, strict=True):
            own = member.spec
            member.places = np.r_[: own.continuous_size, size : size + len(own.choices)]
            member.choices = np.array(
                [starts[part] + i for part, n in enumerate(own.choices) for i in range(n)], int
            )
            row[member.choices] = True
        parts = choices if size or len(choices) > 1 else ()
        return Spec(
            self.shape, size + sum(choices), not size, self.image_shape, masked=bool(choices), parts=parts
        )

    def _with_sets(self, spec: Spec) -> Spec:
        first, *others = self.each
        if self.config.picks is not None and any(
            (x.layout, x.spec) != (first.layout, first.spec) for x in others
        ):
            raise ConfigError("env.picks needs the same observations and actions for every member.")
        sets = {
            each._replace(start=int(member.columns[each.start]))
            for member in self.each
            for each in member.spec.sets
        }
        return replace(spec, sets=tuple(sorted(sets)), picks=first.spec.picks)

    @property
    def lengths(self) -> dict[Path, int]:
        return {(each.name, *path): most for each in self.each for path, most in each.codec.lengths.items()}

    @property
    def set_names(self) -> list[str]:
        by_start = {
            int(member.columns[each.start]): name
            for member in self.each
            for each, name in zip(member.spec.sets, member.codec.set_names, strict=True)
        }
        return [by_start[each.start] for each in self.shared.sets]

    def missed_images(self) -> list[str]:
        return self.each[0].codec.missed_images()

    @property
    def unexplained_lists(self) -> list[str]:
        return self.each[0].codec.unexplained_lists

    def item_features(self) -> dict[Path, Array]:
        return {
            (member.name, *path): member.columns[columns]
            for member in self.each
            for path, columns in member.codec.item_features().items()
        }

    def features(self) -> dict[Path, Array]:
        return {
            (member.name, *path): member.columns[columns]
            for member in self.each
            for path, columns in member.codec.features().items()
        }

    def frames(self, obs: Any, copies: int | None = None) -> Array:
        """A member that is not in `obs` gets zeros."""
        if not isinstance(obs, Mapping) or not obs.keys() <= self.names:
            raise ValueError(
                f"it must be a dict whose keys are among {[member.name for member in self.each]}"
            )
        frames: Array = np.zeros((self.members, self.shared.obs_size), self.shared.obs_dtype)
        for row, member in zip(frames, self.each, strict=True):
            if member.name in obs:
                row[member.columns] = member.codec.observations.encode(obs[member.name]).ravel()
                if member.identity is not None:
                    row[member.identity] = 1
        return frames.reshape(-1, *self.shape)

    def encode(self, obs: Any, before: Array | None = None, last: Array | None = None) -> Array:
        """A member whose last frame is empty has just joined, and begins a new stack."""
        depth, joined = self.config.frame_stack, None
        if depth > 1 and before is not None:
            joined = np.asarray(~before.reshape(self.members, depth, -1)[:, -1].any(axis=1))
        return push_rows(before, self.frames(obs), depth, joined)

    def allowed(self, masks: Any, obs: Any) -> Array | None:
        """`masks` holds some members' masks, or their infos. Another's may be in its observation."""
        if not self.has_choices:
            return None
        if masks is not None and not isinstance(masks, Mapping):
            raise ValueError("it must be a dict with a mask for each member")
        flags = self.open.copy()
        for row, member in zip(flags, self.each, strict=True):
            mask = (masks or {}).get(member.name)
            if isinstance(mask, Mapping) and (
                MASK in mask or not isinstance(member.codec.action_space, spaces.Dict)
            ):
                mask = mask.get(MASK)
            if mask is None and isinstance(obs.get(member.name), Mapping):
                mask = obs[member.name].get(MASK)
            if mask is not None and member.codec.has_choices:
                own = member.codec.masks.read(mask)[0]
                row[member.choices] = own
                row[member.choices[0]] |= not own.any()
        return flags

    def decode(self, rows: Array) -> Any:
        rows = rows.reshape(self.members, -1)
        return {
            member.name: member.codec.actions.decode(
                row[member.places].astype(member.spec.action_dtype).reshape(member.spec.action_shape)
            )
            for row, member in zip(rows, self.each, strict=True)
        }

    def encode_action(self, action: Any) -> Array:
        rows: Array = np.zeros((self.members, math.prod(self.shared.action_shape)), self.shared.action_dtype)
        for row, member in zip(rows, self.each, strict=True):
            if member.name in action:
                row[member.places] = member.codec.encode_action(action[member.name])[0]
        return rows.reshape(-1, *self.shared.action_shape)


def make_codec(description: Description, config: EnvConfig) -> Codec:
    return (MembersCodec if description.get("by_name") else Codec)(description, config)
