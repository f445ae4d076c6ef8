"""What a person sees of a sweep: a live table, or a line for each job that starts or ends."""

import time
from collections import Counter

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rltrain.base.errors import RunError
from rltrain.base.shell import command_line
from rltrain.base.waits import duration
from rltrain.config.schema import TrackerConfig
from rltrain.runs.console import Display, score, shown, unless_closed
from rltrain.runs.trackers.sender import lacks_rows
from rltrain.sweeps import launchers
from rltrain.sweeps.folder import Job, Sweep
from rltrain.sweeps.overrides import is_hydra_setting, is_swept, key_of
from rltrain.training.constraints import misses_constraints

STYLES = {"running": "cyan", "failed": "red", "interrupted": "yellow", "waiting": "dim", "finished": "green"}
BEST_TRIALS = 5  # shown at the end of a search


class SweepDisplay(Display):
    def __init__(self, sweep: Sweep) -> None:
        super().__init__()
        self.log_to(sweep.log_file)
        self.sweep, self.plan, self.jobs = sweep, sweep.plan(), sweep.jobs()
        self.total = max(len(self.jobs), self.plan.search["n_trials"] if self.plan.search else 0)
        self.swept = {key_of(override) for override in self.plan.overrides if is_swept(override)}
        self.began = time.monotonic()

    def __enter__(self) -> None:
        launcher, path, together = self.plan.launcher, shown(self.sweep.path), self.sweep.side_by_side()
        cores, done = launchers.cores_each(launcher, together), self._counts()["finished"]
        about = f"{self.total} ({done} finished)" if done else str(self.total)
        about += f", {launchers.at_once(launcher, together)} at a time"
        about += f" on {cores} {'core' if cores == 1 else 'cores'} each" if cores else " on slurm"
        self.facts(**{"trials" if self.plan.search else "jobs": about})
        self.facts(folder=path, watch=f"tensorboard --logdir {path}")
        if self.plan.search and self.plan.search["study_name"]:
            self.facts(study=self.plan.search["study_name"])
        if self.plan.search and "seed" in self.swept:
            self.notice("The seed is searched too, so the best trial may be the luckiest.")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close_panel(keep=False)
        self.is_live = False
        if error is None or isinstance(error, RunError):
            self._conclude()

    def is_complete(self) -> bool:
        """A search expects some trials to fail, and a sweep none."""
        counts = self._counts()
        if self.plan.search:
            return counts["finished"] > 0 and counts["finished"] + counts["failed"] == self.total
        return counts["finished"] == self.total

    def update(self) -> None:
        """Catch up with the folder."""
        for job in self.sweep.jobs(len(self.jobs)):
            self.jobs.append(Job(job.number, job.name, job.overrides))
        for before in self.jobs:
            if not before.has_stopped:
                job = self.jobs[before.number] = self.sweep.job(before.number)
                if job.status != before.status:
                    self._announce(job)
        if self.is_live:
            self.show(self._panel())

    def _conclude(self) -> None:
        from rltrain.report.comparison import Report  # SciPy would delay every refusal by a second

        self.update()
        path, counts, complete = shown(self.sweep.path), self._counts(), self.is_complete()
        with unless_closed():
            if self.plan.search:
                self._show_best_trials()
            elif counts["finished"]:
                folders = (self.sweep.run(job).path for job in self.jobs)
                Report(folder for folder in folders if folder.is_dir()).print()
            self.console.print()
        self.say(self._tally() + ".", "bold green" if complete else "bold yellow")
        if counts["finished"]:
            self.facts(report=f"rltrain report {path}")
        if self.plan.search and complete:
            self.facts(extend=f"rltrain resume {path} hydra.sweeper.n_trials={2 * self.total}")
        elif not complete and not (self.plan.search and counts["failed"] == self.total):
            self.facts(resume=f"rltrain resume {path}")

    def _announce(self, job: Job) -> None:
        word = {"running": "started", "waiting": "requeued"}.get(job.status, job.status)
        line = Text.assemble((f"{word:<12}", STYLES[job.status]), job.name)
        if job.status == "failed":
            line.append(f"  {job.error}", "red")
            if (output := self.sweep.output_file(job)).exists():
                line.append(f" See {shown(output)}", "red")
        elif job.error:
            line.append(f"  {job.error}", "yellow")
        elif job.status != "running" and (summary := self.sweep.run(job).read_summary()):
            steps, best = f"{summary['env_steps']:,}", score(summary["best_return"])
            if "test_return" in summary:
                best += f"  test {score(summary['test_return'])}"
            line.append(f"  best {best}  {steps} steps  {duration(summary['seconds'])}")
            if job.status == "finished" and misses_constraints(summary):
                line.append("  missed its constraints", "yellow")
            tracker = TrackerConfig(**job.config.get("tracker", {}))
            if job.status == "finished" and lacks_rows(self.sweep.run(job), tracker):
                line.append(f"  not all sent to {tracker.name}: resume this run", "yellow")
        self.say(line, to_screen=not (self.is_live and job.status == "running"))

    def _show_best_trials(self) -> None:
        scores = self.sweep.scores()
        ranked = sorted((job for job in self.jobs if job.name in scores), key=lambda job: -scores[job.name])
        if not ranked:
            if any(misses_constraints(self.sweep.run(job).read_summary()) for job in self.jobs):
                self.say("No trial kept the constraints.", "bold yellow")
            return
        self.console.print()
        self.say(f"The best trials, by {self.sweep.score_name()}:")
        for job in ranked[:BEST_TRIALS]:
            chosen = " ".join(_brief(each) for each in job.overrides if key_of(each) in self.swept)
            self.say(Text.assemble(f"{job.name}  ", (f"{score(scores[job.name]):>8}", "bold"), f"  {chosen}"))
        own = [override for override in ranked[0].overrides if not is_hydra_setting(override)]
        self.console.print()
        self.say("The best trial, which was picked on one seed. Confirm it by adding -m seed=1,2,3:")
        self.say(command_line(["rltrain", *self.plan.flags, *own]), "bold")

    def _panel(self) -> RenderableType:
        running = [job for job in self.jobs if job.status == "running"]
        room = max(1, self.console.height - 5)
        table = Table.grid(padding=(0, 2))
        for justify in ("left", "left", "right", "right"):
            table.add_column(justify=justify, no_wrap=True)
        for job in running[:room]:
            table.add_row(*self._row(job))
        footer = Text(f"{self._tally()}  {duration(time.monotonic() - self.began)}", "bold")
        return Group(Text(), table, footer)

    def _row(self, job: Job) -> list[RenderableType]:
        name, summary = Text(job.name), self.sweep.run(job).read_summary()
        name.truncate(max(10, self.console.width - 54), overflow="ellipsis")
        if not summary:
            return [name, Text("starting", "dim")]
        done, total = summary["env_steps"], summary["total_steps"]
        best = Text.assemble(("best ", "dim"), (score(summary["best_return"]), "bold green"))
        return [name, ProgressBar(total, done, width=16), f"{done:,}/{total:,}", best]

    def _counts(self) -> Counter[str]:
        return Counter(job.status for job in self.jobs) + Counter(waiting=self.total - len(self.jobs))

    def _tally(self) -> str:
        counts = self._counts()
        others = "".join(f", {counts[each]} {each}" for each in STYLES if counts[each] and each != "finished")
        return f"{counts['finished']} of {self.total} finished{others}"


def _brief(override: str) -> str:
    key, _, value = override.partition("=")
    try:
        return override if value.isdigit() else f"{key}={float(value):.3g}"
    except ValueError:
        return override
