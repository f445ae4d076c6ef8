"""What `env.on_error` makes of an env that raises, hangs, dies or returns NaN."""

from collections.abc import Callable

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import notify
from rltrain.vecenv.hosts import Host, HostLost, T, reported, result_of

MOST_IN_A_ROW = 10


class EnvFailure(RunError):
    """A failure that ends the run, and leaves the learner's state whole."""


class Failures:
    """Counts those of a run's training envs, or of its evaluation envs."""

    def __init__(self, on_error: str) -> None:
        self.skips, self.count, self.taken = on_error == "skip", 0, 0
        self.lists: list[str] = []  # in which an action may have picked an absent item, for want of env.picks

    def take_count(self) -> int:
        """Those since the last call."""
        new, self.taken = self.count - self.taken, self.count
        return new

    def tolerate(self, cause: BaseException, context: str, in_a_row: int) -> None:
        """Count it, or raise if the run must stop."""
        error = reported(cause)
        if isinstance(error, ConfigError | EnvFailure):
            raise error from None
        skips = self.skips or isinstance(error, HostLost)
        if not skips or in_a_row >= MOST_IN_A_ROW:
            advice = (
                f"That makes {in_a_row} failures in a row, which even env.on_error=skip stops at."
                if skips
                else "env.on_error=skip, which a resume takes too, drops such an episode and makes a new env."
            )
            if (hint := self._likely_cause(error)) and not skips:
                advice = f"If not, {advice}"
            failure = EnvFailure(f"{context}: {str(error).rstrip('.')}. {hint}{advice}")
            failure.__notes__ = getattr(error, "__notes__", [])
            raise failure from None
        self.count += 1
        if str(self.count).rstrip("0") == "1":  # the first, the tenth, the hundredth
            notify(
                f"{context}: {str(error).rstrip('.')}. {self._likely_cause(error)}"
                "The episode was dropped, and a new env takes over. "
                f"Failures so far: {self.count:,} (train/env_errors counts them)."
            )

    def _likely_cause(self, error: BaseException) -> str:
        if not self.lists or isinstance(error, HostLost):
            return ""
        keys = " or ".join(f"env.picks={name}" for name in self.lists)
        return f"If the action takes an item, it may have taken an absent one: train anew with {keys}. "

    def replace(
        self, host: Host, error: BaseException, context: str, in_a_row: int, start: Callable[[], T]
    ) -> tuple[T, int]:
        """Make new envs until `start` succeeds on one. Gives its result, and the failures in a row."""
        while True:
            in_a_row += 1
            self.tolerate(error, context, in_a_row)
            try:
                result_of(host.open())
                return start(), in_a_row
            except RunError as next_error:
                error = next_error
