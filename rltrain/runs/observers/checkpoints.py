"""When each checkpoint is written."""

from rltrain.base.notices import notify
from rltrain.base.spec import Metrics
from rltrain.base.state import State
from rltrain.runs.checkpoints import peek
from rltrain.runs.console import score
from rltrain.runs.observers.base import Observer
from rltrain.training.candidate import Candidate
from rltrain.training.constraints import Violation, violation_of


class CheckpointWriter(Observer):
    """After a resume, best.pt may be better than all that the loop remembers. It stays until it is beaten."""

    written: Candidate | None = None

    def rewind(self, state: State) -> None:
        on_disk = peek(self.run.checkpoints.best)
        if on_disk and "return" not in on_disk:  # it was only the last policy, and soon won't be
            self.run.checkpoints.best.unlink()
        self.return_on_disk: float | None = on_disk.get("return")
        self.violation_on_disk = Violation()
        if on_disk.get("costs"):
            self.violation_on_disk = violation_of(self.run.config.constraints, on_disk["costs"])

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
        self._keep_best()
        if best is None and not store.best.exists():
            store.write(store.best, self.run.policy_state())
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
        lead = violation_of(self.run.config.constraints, best.costs).lead_over(self.violation_on_disk)
        if self.written or self.return_on_disk is None or (lead, best.score) >= (0, self.return_on_disk):
            self._write(best)

    def _write(self, best: Candidate) -> None:
        content = self.run.policy_state() | best.state_dict() | {"return": best.score}
        self.run.checkpoints.write(self.run.checkpoints.best, content)
        self.written, self.return_on_disk = best, best.score
