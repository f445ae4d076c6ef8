"""An env and the wrappers around it, and the state that they offer through `state_dict`."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from rltrain.base.state import State

KNOWN_PACKAGES = ("gymnasium.", "ale_py.", "rltrain.")


class Stateless:
    """Marks a wrapper of rltrain's that holds nothing between steps."""


# Wrappers that need no `state_dict`: they hold nothing, or only what is saved for them.
UNDERSTOOD = (
    *(wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, Stateless),
    *(wrappers.TransformAction, wrappers.TransformObservation, wrappers.TransformReward),
    *(wrappers.NormalizeObservation, wrappers.NormalizeReward, wrappers.vector.NormalizeObservation),
)


def layers_of(env: Any) -> list[Any]:
    """An env and its wrappers, innermost first."""
    layers = [env]
    while _wraps(layers[0]):
        layers.insert(0, layers[0].env)
    return layers


def layers_of_copies(env: Any) -> list[list[Any]]:
    """Those of each plain env within a `SyncVectorEnv`."""
    inner = layers_of(env)[0]
    return list(map(layers_of, inner.envs)) if isinstance(inner, gym.vector.SyncVectorEnv) else []


def all_layers(env: Any) -> list[Any]:
    """With those of the first env within a `SyncVectorEnv`."""
    copies = layers_of_copies(env)
    return copies[0] + layers_of(env) if copies else layers_of(env)


def _wraps(layer: Any) -> bool:
    if isinstance(layer, gym.Env):
        return isinstance(layer, gym.Wrapper)
    # The wrappers of vector envs, of PettingZoo and of the old Gym.
    return "env" in getattr(layer, "__dict__", ()) and getattr(layer, "unwrapped", layer) is not layer


def attribute_of(env: Any, name: str) -> Any:
    """That of the outermost layer that has it, or None."""
    return next((getattr(layer, name) for layer in reversed(layers_of(env)) if hasattr(layer, name)), None)


def is_known(layer: Any) -> bool:
    """Whether it runs none of a user's code."""
    if isinstance(layer, gym.vector.AsyncVectorEnv):  # its copies are out of sight
        return False
    module = type(layer).__module__
    return module.startswith(KNOWN_PACKAGES) and not module.startswith("rltrain.vecenv.fmu.")


def draws_each_step(layer: Any) -> bool:
    """Gymnasium's own layers that do, which takes them milliseconds."""
    return type(layer).__name__ in ("CarRacing", "AddRenderObservation")


def can_draw(layers: list[Any]) -> bool:
    """Whether the env, or a wrapper of the user's, has a `render` of its own."""
    inherited = (None, gym.Env.render, gym.Wrapper.render, gym.vector.VectorEnv.render)
    owners = [
        layers[0],
        *(layer for layer in layers[1:] if isinstance(layer, gym.Wrapper) and not is_known(layer)),
    ]
    return any(getattr(type(owner), "render", None) not in inherited for owner in owners)


def time_limits(layers: list[Any]) -> list[Any]:
    """Gymnasium's and the old Gym's, which have the same attributes."""
    return [
        layer for layer in layers if {"_max_episode_steps", "env"} <= getattr(layer, "__dict__", {}).keys()
    ]


def takes(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(each.kind == each.VAR_KEYWORD for each in parameters.values())


class SavedLayers:
    """The layers that have something to save."""

    def __init__(self, env: Any) -> None:
        layers = layers_of(env)
        self.layers = [layer for layer in layers if _saves(layer) or isinstance(layer, wrappers.TimeLimit)]
        lacking = [layer for layer in layers if not (_saves(layer) or isinstance(layer, UNDERSTOOD))]
        self.lacking = " and ".join(type(layer).__name__ for layer in lacking)
        self.is_complete = not lacking  # so that the episode needs no replaying

    def state_dict(self) -> list[State]:
        return [_state(layer) for layer in self.layers]

    def fit(self, states: list[State]) -> bool:
        """False after an edit that added or removed a wrapper or a `state_dict`."""
        return [_saves(layer) for layer in self.layers] == ["own" in state for state in states]

    def load_state_dict(self, states: list[State]) -> None:
        if not self.fit(states):
            return
        for layer, state in zip(self.layers, states, strict=True):
            if "own" in state:
                layer.load_state_dict(state["own"])
            if "elapsed" in state:
                layer._elapsed_steps = state["elapsed"]
            if "rng" in state:
                layer.np_random.bit_generator.state = state["rng"]


def _saves(layer: Any) -> bool:
    # Some wrappers pass on the attributes of what they wrap.
    owner = layer if isinstance(layer, gym.Env) and not isinstance(layer, Stateless) else type(layer)
    return hasattr(owner, "state_dict") and hasattr(owner, "load_state_dict")


def _state(layer: Any) -> State:
    if not _saves(layer):
        return {"elapsed": layer._elapsed_steps}
    own = {"own": layer.state_dict()}
    is_innermost = isinstance(layer, gym.Env | gym.vector.VectorEnv) and layer is layer.unwrapped
    if is_innermost and isinstance(layer.np_random, np.random.Generator):
        return own | {"rng": layer.np_random.bit_generator.state}
    return own
