"""One env as the trainer sees it: encoded, checked, seeded for each episode, and restorable."""

import math
import sys
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Array
from rltrain.base.state import State, seed_globals
from rltrain.config.env import EnvConfig
from rltrain.envs.codec import Codec
from rltrain.envs.factory import OLD_API
from rltrain.envs.layers import Layers
from rltrain.envs.spaces import first_not_finite

LONGEST_REPLAY = 100_000  # steps of one episode whose actions are kept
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
    def __init__(self, env: gym.Env, config: EnvConfig) -> None:
        self.env, self.config = env, config
        self.description = Codec.describe(env.observation_space, env.action_space)
        self.codec = Codec(self.description, config)
        self.layers = Layers(env)
        self.seed, self.length, self.score = 0, 0, 0.0
        self.reward, self.lost_life = 0.0, False  # of the last step
        self.lives: int | None = None
        self.actions: bytearray | None = None

    def reset(self, seed: int) -> View:
        self.seed, self.length, self.score = seed, 0, 0.0
        self.actions = bytearray() if self.config.replay and not self.layers.complete else None
        seed_globals(seed)
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise ConfigError(OLD_API)
        self.lives = int(result[1].get("lives", 0)) if self.config.terminal_on_life_loss else None
        self.view = self._view(*result, None)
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
        if self.actions is not None:
            self.actions += action.tobytes()
            if self.length > LONGEST_REPLAY:
                self.actions = None
        self.reward = reward = _scalar(reward)
        if self.lives is not None:
            lives = int(info.get("lives", self.lives))
            self.lost_life, self.lives = lives < self.lives, lives
        self.score += reward
        self.view = self._view(obs, info, self.view.obs)
        if self.codec.team:
            reward = _shares(info.get("reward", reward), self.codec.members)
        return Outcome(self.view, reward, bool(terminated), bool(truncated), _numbers(info) if info else {})

    def close(self) -> None:
        try:
            self.env.close()
        except Exception as error:  # the work is done by now, and this must not hide how it ended
            print(f"The env raised {error!r} as it was closed.", file=sys.stderr)

    def _view(self, raw: Any, info: dict[str, Any], before: Array | None) -> View:
        try:
            obs = self.codec.encode(raw, before)
        except (ValueError, TypeError, LookupError) as error:
            raise RunError(f"the observation does not fit the observation space ({error!r})") from None
        # The dot product is the quickest test, but it can overflow.
        if obs.dtype.kind == "f" and not math.isfinite(np.vdot(obs, obs)) and not np.isfinite(obs).all():
            raise RunError(first_not_finite(raw, self.codec.observation_space))
        active = np.array(info["active"], bool) if self.codec.team and "active" in info else None
        return View(obs, self._mask(info) if self.config.action_mask else None, active)

    def _mask(self, info: dict[str, Any]) -> Array:
        shape = (self.codec.members, self.codec.actions.size)
        if np.size(info.get("action_mask", ())) != math.prod(shape):
            raise RunError(f'env.action_mask=true needs info["action_mask"] with {shape[1]} entries')
        return np.array(info["action_mask"], bool).reshape(shape)

    def state_dict(self) -> State:
        state = {"seed": self.seed, "length": self.length, "score": self.score, "lives": self.lives}
        actions = None if self.actions is None else np.frombuffer(bytes(self.actions), np.uint8)
        return state | {"view": tuple(self.view), "actions": actions, "layers": self.layers.state_dict()}

    def restore(self, state: State) -> str | None:
        """Return to mid-episode, or say why that failed."""
        reason = None
        if self.layers.complete and self.layers.fit(state["layers"]):
            self.reset(state["seed"])
        elif not self.config.replay:
            reason = "env.replay is off"
        elif state["actions"] is None:
            reason = f"its actions were not kept (episodes are replayed up to {LONGEST_REPLAY:,} steps)"
        elif not self._replay(state):
            reason = (
                "the same seed and actions led somewhere else "
                f"(state_dict and load_state_dict methods on {self.layers.lacking} would mend this)"
            )
        # Also after a replay, or before a new episode: it may hold what outlasts an episode.
        self.layers.load_state_dict(state["layers"])
        self.view, self.length, self.score = View(*state["view"]), state["length"], state["score"]
        self.lives = state["lives"]
        return reason

    def _replay(self, state: State) -> bool:
        self.reset(state["seed"])
        codec = self.codec.actions
        dtype, shape = (np.int64, ()) if codec.discrete else (np.float32, (codec.size,))
        for action in state["actions"].view(dtype).reshape(-1, self.codec.members, *shape):
            outcome = self.step(action)
            if outcome.terminated or outcome.truncated:
                return False
        return self.score == state["score"] and np.array_equal(self.view.obs, state["view"][0])


def _scalar(reward: Any) -> float:
    try:
        value = float(reward) if isinstance(reward, NUMBERS) else float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise RunError(f"the reward is {reward!r}, not one number") from None
    if not abs(value) < 3e38:  # what float32 holds
        raise RunError(f"the reward is {value}")
    return value


def _shares(reward: Any, members: int) -> Array:
    shares = np.empty(members)
    shares[:] = reward
    if not math.isfinite(sum(shares.tolist())):
        raise RunError(f'info["reward"] is {reward}')
    return shares


def _numbers(info: dict[str, Any], prefix: str = "") -> dict[str, float]:
    numbers = {}
    for key, value in info.items():
        if isinstance(value, NUMBERS):
            if math.isfinite(value):
                numbers[f"{prefix}{key}"] = float(value)
        elif isinstance(value, dict):
            numbers |= _numbers(value, f"{prefix}{key}/")
        elif isinstance(value, np.ndarray) and value.ndim == 0:
            numbers |= _numbers({key: value.item()}, prefix)
    return numbers
