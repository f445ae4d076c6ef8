"""The wrappers that rltrain itself puts around an env, or between its layers."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

StepResult = tuple[Any, Any, bool, bool, dict[str, Any]]


class Shim(gym.Wrapper):
    """A wrapper that neither checkpoints nor the wrappers around it can see."""

    def __init__(self, env: Any) -> None:
        super().__init__(
            env if isinstance(env, gym.Env) else gym.Env()
        )  # it may lie within a vector env's layers
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name == "env":  # while it is being copied
            raise AttributeError(name)
        return getattr(self.env, name)


class Adapter(gym.Env):
    """A Gymnasium env around an `env` of another kind. To the wrappers around it, it is the innermost one."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.metadata = dict(getattr(env, "metadata", None) or {})
        self.render_mode = getattr(env, "render_mode", None)

    def __getattr__(self, name: str) -> Any:
        for layer in () if name == "env" or name.startswith("_") else reversed(layers_of(self.env)):
            if hasattr(layer, name):
                return getattr(layer, name)
        raise AttributeError(f"The env has no attribute {name!r}")

    def render(self) -> Any:
        return self.env.render() if hasattr(self.env, "render") else None

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


def layers_of(env: Any) -> list[Any]:
    """An env and its wrappers, innermost first."""
    layers = [env]
    while _wraps(layers[0]):
        layers.insert(0, layers[0].env)
    return [layer for layer in layers if not isinstance(layer, Shim)]


def layers_of_copies(env: Any) -> list[list[Any]]:
    """Those of each plain env within a `SyncVectorEnv`."""
    inner = layers_of(env)[0]
    return list(map(layers_of, inner.envs)) if isinstance(inner, gym.vector.SyncVectorEnv) else []


def _wraps(layer: Any) -> bool:
    if isinstance(layer, gym.Env):
        return isinstance(layer, gym.Wrapper | Adapter)
    # The wrappers of vector envs, of PettingZoo and of the old Gym.
    return "env" in getattr(layer, "__dict__", ()) and getattr(layer, "unwrapped", layer) is not layer


def takes(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(each.kind == each.VAR_KEYWORD for each in parameters.values())


class WithoutOptions(Shim):
    """For a `reset` that takes only a seed."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed)


class RewardTap(Shim):
    """Sums the rewards that pass through it. The sum outlasts a reset, which a vector env does in a step."""

    total: Any = 0.0

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        self.total = self.total + result[1]
        return result

    def take(self) -> Any:
        total, self.total = self.total, 0.0
        return total


class ActionRepeat(gym.Wrapper):
    """Takes each action several times, and sums the rewards."""

    def __init__(self, env: gym.Env, repeats: int) -> None:
        super().__init__(env)
        self.repeats = repeats

    def step(self, action: Any) -> StepResult:
        total: Any = 0.0
        shares: Any = 0.0
        for _ in range(self.repeats):
            # A copy each time, since an env may scale its action in place.
            own = action.copy() if isinstance(action, np.ndarray) else copy.deepcopy(action)
            obs, reward, terminated, truncated, info = self.env.step(own)
            total = total + reward
            if isinstance(info.get("reward"), np.ndarray):  # a team's, by member
                shares = shares + info["reward"]
                info = info | {"reward": shares}
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info
