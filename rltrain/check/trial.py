"""An env as training runs it, driven by random actions and watched more closely."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv

from rltrain.base import waits
from rltrain.base.errors import RunError
from rltrain.base.imports import own_modules
from rltrain.base.spec import Array
from rltrain.base.state import State, global_state, load_global_state
from rltrain.config.env import EnvConfig, is_fmu
from rltrain.networks.policy import random_actions
from rltrain.vecenv import resume
from rltrain.vecenv.adapters.vector import FirstCopyAdapter
from rltrain.vecenv.codecs.spaces import leaves, pick
from rltrain.vecenv.contract import Outcome, View
from rltrain.vecenv.factory import Factory
from rltrain.vecenv.failures import Failures
from rltrain.vecenv.hosts import Args, T
from rltrain.vecenv.opening import open_evaluation
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.surroundings import modules_of
from rltrain.vecenv.wrappers.layers import layers_of
from rltrain.vecenv.wrappers.old_api import OldApi

HELD_STEPS = 20  # on average, when actions are held


class Moment(NamedTuple):
    """A step, and what it led to."""

    episode: int
    step: int  # within the episode, from 1
    obs: Array  # that the action was chosen for
    reward: float  # the env's own
    next_obs: Array
    ends: bool


class Traits(NamedTuple):
    is_own: bool  # the user's code, not an installed package's
    saves: bool  # it has a state_dict
    steps_per_second: float  # with its resets, and without its first step
    is_zero_sum: bool  # its members' rewards have always cancelled out
    outside: str | None  # the first value that left the observation space


class WatchedSimulator(Simulator):
    """Keeps its actions as in training. For a vector env it follows the first copy."""

    def __init__(self, config: EnvConfig, factory: Factory | None, seed: int) -> None:
        super().__init__(config, factory, seed)
        self.is_logged = True
        self.steps, self.seconds = 0, 0.0
        self.outside: str | None = None
        self.has_paid = self.has_scored = False

    def replay(self, episode: int) -> View:
        """As a new env would begin it."""
        self.rewind()
        self.normalizers.forget()
        return self.begin(episode)

    def next_step(self) -> tuple[int, int]:
        """Its episode, and its number in that."""
        return self.episode, self.length + 1

    def act(self, action: Array) -> tuple[Moment, View]:
        episode, step, obs, began = self.episode, self.length + 1, self.view.obs, time.perf_counter()
        outcome = self.step(action)
        self.steps += 1
        self._add_time(began)
        self._look_at(outcome)
        view = outcome.view
        return Moment(episode, step, obs, outcome.score, view.obs, outcome.ending is not None), view

    def begin_next(self) -> View:
        began = time.perf_counter()
        view = self.begin(self.episode + 1)
        self._add_time(began)
        return view

    def save(self) -> State:
        return resume.snapshot(self) | {"globals": global_state()}

    def load(self, snapshot: State) -> tuple[View, str | None]:
        restored = resume.restore(self, snapshot, steps_earlier=True)
        load_global_state(snapshot["globals"])
        return restored

    def inspect(self) -> Traits:
        layers, modules = layers_of(self.adapter.env), modules_of(self.adapter.env)
        if isinstance(layers[0], AsyncVectorEnv):  # its copies are in other processes
            modules.add(getattr(layers[0].env_fns[0], "__module__", ""))
        saves = any(hasattr(layer, "state_dict") for layer in layers)
        speed = (self.steps - 1) / self.seconds if self.steps > 1 else 0
        is_zero_sum = bool(self.facts.description.get("by_name")) and self.has_paid and not self.has_scored
        is_own = bool(own_modules(modules)) or is_fmu(self.config.id)
        return Traits(is_own, saves, speed, is_zero_sum, self.outside)

    def pass_an_end(self, steps: int) -> None:
        """One step beyond an episode's last, as training takes with a vector env."""
        assert isinstance(self.adapter, FirstCopyAdapter)
        rng, view, is_over = np.random.default_rng(0), self.replay(1), False
        for _ in range(steps):
            outcome = self.adapter.step(random_actions(self.codec.spec(), 1, view.mask, rng))
            if is_over:
                return
            view, is_over = outcome.view, outcome.ending is not None

    def ask_gymnasium(self) -> str | None:
        """Its checker's first objection. Its warnings are advice that rltrain makes needless."""
        env, *wrappers = layers_of(self.adapter.env)
        is_old = any(isinstance(layer, OldApi) and layer.has_converted for layer in wrappers)
        if is_old or not (isinstance(env, gym.Env) and own_modules([type(env).__module__])):
            return None
        try:
            with self.surroundings, warnings.catch_warnings(action="ignore"):
                check_env(env, skip_render_check=True, skip_close_check=True)
        except Exception as error:  # it asserts, or lets the env's own errors through
            return " ".join(str(error).split()) or repr(error)
        return None

    def _add_time(self, began: float) -> None:
        if self.steps > 1:
            self.seconds += time.perf_counter() - began

    def _look_at(self, outcome: Outcome) -> None:
        self.has_paid |= bool(np.any(outcome.reward))
        self.has_scored |= outcome.score != 0
        raw = self.adapter.own_obs()
        for path, leaf, low, high in self.bounds:
            is_away = self.facts.description.get("by_name") and path[0] not in raw  # of a member
            if self.outside or is_away:
                continue
            values = np.reshape(pick(raw, path), leaf.shape)
            if (beyond := (values < low) | (values > high)).any():
                index = tuple(np.argwhere(beyond)[0].tolist())
                place = "".join(f"[{key!r}]" for key in (*path, *index))
                self.outside = (
                    f"observation{place} was {values[index]:g}, and its space runs from "
                    f"{leaf.low[index]:g} to {leaf.high[index]:g}"
                )

    @cached_property
    def bounds(self) -> list[tuple[Any, ...]]:
        return [
            (path, leaf, leaf.low - _rounding(leaf.low), leaf.high + _rounding(leaf.high))
            for path, leaf in leaves(self.codec.observation_space)
            if isinstance(leaf, spaces.Box)
        ]


