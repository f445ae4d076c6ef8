"""What a policy's fresh episodes show of its true mean return, for a stop at `train.target_return`."""

import math
from dataclasses import dataclass

import numpy as np

RISK = 0.05  # of a false stop, over all of a run's attempts
GROUP = 10  # episodes between two looks at the bound


@dataclass(frozen=True)
class Attempt:
    """One policy's try for the target."""

    target: float
    fewest: int  # episodes; falls that are rarer than one in this many are not looked for
    number: int  # among the run's attempts, from 1
    lowest: float  # return that the run's evaluations have seen

    @property
    def risk(self) -> float:
        """Those of all attempts add up to `RISK`."""
        return RISK / (self.number * (self.number + 1))

    @property
    def most(self) -> int:
        """The episodes after which no fall that is looked for can have stayed hidden."""
        return math.ceil(-math.log(self.risk) * self.fewest)

    def bound(self, returns: list[float], count: int | None = None) -> float:
        """The mean, less its error and the falls that may be hidden. With `count`, as if of that many."""
        from scipy.special import stdtrit  # here, since a run without a target need not wait for it

        count, worst = count or len(returns), min(returns)
        excess = np.subtract(returns, worst)  # so that equal returns have exactly their own mean
        mean = worst + float(excess.mean())
        # A third of the risk, since the bound is looked at again and again.
        degrees = max(1, count - 1)
        error = float(-stdtrit(degrees, self.risk / 3) * excess.std()) / math.sqrt(degrees)
        hidden = max(0.0, -math.log(self.risk) / count - 1 / self.fewest)
        # The run may never have seen a fall, so one is taken to cost at least the target's size.
        fall = min(self.lowest, worst, self.target - abs(self.target))
        return mean - error - hidden * (mean - fall)

    def is_earned(self, returns: list[float]) -> bool:
        return len(returns) >= self.fewest and self.bound(returns) >= self.target

    def next_group(self, returns: list[float]) -> int:
        """How many episodes to play next: none once it is earned, or if more like these would not earn it."""
        if returns and (self.is_earned(returns) or self.bound(returns, self.most) < self.target):
            return 0
        until = self.fewest if len(returns) < self.fewest else self.most
        return max(0, min(GROUP, until - len(returns)))
