"""Means over an epoch."""

from rltrain.spec import Metrics
from rltrain.state import Stateful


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
