"""A Gymnasium `VectorEnv`, alike in every autoreset mode: all its copies to train on, or one to play."""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import notify
from rltrain.base.spec import Array
from rltrain.config.env import EnvConfig
from rltrain.vecenv.actions import action_codec
from rltrain.vecenv.infos import copy_of
from rltrain.vecenv.masks import MaskCodec
from rltrain.vecenv.spaces import assemble, describe_observation, leaves, pick, rebuild
from rltrain.vecenv.wrappers import Adapter, StepResult, layers_of

NAME_THE_MODE = (
    "The vector env names no autoreset mode, and the step after an episode's end did more than reset that "
    'copy. Set metadata["autoreset_mode"] to "SameStep" if a copy is reset as it ends, to "NextStep" if the '
    'next step does that, or to "Disabled" if only reset(options={"reset_mask": ...}) does.'
)


class UnknownAutoreset(ConfigError):
    """Learning from such an env would join one episode to the next."""


class Final(NamedTuple):
    """How the episodes ended, of copies that the same step has reset."""

    obs: Any  # with a row for each of those copies
    info: dict[str, Any]  # with a row for every copy


class Copies(Adapter):
    """It has one copy's spaces, and takes and gives batches.

    After a step that ended episodes, `final` is None if the next step will reset those copies.
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            if not hasattr(env, name):
                raise ConfigError(f"The vector env has no {name}. Set self.{name} in its __init__.")
        self.count: int = env.num_envs
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        inner: Any = env.unwrapped
        mode = getattr(inner, "autoreset_mode", None) or self.metadata.get("autoreset_mode")
        try:
            self.mode = mode and AutoresetMode(mode)
        except ValueError:
            raise ConfigError(
                f"The vector env's autoreset_mode must be an AutoresetMode, not {mode!r}."
            ) from None
        self.final: Final | None = None
        self.has_spared = False  # whether a reset of only some copies has been watched
        self.waiting: Array | None = None  # copies that the next step is only assumed to reset
        has_envs = isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and not hasattr(self, "action_masks")
        if has_envs and all(inner.call("has_wrapper_attr", "action_masks")):
            self.action_masks = lambda: list(inner.call("action_masks"))

    @cached_property
    def encoded_space(self) -> Space:
        return rebuild(describe_observation(self.observation_space))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.waiting = None
        return self.env.reset(seed=seed)

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        if len(result) != 5:
            raise ConfigError("A vector env's step must return (obs, rewards, terminated, truncated, info).")
        obs, reward, terminated, truncated, info = result
        # Copied, since the env may write to its own at a reset or the next step.
        reward = self._column(np.array(reward, float), "rewards")
        terminated = self._column(np.array(terminated, bool), "terminated")
        truncated = self._column(np.array(truncated, bool), "truncated")
        if not isinstance(info, dict):
            raise ConfigError("A vector env's info must be one dict. Leave out the DictInfoToList wrapper.")
        ended = terminated | truncated
        if self.waiting is not None and (ended | (reward != 0))[self.waiting].any():
            raise UnknownAutoreset(NAME_THE_MODE)
        self.final = self.waiting = None
        if ended.any():
            if self.mode is AutoresetMode.DISABLED:
                self.final = Final(self.rows(obs, ended), copy.deepcopy(info))
                obs, fresh = self._reset_only(ended, obs)
                info = _merged(self.final.info, fresh, ended)
            elif self._resets_at_once(info):
                self.final = Final(
                    self._final_obs(obs, info, ended, terminated), info.get("final_info", info)
                )
            elif not self.mode:
                self.waiting = ended
        return obs, reward, terminated, truncated, info

    def _column(self, values: Array, name: str) -> Array:
        if values.size == self.count:
            return values.reshape(self.count)
        if values.dtype == bool and not values.ndim:  # as for a time limit that all copies share
            return np.full(self.count, values)
        raise RunError(f"its {name} have shape {values.shape}, and it has {self.count} copies")

    def rows(self, obs: Any, index: Any) -> Any:
        space = self.encoded_space
        if isinstance(space, Box):
            return np.asarray(obs)[index]
        return assemble(space, (np.asarray(pick(obs, path))[index] for path, _ in leaves(space)))

    def _reset_only(self, ended: Array, obs: Any) -> Any:
        others = None if self.has_spared or ended.all() else self.rows(obs, ~ended)
        obs, info = self.env.reset(options={"reset_mask": ended.copy()})
        if others is not None:
            self.has_spared = True
            if not data_equivalence(others, self.rows(obs, ~ended)):
                notify(
                    "The vector env's reset changed the observations of copies that had not ended. It must "
                    'reset only those in options["reset_mask"], or the others learn from false transitions.'
                )
        return obs, info

    def _resets_at_once(self, info: dict[str, Any]) -> bool:
        if self.mode:
            return self.mode is AutoresetMode.SAME_STEP
        if "final_obs" in info or "final_observation" in info:
            return True
        notify(
            "The vector env names no autoreset mode, so Gymnasium's default is taken: the step after an "
            'episode\'s end only resets that copy. If it works otherwise, set metadata["autoreset_mode"].'
        )
        return False

    def _final_obs(self, obs: Any, info: dict[str, Any], ended: Array, terminated: Array) -> Any:
        final = info.get("final_obs", info.get("final_observation"))
        if final is None:
            if (ended & ~terminated).any():
                raise ConfigError(
                    'A vector env that resets in the same step must give info["final_obs"], or an episode '
                    "that is truncated has no last observation to bootstrap from."
                )
            return self.rows(obs, ended)  # nothing follows a termination, so it is never looked at
        if not (isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object)):
            return self.rows(final, ended)
        space, items = self.encoded_space, [final[index] for index in np.flatnonzero(ended)]
        batch: Any = create_empty_array(space, len(items))
        return concatenate(space, items, batch)


class FirstCopy(Adapter):
    """A plain env. Any further copies get the same actions, or allowed ones, and nobody watches them."""

    env: Copies

    def __init__(self, env: VectorEnv, config: EnvConfig) -> None:
        if type(env) is SyncVectorEnv and env.num_envs > 1:  # whose every copy costs as much
            first, *others = env.envs
            for other in others:
                other.close()
            env = SyncVectorEnv([lambda: first])
        super().__init__(Copies(env))
        self.config, self.info = config, dict[str, Any]()
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
        if (method := getattr(self.env, "action_masks", None)) is not None:
            self.action_masks = lambda: copy_of(method() if callable(method) else method, 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, self.info = self.env.reset(seed=seed)
        return self.env.rows(obs, 0), copy_of(self.info, 0)

    def step(self, action: Any) -> StepResult:
        space, copies = self.action_space, self.env
        columns = self._allowed() or [
            np.zeros((copies.count, *leaf.shape), leaf.dtype) for _, leaf in leaves(space)
        ]
        for column, (path, _) in zip(columns, leaves(space), strict=True):
            column[: 1 if self.config.action_mask else None] = pick(action, path)
        obs, reward, terminated, truncated, info = copies.step(assemble(space, iter(columns)))
        self.info = info
        if copies.final and (terminated[0] or truncated[0]):
            obs, info = copies.final
        return copies.rows(obs, 0), float(reward[0]), terminated[0], truncated[0], copy_of(info, 0)

    def _allowed(self) -> list[Array] | None:
        """Each copy's first allowed action, since an env may refuse any other."""
        config, count, method = self.config, self.env.count, getattr(self.env, "action_masks", None)
        if count == 1 or not config.action_mask:
            return None
        masks = self.info.get("action_mask")
        if masks is None:
            masks = method() if callable(method) else method
        codec = action_codec(self.action_space, config.action_bounds, config.joint_actions)
        reader = MaskCodec(codec, 1, method is not None or None)
        flags = reader.read_batch([None] * count if masks is None else masks, count)
        if reader.is_joint:
            return codec.columns(flags.argmax(axis=1))
        indices = [part.argmax(axis=1) for part in np.split(flags, reader.starts[1:], axis=1)]
        return codec.columns(np.column_stack([np.zeros((count, codec.size - flags.shape[1]), int), *indices]))

    def render(self) -> Any:
        frames = self.env.render()
        is_batch = isinstance(frames, list | tuple) or np.ndim(frames) == 4
        return frames[0] if is_batch else frames


def is_vector(env: Any) -> bool:
    return any(isinstance(layer, Copies) for layer in layers_of(env))


def _merged(info: dict[str, Any], fresh: dict[str, Any], ended: Array) -> dict[str, Any]:
    """A step's info, with the masks of the copies that were then reset."""

    def merge(old: Any, new: Any) -> Any:
        if isinstance(old, dict):
            return {key: merge(part, new[key]) for key, part in old.items()}
        if isinstance(old, tuple):
            return tuple(map(merge, old, new))
        return np.where(ended.reshape(-1, *[1] * (np.ndim(old) - 1)), new, old)

    masks = {key: fresh[key] for key in ("action_mask", "_action_mask") if key in fresh}
    return info | {key: merge(info[key], new) if key in info else new for key, new in masks.items()}
