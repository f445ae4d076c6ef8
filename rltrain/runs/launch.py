"""Starting a run, and continuing one."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rltrain.base import memory, notices, waits
from rltrain.base.cores import available, threads
from rltrain.base.errors import system_failures
from rltrain.base.imports import imports_restored
from rltrain.base.notices import notify
from rltrain.base.state import State
from rltrain.config import changes
from rltrain.config.checks import validate
from rltrain.config.schema import Config
from rltrain.config.sources import Origin
from rltrain.config.trust import RESUMING, STARTING, admit, effects, links_out, record_own, refuse
from rltrain.runs import restore
from rltrain.runs.admission import admit_demos
from rltrain.runs.budget import Budget
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.clock import Clock
from rltrain.runs.console import Display, shown
from rltrain.runs.dagger import label_episodes, reload_teacher
from rltrain.runs.demos import teach
from rltrain.runs.folder import RunFolder
from rltrain.runs.observers import observers_for
from rltrain.runs.observers.callbacks import listed, make_callbacks
from rltrain.runs.recorder import Recorder
from rltrain.runs.run import Run
from rltrain.runs.signals import ECHO, Stop
from rltrain.runs.threads import torch_threads
from rltrain.training import registry
from rltrain.training.loop import Loop
from rltrain.vecenv.factory import Factory

JOB_ECHO = 10.0  # seconds; a sweep's job hears one request from the terminal, and again from the sweep


def start(
    config: Config,
    path: Path | None,
    factory: Factory | None = None,
    cores: int | None = None,
    quiet: bool = False,
    callbacks: Sequence[Any] = (),
    began: float | None = None,
) -> Path:
    """Train in a new folder, on `cores` cores (by default, all). A sweep's job is `quiet`.

    The run's time counts from `began`, a reading of `perf_counter`.
    """
    clock, cores = Clock(began), cores or available()
    with _attended(quiet) as (display, stop):
        path = path and path.expanduser().absolute()  # before any of the user's code can change folder
        if path:
            RunFolder(path).check_unused()
        initial, budget = initial_weights(config), Budget(clock, config.train.max_seconds)
        with _built(config, factory, cores, initial, callbacks, budget, stop) as loop:
            if config.demos:
                teach(loop, factory, budget.for_demos())
            made = make_callbacks(loop.config, callbacks)
            record_own(loop.config)
            with RunFolder.create(path, config) as folder:
                run = Run(loop, folder, display, stop, budget)
                Recorder(run, observers_for(run, factory, made)).train(cores > 1)
    return folder.path


def resume(
    path: str | Path,
    overrides: Sequence[str] = (),
    factory: Factory | None = None,
    cores: int | None = None,
    quiet: bool = False,
    callbacks: Sequence[Any] = (),
    trust: bool = False,
    began: float | None = None,
) -> Path:
    clock, cores = Clock(began), cores or available()
    with _attended(quiet) as (display, stop):
        folder = RunFolder.existing(path)
        # Before the config, so that a newer release's run is refused as such and not for a key.
        newest = Checkpoints(folder.path).newest()
        saved, origin = restore.has_saved(folder, newest), Origin(folder.path, newest.get("sources", {}))
        stored = folder.read_config()
        links = links_out(folder.path)
        needs_demos = not saved or validate(stored, load_parts=False).asks_teacher
        admitted = admit(stored, origin, STARTING if needs_demos else RESUMING, trust)
        if admitted is not stored:
            refuse(folder.path, links)
        # Code that this resume has no use for must not become trusted by it.
        is_own = admitted is stored or not effects(stored, origin, STARTING)
        config = changes.apply(admitted, overrides, origin)
        if config.asks_teacher:
            if not is_own:  # the overrides ask for it
                refuse(folder.path, effects(stored, origin, STARTING))
            admit_demos(config, trust)
        initial, budget = None if saved else initial_weights(config), Budget(clock, config.train.max_seconds)
        with folder.locked(), _built(config, factory, cores, initial, callbacks, budget, stop) as loop:
            if config.demos and not saved:
                teach(loop, factory, budget.for_demos())
            made = make_callbacks(loop.config, callbacks)
            run = Run(loop, folder, display, stop, budget)
            checkpoint = restore.newest(run)
            if checkpoint and restore.has_used_its_time(run, checkpoint):
                budget.allow_only_the_test()
            if checkpoint and restore.is_complete(run):
                notify(f"{shown(folder.path)} is finished. To extend it, add {run.extension()}.")
                return folder.path
            if checkpoint and config.asks_teacher:
                reload_teacher(loop)  # so that a missing one is told of now, and not an epoch later
            if is_own:
                record_own(loop.config)
            if checkpoint:
                restore.announce(run, checkpoint)
            Recorder(run, observers_for(run, factory, made)).train(cores > 1, checkpoint)
    return folder.path


def initial_weights(config: Config) -> State | None:
    if config.init_from is None:
        return None
    return Checkpoints(RunFolder.existing(config.init_from).path).policy("best")


@contextmanager
def _attended(quiet: bool) -> Iterator[tuple[Display, Stop]]:
    """Lasts from before any user code runs until the envs are closed, since closing can hang too."""
    memory.check_address_space()
    display, stop = Display(quiet), Stop(JOB_ECHO if quiet else ECHO)
    with (
        system_failures(),
        notices.channel(display.notice),
        waits.channel(display.show_wait),
        stop.listening(yet=False),
        stop.watched(),
    ):
        yield display, stop


@contextmanager
def _built(
    config: Config,
    factory: Factory | None,
    cores: int,
    initial: State | None,
    callbacks: Sequence[Any],
    budget: Budget,
    stop: Stop,
) -> Iterator[Loop]:
    count = config.device.threads or threads(cores)
    with imports_restored(), torch_threads(1), ExitStack() as stack:
        stack.enter_context(waits.ending_when(lambda: bool(stop.signal) or budget.is_over()))
        with waits.Wait("Starting", deadline=budget.for_probe()):
            parts = registry.build(config, factory, initial, count, listed(config, callbacks), cores)
        stack.callback(parts.close)
        parts.learner.use_threads(count)
        with torch_threads(parts.config.device.threads or 1):
            loop = Loop(parts)
            if loop.config.asks_teacher:
                loop.ask_teacher = partial(label_episodes, loop, factory)
            yield loop
