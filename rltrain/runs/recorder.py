"""Runs a loop to its end, and tells each observer what happens."""

import signal
import traceback
from collections.abc import Sequence
from contextlib import suppress

from rltrain.base.errors import ConfigError, Interrupted, RunError, shortage
from rltrain.base.spec import Metrics
from rltrain.base.state import State
from rltrain.runs.console import Summary
from rltrain.runs.diagnosis.measure import examine
from rltrain.runs.observers import Observer
from rltrain.runs.run import Run
from rltrain.training.episodes import Abandoned


class Recorder:
    """The loop's view of the world outside it."""

    def __init__(self, run: Run, observers: Sequence[Observer]) -> None:
        self.run, self.loop, self.clock, self.observers = run, run.loop, run.clock, observers
        self.epoch_began = (self.loop.progress.env_steps, self.clock.totals["train_seconds"])
        self.saved_at, self.trained_before = self.clock.seconds, self.clock.totals["train_seconds"]
        self.collected_before = 0.0  # the loop's reading after the last cycle
        self.collect_seconds = 0.0  # since this start, without compiling

    def train(self, threaded: bool, checkpoint: State | None = None) -> None:
        """`checkpoint` is the one that the loop was restored from."""
        run, progress = self.run, self.loop.progress
        ending: Summary = {"status": "finished"}
        try:
            with self.clock.compiling.installed(), run.stop.deferred():
                self._start(checkpoint or {})
                self.save()
                self.loop.run(self, threaded)
                if run.failure:
                    raise run.failure
                if run.stop.signal and (progress.cycle or not self.loop.finished):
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
        return self.run.is_ended or self.run.out_of_time()

    def after_cycle(self) -> None:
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

    def after_epoch(self, metrics: Metrics) -> None:
        self.clock.lap("eval_seconds")
        summary = self.run.summary()
        row = {name: summary[name] for name in ("epoch", "env_steps", "updates", "episodes", "seconds")}
        row |= {name: float(value) for name, value in metrics.items()}
        (steps, seconds), self.epoch_began = self.epoch_began, (row["env_steps"], summary["train_seconds"])
        row["speed/steps_per_second"] = (row["env_steps"] - steps) / max(self.epoch_began[1] - seconds, 1e-9)
        for observer in self.observers:
            observer.on_epoch(row)
        self.run.stop.reclaim()
        self.clock.lap("save_seconds")

    def save(self) -> None:
        self.clock.lap("eval_seconds")
        state = {"loop": self.loop.state_dict(), "sources": self.run.sources} | self.clock.state_dict()
        for observer in self.observers:
            if observer.key:
                state[observer.key] = state.get(observer.key, {}) | observer.state_dict()
        for observer in self.observers:
            observer.on_save(state)
        self.clock.lap("save_seconds")
        self.saved_at = self.clock.seconds

    def _conclude(self) -> None:
        """After the last save, so that a run which is later extended never saw any of this."""
        run, loop, totals = self.run, self.loop, self.clock.totals
        share = self.collect_seconds / ((totals["train_seconds"] - self.trained_before) or 1)
        run.results["collect_seconds"] = share * totals["train_seconds"]  # as in this stretch of the run
        try:
            if run.config.eval.held_out_episodes:
                wrappers = loop.collector.envs.statistics()
                run.results |= loop.evaluator.test(
                    loop.judged, run.stopping, wrappers, loop.progress.env_steps
                )
            run.results |= examine(run)
        except Abandoned:
            raise Interrupted(run.stop.signal or signal.SIGINT) from None
        finally:
            self.clock.lap("test_seconds")

    def _start(self, checkpoint: State) -> None:
        self.clock.lap(None)
        self.run.display.log_to(self.run.folder.log_file)
        self.run.folder.write_config(self.run.config)
        for observer in self.observers:
            observer.rewind(checkpoint.get(observer.key, {}))
        for observer in self.observers:
            observer.on_start()
