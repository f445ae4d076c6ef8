"""A run's outputs, each of which follows the run and can be wound back to a checkpoint."""

from rltrain.runs.callback import Callback
from rltrain.runs.observers.base import Observer
from rltrain.runs.observers.callbacks import Callbacks
from rltrain.runs.observers.checkpoints import CheckpointWriter
from rltrain.runs.observers.files import MetricsFiles, SummaryFile
from rltrain.runs.observers.progress import ProgressDisplay
from rltrain.runs.observers.snapshot import Snapshot
from rltrain.runs.observers.tensorboard import TensorBoard, Videos
from rltrain.runs.observers.tracker import Tracker
from rltrain.runs.run import Run
from rltrain.vecenv.factory import Factory

__all__ = ["Observer", "observers_for"]


def observers_for(run: Run, factory: Factory | None, callbacks: list[Callback]) -> list[Observer]:
    """In the order in which they hear of each event: the summary never tells of more than is on disk."""
    board = TensorBoard(run)
    observers: list[Observer] = [Snapshot(run), CheckpointWriter(run)]
    if callbacks:
        observers.append(Callbacks(run, callbacks))
    observers += [MetricsFiles(run), board, SummaryFile(run), ProgressDisplay(run)]
    if run.config.eval.video_every:
        observers.append(Videos(run, board, factory))
    if run.config.tracker.name != "none":
        observers.append(Tracker(run))
    return observers
