"""What a person sees of a run: a banner, a live display or a line an epoch, and a closing summary."""

import math
import time
from statistics import fmean

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rltrain.base.notices import notify
from rltrain.base.spec import Metrics
from rltrain.base.waits import duration
from rltrain.runs.console import Summary, score, shown
from rltrain.runs.observers.base import Observer
from rltrain.runs.run import Run
from rltrain.training.candidate import History
from rltrain.training.constraints import is_unprovable, sentence

SILENCE = 8.0  # seconds without a line, after which a log is told how far the epoch is
SPARKS = "▁▂▃▄▅▆▇█"


class ProgressDisplay(Observer):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.display = run.display
        self.returns: list[float] = []
        self.refreshed = 0.0
        self.total_steps = run.loop.total_steps  # as of the last whole cycle
        self.first = (run.loop.progress.env_steps, run.clock.seconds)

    def on_start(self) -> None:
        config, parts, path = self.run.config, self.run.loop.parts, shown(self.run.folder.path)
        envs = f" x {config.env.num_envs}" if config.env.num_envs > 1 else ""
        groups = f"noise={config.noise.name}, buffer={config.buffer.name}"
        self.display.facts(
            agent=f"{config.agent.name}, {groups}, seed={config.seed}",
            env=f"{config.env.label} ({config.env.id}){envs}",
            engine=f"{parts.engine} on {parts.agent.device.type} ({parts.engine_reason})",
            folder=path,
            watch=f"tensorboard --logdir {path}",
        )
        if config.asks_teacher:
            self.display.facts(teacher="asked before each epoch, in episodes that are not counted as steps")
        if config.is_open_ended:
            limit = (
                ", within train.max_seconds" if config.train.max_seconds else "; train.total_steps sets one"
            )
            self.display.facts(length=f"for as long as it improves{limit}")
        warmup = config.train.warmup_steps
        if config.train.train_steps and self.run.loop.total_steps - config.cycle_steps < warmup:
            notify(f"This run ends within train.warmup_steps={warmup}, so it learns nothing.")

    def on_cycle(self) -> None:
        self.total_steps = self.run.loop.total_steps

    def on_tick(self) -> None:
        if time.perf_counter() - self.refreshed < 0.25:
            return
        self.refreshed = time.perf_counter()
        summary = self.run.summary() | {"total_steps": self.total_steps}
        if not self.display.is_live:
            counts = f"{summary['env_steps']:,}/{self.total_steps:,} steps, {summary['updates']:,} updates"
            self.display.remind(f"Training: {counts}, {self._left(summary)} left", SILENCE)
        self._refresh(summary)

    def on_epoch(self, row: Metrics) -> None:
        summary, last = self.run.summary(), row.get("eval/return", row.get("train/return"))
        self.total_steps = summary["total_steps"]
        if last is not None:
            self.returns = [*self.returns[-23:], last]
        line = (
            f"epoch {row['epoch']}  steps {row['env_steps']:,}/{summary['total_steps']:,}  "
            f"train {score(row.get('train/return'))}  eval {score(row.get('eval/return'))}  "
            f"best {score(summary['best_return'])}  {self._rate():,.0f} steps/s  "
            f"{duration(summary['seconds'])}"
        )
        if "eval/violation" in row:
            line += "  limits broken" if row["eval/violation"] else "  limits kept"
        self.display.say(line, to_screen=not self.display.is_live)
        self._refresh(summary)

    def close(self, summary: Summary | None) -> None:
        if summary:
            self._refresh(summary)
        self.display.close_panel(keep=True)
        if summary is None:
            return
        path, status = shown(self.run.folder.path), summary["status"]
        outcome = (
            f"{status.capitalize()} after {summary['env_steps']:,} steps in {duration(summary['seconds'])}."
        )
        if summary["best_return"] is not None:
            outcome += f" {_best_and_last(summary, self.run.loop.evaluator.history)}"
        style = {"finished": "bold green", "failed": "bold red"}.get(status, "bold yellow")
        self.display.say(outcome, style)
        if status == "finished" and "reached_target" in summary:
            who = "The best policy" if summary["reached_target"] else "No policy"
            self.display.say(f"{who} has earned train.target_return.", style)
        if reason := summary.get("stop_reason"):
            self.display.say(reason, style)
        if status == "finished":
            self._tell_shortfalls(summary)
        if episodes := summary.get("test_episodes"):
            test = f"{score(summary['test_return'])} (standard deviation {score(summary['test_std'])})"
            if (rate := summary.get("test_success_rate")) is not None:
                test += f" and {rate:.0%} success"
            self.display.say(f"Test return {test}, over {episodes} held-out episodes.", style)
        if status == "finished" and "constraints" in summary:
            self._tell_constraints(summary)
        for text in summary.get("findings", {}).values():
            self.display.notice(text)
        if status == "finished":
            self.display.facts(score=f"rltrain eval {path}", assess=f"rltrain assess {path}")
            if self.run.loop.collector.envs.facts.can_draw:
                self.display.facts(watch=f"rltrain play {path}")
            self.display.facts(extend=f"rltrain resume {path} {self.run.extension()}")
        else:
            self.display.facts(resume=f"rltrain resume {path}")

    def _tell_constraints(self, summary: Summary) -> None:
        found = summary["constraints"]
        for name, constraint in self.run.config.constraints.items():
            style = {True: "bold green", False: "bold red", None: "bold yellow"}[found[name]["met"]]
            self.display.say(sentence(name, constraint, found[name]), style)
        verdicts = [each["met"] for each in found.values()]
        if summary.get("best_violation") and not all(verdicts):
            self.display.notice("No checkpoint kept the constraints. The best one is the closest.")
        limits = self.run.config.constraints
        is_open = any(x["met"] is None and not is_unprovable(limits[name], x) for name, x in found.items())
        if is_open and False not in verdicts:
            self.display.notice(
                f"More episodes may tell: rltrain eval {shown(self.run.folder.path)} --episodes N"
            )

    def _tell_shortfalls(self, summary: Summary) -> None:
        loop, updates = self.run.loop, summary["updates"]
        if summary.get("out_of_time"):
            dropped = ""
            if loop.dropped_steps:
                dropped = f" An unfinished cycle was dropped after {loop.dropped_steps:,} more steps."
            self.display.notice(f"train.max_seconds ran out after {updates:,} updates.{dropped}")
        if summary.get("too_short"):
            self.display.notice(f"With {updates:,} updates, this run was probably too short to have learned.")
        limit = "train.max_seconds" if self.run.budget.is_over() else "a quarter of the env's steps"
        if loop.evaluator.best is None and self.run.config.eval.episodes:
            self.display.notice(
                f"No evaluation episode fitted into {limit}, so best.pt holds the last policy."
            )
        lacks_target = summary.get("reached_target") is False and not summary.get("best_violation")
        if lacks_target and (best := loop.evaluator.best):
            fewest, played = self.run.config.eval.target_episodes, len(best.fresh_returns)
            if played < fewest and best.score >= (self.run.config.train.target_return or 0):
                self.display.notice(
                    f"The best policy scores above the target, but has played only {played:,} of the "
                    f"eval.target_episodes={fewest} fresh episodes that would show it."
                )
        if wanted := summary.get("test_episodes_wanted"):
            played = summary.get("test_episodes", 0)
            self.display.notice(
                f"{played:,} of {wanted:,} test episodes fitted into {limit}. `rltrain eval` plays more."
            )

    def _rate(self) -> float:
        """Steps a second since this start, evaluation included, which is what the time left follows."""
        steps, seconds = self.first
        elapsed = self.run.clock.seconds - seconds
        return (self.run.loop.progress.env_steps - steps) / max(elapsed, 1e-3)

    def _left(self, summary: Summary) -> str:
        steps, rate = summary["total_steps"] - summary["env_steps"], self._rate()
        seconds = min(steps / rate if rate else math.inf, self.run.budget.seconds - summary["seconds"])
        return duration(max(0, seconds)) if math.isfinite(seconds) else "-"

    def _refresh(self, summary: Summary) -> None:
        if self.display.is_live:
            self.display.show(self._panel(summary, self._rate()))

    def _panel(self, summary: Summary, rate: float) -> RenderableType:
        done, total = summary["env_steps"], summary["total_steps"]
        top = Table.grid(padding=(0, 2))
        top.add_row(
            ProgressBar(total, done, width=min(36, max(10, self.display.console.width - 58))),
            f"{done:,}/{total:,} steps",
            f"{rate:,.0f} steps/s",
            f"{self._left(summary)} left",
        )
        returns = Text.assemble(
            ("return  last ", "dim"),
            (score(self.returns[-1] if self.returns else summary["final_return"]), "bold"),
            ("  best ", "dim"),
            (score(summary["best_return"]), "bold green"),
            (_over(summary), "dim"),
            (f"  {sparkline(self.returns)}", "cyan"),
        )
        return Group(Text(), top, returns, Text())


def _best_and_last(summary: Summary, history: History) -> str:
    """`final_return` is of an evaluation's first episodes, so it can exceed the same policy's score."""
    text, step = f"Best return {score(summary['best_return'])}{_over(summary)}", summary["best_env_steps"]
    if step == history.scored_at:
        return f"{text}, from the last policy that was evaluated."
    if summary["final_return"] is None:
        return f"{text}."
    text += f", at step {step:,}. The last policy scored {score(summary['final_return'])}"
    returns, count = history.best.returns if history.best else [], history.last_episodes
    if 0 < count < len(returns):
        text += (
            f" on the first {count} of those episodes, and the best policy {score(fmean(returns[:count]))}"
        )
    if "best_violation" in summary and summary["final_return"] > summary["best_return"]:
        text += ". The constraints count before the return"
    return f"{text}."


def _over(summary: Summary) -> str:
    episodes = summary.get("best_episodes", 0)
    return f" (over {episodes} episodes)" if episodes > 1 else ""


def sparkline(values: list[float]) -> str:
    low, span = min(values, default=0), max(values, default=0) - min(values, default=0)
    return "".join(SPARKS[round((value - low) / (span or 1) * (len(SPARKS) - 1))] for value in values)
