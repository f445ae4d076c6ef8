"""The one loop: epochs of cycles, each a rollout and some train-steps."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import torch

from rltrain.base.errors import RunError
from rltrain.base.spec import Metrics, Progress, Step
from rltrain.base.state import State, Stateful, global_state, load_global_state
from rltrain.buffers.demonstrations import hindsight_of
from rltrain.buffers.ring import Ring
from rltrain.networks.policy import Policy
from rltrain.training.episodes import Abandoned, Stopping
from rltrain.training.length import RunLength
from rltrain.training.multipliers import Multipliers
from rltrain.training.overlap import Both, side_by_side
from rltrain.training.parts import Parts
from rltrain.training.stats import Means, RecentLoss
from rltrain.vecenv.failures import EnvFailure


class Supervisor(Protocol):
    """The world outside the loop: clocks, signals, files and the screen."""

    def stopping(self) -> bool: ...
    def out_of_time(self) -> bool: ...
    def after_cycle(self) -> None: ...
    def after_epoch(self, metrics: Metrics) -> None: ...
    def save(self) -> None: ...


class Loop(Stateful):
    saved: tuple[str, ...] = (
        "progress",
        "stats",
        "recent",
        "agent",
        "buffer",
        "noise",
        "collector",
        "evaluator",
        "average",
        "length",
    )

    def __init__(self, parts: Parts) -> None:
        self.parts, self.config, self.policy = parts, parts.config, parts.policy
        self.agent, self.buffer, self.noise = parts.agent, parts.buffer, parts.noise
        self.collector, self.evaluator = parts.collector, parts.evaluator
        self.progress, self.stats, self.recent = Progress(), Means(), RecentLoss()
        self.length = RunLength(self.config, parts.spec, self.progress)
        if self.config.demos or hindsight_of(self.buffer) is not None:
            self.progress.paid_at = 0  # there are rewards to learn from before the env pays any
        overlaps = self.config.train.overlap or self.collector.runs_ahead
        self.snapshot = self.policy.clone() if overlaps else None
        self.average = self.policy.clone() if self.config.eval.average_steps else None
        self.multipliers = None
        if self.config.constraints:
            self.multipliers = Multipliers(self.config, parts.spec, self.agent)
            self.saved = (*self.saved, "multipliers")
        self.unsaved = False  # whether a cycle has ended since `state_dict`
        self.ask_teacher: Callable[[Stopping], None] | None = None  # before each epoch but the first

    def rings(self) -> dict[str, Ring]:
        return self.buffer.rings() | {"calls": self.collector.envs.log.ring}

    def run(self, observer: Supervisor, threaded: bool) -> None:
        envs = self.collector.envs
        # Waiting for workers needs no core of its own.
        threaded = (threaded or envs.in_workers) and self.snapshot is not None and not envs.swaps_torch
        try:
            with side_by_side(threaded, self.collector.play_on) as both, suppress(Abandoned):
                while True:
                    if self.progress.cycle >= self.config.train.cycles:
                        self.end_epoch(observer)
                    if self.finished or observer.stopping() or observer.out_of_time():
                        break
                    if self.ask_teacher and self.progress.epochs and not self.progress.cycle:
                        self.ask_teacher(lambda: observer.stopping() or observer.out_of_time())
                    self.cycle(both)
                    observer.after_cycle()
        except EnvFailure:
            if self.unsaved:  # otherwise the last save is as far, and resumes exactly
                self._drop_cut_off()
                with suppress(RunError):  # the env's failure is the one to report
                    observer.save()
            raise
        observer.save()
        # After the save, so that a run which is later extended never saw this evaluation.
        if self.progress.cycle and not observer.stopping():
            with suppress(Abandoned):
                self.end_epoch(observer)

    def cycle(self, both: Both) -> None:
        progress, warmup_steps = self.progress, self.config.train.warmup_steps
        learning = progress.env_steps >= warmup_steps
        self.buffer.on_cycle(progress)
        self.agent.on_cycle(self.buffer, progress)
        self.noise.on_cycle(self.policy, self.buffer, progress)
        self.collector.on_cycle(self.policy, progress)
        if self.snapshot is None:
            step = self.collector.collect(self.policy, progress)
            self._store(step)
            metrics = self.learn(learning)
        else:
            snapshot = self.snapshot
            snapshot.copy_from(self.policy)
            step, metrics = both(
                lambda: self.collector.collect(snapshot, progress), lambda: self.learn(learning)
            )
            self._store(step)
        self.check(metrics)
        self.stats.add(metrics)
        self.recent.add(metrics, self.config.train.train_steps)
        self.agent.after_cycle(self.buffer, step, warmup_over=progress.env_steps >= warmup_steps)
        if self.average is not None:
            share = self.config.cycle_steps / (self.config.eval.average_steps or 1)
            self.average.move_towards(self.policy, min(1.0, share))
        progress.cycle += 1
        self.unsaved = True

    def _store(self, step: Step) -> None:
        if self.collector.cut_off:
            self._drop_cut_off()
        if self.multipliers:
            self.multipliers.add(step, self.progress.env_steps)
        transitions = step.transitions()
        self.agent.before_store(self.buffer, step)
        self.buffer.add(step if self.buffer.on_policy else transitions)
        self.agent.on_store(self.buffer, step)
        self.length.add_steps(transitions)

    def call_envs(self, method: str, args: tuple[Any, ...]) -> list[Any]:
        """For a callback, between two cycles."""
        results = self.collector.call_envs(method, args)
        self._drop_cut_off()
        return results

    def _drop_cut_off(self) -> None:
        for streams in self.collector.take_cut_off():
            self.buffer.abandon(streams)
            if self.multipliers:
                self.multipliers.abandon(streams)

    def learn(self, learning: bool) -> Metrics:
        train = self.config.train
        if not (learning and train.train_steps):
            return {}
        source = self.buffer.for_updates(train.train_steps, self.config.agent.batch_size)
        return {} if source is None else self.parts.learner.learn(source, train.train_steps)

    def end_epoch(self, observer: Supervisor) -> None:
        progress, metrics = self.progress, {}
        if self.config.eval.episodes:
            wrappers = self.collector.envs.statistics()
            metrics = self.evaluator.evaluate(self.judged, progress.env_steps, observer.stopping, wrappers)
        if self.multipliers:
            latest = self.evaluator.latest
            metrics |= self.multipliers.end_epoch(latest and latest.costs, metrics.get("eval/episode_length"))
        progress.cycle = 0
        progress.epochs += 1
        progress.learning_epochs += progress.env_steps > self.config.train.warmup_steps
        metrics |= self.collector.take_metrics() | self.stats.take() | self.recent.metrics()
        metrics |= self.agent.epoch_metrics()
        self.length.add_epoch(metrics)
        observer.after_epoch(
            metrics | {f"noise/{name}": value for name, value in self.noise.metrics().items()}
        )

    @property
    def judged(self) -> Policy:
        """The policy that is evaluated and deployed."""
        return self.policy if self.average is None else self.average

    @property
    def finished(self) -> bool:
        return self.evaluator.reached_target or self.progress.env_steps >= self.total_steps

    @property
    def total_steps(self) -> int:
        return self.length.total_steps

    @property
    def stop_reason(self) -> str | None:
        return self.length.stop_reason

    def check(self, metrics: Metrics) -> None:
        if not metrics:
            return
        weights = {"the policy's weights": self.policy.tensors[0].sum().item()}
        for name, value in (metrics | weights).items():
            if not math.isfinite(value):
                raise RunError(
                    f"Training diverged at step {self.progress.env_steps:,}: {name} became NaN or infinite. "
                    "Try a lower learning rate, agent.max_grad_norm or env.reward_scale."
                )

    def state_dict(self) -> State:
        self.unsaved = False
        generators = {"globals": global_state(), "torch": torch.get_rng_state()}
        return super().state_dict() | generators | self.parts.learner.state_dict()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        load_global_state(state["globals"])
        self.collector.envs.hand_over_globals(state["collector"]["envs"])
        torch.set_rng_state(state["torch"])
        self.parts.learner.load_state_dict(state)
        self._drop_cut_off()
