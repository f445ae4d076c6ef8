"""Runs a loop to its end, and tells each observer what happens."""

import signal
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress

from rltrain.base.errors import ConfigError, Interrupted, RunError, shortage
from rltrain.base.spec import Metrics
from rltrain.base.state import State
from rltrain.base.waits import Abandoned, Wait
from rltrain.runs.console import Summary
from rltrain.runs.diagnosis.measure import examine, is_too_short
from rltrain.runs.metrics import COUNTS
from rltrain.runs.observers import Observer
from rltrain.runs.run import Run

LONG_CYCLE = 2.0  # seconds. The run is saved before such a cycle, so that a stop need not wait for its end.
SAVE_SHARE = 0.05  # of a cycle's time, the most that this may cost
POLICY_SECONDS = 5e-5  # about what an action takes


class Recorder:
    """The loop's view of the world outside it."""

    def __init__(self, run: Run, observers: Sequence[Observer]) -> None:
        self.run, self.loop, self.clock, self.observers = run, run.loop, run.clock, observers
        self.epoch_began = (self.loop.progress.env_steps, self.clock.totals["train_seconds"])
        self.saved_at, self.trained_before = self.clock.seconds, self.clock.totals["train_seconds"]
        self.speed = 0.0
        self.collected_before = 0.0  # the loop's reading after the last cycle
        self.collect_seconds = 0.0  # since this start, without compiling
        self.first_step = self.loop.progress.env_steps
        self.is_saved = False  # whether nothing has happened since the last save
        self.cycle_began: float | None = None  # while one is under way
        self.cycle_seconds = self.save_seconds = self.save_cost = 0.0  # the latest; the last is of the CPU

    def train(self, threaded: bool, checkpoint: State | None = None) -> None:
        """`checkpoint` is the one that the loop was restored from."""
        run, progress = self.run, self.loop.progress
        ending: Summary = {"status": "finished"}
        try:
            with self.clock.compiling.installed(), run.stop.deferred():
                self._start(checkpoint or {})
                self.save()
                with Wait("Training", deadline=run.budget.end, look=self._during_cycle):
                    self.loop.run(self, threaded)
                if run.failure:
                    raise run.failure
                if run.stop.signal and (progress.cycle or self.loop.row or not self.loop.finished):
                    raise Interrupted(run.stop.signal)
                self._conclude()
            for observer in self.observers:
                observer.on_finish()
            if run.failure:
                raise run.failure
        except KeyboardInterrupt:
            ending = {"status": "interrupted"}
            raise
        except (Exception, SystemExit) as error:
            ending = {"status": "failed", "error": str(error) if isinstance(error, RunError) else repr(error)}
            run.display.log(traceback.format_exc())
            if not isinstance(error, RunError) and (shortage(error) or isinstance(error, OSError)):
                raise RunError(f"{shortage(error) or error}. The last whole checkpoint is kept.") from None
            if isinstance(error, SystemExit):
                raise RunError(f"The run's code raised {error!r}. train.log has the traceback.") from None
            if isinstance(error, ConfigError):
                # It removes a new run's folder, which is right only while nothing would be lost.
                if progress.epochs or progress.cycle:
                    raise RunError(str(error)) from None
                if not checkpoint:
                    ending = {}
            raise
        finally:
            summary = run.summary() | ending if ending else None
            for observer in self.observers:
                with suppress(OSError):  # a full disk is already being reported
                    observer.close(summary)

    def stopping(self) -> bool:
        return self.run.stopping()

    def out_of_time(self) -> bool:
        return self.run.is_ended or self.run.budget.ends_training()

    def too_late_to_evaluate(self) -> bool:
        return self.run.budget.ends_evaluation()

    def before_cycle(self) -> None:
        config, steps = self.run.config, self.loop.progress.env_steps
        starts_learning = 0 <= steps - config.train.warmup_steps < config.cycle_steps  # which may take long
        if (self._are_cycles_long or starts_learning) and not self.is_saved:
            self.save()
        self.cycle_began = time.perf_counter()

    def _during_cycle(self) -> None:
        """On the learner's thread too."""
        if (began := self.cycle_began) is None:
            return
        may_drop = self.is_saved and time.perf_counter() - began >= LONG_CYCLE / 4
        if may_drop and (self.stopping() or self.out_of_time()):
            raise Abandoned
        for observer in self.observers:
            observer.on_tick()

    @property
    def _are_cycles_long(self) -> bool:
        return self.cycle_seconds >= max(LONG_CYCLE, self.save_cost / SAVE_SHARE)

    def after_cycle(self) -> None:
        assert self.cycle_began is not None
        self.cycle_seconds, self.cycle_began = time.perf_counter() - self.cycle_began, None
        self.is_saved = False
        self.run.stop.reclaim()
        collected = self.loop.collector.env_seconds - self.collected_before
        self.collected_before = self.loop.collector.env_seconds
        if collected >= self.clock.compiling.seconds:  # it may have been the env that compiled
            collected -= self.clock.compiling.seconds
        self.collect_seconds += collected
        self.clock.lap("train_seconds")
        if self.clock.seconds - self.saved_at >= self.run.config.checkpoint.every_seconds:
            self.save()
        for observer in self.observers:
            observer.on_cycle()
        if self.run.config.train.max_seconds:
            self._plan()

    def _plan(self) -> None:
        env, steps = self.run.config.env, self.loop.progress.env_steps - self.first_step
        side_by_side = env.num_envs if env.in_workers or env.vector else 1
        step_seconds = self.collect_seconds / steps * side_by_side + POLICY_SECONDS
        unstoppable = 0 if self._are_cycles_long else self.cycle_seconds
        self.run.budget.plan(self.loop, step_seconds, self.save_seconds + unstoppable)

    def after_epoch(self, row: Metrics) -> None:
        self.clock.lap("eval_seconds")
        self.is_saved = False
        values = {name: float(value) for name, value in row.items() if name not in COUNTS}
        row = {name: row[name] for name in COUNTS} | {"seconds": self.clock.seconds} | values
        before, now = self.epoch_began, (self.loop.progress.env_steps, self.clock.totals["train_seconds"])
        if now[0] > before[0]:  # else two results have come at once
            self.epoch_began, self.speed = now, (now[0] - before[0]) / max(now[1] - before[1], 1e-9)
        row["speed/steps_per_second"] = self.speed
        for observer in self.observers:
            observer.on_epoch(row)
        self.run.stop.reclaim()
        self.clock.lap("save_seconds")

    def save(self) -> None:
        self.clock.lap("eval_seconds")
        began, used = self.clock.seconds, time.thread_time()
        state = {"loop": self.loop.state_dict(), "sources": self.run.sources} | self.clock.state_dict()
        for observer in self.observers:
            if observer.key:
                state[observer.key] = state.get(observer.key, {}) | observer.state_dict()
        for observer in self.observers:
            observer.on_save(state)
        self.clock.lap("save_seconds")
        self.saved_at, self.is_saved = self.clock.seconds, True
        self.save_seconds, self.save_cost = self.saved_at - began, time.thread_time() - used

    def _conclude(self) -> None:
        """After the last save, so that a run which is later extended never saw any of this."""
        run, loop, totals = self.run, self.loop, self.clock.totals
        self.clock.lap("train_seconds")  # of a cycle that was dropped
        share = self.collect_seconds / ((totals["train_seconds"] - self.trained_before) or 1)
        run.results["collect_seconds"] = share * totals["train_seconds"]  # as in this stretch of the run
        try:
            with Wait("Concluding", deadline=run.budget.evaluation_end):
                loop.conclude(self)
            self.clock.lap("eval_seconds")
            if run.failure:
                raise run.failure
            with Wait("Concluding", deadline=run.budget.end):
                self._test()
                run.results |= examine(run)
        except Abandoned:
            raise run.failure or Interrupted(run.stop.signal or signal.SIGINT) from None
        finally:
            self.clock.lap("test_seconds")
        if is_too_short(run):
            run.results["too_short"] = True

    def _test(self) -> None:
        run, loop, evaluator = self.run, self.loop, self.loop.evaluator
        if not run.config.eval.held_out_episodes:
            return
        evaluator.begin_test(loop.judged, loop.progress, loop.collector.envs.statistics())
        if not evaluator.wait(run.halting) and run.stopping():
            raise Abandoned
        run.results |= evaluator.take()
        if run.results.get("test_episodes", 0) < run.config.eval.held_out_episodes:
            run.results["test_episodes_wanted"] = run.config.eval.held_out_episodes

    def _start(self, checkpoint: State) -> None:
        self.clock.lap(None)
        self.run.display.log_to(self.run.folder.log_file)
        self.run.folder.write_config(self.run.config)
        for observer in self.observers:
            observer.rewind(checkpoint.get(observer.key, {}))
        for observer in self.observers:
            observer.on_start()
