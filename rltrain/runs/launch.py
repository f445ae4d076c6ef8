"""Starting a run, and continuing one."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import torch

from rltrain.base import notices
from rltrain.base.cores import available
from rltrain.base.errors import RunError
from rltrain.base.state import State
from rltrain.config import changes
from rltrain.config.checks import validate
from rltrain.config.schema import Config
from rltrain.envs.factory import Factory
from rltrain.runs import checkpoints
from rltrain.runs.archive import Damaged
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.console import Display, make_console, shown
from rltrain.runs.folder import RunFolder
from rltrain.runs.recorder import Film, Recorder
from rltrain.runs.signals import Stop
from rltrain.training import registry
from rltrain.training.loop import Loop
from rltrain.training.parts import Parts

MakeFilm = Callable[[Config, Factory | None], Film]


def start(
    config: Config,
    path: Path | None,
    factory: Factory | None = None,
    cores: int | None = None,
    quiet: bool = False,
    clips: MakeFilm | None = None,
) -> Path:
    """Train in a new folder, on `cores` cores (by default, all)."""
    began, cores, stop = time.perf_counter(), cores or available(), Stop()
    if path:
        RunFolder(path).check_unused()
    with notices.channel() as channel, _built(config, factory, cores, initial_weights(config)) as parts:  # noqa: SIM117
        with stop.listening(), RunFolder.create(path, config) as folder:
            store, display = Checkpoints(folder.path), Display(folder, quiet)
            channel.connect(display.notice)
            Recorder(Loop(parts), folder, store, display, stop, began, _film(clips, config, factory)).run(
                cores > 1
            )
    return folder.path


def resume(
    path: str | Path,
    overrides: Sequence[str] = (),
    factory: Factory | None = None,
    cores: int | None = None,
    quiet: bool = False,
    clips: MakeFilm | None = None,
) -> Path:
    began, cores, stop = time.perf_counter(), cores or available(), Stop()
    folder = RunFolder.existing(path)
    display, store = Display(folder, quiet), Checkpoints(folder.path)
    store.check_format()
    config = changes.apply(folder.read_config(), overrides)
    initial = None if store.candidates() else initial_weights(config)  # killed before its first save
    with (
        folder.locked(),
        notices.channel(display.notice),
        _built(config, factory, cores, initial) as parts,
        stop.listening(),
    ):
        loop = Loop(parts)
        recorder = Recorder(loop, folder, store, display, stop, began, _film(clips, config, factory))
        checkpoint = _restore(loop, store, display)
        if checkpoint:
            recorder.take_up_clocks(checkpoint)
            if _is_complete(loop, folder, checkpoint):
                display.notice(f"{shown(folder.path)} is finished. To extend it, add {recorder.extension()}.")
                return folder.path
            display.notice(f"Resuming at step {loop.progress.env_steps:,}.")
            for file, digest in recorder.sources.items():
                # By name too, since the file may have moved.
                before = {
                    then for old, then in checkpoint["sources"].items() if Path(old).name == Path(file).name
                }
                if before and digest not in before:
                    display.notice(
                        f"{file} was edited since the checkpoint; the run goes on with the new code."
                    )
        for index, reason in loop.collector.broken.items():
            display.notice(f"Env {index} starts a new episode, since {reason}.")
        recorder.run(cores > 1, checkpoint)
    return folder.path


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _built(config: Config, factory: Factory | None, cores: int, initial: State | None) -> Iterator[Parts]:
    with torch_threads(1), closing(registry.build(config, factory, initial)) as parts:
        # Recorded, since the number of threads changes how torch rounds. Only a CNN gains from several.
        config.device.threads = config.device.threads or (cores if parts.spec.image_shape else 1)
        torch.set_num_threads(config.device.threads)
        yield parts


def initial_weights(config: Config) -> State | None:
    if config.init_from is None:
        return None
    return Checkpoints(RunFolder.existing(config.init_from).path).policy(
        "best", make_console(stderr=True).print
    )


def _film(clips: MakeFilm | None, config: Config, factory: Factory | None) -> Film | None:
    return clips(config, factory) if clips and config.eval.video_every else None


def _restore(loop: Loop, store: Checkpoints, display: Display) -> State | None:
    """Load the newest whole checkpoint into the loop."""
    for path in store.candidates():
        try:
            checkpoint = checkpoints.read(path)
            changes.check_resumable(validate(checkpoint["config"]), loop.config)
            changes.check_same_spaces(checkpoint["spaces"], loop.parts.spaces)
            store.fill(loop.buffer.rings(), checkpoint["segments"])
        except Damaged as error:
            display.notice(f"{error}; trying the checkpoint before it.")
            continue
        loop.load_state_dict(checkpoint["loop"])
        store.continue_from(path)
        return checkpoint
    if store.candidates():
        raise RunError(
            f"{store.folder} holds no whole checkpoint. init_from can start a new run from its best policy."
        )
    return None


def _is_complete(loop: Loop, folder: RunFolder, checkpoint: State) -> bool:
    summary, limit = folder.read_summary(), loop.config.train.max_seconds
    ended = loop.finished or (limit is not None and checkpoint["seconds"] >= limit)
    return ended and summary.get("status") == "finished" and summary["env_steps"] == loop.progress.env_steps
