"""One env as the trainer sees it: encoded, checked, and seeded for each episode."""

import math
import sys
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Array
from rltrain.base.state import State, seed_globals
from rltrain.config.env import EnvConfig
from rltrain.envs.codec import Codec
from rltrain.envs.factory import OLD_API, OLD_RESET, Factory, make_env
from rltrain.envs.layers import Layers
from rltrain.envs.masks import JointMask
from rltrain.envs.normalizers import Normalizers
from rltrain.envs.spaces import Description, first_not_finite

LARGEST = 3e38  # what float32 holds
NUMBERS = (int, float, np.integer, np.floating, np.bool_)


class View(NamedTuple):
    """What a policy acts on."""

    obs: Array
    mask: Array | None
    active: Array | None  # which members of a team have a decision to make


class Outcome(NamedTuple):
    view: View
    reward: Any  # to learn from: a float, or one for each member
    terminated: bool
    truncated: bool
    info: dict[str, float]


class Runner:
    def __init__(
        self, config: EnvConfig, factory: Factory | None, run_seed: int, render_mode: str | None = None
    ) -> None:
        env = make_env(config, factory, render_mode, run_seed)
        self.env: gym.Env = env
        self.config, self.surroundings = config, env.surroundings
        has_method = env.has_wrapper_attr("action_masks")
        self.mask_method = env.get_wrapper_attr("action_masks") if has_method else None
        self.description = Codec.describe(env.observation_space, env.action_space, has_method)
        self.codec = Codec(self.description, config)
        self.layers, self.normalizers = Layers(env), Normalizers(env)
        self.is_short = not config.team and len(shape := self.codec.spec().obs_shape) == 1 and shape[0] <= 32
        self.seed, self.length, self.score = 0, 0, 0.0
        self.resets = 0  # since the env was last given a seed, that one included
        self.reward, self.info = 0.0, dict[str, Any]()  # the env's own, of the last step

    def describe(self) -> Description:
        return self.description

    def configure(self, config: EnvConfig) -> None:
        """Before the first episode that counts, with what the run has learned of the env."""
        self.config, self.codec = config, Codec(self.description, config)
        self.rewind()

    def rewind(self) -> None:
        """Give the next reset its seed, even with `env.reseed=false`."""
        self.resets = 0

    def reset(self, seed: int) -> View:
        self.seed, self.length, self.score = seed, 0, 0.0
        seed_globals(seed)
        self.surroundings.seed_torch(seed)
        self.resets = 1 if self.config.reseed else self.resets + 1
        if not self.config.reseed:
            self.env.unwrapped.np_random = np.random.default_rng(seed)
        result = self.env.reset(seed=seed if self.resets == 1 else None)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise ConfigError(OLD_RESET)
        self.info = result[1]
        self.view = self._view(*result, None, False)
        return self.view

    def step(self, action: Array) -> Outcome:
        """`action` has a row for each member."""
        try:
            result = self.env.step(self.codec.decode(action))
        except ValueError as error:
            if "expected 5, got 4" in str(error):  # a wrapper unpacked it first
                raise ConfigError(OLD_API) from None
            raise
        if result is None or len(result) != 5:
            raise ConfigError(OLD_API)
        obs, reward, terminated, truncated, info = result
        self.length += 1
        if type(reward) is not float or not -LARGEST < reward < LARGEST:
            reward = _scalar(reward)
        tap = self.normalizers.true_reward
        self.reward, self.info = _scalar(tap.take()) if tap else reward, info
        self.score += self.reward
        self.view = self._view(obs, info, self.view.obs, terminated or truncated)
        if self.codec.team:
            reward = _shares(info.get("reward", reward), self.codec.members)
        return Outcome(self.view, reward, bool(terminated), bool(truncated), numbers_in(info) if info else {})

    def prepare(self, statistics: State | None) -> None:
        """For scoring a policy: normalising wrappers get the statistics of training, and stop learning."""
        self.rewind()
        self.env = self.normalizers.freeze(statistics, self.env)

    def close(self) -> None:
        try:
            self.env.close()
        except Exception as error:  # the work is done by now, and this must not hide how it ended
            print(f"The env raised {error!r} as it was closed.", file=sys.stderr)

    def _view(self, raw: Any, info: dict[str, Any], before: Array | None, is_last: bool) -> View:
        try:
            obs = self.codec.encode(raw, before)
        except (ValueError, TypeError, LookupError) as error:
            cause = error if isinstance(error, ValueError) else repr(error)
            raise RunError(f"the observation does not fit the observation space: {cause}") from None
        # The quickest tests for each size. A dot product can overflow.
        total = sum(obs.tolist()) if self.is_short else np.vdot(obs, obs) if obs.dtype.kind == "f" else 0
        if not math.isfinite(total) and not np.isfinite(obs).all():
            raise RunError(first_not_finite(raw, self.codec.observation_space))
        active = np.array(info["active"], bool) if self.codec.team and "active" in info else None
        return View(obs, self._mask(info, is_last) if self.config.action_mask else None, active)

    def _mask(self, info: dict[str, Any], is_last: bool) -> Array:
        mask = info.get("action_mask")
        if mask is None and self.mask_method is not None:
            # No action follows a last step, so the env need not be able to give a mask there.
            with self.surroundings, suppress(*[Exception] * bool(is_last)):
                mask = self.mask_method() if callable(self.mask_method) else self.mask_method
        if mask is None:
            if is_last:
                return np.ones(self.codec.masks.shape, bool)
            raise RunError('env.action_mask=true needs info["action_mask"], or an action_masks() method')
        try:
            return self.codec.masks.read(mask)
        except JointMask:
            raise
        except (ValueError, TypeError) as error:
            raise RunError(f"the action mask does not fit {self.codec.action_space}: {error}") from None


def _scalar(reward: Any) -> float:
    try:
        value = float(reward) if isinstance(reward, NUMBERS) else float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise RunError(f"the reward is {reward!r}, not one number") from None
    if not abs(value) < LARGEST:
        raise RunError(f"the reward is {value}")
    return value


def _shares(reward: Any, members: int) -> Array:
    shares = np.empty(members)
    shares[:] = reward
    if not math.isfinite(sum(shares.tolist())):
        raise RunError(f'info["reward"] is {reward}')
    return shares


def numbers_in(info: dict[str, Any], prefix: str = "") -> dict[str, float]:
    numbers = {}
    for key, value in info.items():
        if isinstance(value, NUMBERS):
            if math.isfinite(value):
                numbers[f"{prefix}{key}"] = float(value)
        elif isinstance(value, dict):
            numbers |= numbers_in(value, f"{prefix}{key}/")
        elif isinstance(value, np.ndarray) and value.ndim == 0:
            numbers |= numbers_in({key: value.item()}, prefix)
    return numbers
