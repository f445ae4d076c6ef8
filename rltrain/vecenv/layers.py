"""The state that an env and its wrappers offer through `state_dict`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from rltrain.base.state import State
from rltrain.vecenv.wrappers import ActionRepeat, Adapter, layers_of

# Wrappers that need no `state_dict`: they hold nothing, or only what `Layers` and `Normalizers` save.
UNDERSTOOD = (
    *(wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, ActionRepeat),
    *(wrappers.TransformAction, wrappers.TransformObservation, wrappers.TransformReward),
    *(wrappers.NormalizeObservation, wrappers.NormalizeReward),
    *(Adapter, wrappers.vector.NormalizeObservation),
)


class Layers:
    """An env and its wrappers, innermost first."""

    def __init__(self, env: gym.Env) -> None:
        self.layers = layers_of(env)
        self.lacking = " and ".join(
            type(layer).__name__
            for layer in self.layers
            if not (_saves(layer) or isinstance(layer, UNDERSTOOD))
        )
        self.complete = not self.lacking  # so that the episode needs no replaying

    def state_dict(self) -> list[State]:
        return [_state(layer) for layer in self.layers]

    def fit(self, states: list[State]) -> bool:
        """False after an edit that added or removed a wrapper or a `state_dict`."""
        return [_saves(layer) for layer in self.layers] == ["own" in state for state in states]

    def load_state_dict(self, states: list[State]) -> None:
        for layer, state in zip(self.layers, states, strict=True) if self.fit(states) else ():
            if "own" in state:
                layer.load_state_dict(state["own"])
            if "elapsed" in state:
                layer._elapsed_steps = state["elapsed"]
            if "rng" in state:
                layer.np_random.bit_generator.state = state["rng"]


def _saves(layer: Any) -> bool:
    # Adapters and other libraries' wrappers pass on the attributes of what they wrap.
    owner = layer if isinstance(layer, gym.Env) and not isinstance(layer, Adapter) else type(layer)
    return hasattr(owner, "state_dict") and hasattr(owner, "load_state_dict")


def _state(layer: Any) -> State:
    if isinstance(layer, wrappers.TimeLimit):
        return {"elapsed": layer._elapsed_steps}
    if not _saves(layer):
        return {}
    own = {"own": layer.state_dict()}
    has_generator = isinstance(layer, gym.Env | gym.vector.VectorEnv) and not isinstance(layer, Adapter)
    if has_generator and layer is layer.unwrapped and isinstance(layer.np_random, np.random.Generator):
        return own | {"rng": layer.np_random.bit_generator.state}
    return own
