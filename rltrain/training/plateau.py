"""When a run without a length ends, and why."""

import statistics
from itertools import pairwise

from rltrain.base.spec import Metrics, Progress
from rltrain.base.state import Stateful

SMOOTHING = 4  # epochs
LEAST_GAIN = 0.01  # of the best score or of the gain so far, whichever is less
EXTRA_SHARE = 0.5  # of the steps up to the last improvement; late ones come slowly
LEAST_COLLAPSE = 0.1  # of the size of the scores
SEARCH_PATIENCES = 4  # the least that a run goes on while it has found no reward
CLOSENESS = "closeness"
NO_REWARD = "No reward has been found yet, apart from a constant or a cost of the action."


def _followed(metrics: Metrics) -> Metrics:
    """With constraints, a return counts only within them. Until a policy keeps them, coming closer does."""
    if "eval/best_violation" not in metrics:
        training = "train/return" if "train/return" in metrics else "train/reward"
        return {name: metrics[name] for name in ("eval/return", training) if name in metrics}
    if metrics["eval/best_violation"]:
        return {CLOSENESS: -metrics["eval/best_violation"]}
    return {"eval/best_return": metrics["eval/best_return"]}


class Plateau(Stateful):
    """Follows training's score too, which may rise long before a deterministic policy's does."""

    saved = ("scores", "bars", "improved_at")

    def __init__(self, patience: int, has_constraints: bool = False) -> None:
        self.patience, self.has_constraints = patience, has_constraints  # to keep which, a return may fall
        self.scores: dict[str, list[float]] = {}
        self.bars: dict[str, list[float]] = {}  # the lowest and highest smoothed score
        self.improved_at = 0

    def add(self, metrics: Metrics, env_steps: int) -> None:
        for name, score in _followed(metrics).items():
            if name == "eval/best_return" and name not in self.scores:  # the first to keep the constraints
                self.improved_at = env_steps
            self.scores.setdefault(name, []).append(float(score))
            level = self._level(name)
            low, high = self.bars.get(name, (level, level))
            if level > high + LEAST_GAIN * min(high - low, abs(high)):
                high, self.improved_at = level, env_steps
            self.bars[name] = [min(low, level), high]

    def end(self, progress: Progress) -> int:
        """The env step at which the run ends, unless it improves before."""
        since = max(self.improved_at, progress.paid_at or 0)
        end = since + max(self.patience, int(EXTRA_SHARE * since))
        return max(end, SEARCH_PATIENCES * self.patience) if progress.paid_at is None else end

    def reason(self, progress: Progress) -> str:
        if progress.paid_at is None and not self.improved_at:
            return f"{NO_REWARD} Check the reward, or pay for steps towards the goal."
        since = f"since step {self.improved_at:,}" if self.improved_at else "at all"
        if list(self.scores) == [CLOSENESS]:
            return f"Stopped on a plateau: no policy keeps the constraints, and none has come closer {since}."
        if self.scores and not self.has_constraints and self._has_collapsed(name := next(iter(self.scores))):
            return (
                f"Training diverged: {name} fell from {self.bars[name][1]:.4g} to {self._level(name):.4g}, "
                "and did not recover. Try lower learning rates, or check whether the env drifts."
            )
        plateau = f"Stopped on a plateau: the score has not improved {since}."
        if progress.paid_at is None:
            return f"{plateau} Every reward followed from the action alone, so any goal was never reached."
        return plateau

    def _level(self, name: str) -> float:
        return statistics.fmean(self.scores[name][-SMOOTHING:])

    def _has_collapsed(self, name: str) -> bool:
        """By half of its whole range, and by much more than it swings from epoch to epoch."""
        (low, high), swings = self.bars[name], [abs(a - b) for a, b in pairwise(self.scores[name])]
        # A first policy may be near the best already, and then only training's score shows the range.
        size = max(abs(bar) for bars in self.bars.values() for bar in bars)
        least = max((high - low) / 2, 4 * statistics.median(swings or [0]), LEAST_COLLAPSE * size)
        return high - self._level(name) > least
