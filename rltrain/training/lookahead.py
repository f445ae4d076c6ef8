"""Collecting from envs that each step at their own pace, with results that do not depend on that pace.

Each env has a noise and a generator of its own. The start of a cycle fixes the policy for the steps up to
`env.lookahead` beyond its end. So an env's actions follow from nothing that another env or the clock does,
and a cycle still takes the same number of steps from each.
"""

import math
import time
from collections import deque
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rltrain.base import waits
from rltrain.base.spec import Array, Metrics, Progress, Spec
from rltrain.base.state import State
from rltrain.buffers import Buffer
from rltrain.buffers.demonstrations import hindsight_of
from rltrain.config.checks import is_shipped
from rltrain.config.schema import Config
from rltrain.engine.tracing.tracer import ALONE
from rltrain.networks.policy import MemoryState, Policy
from rltrain.noise import Noise, ParameterNoise
from rltrain.noise.base import Extras
from rltrain.training.collector import Collector, Played
from rltrain.training.explorer import Explorer
from rltrain.vecenv.contract import Ending, Outcome, View
from rltrain.vecenv.failures import EnvFailure
from rltrain.vecenv.hosts import Pending, answered
from rltrain.vecenv.training import VecEnv

GLANCE = 0.002  # seconds that `play_on` waits for an env


class Plan(NamedTuple):
    """How to act on each env's steps before number `stop`, from where the last plan ended."""

    stop: int
    weights: list[Tensor]
    progress: Progress  # for the noise's schedule
    sample: tuple[Array, Array | None] | None  # of the buffer's observations, for parameter noise


class Sampled:
    """What a noise sees of the buffer when it runs ahead, since the buffer itself changes meanwhile."""

    def __init__(self, plan: Plan) -> None:
        self.sample = plan.sample

    def __len__(self) -> int:
        return len(self.sample[0]) if self.sample else 0

    def observations(self, count: int, rng: np.random.Generator) -> Any:
        return self.sample


class Record(NamedTuple):
    """One step of one env."""

    view: View
    action: Array
    extras: Extras
    outcome: Outcome
    failures: int  # that were skipped on the way


@dataclass
class Lane:
    """One env, and the steps that it has taken and no cycle has used yet."""

    index: int
    explorer: Explorer
    records: deque[Record] = field(default_factory=deque)
    plan_stop: int = 0  # of the plan that its noise is set for
    sent: tuple[Pending[Outcome], Array, Extras] | None = None
    failure: EnvFailure | None = None  # ends the run once a cycle needs the step that failed

    def state_dict(self) -> State:
        noise = self.explorer.noise
        state = {"explorer": self.explorer.state_dict(), "noise": noise.state_dict()}
        if isinstance(noise, ParameterNoise):  # which expects a new cycle after a resume
            state["probe"] = noise.probe.state_dict()
        return state | {"records": list(self.records), "plan_stop": self.plan_stop}

    def load_state_dict(self, state: State) -> None:
        noise = self.explorer.noise
        self.explorer.load_state_dict(state["explorer"])
        noise.load_state_dict(state["noise"])
        if isinstance(noise, ParameterNoise):
            noise.probe.load_state_dict(state["probe"])
        self.records, self.plan_stop = deque(map(_as_record, state["records"])), state["plan_stop"]


