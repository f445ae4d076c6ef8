"""Lets an agent learn with updaters that replay its traces."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rltrain.agents import Agent
from rltrain.agents.updater import MAKE_UPDATER, Updater
from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify
from rltrain.base.spec import Array, Metrics, Spec, Step
from rltrain.base.state import State, globals_preserved
from rltrain.buffers import Buffer, Replay, Rollout
from rltrain.buffers.replay import ReplayConfig
from rltrain.config.schema import DeviceConfig
from rltrain.engine.compiler.runtime import Team
from rltrain.engine.cpu import Compiled
from rltrain.engine.cuda import Graphs
from rltrain.engine.function import Backend, Function
from rltrain.engine.tables import Mirror, mirror_if_it_fits
from rltrain.engine.tracing.record import Hopeless, Untraceable, is_users
from rltrain.engine.updater import StagedUpdater
from rltrain.networks.policy import random_actions

REHEARSED_UPDATES = 4
# Updates that cannot be traced run eagerly. Beyond the first few, they must be rarer than one in so many.
FREE_MISSES, UPDATES_A_MISS = 3, 100


class Engine:
    """On a CPU traces become machine code, and on CUDA graphs, if they are asked for."""

    def __init__(self, agent: Agent, config: DeviceConfig) -> None:
        self.agent, self.config, self.team = agent, config, Team(1)
        self.is_compiled = agent.device.type == "cpu"
        self.has_own_loop = is_users(type(agent).learn.__module__)
        # A cycle's noise may be drawn at once only if nothing else draws from the generator in between.
        self.draws_ahead = type(agent).draw_noise is Agent.draw_noise or not is_users(type(agent).__module__)
        self.updaters: dict[Callable[..., Any], Updater] = {}
        self.mirrors: dict[Buffer, Mirror | None] = {}
        self.checked: set[Function] = set()  # their guards, in this cycle
        self.is_eager = False
        self.gave_up: str | None = None  # why it became eager during the run
        self.misses = 0
        self.is_rehearsing = False

    def learn(self, buffer: Any, train_steps: int) -> Metrics:
        self.checked.clear()
        token = MAKE_UPDATER.set(self.updater)
        try:
            return self.agent.learn(buffer, train_steps)
        finally:
            MAKE_UPDATER.reset(token)

    def updater(self, agent: Agent, method: Callable[..., Any]) -> Updater:
        if self.is_eager:
            return Updater(agent, method)
        if method not in self.updaters:
            self.updaters[method] = StagedUpdater(agent, method, self)
        return self.updaters[method]

    def use_threads(self, count: int) -> None:
        """For large kernels. No result depends on it."""
        self.team = Team(count)

    def backend(self) -> Backend | None:
        if self.is_compiled:
            return Compiled(self.team, self.config.precision == "bfloat16")
        return Graphs(self.agent.device) if self.config.cuda_graphs else None

    def mirror(self, buffer: Any) -> Mirror | None:
        if buffer not in self.mirrors:
            self.mirrors[buffer] = mirror_if_it_fits(buffer, self.agent.device)
        return self.mirrors[buffer]

    def can_hold(self, source: Any) -> bool:
        return isinstance(source, tuple) or self.mirror(source) is not None

    def fall_back(self, reason: Untraceable) -> None:
        """Before an update that has to run eagerly."""
        if self.is_rehearsing:
            raise _Obstacle(reason)
        if self.config.engine == "fused":
            raise ConfigError(f"device.engine=fused cannot run this: {reason}. Use device.engine=auto.")
        self.misses += 1
        if isinstance(reason, Hopeless) or self.misses > FREE_MISSES + self.agent.updates / UPDATES_A_MISS:
            self._give_up(str(reason))
        else:
            notify(f"Some updates run in plain PyTorch, since {reason}.")

    def _give_up(self, reason: str) -> None:
        """For the rest of the run, resumed stretches included, so that a resume stays exact."""
        self.is_eager, self.gave_up = True, reason
        notify(f"Updates go on in plain PyTorch, since {reason}.")

    def obstacle(self) -> str | None:
        """What keeps the first updates from being traced. They are tried on made-up steps, and undone."""
        agent, state = self.agent, copy.deepcopy(self.agent.state_dict())
        self.is_rehearsing, reasons = True, list[Untraceable]()
        try:
            buffer = _made_up_buffer(agent)
            for done in range(REHEARSED_UPDATES):
                if done - len(reasons) == 2:  # enough to trace a path twice, or two of them
                    break
                try:
                    with globals_preserved():
                        self.learn(buffer, 1)
                except _Obstacle as obstacle:
                    reasons += obstacle.args
            if not self.updaters:
                return "its learn calls no self.updater(method), which is what gets traced"
        except Exception:  # it needs the real buffer, or has a mistake that the run will show
            return None
        finally:
            self.is_rehearsing, self.updaters, self.mirrors = False, {}, {}
            agent.load_state_dict(state)
        is_lasting = len(reasons) > 1 or any(isinstance(reason, Hopeless) for reason in reasons)
        return str(reasons[0]) if is_lasting else None

    def state_dict(self) -> State:
        return {"engine": {"misses": self.misses, "gave_up": self.gave_up}} if self.misses else {}

    def load_state_dict(self, state: State) -> None:
        if "engine" in state and self.config.engine != "fused" and not self.is_eager:
            self.misses = state["engine"]["misses"]
            if reason := state["engine"]["gave_up"]:
                self._give_up(reason)

    def close(self) -> None:
        self.team.close()
        self.updaters, self.mirrors = {}, {}


class _Obstacle(Exception):
    pass


def _made_up_buffer(agent: Agent) -> Buffer:
    spec, rng = agent.spec, np.random.default_rng(0)
    rows = spec.streams * (math.ceil(2 * agent.config.batch_size / spec.streams) + agent.config.n_step)
    config = ReplayConfig.model_validate({"name": "", "_target_": "", "capacity": rows})
    buffer = (Rollout if agent.on_policy else Replay)(spec, config, agent.config, rng)
    buffer.add(_made_up_steps(spec, rows, rng))
    return buffer


def _made_up_steps(spec: Spec, rows: int, rng: np.random.Generator) -> Step:
    obs: Array = rng.random((2, rows, *spec.obs_shape), np.float32).astype(spec.obs_dtype)
    action = random_actions(spec, rows, None, rng)
    masks = dict.fromkeys(("mask", "next_mask") if spec.masked else (), np.ones((rows, spec.mask_size), bool))
    ends = rng.random((2, rows)) < 0.1
    return Step(
        np.arange(rows) % spec.streams,
        obs[0],
        action,
        rng.random(rows, np.float32),
        obs[1],
        ends[0],
        ends[1],
        masks,
    )
