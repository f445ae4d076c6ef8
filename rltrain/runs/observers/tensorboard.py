"""TensorBoard's events: curves, the config, and videos."""

import io
import os

from PIL import Image
from tensorboard.compat.proto import summary_pb2
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from rltrain.base import files
from rltrain.base.errors import RunError
from rltrain.base.spec import Metrics
from rltrain.base.state import State
from rltrain.config.keys import flatten_keys
from rltrain.runs.console import Summary
from rltrain.runs.folder import EVENTS
from rltrain.runs.metrics import COUNTS
from rltrain.runs.observers.base import Observer
from rltrain.runs.run import Run
from rltrain.vecenv.factory import Factory
from rltrain.video.clips import Clips


class TensorBoard(Observer):
    key = "metrics"
    writer: SummaryWriter

    def state_dict(self) -> State:
        self.writer.flush()
        events = list(self.run.folder.path.glob(EVENTS))
        for path in events:
            files.sync(path)
        return {"env_steps": self.env_steps, "events": {path.name: path.stat().st_size for path in events}}

    def rewind(self, state: State) -> None:
        self.env_steps, sizes = state.get("env_steps", -1), state.get("events", {})
        for file in self.run.folder.path.glob(EVENTS):
            if file.name in sizes:
                os.truncate(file, min(file.stat().st_size, sizes[file.name]))
            else:
                file.unlink()
        # A TensorBoard that is already open learns of the step back from `purge_step`.
        self.writer = SummaryWriter(str(self.run.folder.path), purge_step=self.env_steps + 1)

    def on_start(self) -> None:
        config = self.run.config
        settings = {
            key: value if type(value) in (int, float) else str(value)
            for key, value in flatten_keys(config.plain()).items()
            if value is not None and not key.endswith(("_target_", "code_paths", "env.folder", "tracker.uri"))
        }
        settings |= {"agent": config.agent.name, "env": config.env.label}  # so that they sort first
        # Without an experiment's own list of columns, TensorBoard shows those of all runs together.
        _, session, _ = hparams(settings, {})
        self.writer._get_file_writer().add_summary(session, self.env_steps + 1)
        lines = self.run.folder.config_file.read_text("utf-8").splitlines()
        self.writer.add_text("config", "".join(f"    {line}\n" for line in lines), self.env_steps + 1)

    def on_epoch(self, row: Metrics) -> None:
        self.env_steps = row["env_steps"]
        for tag, value in row.items():
            if tag not in (*COUNTS, "seconds"):
                self.writer.add_scalar(tag, value, self.env_steps)
        self.writer.flush()

    def add_video(self, gif: bytes) -> None:
        """TensorBoard plays a GIF that it is given as an image."""
        message, (width, height) = summary_pb2.Summary, Image.open(io.BytesIO(gif)).size
        image = message.Image(height=height, width=width, colorspace=3, encoded_image_string=gif)
        summary = message(value=[message.Value(tag="eval/video", image=image)])
        self.writer._get_file_writer().add_summary(summary, self.env_steps)
        self.writer.flush()

    def close(self, summary: Summary | None) -> None:
        if hasattr(self, "writer"):
            self.writer.close()


class Videos(Observer):
    """Films the policy every `eval.video_every` epochs. TensorBoard's rewind covers the films too."""

    def __init__(self, run: Run, board: TensorBoard, factory: Factory | None) -> None:
        super().__init__(run)
        self.board, self.film = board, Clips(run.config, factory)

    def on_epoch(self, row: Metrics) -> None:
        if row["epoch"] % self.run.config.eval.video_every or self.run.budget.is_over():
            return
        self.run.clock.lap("save_seconds")
        try:
            loop = self.run.loop
            gif = self.film(loop.judged, self.run.halting, loop.collector.envs.statistics())
        except Exception as error:  # no video is worth a run
            cause = str(error) if isinstance(error, RunError) else repr(error)
            self.run.display.notice(f"This epoch has no video: {cause}")
        else:
            self.board.add_video(gif)
        self.run.clock.lap("eval_seconds")
