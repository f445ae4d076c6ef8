"""An env as training runs it, driven by random actions and watched more closely."""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rltrain.base.errors import RunError
from rltrain.base.imports import own_modules
from rltrain.base.spec import Array
from rltrain.base.state import State, global_state, load_global_state
from rltrain.config.schema import Config
from rltrain.networks.policy import random_actions
from rltrain.vecenv import seeding
from rltrain.vecenv.copies import is_vector
from rltrain.vecenv.hosts import checked, make_host
from rltrain.vecenv.old_gym import is_old
from rltrain.vecenv.parallel import Parallel
from rltrain.vecenv.pool import open_hosts
from rltrain.vecenv.runner import View
from rltrain.vecenv.spaces import leaves, pick
from rltrain.vecenv.surroundings import modules_of
from rltrain.vecenv.training import TrainingRunner
from rltrain.vecenv.wrappers import Adapter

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
    is_vector: bool
    saves: bool  # it has a state_dict
    steps_per_second: float  # with its resets, and without its first step
    is_zero_sum: bool  # its members' rewards have always cancelled out
    outside: str | None  # the first value that left the observation space


class ProbedRunner(TrainingRunner):
    """Lives where the env does."""

    def __init__(self, config: Config) -> None:
        super().__init__(config.env, None, config.seed, 0)
        self.fresh_statistics = self.normalizers.read()
        self.steps, self.seconds = 0, 0.0
        self.outside: str | None = None
        self.bounds: list[Any] = [
            (path, leaf, leaf.low - _rounding(leaf.low), leaf.high + _rounding(leaf.high))
            for path, leaf in leaves(self.codec.observation_space)
            if isinstance(leaf, spaces.Box)
        ]

    def start(self, episode: int) -> View:
        """As a new env would."""
        self.rewind()
        self.normalizers.write(self.fresh_statistics)
        return self.begin(episode)

    def act(self, action: Array) -> tuple[Moment, View]:
        episode, step, obs, began = self.episode, self.length + 1, self.view.obs, time.perf_counter()
        outcome, ending = self.advance(action)
        self.seconds = self.seconds + time.perf_counter() - began if self.steps else 0
        self.steps += 1
        view = checked(ending.view) if ending else outcome.view
        return Moment(episode, step, obs, self.reward, outcome.view.obs, ending is not None), view

    def save(self) -> State:
        return self.snapshot() | {"globals": global_state()}

    def load(self, snapshot: State) -> tuple[View, str | None]:
        restored = self.restore(snapshot)
        load_global_state(snapshot["globals"])
        return restored

    def inspect(self) -> Traits:
        layers = [layer for layer in self.layers.layers if not isinstance(layer, Adapter)]
        saves = any(hasattr(layer, "state_dict") for layer in layers)
        modules, inner = modules_of(self.env), layers[0]
        if isinstance(inner, SyncVectorEnv):
            modules |= modules_of(inner.envs[0])
        elif isinstance(inner, AsyncVectorEnv):  # its copies are in other processes
            modules.add(getattr(inner.env_fns[0], "__module__", ""))
        speed = (self.steps - 1) / self.seconds if self.steps > 1 else 0
        cancels = any(isinstance(layer, Parallel) and layer.cancelled for layer in self.layers.layers)
        return Traits(bool(own_modules(modules)), is_vector(self.env), saves, speed, cancels, self.outside)

    def pass_an_end(self, steps: int) -> None:
        """One step beyond an episode's last, as training takes with a vector env."""
        rng, spec, view, is_over = np.random.default_rng(0), self.codec.spec(), self.start(1), False
        for _ in range(steps):
            outcome = self.step(random_actions(spec, 1, view.mask, rng))
            if is_over:
                return
            view, is_over = outcome.view, outcome.terminated or outcome.truncated

    def check_generators(self) -> None:
        seeding.check_generators(self.env)

    def ask_gymnasium(self) -> str | None:
        """Its checker's first objection. Its warnings are advice that rltrain makes needless."""
        env = self.env.unwrapped
        if not own_modules([type(env).__module__]) or is_old(self.env):
            return None
        try:
            with self.surroundings, warnings.catch_warnings(action="ignore"):
                check_env(env, skip_render_check=True, skip_close_check=True)
        except Exception as error:  # it asserts, or lets the env's own errors through
            return " ".join(str(error).split()) or repr(error)
        return None

    def _view(self, raw: Any, *others: Any) -> View:
        view, began = super()._view(raw, *others), time.perf_counter()
        for path, leaf, low, high in self.bounds if self.outside is None else ():
            if self.has_names and path[0] not in raw:  # a member that is away
                continue
            values = np.reshape(pick(raw, path), leaf.shape)
            if (beyond := (values < low) | (values > high)).any():
                index = tuple(np.argwhere(beyond)[0].tolist())
                place = "".join(f"[{key!r}]" for key in (*path, *index))
                self.outside = (
                    f"observation{place} was {values[index]:g}, and its space runs from "
                    f"{leaf.low[index]:g} to {leaf.high[index]:g}"
                )
        self.seconds -= time.perf_counter() - began
        return view


def _rounding(bound: Array) -> Array:
    """By how much a value may pass it."""
    return 1e-5 * np.abs(bound.astype(float)) + 1e-9


class Probe:
    """A new env. With `env.timeout_seconds` it is in a worker, so that a hang is a failure."""

    def __init__(self, config: Config) -> None:
        self.seed = config.seed
        self.host = make_host(partial(ProbedRunner, config), config.env)
        self.codec = open_hosts([self.host], config.env)
        self.spec, self.where = self.codec.spec(), "as it was made"

    def ask(self, method: str, *args: Any, calls: int = 1) -> Any:
        reply = self.host.ask(method, *args, calls=calls)
        if isinstance(reply, RunError):
            raise reply.within(f"The env failed {self.where}")
        return checked(reply)

    def start(self, episode: int) -> None:
        self.where = "at a reset"
        self.view = self.ask("start", episode)

    def play(self, stream: int, holds: bool = False) -> Iterator[Moment]:
        """On and on. The actions follow from `stream`; held ones get further from the start than others."""
        rng, action = np.random.default_rng([self.seed, stream]), None
        while True:
            if action is None or not holds or self.spec.masked or rng.random() < 1 / HELD_STEPS:
                action = random_actions(self.spec, self.spec.members, self.view.mask, rng)
            moment, self.view = self.ask("act", action)
            self.where = f"after step {moment.step:,} of episode {moment.episode:,}"
            yield moment

    def close(self) -> None:
        self.host.close()
