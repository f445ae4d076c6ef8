"""Means over an epoch, and over the latest updates."""

import math
import statistics

from rltrain.base.spec import Metrics
from rltrain.base.state import Stateful


class Means(Stateful):
    saved = ("sums", "counts")

    def __init__(self) -> None:
        self.sums: dict[str, float] = {}
        self.counts: dict[str, int] = {}

    def add(self, metrics: Metrics, prefix: str = "", count: int = 1) -> None:
        """`metrics` are means over `count` values."""
        for name, value in metrics.items():
            self.sums[prefix + name] = self.sums.get(prefix + name, 0.0) + count * float(value)
            self.counts[prefix + name] = self.counts.get(prefix + name, 0) + count

    def take(self) -> Metrics:
        means = {name: total / self.counts[name] for name, total in self.sums.items()}
        self.sums, self.counts = {}, {}
        return means


class RecentLoss(Stateful):
    """The critic's loss over the last 1,000 updates, rounded up to whole cycles."""

    saved = ("losses",)

    def __init__(self) -> None:
        self.losses: list[float] = []

    def add(self, metrics: Metrics, updates: int) -> None:
        if "loss/critic" in metrics:
            self.losses.append(float(metrics["loss/critic"]))
            del self.losses[: -math.ceil(1000 / updates)]

    def metrics(self) -> Metrics:
        return {"loss/critic_recent": statistics.fmean(self.losses)} if self.losses else {}
