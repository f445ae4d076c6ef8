"""Keeps a running loop's folder up to date: metrics, checkpoints, summary and display."""

import math
import platform
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import version

from rltrain.base.errors import ConfigError, Interrupted, RunError
from rltrain.base.jit import CompileWatch
from rltrain.base.spec import Metrics
from rltrain.base.state import State
from rltrain.config.paths import fingerprints
from rltrain.networks.policy import Policy
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.console import Display, Summary
from rltrain.runs.folder import RunFolder
from rltrain.runs.metrics import BEGINNING, MetricsLog
from rltrain.runs.signals import Stop
from rltrain.training.loop import Loop

Film = Callable[[Policy, Callable[[], bool]], bytes]


class Recorder:
    """The loop's `Observer`."""

    def __init__(
        self,
        loop: Loop,
        folder: RunFolder,
        checkpoints: Checkpoints,
        display: Display,
        stop: Stop,
        began: float,
        film: Film | None = None,
    ) -> None:
        self.loop, self.config, self.folder, self.checkpoints = loop, loop.config, folder, checkpoints
        self.display, self.stop, self.began, self.film = display, stop, began, film
        self.compiling = CompileWatch(
            lambda: display.notice("Compiling kernels for this CPU. Later runs reuse them.")
        )
        self.sources = fingerprints(loop.config)
        self.clocks = {"train_seconds": 0.0, "eval_seconds": 0.0, "save_seconds": 0.0}
        self.written_best: State | None = None
        self.said_cut = False

    def take_up_clocks(self, checkpoint: State) -> None:
        self.clocks |= checkpoint["clocks"]
        self.began -= checkpoint["seconds"]

    def run(self, threaded: bool, checkpoint: State | None = None) -> None:
        """Train to the end, from `checkpoint` if the loop was restored from one."""
        self.lap_began = self.saved_at = time.perf_counter()
        self.first = (self.loop.progress.env_steps, self.lap_began)
        self.epoch_began = (self.loop.progress.env_steps, self.clocks["train_seconds"])
        ending: Summary = {"status": "finished"}
        try:
            self.folder.write_config(self.config)
            self.folder.write_summary(self.summary())
            self.metrics = MetricsLog(
                self.folder, self.config, checkpoint["metrics"] if checkpoint else BEGINNING
            )
            self._banner()
            with closing(self.metrics), self.compiling.installed(), self.stop.announced(self.display.notice):
                self._keep_best()
                self.save()
                self.loop.run(self, threaded)
            if self.stop.signal and (self.loop.progress.cycle or not self.loop.finished):
                raise Interrupted(self.stop.signal)
        except KeyboardInterrupt:
            ending = {"status": "interrupted"}
            raise
        except (Exception, SystemExit) as error:
            ending = {"status": "failed", "error": str(error) if isinstance(error, RunError) else repr(error)}
            self.display.log(traceback.format_exc())
            if isinstance(error, OSError):
                raise RunError(f"{error}. The last whole checkpoint is kept.") from None
            if isinstance(error, SystemExit):
                raise RunError(f"The run's code raised {error!r}. train.log has the traceback.") from None
            if isinstance(error, ConfigError):
                # It removes a new run's folder, which is right only while nothing would be lost.
                if self.loop.progress.epochs or self.loop.progress.cycle:
                    raise RunError(str(error)) from None
                ending = ending if checkpoint else {}
            raise
        finally:
            self._close(ending)

    def stopping(self) -> bool:
        return self.stop.signal is not None

    def out_of_time(self) -> bool:
        limit = self.config.train.max_seconds
        return limit is not None and time.perf_counter() - self.began >= limit

    def after_cycle(self) -> None:
        self._lap("train_seconds")
        if self.lap_began - self.saved_at >= self.config.checkpoint.every_seconds:
            self.save()
        if self.display.is_due():
            self.display.refresh(self.summary(), self._rate())

    def after_epoch(self, metrics: Metrics) -> None:
        self._lap("eval_seconds")
        progress, summary = self.loop.progress, self.summary()
        (steps, seconds), self.epoch_began = (
            self.epoch_began,
            (progress.env_steps, self.clocks["train_seconds"]),
        )
        row = {name: summary[name] for name in ("epoch", "env_steps", "updates", "episodes", "seconds")}
        row |= {name: float(value) for name, value in metrics.items()}
        row["speed/steps_per_second"] = (progress.env_steps - steps) / max(
            self.epoch_began[1] - seconds, 1e-9
        )
        self.metrics.add(row)
        self._keep_best()
        every = self.config.checkpoint.keep_every_epochs
        if every and progress.epochs % every == 0:
            self.checkpoints.write(self.checkpoints.folder / f"epoch-{progress.epochs}.pt", self._policy())
        if self.loop.evaluator.was_cut and not self.said_cut:
            self.said_cut = True
            self.display.notice(
                f"An evaluation episode was stopped at eval.max_steps={self.config.eval.max_steps}."
            )
        self.folder.write_summary(summary)
        self.display.epoch(summary, row, self._rate())
        self._lap("save_seconds")
        self._add_video()

    def save(self) -> None:
        self._lap("eval_seconds")
        state: State = {"loop": self.loop.state_dict(), "metrics": self.metrics.mark()}
        state |= {"sources": self.sources, "clocks": self.clocks, "seconds": time.perf_counter() - self.began}
        self.checkpoints.save(self._policy() | state, self.loop.buffer.rings())
        self.folder.write_summary(self.summary())
        self._lap("save_seconds")
        self.saved_at = self.lap_began

    def summary(self) -> Summary:
        loop, config, best = self.loop, self.config, self.loop.evaluator.best or {}
        return {
            "status": "running",
            "agent": config.agent.name,
            "env": config.env.label,
            "seed": config.seed,
            "epoch": loop.progress.epochs,
            "env_steps": loop.progress.env_steps,
            "total_steps": config.total_steps,
            "updates": loop.agent.updates,
            "episodes": loop.progress.episodes,
            "best_return": best.get("return"),
            "best_env_steps": best.get("env_steps"),
            "best_episodes": len(best.get("returns", ())),
            "final_return": loop.evaluator.last_return,
            "seconds": time.perf_counter() - self.began,
            **self.clocks,
            "engine": loop.parts.engine,
            "device": loop.agent.device.type,
            "versions": _versions(),
        }

    def extension(self) -> str:
        """The overrides that let a finished run go on: each limit that it has reached, raised."""
        train, steps, best = self.config.train, self.loop.progress.env_steps, self.loop.evaluator.best_return
        seconds, overrides = time.perf_counter() - self.began, []
        if steps >= self.config.total_steps:
            overrides.append(f"train.total_steps={2 * steps}")
        if train.target_return is not None and best is not None and best >= train.target_return:
            overrides.append("train.target_return=null")
        if train.max_seconds is not None and seconds >= train.max_seconds:
            overrides.append(f"train.max_seconds={math.ceil(2 * seconds)}")
        return " ".join(overrides)

    def _policy(self) -> State:
        """All that `load_policy` and `init_from` need."""
        loop, parts = self.loop, self.loop.parts
        about = {"config": self.config.plain(), "spaces": parts.spaces, "engine": parts.engine}
        weights = {"policy": loop.judged.state_dict(), "weights": loop.agent.weights()}
        return about | weights | {"env_steps": loop.progress.env_steps}

    def _keep_best(self) -> None:
        best = self.loop.evaluator.best
        if best is None:
            self.checkpoints.best.unlink(missing_ok=True)
        elif best is not self.written_best:
            self.checkpoints.write(self.checkpoints.best, self._policy() | best)
        self.written_best = best

    def _add_video(self) -> None:
        every = self.config.eval.video_every
        if not (self.film and every and self.loop.progress.epochs % every == 0):
            return
        try:
            gif = self.film(self.loop.judged, self.stopping)
        except Exception as error:  # no video is worth a run
            cause = str(error) if isinstance(error, RunError) else repr(error)
            self.display.notice(f"This epoch has no video: {cause}")
        else:
            self.metrics.add_video(gif)
        self._lap("eval_seconds")

    def _lap(self, clock: str) -> None:
        """Book the time since the last lap. Compiling counts as start-up."""
        now = time.perf_counter()
        self.clocks[clock] += max(0.0, now - self.lap_began - self.compiling.seconds)
        self.first = (self.first[0], self.first[1] + self.compiling.seconds)
        self.lap_began, self.compiling.seconds = now, 0.0

    def _rate(self) -> float:
        """Steps a second on the wall clock, evaluation included, which is what the time left follows."""
        steps, since = self.first
        return (self.loop.progress.env_steps - steps) / max(time.perf_counter() - since, 1e-3)

    def _banner(self) -> None:
        config, parts = self.config, self.loop.parts
        envs = f" x {config.env.num_envs}" if config.env.num_envs > 1 else ""
        groups = f"noise={config.noise.name}, buffer={config.buffer.name}"
        self.display.banner(
            {
                "agent": f"{config.agent.name}, {groups}, seed={config.seed}",
                "env": f"{config.env.label} ({config.env.id}){envs}",
                "engine": f"{parts.engine} on {parts.agent.device.type} ({parts.engine_reason})",
            }
        )
        if config.train.train_steps and config.total_steps - config.cycle_steps < config.train.warmup_steps:
            self.display.notice(
                f"This run ends within train.warmup_steps={config.train.warmup_steps}, so it learns nothing."
            )

    def _close(self, ending: Summary) -> None:
        summary = self.summary() | ending
        with suppress(OSError):  # a full disk is already being reported
            self.folder.write_summary(summary)
        self.display.refresh(summary, self._rate())
        self.display.close(summary if ending else None, self.extension())


@cache
def _versions() -> dict[str, str]:
    libraries = ("rltrain", "torch", "gymnasium", "numpy", "numba", "hydra-core")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}
