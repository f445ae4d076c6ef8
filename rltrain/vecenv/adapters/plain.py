"""A Gymnasium env with one agent, or any other object with its methods."""

import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.loading import instantiate
from rltrain.base.spec import Array
from rltrain.config.env import EnvConfig
from rltrain.vecenv.adapters.base import OPTIONAL_KEYS, Adapter, wrapped
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.masks import MASK, forbidden_rows
from rltrain.vecenv.contract import Ending, Outcome, View
from rltrain.vecenv.infos import NUMBERS, numbers_in
from rltrain.vecenv.wrappers.layers import layers_of, time_limits
from rltrain.vecenv.wrappers.old_api import modernized, with_options
from rltrain.vecenv.wrappers.repeat import ActionRepeat

BAD_STEP = (
    "The env's step must return (obs, reward, terminated, truncated, info), under each of its wrappers too."
)
BAD_RESET = "The env's reset must take a seed and return (obs, info), under each of its wrappers too."
_new: Any = tuple.__new__  # makes a named tuple in a third of the time


class PlainAdapter(Adapter):
    priority, serves = 0, OPTIONAL_KEYS

    @classmethod
    def accepts(cls, env: Any, config: EnvConfig) -> bool:
        return hasattr(env, "reset") and hasattr(env, "step")

    def __init__(self, env: Any, config: EnvConfig) -> None:
        if hasattr(env, "step_wait"):
            raise ConfigError(
                f"{config.id} gave another library's vector env. Give one env, or Gymnasium's VectorEnv."
            )
        env = modernized(env, bool(config.wrappers))
        if config.max_episode_steps:
            env = _limited(env, config.max_episode_steps)
        if type(env.unwrapped).__module__ == "gymnasium.envs.box2d.bipedal_walker":
            env = instantiate("rltrain.envs.walker:FreshWorld", env)
        for wrapper in config.wrappers:
            env = wrapped(env, wrapper, gym.Env)
        self.repeat = None
        if config.action_repeat > 1:
            env = self.repeat = ActionRepeat(env, config.action_repeat, self._allows, config.constraints)
        super().__init__(with_options(env), config)

    def use(self, codec: Codec) -> None:
        """Prepares the fast path, for the commonest env: one vector of floats, and no mask."""
        super().use(codec)
        is_plain = codec.passes_vectors and not codec.config.action_mask
        self.plain_shape = codec.observation_space.shape if is_plain else None
        self.first_action = None
        if isinstance(codec.action_space, Discrete):
            self.first_action = int(codec.action_space.start)

    def seed_generator(self, seed: int) -> None:
        self.env.unwrapped.np_random = np.random.default_rng(seed)

    def reset(self, seed: int | None) -> None:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise ConfigError(BAD_RESET)
        self.obs, self.info = result

    def step(self, actions: Array) -> Outcome:
        action = (
            self.codec.decode(actions) if self.first_action is None else self.first_action + actions.item()
        )
        try:
            result = self.env.step(action)
        except ValueError as error:
            if "expected 5, got 4" in str(error):  # a wrapper unpacked it first
                raise ConfigError(BAD_STEP) from None
            raise
        if result is None or len(result) != 5:
            raise ConfigError(BAD_STEP)
        obs, reward, terminated, truncated, info = result
        if type(info) is not dict:
            info = _as_dict(info)
        if type(reward) is not float:
            reward = _as_float(reward)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated, truncated = _as_flag(terminated, "terminated"), _as_flag(truncated, "truncated")
        self.obs, self.info = obs, info

        is_float_vector = type(obs) is np.ndarray and obs.shape == self.plain_shape and obs.dtype.kind == "f"
        if is_float_vector and MASK not in info:
            view = _new(View, (obs.astype(np.float32)[None], None, None, None))
        else:
            view = self.view(terminated or truncated)
        numbers = numbers_in(info) if info else {}
        ending = Ending(numbers) if terminated or truncated else None
        return _new(Outcome, (view, reward, terminated, truncated, reward, numbers, ending, None))

    def costs(self) -> Array:
        return self.repeat.costs if self.repeat else super().costs()

    def _allows(self, obs: Any, info: Any, action: Any) -> bool:
        if not self.codec.shared.masked:
            return True
        self.obs, self.info = obs, info
        _, mask, active, _ = self.view()
        assert mask is not None
        forbidden = forbidden_rows(self.codec.shared, self.codec.encode_action(action), mask)
        return not (forbidden if active is None else forbidden & active).any()


def _limited(env: gym.Env, steps: int) -> gym.Env:
    """With this time limit in place of any that the env comes with."""
    limits = time_limits(layers_of(env))
    if not (limits and limits[-1] is env and env._max_episode_steps == steps):  # as `gym.make` leaves it
        env = gym.wrappers.TimeLimit(env, steps)
    for inner in limits:
        if inner is not env:
            inner._max_episode_steps = sys.maxsize
    return env


def _as_dict(info: Any) -> dict[str, Any]:
    if info is not None and not isinstance(info, Mapping):
        raise RunError(f"info is a {type(info).__name__}, not a dict")
    return dict(info or {})


def _as_float(reward: Any) -> float:
    try:
        return float(reward) if isinstance(reward, NUMBERS) else float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise RunError(f"the reward is {reward!r}, not one number") from None


def _as_flag(value: Any, name: str) -> bool:
    # Any text would count as true, "False" too, and so would a reward that was returned in its place.
    flag = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    if type(flag) is not np.bool_ and (np.size(flag) != 1 or flag not in (0, 1, None)):
        raise RunError(f"{name} is {value!r}, not true or false")
    return bool(flag)
