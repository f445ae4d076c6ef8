"""What a person sees of a run: a banner, a live display or a line an epoch, and a closing summary."""

import time
from contextlib import suppress

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rltrain.base.notices import notify
from rltrain.base.spec import Metrics
from rltrain.runs.console import Summary, duration, is_live, score, shown
from rltrain.runs.observers.base import Observer
from rltrain.runs.run import Run

SPARKS = "▁▂▃▄▅▆▇█"


class ProgressDisplay(Observer):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.display, self.console = run.display, run.display.console
        animated = is_live(self.console) and not self.console.quiet
        self.live = Live(console=self.console, auto_refresh=False) if animated else None
        self.returns: list[float] = []
        self.refreshed = 0.0
        self.first = (run.loop.progress.env_steps, sum(run.clock.totals.values()))

    def on_start(self) -> None:
        config, parts, path = self.run.config, self.run.loop.parts, shown(self.run.folder.path)
        envs = f" x {config.env.num_envs}" if config.env.num_envs > 1 else ""
        groups = f"noise={config.noise.name}, buffer={config.buffer.name}"
        self._facts(
            agent=f"{config.agent.name}, {groups}, seed={config.seed}",
            env=f"{config.env.label} ({config.env.id}){envs}",
            engine=f"{parts.engine} on {parts.agent.device.type} ({parts.engine_reason})",
            folder=path,
            watch=f"tensorboard --logdir {path}",
        )
        if config.is_open_ended:
            self._facts(length="for as long as it improves; train.total_steps sets one")
        if self.live:
            self.live.start()
        if (
            config.train.train_steps
            and self.run.loop.total_steps - config.cycle_steps < config.train.warmup_steps
        ):
            notify(
                f"This run ends within train.warmup_steps={config.train.warmup_steps}, so it learns nothing."
            )

    def on_cycle(self) -> None:
        if self.live and time.monotonic() - self.refreshed > 0.25:
            self._refresh(self.run.summary())

    def on_epoch(self, row: Metrics) -> None:
        if self.run.loop.evaluator.was_cut:
            notify(f"An evaluation episode was stopped at eval.max_steps={self.run.config.eval.step_limit}.")
        summary, last = self.run.summary(), row.get("eval/return", row.get("train/return"))
        self.returns = [*self.returns[-23:], last] if last is not None else self.returns
        line = (
            f"epoch {row['epoch']}  steps {summary['env_steps']:,}/{summary['total_steps']:,}  "
            f"train {score(row.get('train/return'))}  eval {score(row.get('eval/return'))}  "
            f"best {score(summary['best_return'])}  {self._rate():,.0f} steps/s  "
            f"{duration(summary['seconds'])}"
        )
        self.display.say(Text(line), to_screen=self.live is None)
        self._refresh(summary)

    def close(self, summary: Summary | None) -> None:
        if self.live:
            self._refresh(summary or self.run.summary())
            with suppress(OSError):
                self.live.stop()
        if summary is None:
            return
        path, status = shown(self.run.folder.path), summary["status"]
        outcome = (
            f"{status.capitalize()} after {summary['env_steps']:,} steps in {duration(summary['seconds'])}. "
            f"Best return {score(summary['best_return'])}{_over(summary)}, "
            f"last {score(summary['final_return'])}."
        )
        style = {"finished": "bold green", "failed": "bold red"}.get(status, "bold yellow")
        self.display.say(Text(outcome, style))
        if status == "finished" and "reached_target" in summary:
            who = "The best policy" if summary["reached_target"] else "No policy"
            self.display.say(Text(f"{who} has earned train.target_return.", style))
        if reason := summary.get("stop_reason"):
            self.display.say(Text(reason, style))
        if episodes := summary.get("test_episodes"):
            test = f"{score(summary['test_return'])} ± {score(summary['test_std'])}"
            if (rate := summary.get("test_success_rate")) is not None:
                test += f" and {rate:.0%} success"
            self.display.say(Text(f"Test return {test}, over {episodes} held-out episodes.", style))
        for text in summary.get("findings", {}).values():
            self.display.notice(text)
        if status == "finished":
            longer = f"rltrain resume {path} {self.run.extension()}"
            watch = {"watch": f"rltrain play {path}"} if self.run.loop.collector.envs.facts.can_draw else {}
            self._facts(score=f"rltrain eval {path}", **watch, extend=longer)
        else:
            self._facts(resume=f"rltrain resume {path}")

    def _facts(self, **facts: str) -> None:
        for name, value in facts.items():
            self.display.say(Text.assemble((f"{name:<8}", "dim"), value))

    def _rate(self) -> float:
        """Steps a second since this start, evaluation included, which is what the time left follows."""
        steps, seconds = self.first
        return (self.run.loop.progress.env_steps - steps) / max(
            sum(self.run.clock.totals.values()) - seconds, 1e-3
        )

    def _refresh(self, summary: Summary) -> None:
        if self.live:
            self.refreshed = time.monotonic()
            with suppress(OSError):
                self.live.update(self._panel(summary, self._rate()), refresh=True)

    def _panel(self, summary: Summary, rate: float) -> RenderableType:
        done, total = summary["env_steps"], summary["total_steps"]
        left = duration(max(0, total - done) / rate) if rate else "-"
        top = Table.grid(padding=(0, 2))
        top.add_row(
            ProgressBar(total, done, width=min(36, max(10, self.console.width - 58))),
            f"{done:,}/{total:,} steps",
            f"{rate:,.0f} steps/s",
            f"{left} left",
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


def _over(summary: Summary) -> str:
    """A best is confirmed on more episodes than the last evaluation had, so it can be the lower one."""
    episodes = summary.get("best_episodes", 0)
    return f" (over {episodes} episodes)" if episodes > 1 else ""


def sparkline(values: list[float]) -> str:
    low, span = min(values, default=0), max(values, default=0) - min(values, default=0)
    return "".join(SPARKS[round((value - low) / (span or 1) * (len(SPARKS) - 1))] for value in values)
