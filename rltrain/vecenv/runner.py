"""One env as the trainer sees it: encoded, checked, and seeded for each episode."""

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Array
from rltrain.base.state import State, seed_globals
from rltrain.config.env import EnvConfig
from rltrain.vecenv.codec import Codec
from rltrain.vecenv.factory import BAD_RESET, BAD_STEP, Factory, make_env
from rltrain.vecenv.infos import NUMBERS, numbers_in
from rltrain.vecenv.layers import Layers
from rltrain.vecenv.masks import JointMask
from rltrain.vecenv.members import make_codec
from rltrain.vecenv.normalizers import Normalizers
from rltrain.vecenv.parallel import is_parallel
from rltrain.vecenv.precision import Precision
from rltrain.vecenv.spaces import Description, first_not_finite

LARGEST = 3e38  # what float32 holds
_new: Any = tuple.__new__  # makes a named tuple in a third of the time


class View(NamedTuple):
    """What a policy acts on."""

    obs: Array
    mask: Array | None
    active: Array | None  # which members of a team have a decision to make
    present: Array | None = None  # which members or copies take part in the next step; None is all


class Outcome(NamedTuple):
    view: View
    reward: Any  # to learn from: a float, or one for each member
    terminated: Any  # a bool, or in training one for each member or copy that can end alone
    truncated: Any
    info: dict[str, float]


class Runner:
    takes_all_copies = False  # of a vector env

    def __init__(
        self, config: EnvConfig, factory: Factory | None, run_seed: int, render_mode: str | None = None
    ) -> None:
        env = make_env(config, factory, render_mode, run_seed, self.takes_all_copies)
        self.env: gym.Env = env
        self.config, self.surroundings = config, env.surroundings
        has_method = env.has_wrapper_attr("action_masks")
        self.mask_method = env.get_wrapper_attr("action_masks") if has_method else None
        self.description = Codec.describe(env.observation_space, env.action_space, has_method)
        self.has_names = is_parallel(env)
        if self.has_names:
            self.description["by_name"] = True
        self.codec = make_codec(self.description, config)
        self.layers, self.normalizers = Layers(env), Normalizers(env)
        shape = self.codec.spec().obs_shape
        self.is_short = not self.codec.team and len(shape) == 1 and shape[0] <= 32
        # The commonest env takes the fewest calls: one short vector, with no stack and no mask.
        is_plain = self.is_short and self.codec.observations.is_box and not config.action_mask
        self.plain_shape = shape if is_plain and shape == self.codec.observation_space.shape else None
        space = self.codec.action_space
        self.first_action = (
            int(space.start) if isinstance(space, gym.spaces.Discrete) else None
        )  # to decode with no call
        self.seed, self.length, self.score = 0, 0, 0.0
        self.resets = 0  # since the env was last given a seed, that one included
        self.reward, self.info = 0.0, dict[str, Any]()  # the env's own, of the last step

    def describe(self) -> Description:
        return self.description

    def configure(self, config: EnvConfig) -> None:
        """Before the first episode that counts, with what the run has learned of the env."""
        self.config, self.codec = config, make_codec(self.description, config)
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
            raise ConfigError(BAD_RESET)
        self.info = result[1]
        for tap in self.normalizers.taps:  # a wrapper may take steps within a reset
            tap.take()
        self.view = self._view(*result, None, False)
        return self.view

    def step(self, action: Array) -> Outcome:
        """`action` has a row for each member."""
        try:
            result = self.env.step(
                self.codec.decode(action) if self.first_action is None else self.first_action + action.item()
            )
        except ValueError as error:
            if "expected 5, got 4" in str(error):  # a wrapper unpacked it first
                raise ConfigError(BAD_STEP) from None
            raise
        if result is None or len(result) != 5:
            raise ConfigError(BAD_STEP)
        obs, reward, terminated, truncated, info = result
        if type(info) is not dict and info is not None and not isinstance(info, Mapping):
            raise RunError(f"info is a {type(info).__name__}, not a dict")
        self.length += 1
        if type(reward) is not float or not -LARGEST < reward < LARGEST:
            reward = _scalar(reward)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated, truncated = _flag(terminated, "terminated"), _flag(truncated, "truncated")
        self.reward = _scalar(self.normalizers.true_rewards()[0]) if self.normalizers.taps else reward
        self.info = info
        self.score += self.reward
        self.view = self._view(obs, info, self.view.obs, terminated or truncated)
        if self.codec.team:
            reward = _shares(info.get("reward", reward), self.codec.members)
        return _new(Outcome, (self.view, reward, terminated, truncated, numbers_in(info) if info else {}))

    def prepare(self, statistics: State | None) -> None:
        """For scoring a policy: normalising wrappers get the statistics of training, and stop learning."""
        self.rewind()
        self.env = self.normalizers.freeze(statistics, self.env)

    def watch_precision(self) -> None:
        """Stands in for `_view` for some steps, so that the later ones pay nothing."""
        view, precision = self._view, Precision(self.codec)

        def watching(raw: Any, *rest: Any) -> View:
            result = view(raw, *rest)
            precision.add(raw)
            if not precision.left:
                del self._view
            return result

        if not self.has_names:
            self._view = watching  # type: ignore[method-assign, assignment]

    def close(self) -> None:
        try:
            self.env.close()
        except Exception as error:  # the work is done by now, and this must not hide how it ended
            print(f"The env raised {error!r} as it was closed.", file=sys.stderr)

    def _view(self, raw: Any, info: dict[str, Any], before: Array | None, is_last: bool) -> View:
        if type(raw) is np.ndarray and raw.shape == self.plain_shape and raw.dtype.kind == "f":
            obs = raw.astype(np.float32)
            if math.isfinite(sum(obs.tolist())):
                return _new(View, (obs, None, None, None))
        try:
            obs = self.codec.encode(raw, before)
        except (ValueError, TypeError, LookupError) as error:
            cause = error if isinstance(error, ValueError) else repr(error)
            raise RunError(f"the observation does not fit the observation space: {cause}") from None
        # The quickest tests for each size. A dot product can overflow.
        total = sum(obs.tolist()) if self.is_short else np.vdot(obs, obs) if obs.dtype.kind == "f" else 0
        if not math.isfinite(total) and not np.isfinite(obs).all():
            raise RunError(first_not_finite(raw, self.codec.observation_space))
        if self.has_names:
            with self._reading_masks():
                return View(obs, self.codec.allowed(info["action_mask"], raw), None, info["roster"].present)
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
        except (ValueError, TypeError):
            with self._reading_masks():  # entered only now, to spare each step its cost
                raise

    @contextmanager
    def _reading_masks(self) -> Iterator[None]:
        try:
            yield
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


def _flag(value: Any, name: str) -> bool:
    # Any text would count as true, "False" too, and so would a reward that was returned in its place.
    flag = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    if type(flag) is not np.bool_ and (np.size(flag) != 1 or flag not in (0, 1, None)):
        raise RunError(f"{name} is {value!r}, not true or false")
    return bool(flag)


def _shares(reward: Any, members: int) -> Array:
    shares = np.empty(members)
    shares[:] = reward
    if not math.isfinite(sum(shares.tolist())):
        raise RunError(f'info["reward"] is {reward}')
    return shares
