"""Finding the state that a resume goes on from, without losing anything that is newer."""

from rltrain.base import files
from rltrain.base.archive import Damaged
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import notify
from rltrain.base.state import State
from rltrain.config import changes
from rltrain.config.checks import validate
from rltrain.config.sources import edited, tell_of_snapshot
from rltrain.runs import checkpoints
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.console import shown
from rltrain.runs.folder import RunFolder
from rltrain.runs.metrics import read_rows
from rltrain.runs.run import Run
from rltrain.runs.trackers.sender import lacks_rows
from rltrain.vecenv.codecs.agreement import difference
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.members import make_codec


def has_saved(folder: RunFolder, newest: State) -> bool:
    """False for a run that was killed before its first save. Refuses one whose saves were deleted."""
    store = Checkpoints(folder.path)
    policies = any(store.folder.glob("*.pt"))
    if store.candidates():
        if not any(newest.get("segments", {}).values()) or any(store.replay.glob("*.pt")):
            return True
        gone = "its replay buffer, checkpoints/replay/, is gone"
    elif policies or folder.read_summary().get("env_steps") or read_rows(folder):
        gone = "checkpoints/last.pt and previous.pt are gone"
    else:
        return False
    way_on = (
        f"init_from={shown(folder.path)} starts a new run from its best policy"
        if policies
        else "No policy is left for init_from either"
    )
    raise ConfigError(f"{shown(folder.path)} cannot be resumed: {gone}. {way_on}.")


def newest(run: Run) -> State | None:
    """Load the newest whole checkpoint into the run."""
    loop, store = run.loop, run.checkpoints
    for path in store.candidates():
        try:
            checkpoint = checkpoints.read(path)
            changes.check_resumable(validate(checkpoint["config"]), loop.config)
            _check_spaces(make_codec(checkpoint["spaces"], loop.config.env), loop.collector.envs.codec)
            store.fill(loop.rings(), checkpoint["segments"])
        except Damaged as error:
            notify(f"{error}; trying the checkpoint before it.")
            continue
        loop.load_state_dict(checkpoint["loop"])
        run.clock.load_state_dict(checkpoint)
        if path == store.previous and run.folder.metrics_file.exists():
            copy = files.keep_copy(run.folder.metrics_file, "before-resume")
            notify(f"Going back to previous.pt. The metrics so far are kept as {copy.name}.")
        store.continue_from(path)
        return checkpoint
    if store.candidates():
        raise RunError(
            f"{store.folder} holds no whole checkpoint. init_from can start a new run from its best policy."
        )
    return None


def has_used_its_time(run: Run, checkpoint: State) -> bool:
    """Whether its training is over, and this resume allows it no more."""
    limit, used = run.config.train.max_seconds, checkpoint["seconds"]
    if ran_out := bool(run.folder.read_summary().get("out_of_time")):  # its last save came before the limit
        used = checkpoint["config"]["train"]["max_seconds"] or used
    return (ran_out or _has_finished(run)) and limit is not None and limit <= used


def is_complete(run: Run) -> bool:
    return _has_finished(run) and (run.loop.finished or run.budget.is_spent) and not _lacks_results(run)


def _has_finished(run: Run) -> bool:
    summary = run.folder.read_summary()
    return summary.get("status") == "finished" and summary["env_steps"] == run.loop.progress.env_steps


def stays_stopped(run: Run) -> bool:
    """A callback's stop holds until the run has finished, and in a resume that only tests or sends it."""
    summary = run.folder.read_summary()
    if summary.get("status") != "finished":
        return True
    return _lacks_results(run) and summary["total_steps"] == run.loop.total_steps


def _lacks_results(run: Run) -> bool:
    wanted, summary = run.config.eval.held_out_episodes, run.folder.read_summary()
    played = summary.get("test_episodes", 0)
    if run.config.is_usual("eval.test_episodes") or summary.get("out_of_time"):  # more would not fit again
        played = summary.get("test_episodes_wanted", played)
    is_tested = wanted in (0, played) or (run.config.test_may_grow and played > wanted)
    return not is_tested or lacks_rows(run.folder, run.config.tracker)


def announce(run: Run, checkpoint: State) -> None:
    """Where the run goes on, and what makes it differ from one that never stopped."""
    notify(f"Resuming at step {run.loop.progress.env_steps:,}.")
    tell_of_snapshot(run.sources, run.folder.path)
    for file in edited(checkpoint["sources"], run.sources):
        notify(f"{file} was edited since the checkpoint; the run goes on with it as it is now.")
    for index, reason in run.loop.collector.broken.items():
        who = "Each copy of the vector env" if run.config.env.vector else f"Env {index}"
        notify(f"{who} starts a new episode, since {reason}.")


def _check_spaces(stored: Codec, now: Codec) -> None:
    if found := difference(stored, now, same_bounds=True):
        raise ConfigError(
            f"The env's observation or action space differs from the one that was trained on: {found}."
        )
