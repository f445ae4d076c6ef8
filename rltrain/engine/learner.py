"""Lets an agent learn with updaters that replay its traces."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from rltrain.agents import Agent
from rltrain.agents.updater import MAKE_UPDATER, Updater
from rltrain.base.spec import Metrics
from rltrain.base.state import State
from rltrain.config.schema import DeviceConfig
from rltrain.engine.backends import Backends
from rltrain.engine.compiler.runtime import KernelThreads
from rltrain.engine.fallback import Fallback
from rltrain.engine.updater import GuardSchedule, StagedUpdater

MOST_METHODS = 16


class Engine:
    def __init__(self, agent: Agent, config: DeviceConfig) -> None:
        self.agent, self.config = agent, config
        self.backends, self.fallback = Backends(agent.device, config), Fallback(config)
        self.schedule = GuardSchedule(agent)
        self.updaters: dict[Callable[..., Any], Updater] = {}
        self.is_bypassed = False  # by a `learn` that has asked for no updater so far

    @property
    def name(self) -> str:
        """Of the engine that the updates run on by now."""
        is_plain = self.fallback.is_eager or self.is_bypassed or not self.backends.is_compiled
        return "torch" if is_plain else "fused"

    def learn(self, buffer: Any, train_steps: int) -> Metrics:
        self.schedule.begin_cycle(buffer)
        token, before = MAKE_UPDATER.set(self.updater), self.agent.updates
        try:
            metrics = self.agent.learn(buffer, train_steps)
        finally:
            MAKE_UPDATER.reset(token)
            self.fallback.report()
        self.is_bypassed = not self.updaters
        if self.is_bypassed and self.agent.updates > before and not self.fallback.is_eager:
            self.fallback.give_up("its learn calls no self.updater(method), which is what gets traced")
        return metrics

    def updater(self, agent: Agent, method: Callable[..., Any]) -> Updater:
        if len(self.updaters) == MOST_METHODS and method not in self.updaters and not self.fallback.is_eager:
            self.fallback.give_up("its learn keeps giving self.updater new functions instead of methods")
        if self.fallback.is_eager:
            return Updater(agent, method)
        if method not in self.updaters:
            self.updaters[method] = StagedUpdater(agent, method, self.backends, self.fallback, self.schedule)
        return self.updaters[method]

    def use_threads(self, count: int) -> None:
        """For large kernels. No result depends on it."""
        self.backends.threads = KernelThreads(count)

    def sparing_a_core(self) -> AbstractContextManager[None]:
        return self.backends.threads.sparing_a_core()

    def state_dict(self) -> State:
        misses, gave_up = self.fallback.misses, self.fallback.gave_up
        return {"engine": {"misses": misses, "gave_up": gave_up}} if misses or gave_up else {}

    def load_state_dict(self, state: State) -> None:
        if "engine" in state and self.config.engine != "fused" and not self.fallback.is_eager:
            self.fallback.misses = state["engine"]["misses"]
            if reason := state["engine"]["gave_up"]:
                self.fallback.give_up(reason)

    def close(self) -> None:
        self.backends.threads.close()
        self.updaters, self.backends.mirrors = {}, {}
