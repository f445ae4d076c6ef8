"""Envs of the old Gym: its spaces, a `reset` that gives only the observation, and four values from `step`."""

import inspect
import itertools
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.utils.step_api_compatibility import convert_to_terminated_truncated_step_api

from rltrain.vecenv.wrappers.layers import Stateless, attribute_of, is_known, layers_of, takes


class OldApi(gym.Wrapper, Stateless):
    """Around any object with `reset`, `step` and the two spaces.

    Each of the old ways is told apart by itself, since an env may have been moved over by half.
    """

    def __init__(self, env: Any) -> None:
        is_foreign = not isinstance(env, gym.Env)
        super().__init__(gym.Env() if is_foreign else env)
        self._base, self.env = self.env, env  # `_base` holds the generator, if the env has none
        layers = layers_of(env)
        self._inner = layers[0]
        self._passed = [key for key in ("seed", "options") if all(takes(each.reset, key) for each in layers)]
        self._has_old_seed = "seed" not in inspect.signature(self._inner.reset).parameters
        self._is_new_step = self.has_converted = False
        if is_foreign:
            self.metadata = dict(getattr(env, "metadata", None) or {})
            if fps := self.metadata.get("video.frames_per_second"):
                self.metadata["render_fps"] = fps

    def __getattr__(self, name: str) -> Any:
        """A wrapper of the user's goes on seeing the env that it expects."""
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)

    @property  # type: ignore[misc]
    def observation_space(self) -> Any:  # type: ignore[override]
        return modern_space(self.env.observation_space)

    @property  # type: ignore[misc]
    def action_space(self) -> Any:  # type: ignore[override]
        return modern_space(self.env.action_space)

    @property
    def unwrapped(self) -> Any:
        return self._base.unwrapped if self._base is self.env else self

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self._base.spec

    @property
    def render_mode(self) -> Any:  # type: ignore[override]
        return getattr(self.env, "render_mode", None)

    @property
    def np_random(self) -> Any:
        return self._base.np_random

    @np_random.setter
    def np_random(self, value: Any) -> None:
        self._base.np_random = value

    def has_wrapper_attr(self, name: str) -> bool:
        return any(hasattr(layer, name) for layer in layers_of(self.env))

    def get_wrapper_attr(self, name: str) -> Any:
        if not self.has_wrapper_attr(name):
            raise AttributeError(f"The env has no attribute {name!r}")
        return attribute_of(self.env, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if self._base is self.env:
            return self.env.set_wrapper_attr(name, value, force=force)
        # The old Gym's wrappers pass on what they lack, so the owner is the innermost that has it.
        owner = next((layer for layer in layers_of(self.env) if hasattr(layer, name)), None)
        if owner is not None or force:
            setattr(self.env if owner is None else owner, name, value)
        return owner is not None or force

    def reset(self, **kwargs: Any) -> Any:
        if (seed := kwargs.get("seed")) is not None and self._has_old_seed:
            if "seed" not in self._passed and isinstance(self._inner, gym.Env):
                gym.Env.reset(self._inner, seed=seed)
            if callable(getattr(self._inner, "seed", None)):
                self._inner.seed(seed)
        result = self.env.reset(**{key: kwargs[key] for key in self._passed if key in kwargs})
        has_info = self._has_info(result)
        self.has_converted |= not (has_info and "seed" in self._passed)
        return result if has_info else (result, {})

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if self._is_new_step or result is None or len(result) != 4:
            self._is_new_step = True
            return result
        (obs, reward, done, info), self.has_converted = result, True
        return convert_to_terminated_truncated_step_api((obs, reward, bool(done), dict(info or {})))

    def render(self) -> Any:
        render = getattr(self._inner, "render", None)
        if render is None:
            return None
        return (
            render(mode="rgb_array") if "mode" in inspect.signature(render).parameters else self.env.render()
        )

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _has_info(self, result: Any) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        space = self.observation_space
        looks_alike = (
            isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict)
        )
        return not (looks_alike and result[1].keys() == space[1].keys())


def modernized(env: Any, gets_wrappers: bool) -> gym.Env:
    """With `OldApi` beneath Gymnasium's wrappers, which need today's API. A user's may need the old one."""
    layers = layers_of(env)
    if is_known(layers[0]):
        return env
    for layer in layers[1:]:
        if is_known(layer):
            layer.env = OldApi(layer.env)
            return env
    is_new = isinstance(layers[0], gym.Env) and takes(layers[0].reset, "seed")
    return env if gets_wrappers and is_new else OldApi(env)


def with_options(env: gym.Env) -> gym.Env:
    """Gymnasium's wrappers pass `options` on to `reset`, and a user's env or wrapper may not take them."""
    for inner, outer in itertools.pairwise(layers_of(env)):
        is_gymnasiums = isinstance(outer, gym.Wrapper) and not isinstance(outer, OldApi)
        if is_gymnasiums and not takes(inner.reset, "options"):
            outer.env = OldApi(inner)
    return env


def modern_space(space: Any) -> Any:
    """Gymnasium's form of one of the old Gym's spaces. Anything else stays as it is."""
    if isinstance(space, gym.Space):
        return space
    kinds = [kind.__name__ for kind in type(space).__mro__ if kind.__module__.startswith("gym.")]
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec, space.dtype)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "Tuple" in kinds:
        return spaces.Tuple(map(modern_space, space.spaces))
    if "Dict" in kinds:
        parts = [(key, modern_space(part)) for key, part in space.spaces.items()]
        return spaces.Dict(
            [(key, part if isinstance(part, gym.Space) else spaces.Space()) for key, part in parts]
        )
    return space
