"""When each checkpoint is written."""

from rltrain.base.notices import notify
from rltrain.base.spec import Metrics
from rltrain.base.state import State
from rltrain.runs.checkpoints import peek
from rltrain.runs.console import score
from rltrain.runs.observers.base import Observer
from rltrain.training.evaluation import Candidate


class CheckpointWriter(Observer):
    """After a resume, best.pt may be better than all that the loop remembers. It stays until it is beaten."""

    written: Candidate | None = None

    def rewind(self, state: State) -> None:
        self.return_on_disk: float | None = peek(self.run.checkpoints.best).get("return")

    def on_start(self) -> None:
        self._keep_best()

    def on_epoch(self, row: Metrics) -> None:
        self._keep_best()
        every = self.run.config.checkpoint.keep_every_epochs
        if every and row["epoch"] % every == 0:
            self.run.checkpoints.write_epoch(row["epoch"], self.run.policy_state())

    def on_save(self, state: State) -> None:
        self.run.checkpoints.save(self.run.policy_state() | state, self.run.loop.rings())

    def on_finish(self) -> None:
        """A finished run's best.pt is the one that its summary and its metrics tell of."""
        best, store = self.run.loop.evaluator.best, self.run.checkpoints
        if best is not None and best is not self.written:
            if peek(store.best):
                notify(
                    f"A policy from before the resume scored {score(self.return_on_disk)}, and none has "
                    f"since. It is kept as --checkpoint {store.set_aside(store.best).stem}."
                )
            self._write(best)

    def _keep_best(self) -> None:
        best = self.run.loop.evaluator.best
        if best is None or best is self.written:
            return
        if self.written or self.return_on_disk is None or best.score >= self.return_on_disk:
            self._write(best)

    def _write(self, best: Candidate) -> None:
        content = self.run.policy_state() | best.state_dict() | {"return": best.score}
        self.run.checkpoints.write(self.run.checkpoints.best, content)
        self.written, self.return_on_disk = best, best.score
