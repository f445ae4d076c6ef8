"""Envs of the old Gym: its spaces, a `reset` that gives only the observation, and four values from `step`."""

import inspect
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.utils.step_api_compatibility import convert_to_terminated_truncated_step_api

from rltrain.vecenv.wrappers import Adapter, Shim, layers_of, takes


class Foreign(Adapter):
    """Any object with `reset`, `step` and the two spaces."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        if fps := self.metadata.get("video.frames_per_second"):
            self.metadata = self.metadata | {"render_fps": fps}

    def reset(self, **kwargs: Any) -> Any:
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        return self.env.step(action)


class OldApi(Shim):
    """Each of the old ways is told apart by itself, since an env may have been moved over by half."""

    has_converted = False

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = map(
            modern_space, (env.observation_space, env.action_space)
        )
        layers = layers_of(env)
        self.inner = layers[0]
        self.passed = [key for key in ("seed", "options") if all(takes(each.reset, key) for each in layers)]
        self.has_old_seed = "seed" not in inspect.signature(self.inner.reset).parameters

    def reset(self, **kwargs: Any) -> Any:
        if (seed := kwargs.get("seed")) is not None and self.has_old_seed:
            if "seed" not in self.passed and isinstance(self.inner, gym.Env):
                gym.Env.reset(self.inner, seed=seed)
            if callable(getattr(self.inner, "seed", None)):
                self.inner.seed(seed)
        result = self.env.reset(**{key: kwargs[key] for key in self.passed if key in kwargs})
        if "step" in vars(self):
            self.step = self.env.step  # type: ignore[method-assign]  # a frozen wrapper has a new one
        has_info = self._has_info(result)
        self.has_converted |= not (has_info and "seed" in self.passed)
        return result if has_info else (result, {})

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if result is None or len(result) != 4:
            self.step = self.env.step  # type: ignore[method-assign]  # from now on, at no cost
            return result
        (obs, reward, done, info), self.has_converted = result, True
        return convert_to_terminated_truncated_step_api((obs, reward, bool(done), dict(info or {})))

    def render(self) -> Any:
        has_mode = (
            callable(render := getattr(self.inner, "render", None))
            and "mode" in inspect.signature(render).parameters
        )
        return self.inner.render(mode="rgb_array") if has_mode else self.env.render()

    def _has_info(self, result: Any) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        space = self.observation_space
        looks_alike = (
            isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict)
        )
        return not (looks_alike and result[1].keys() == space[1].keys())  # type: ignore[index]


def modernized(env: gym.Env, gets_wrappers: bool) -> gym.Env:
    """With `OldApi` beneath Gymnasium's wrappers. A user's wrapper goes on seeing the env that it expects."""
    layers = layers_of(env)
    if type(layers[0]).__module__.startswith(("gymnasium.", "rltrain.")):
        return env
    for layer in layers[1:]:
        if type(layer).__module__.startswith("gymnasium."):
            layer.env = OldApi(layer.env)
            return env
    is_new = isinstance(layers[0], gym.Env) and takes(layers[0].reset, "seed")
    return env if gets_wrappers and is_new else OldApi(env)


def is_old(env: Any) -> bool:
    """Whether a reset or a step has had to be converted."""
    while isinstance(env, gym.Wrapper) and not isinstance(env, OldApi):
        env = env.env
    return isinstance(env, OldApi) and env.has_converted


def modern_space(space: Any) -> Any:
    """Gymnasium's form of one of the old Gym's spaces. Anything else stays as it is."""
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
