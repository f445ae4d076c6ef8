"""The one loop: epochs of cycles, each a rollout and some train-steps."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import torch

from rltrain.base.errors import RunError
from rltrain.base.spec import Metrics, Progress, Step
from rltrain.base.state import State, Stateful, global_state, load_global_state
from rltrain.base.waits import Abandoned
from rltrain.buffers.demonstrations import hindsight_of
from rltrain.buffers.ring import Ring
from rltrain.networks.policy import Policy
from rltrain.training.episodes import Stopping
from rltrain.training.length import RunLength
from rltrain.training.multipliers import Multipliers
from rltrain.training.overlap import Both, side_by_side
from rltrain.training.parts import Parts
from rltrain.training.stats import Means, RecentLoss
from rltrain.vecenv.failures import EnvFailure

ROUGH_LIFETIME = 8  # times their number; by then later steps have tried the same choices


class Supervisor(Protocol):
    """The world outside the loop: clocks, signals, files and the screen."""

    def stopping(self) -> bool: ...
    def out_of_time(self) -> bool: ...
    def too_late_to_evaluate(self) -> bool: ...
    def before_cycle(self) -> None: ...
    def after_cycle(self) -> None: ...
    def after_epoch(self, row: Metrics) -> None: ...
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
        "row",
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
        self.row: Metrics | None = None  # of an epoch whose evaluation is pending
        self.dropped_steps: int | None = None  # of a cycle that a stop cut short
        self.unsaved = False  # whether a cycle has ended since `state_dict`
        self.ask_teacher: Callable[[Stopping], None] | None = None  # before each epoch but the first

    def rings(self) -> dict[str, Ring]:
        return self.buffer.rings() | {"calls": self.collector.envs.log.ring}

    def run(self, observer: Supervisor, threaded: bool) -> None:
        """Up to the last save."""
        envs = self.collector.envs
        # Waiting for workers needs no core of its own.
        threaded = (threaded or envs.in_workers) and self.snapshot is not None and not envs.swaps_torch
        try:
            with side_by_side(threaded, self.collector.play_on) as both, suppress(Abandoned):
                while True:
                    if self.progress.cycle >= self.config.train.cycles and not observer.out_of_time():
                        self._await_result(observer)
                        self._end_epoch()
                    if self.row and (not self.evaluator.is_beside() or self._needs_result):
                        self._await_result(observer)
                    if self.finished or observer.stopping() or observer.out_of_time():
                        break
                    observer.before_cycle()
                    if self.ask_teacher and self.progress.epochs and not self.progress.cycle:
                        self.ask_teacher(lambda: observer.stopping() or observer.out_of_time())
                    self._cycle_or_drop(both)
                    observer.after_cycle()
        except EnvFailure:
            if self.unsaved:  # otherwise the last save is as far, and resumes exactly
                self._drop_cut_off()
                with suppress(RunError):  # the env's failure is the one to report
                    observer.save()
            raise
        if self.dropped_steps is None:  # otherwise the save before that cycle stands
            observer.save()

    def conclude(self, observer: Supervisor) -> None:
        """Evaluates the last policy. It follows the last save, so an extended run never saw any of it."""

        def report_what_was_played() -> None:
            if not self._await_evaluation(observer) and observer.stopping():
                raise Abandoned
            self._report(observer)

        report_what_was_played()
        if self.progress.cycle:
            self._end_epoch(is_last=True)
        elif self.evaluator.history.scored_at < self.progress.env_steps:  # its epoch could afford no episode
            self._begin_evaluation(is_last=True)
        report_what_was_played()

    def _cycle_or_drop(self, both: Both) -> None:
        began = self.progress.env_steps
        try:
            self.cycle(both)
        except Abandoned:
            self.dropped_steps, self.progress.env_steps = self.progress.env_steps - began, began
            raise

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
            step, metrics = both(lambda: self._collect_beside(snapshot), lambda: self.learn(learning))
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

    def _collect_beside(self, snapshot: Policy) -> Step:
        if self.collector.envs.in_workers:
            return self.collector.collect(snapshot, self.progress)
        with self.parts.learner.sparing_a_core():
            return self.collector.collect(snapshot, self.progress)

    def _store(self, step: Step) -> None:
        if self.collector.cut_off:
            self._drop_cut_off()
        if self.multipliers:
            self.multipliers.add(step, self.progress.env_steps)
        # Rough returns teach quickly, but blame a good choice for a random one. So they must not stay.
        if self.progress.env_steps <= (rough := self.config.train.rough_steps):
            step = step.without_random_marks()
        elif rough and self.progress.env_steps >= ROUGH_LIFETIME * rough:
            self.buffer.forget(rough * self.parts.spec.members)
        step = self.agent.before_store(self.buffer, step)
        transitions = step.transitions()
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

    def _end_epoch(self, is_last: bool = False) -> None:
        progress = self.progress
        self._begin_evaluation(is_last)
        progress.cycle = 0
        progress.epochs += 1
        progress.learning_epochs += progress.env_steps > self.config.train.warmup_steps
        metrics = self.collector.take_metrics() | self.stats.take() | self.recent.metrics()
        metrics |= self.agent.epoch_metrics()
        metrics |= {f"noise/{name}": value for name, value in self.noise.metrics().items()}
        self.row = {
            "epoch": progress.epochs,
            "env_steps": progress.env_steps,
            "updates": self.agent.updates,
            "episodes": progress.episodes,
        } | {name: float(value) for name, value in metrics.items()}

    def _begin_evaluation(self, is_last: bool) -> None:
        if self.config.eval.episodes:
            self.evaluator.begin(self.judged, self.progress, self.collector.envs.statistics(), is_last)

    @property
    def _needs_result(self) -> bool:
        """Whether the pending evaluation could change the run, or an output needs its epoch's policy."""
        config, epoch = self.config, self.progress.epochs
        if config.train.target_return is not None or config.constraints or config.callbacks:
            return True
        intervals = (config.checkpoint.keep_every_epochs, config.eval.video_every)
        return self.finished or any(every and epoch % every == 0 for every in intervals)

    def _await_result(self, observer: Supervisor) -> None:
        if not self._await_evaluation(observer):
            raise Abandoned  # it is saved as pending, since its result now depends on the clock
        self._report(observer)

    def _await_evaluation(self, observer: Supervisor) -> bool:
        """False if it was halted. The time that training leaves is for the newest policy."""
        is_late = observer.out_of_time if self.progress.cycle else observer.too_late_to_evaluate
        return not self.evaluator.pending or self.evaluator.wait(lambda: observer.stopping() or is_late())

    def _report(self, observer: Supervisor) -> None:
        """Completes the epoch's row with its evaluation."""
        result = self.evaluator.take() if self.evaluator.pending else {}
        if self.row is None:
            return
        row, self.row = result | self.row, None
        if self.multipliers:
            latest = self.evaluator.latest
            row |= self.multipliers.end_epoch(
                latest.costs if latest else None, row.get("eval/episode_length")
            )
        if "train/env_errors" in row:
            row["train/env_errors"] += self.evaluator.history.errors
        self.length.add_epoch(row)
        observer.after_epoch(row)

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