def _rounding(bound: Array) -> Array:
    """By how much a value may pass it."""
    return 1e-5 * np.abs(bound.astype(float)) + 1e-9


class Trial:
    """A new env. With `env.timeout_seconds` it is in a worker, so that a hang is a failure."""

    def __init__(self, config: EnvConfig, seed: int) -> None:
        self.seed = seed
        self.envs = open_evaluation(config, None, seed, Failures("stop"), make=WatchedSimulator)
        self.host, self.codec = self.envs.hosts[0], self.envs.codec
        self.spec, self.where = self.codec.spec(), "as it was made"

    def run(self, job: Callable[[Any, *Args], T], *args: *Args, calls: int = 1) -> T:
        try:
            return self.host.run(job, *args, calls=calls)
        except RunError as error:
            raise error.within(f"The env failed {self.where}") from None

    def start(self, episode: int) -> None:
        self.where = "at a reset"
        self.view = self.run(WatchedSimulator.replay, episode)

    def play(self, stream: int, holds: bool = False) -> Iterator[Moment]:
        """On and on. The actions follow from `stream`; held ones get further from the start than others."""
        rng, action = np.random.default_rng([self.seed, stream]), None
        episode, step = self.run(WatchedSimulator.next_step)
        while True:
            if action is None or not holds or self.spec.masked or rng.random() < 1 / HELD_STEPS:
                action = random_actions(self.spec, self.spec.members, self.view.mask, rng)
            self.where = f"at step {step:,} of episode {episode:,}"
            moment, self.view = self.run(WatchedSimulator.act, action)
            step += 1
            if moment.ends:
                self.where, episode, step = f"at the reset after episode {episode:,}", episode + 1, 1
                self.view = self.run(WatchedSimulator.begin_next)
            self.where = f"after step {moment.step:,} of episode {moment.episode:,}"
            waits.tick()
            yield moment

    def close(self) -> None:
        self.host.close()