class LookaheadCollector(Collector):
    def __init__(
        self,
        config: Config,
        spec: Spec,
        envs: VecEnv,
        noise: Noise,
        policy: Policy,
        buffer: Buffer,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(config, spec, envs, noise, MemoryState(policy, spec.streams), rng)
        self.runs_ahead = _may_run_ahead(config, envs, buffer)
        self.buffer, self.policy = buffer, policy.clone()
        self.loaded: Plan | None = None  # whose weights that policy has
        self.plans: deque[Plan] = deque()
        self.used = 0  # of each env's steps
        self.lanes, own = [], replace(spec, num_envs=spec.num_envs // len(envs.hosts))
        for index in range(len(envs.hosts)):
            rngs = [np.random.default_rng([config.seed, 1, index, part]) for part in (1, 2)]
            own_noise = type(noise)(own, config.noise.resolved(), policy, rngs[0])
            explorer = Explorer(config, own, own_noise, MemoryState(policy, own.streams), rngs[1])
            self.lanes.append(Lane(index, explorer))

    @property
    def planned(self) -> int:
        return self.plans[-1].stop if self.plans else self.used

    def on_cycle(self, policy: Policy, progress: Progress) -> None:
        """Makes the cycle's plan, unless it has one."""
        count, noise, sample = self.spec.num_envs, self.explorer.noise, None
        stop = self.used + self.config.cycle_steps // count
        if self.runs_ahead:
            stop += self.config.env.lookahead or 0
        if stop <= self.planned:
            return
        if not self.runs_ahead:
            for lane in self.lanes:
                lane.explorer.noise.on_cycle(policy, self.buffer, progress)
                lane.plan_stop = stop
        elif isinstance(noise, ParameterNoise) and len(self.buffer):
            sample = self.buffer.observations(noise.config.batch_size, self.explorer.rng)
        weights = [tensor.detach().clone() for tensor in policy.tensors]
        self.plans.append(Plan(stop, weights, replace(progress, env_steps=self.planned * count), sample))

    def play_on(self) -> bool:
        return self.runs_ahead and self.envs.in_workers and self._advance(self._furthest(), GLANCE)

    def call_envs(self, method: str, args: tuple[Any, ...]) -> list[Any]:
        """At the end of what is planned, which is the one point that all envs are sure to reach together."""
        self._reach(self.planned)
        try:
            return super().call_envs(method, args)
        finally:
            self._note_replaced()  # before those envs step again

    def take_metrics(self) -> Metrics:
        metrics = super().take_metrics()
        if "train/env_errors" in metrics:  # those of later cycles are not counted yet
            metrics["train/env_errors"] -= sum(each.failures for lane in self.lanes for each in lane.records)
        return metrics

    def break_off(self, indices: Collection[int]) -> None:
        for lane in (self.lanes[index] for index in indices):
            lane.explorer.restart(np.arange(lane.explorer.spec.streams))
            if not lane.records:
                self.cut_off.add(lane.index)
            elif not (last := lane.records[-1]).outcome.ending or last.outcome.ending.copies is not None:
                cut = last.outcome._replace(truncated=last.outcome.truncated | True)
                lane.records[-1] = last._replace(outcome=cut)

    def _play(self, policy: Policy, progress: Progress) -> Played:
        count = self.spec.num_envs
        share = self.config.cycle_steps // count
        self.on_cycle(policy, progress)
        started = time.perf_counter()
        self._reach(self.used + share)
        self.env_seconds += time.perf_counter() - started

        records = [lane.records.popleft() for _ in range(share) for lane in self.lanes]
        self.used += share
        while self.plans and self.plans[0].stop <= self.used:
            self.plans.popleft()
        views, actions, extras, outcomes, _ = map(list, zip(*records, strict=True))
        progress.env_steps += share * count
        self._count(outcomes, progress)
        return Played(views, actions, extras, outcomes)

    def _furthest(self) -> float:
        """Only workers gain by running ahead, and steps beyond the run's end would be wasted."""
        if not self.envs.in_workers:
            return 0
        end = math.inf if self.config.is_open_ended else self.config.total_steps // self.spec.num_envs
        return min(self.planned, end)

    def _reach(self, steps: int) -> None:
        """Until every env has taken so many. The quicker ones go on meanwhile."""
        while behind := [lane for lane in self.lanes if self.used + len(lane.records) < steps]:
            for lane in behind:
                if lane.failure:
                    raise lane.failure
            before = sum(len(lane.records) for lane in behind)
            self._advance(max(steps, self._furthest()), waits.INTERVAL)
            waits.tick(sum(len(lane.records) for lane in behind) - before)

    def _advance(self, steps: float, seconds: float) -> bool:
        """Starts the idle envs that have taken fewer steps, and waits for an answer. False if none is due."""
        for lane in self.lanes:
            if not (lane.sent or lane.failure) and self.used + len(lane.records) < steps:
                self._send(lane)
        busy = {self.envs.hosts[lane.index]: lane for lane in self.lanes if lane.sent}
        for host in answered(list(busy), seconds):
            self._receive(busy[host])
        return bool(busy)

    def _send(self, lane: Lane) -> None:
        step, view = self.used + len(lane.records), self.envs.views[lane.index]
        plan = next(plan for plan in self.plans if step < plan.stop)
        with ALONE:  # the learner's thread may be tracing
            if plan is not self.loaded:
                for mine, planned in zip(self.policy.tensors, plan.weights, strict=True):
                    mine.copy_(planned)
                self.loaded = plan
            if lane.plan_stop != plan.stop:
                buffer: Any = Sampled(plan)
                lane.explorer.noise.on_cycle(self.policy, buffer, plan.progress)
                lane.plan_stop = plan.stop
            has_decisions = view.active is None or bool(view.active.any())
            action, extras = lane.explorer.act(
                self.policy, view.obs, view.mask, has_decisions, step * self.spec.num_envs
            )
        lane.sent = self.envs.send(lane.index, action), action, extras

    def _receive(self, lane: Lane) -> None:
        assert lane.sent
        (pending, action, extras), lane.sent = lane.sent, None
        view, failures = self.envs.views[lane.index], self.envs.failures.count
        try:
            outcome, restarted = self.envs.receive(lane.index, pending, self.used + len(lane.records))
        except EnvFailure as failure:
            lane.failure = failure
            return
        lane.records.append(Record(view, action, extras, outcome, self.envs.failures.count - failures))
        if len(restarted):
            lane.explorer.restart(restarted)

    def state_dict(self) -> State:
        """It waits only for the steps under way, so how far each env has got is a matter of chance."""
        while self._advance(0, math.inf):
            pass
        lanes = [lane.state_dict() for lane in self.lanes]
        plans = [plan._asdict() | {"progress": asdict(plan.progress)} for plan in self.plans]
        return super().state_dict() | {"lanes": lanes, "plans": plans, "used": self.used}

    def load_state_dict(self, state: State) -> None:
        self.used = state["used"]
        self.plans = deque(
            Plan(**plan | {"progress": Progress(**plan["progress"])}) for plan in state["plans"]
        )
        for lane, saved in zip(self.lanes, state["lanes"], strict=True):
            lane.load_state_dict(saved)
        super().load_state_dict(state)


def _may_run_ahead(config: Config, envs: VecEnv, buffer: Buffer) -> bool:
    """If not, the envs meet at the end of each cycle."""
    needs_the_latest_policy = buffer.on_policy
    asks_the_envs = hindsight_of(buffer) is not None or envs.facts.normalizes or envs.latest_statistics
    may_read_the_buffer = not is_shipped(config.noise)
    return not (needs_the_latest_policy or asks_the_envs or may_read_the_buffer)


def _as_record(saved: tuple[Any, ...]) -> Record:
    """A checkpoint has plain tuples in place of named ones."""
    view, action, extras, fields, failures = saved
    outcome = Outcome(View(*fields[0]), *fields[1:])
    if outcome.ending:
        ending = Ending(*outcome.ending)
        outcome = outcome._replace(ending=ending._replace(final=ending.final and View(*ending.final)))
    return Record(View(*view), action, extras, outcome, failures)
