"""What some episodes show of each constraint. All bounds are one-sided, at 95%.

An episode has a cost for each constraint: its total, or else the farthest that a step lay outside the limit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rltrain.base.spec import Array
from rltrain.config.constraints import Constraint

CONFIDENCE = 0.95
TOLERATED = 2  # broken episodes that a final test can take, where the budget allows
SCREENED = 3  # episodes that a policy at the full risk would break, among those that a best must play
MOST_FOR_A_TOTAL = 2000  # episodes of a final test

Costs = Sequence[Sequence[float]]  # [episodes, constraints]


def share_bounds(count: int, episodes: int) -> tuple[float, float]:
    """Clopper and Pearson's."""
    from scipy.special import betaincinv  # here, since a run without constraints need not wait for it

    low = betaincinv(count, episodes - count + 1, 1 - CONFIDENCE) if count else 0
    high = betaincinv(count + 1, episodes - count, CONFIDENCE) if count < episodes else 1
    return float(low), float(high)


def mean_bounds(totals: Array) -> tuple[float, float]:
    """Student's. Where some totals are zero, the upper one also allows for costs that are merely rare."""
    from scipy.special import stdtrit

    count = len(totals)
    if count < 2:
        return -math.inf, math.inf
    mean = float(totals.mean()) if np.ptp(totals) else float(totals[0])  # which rounding cannot lift
    half = float(stdtrit(count - 1, CONFIDENCE) * (totals - mean).std(ddof=1) / math.sqrt(count))
    high, paid = mean + half, totals[totals != 0]
    if len(paid) < count and (paid > 0).all():
        size = float(paid.mean()) if len(paid) else 1.0
        high = max(high, size * share_bounds(len(paid), count)[1])
    return mean - half, high


@dataclass(frozen=True)
class Standing:
    """Of one constraint."""

    name: str
    constraint: Constraint
    costs: Array  # of each episode

    @property
    def is_total(self) -> bool:
        return self.constraint.total is not None

    @property
    def broken(self) -> int:
        return int(np.count_nonzero(self.costs > 0))

    @property
    def estimate(self) -> float:
        """The mean total, or the share of episodes that broke it."""
        return float(self.costs.mean()) if self.is_total else self.broken / len(self.costs)

    @property
    def bounds(self) -> tuple[float, float]:
        return mean_bounds(self.costs) if self.is_total else share_bounds(self.broken, len(self.costs))

    @property
    def met(self) -> bool | None:
        """None if the episodes are too few to tell."""
        low, high = self.bounds
        if high <= self.constraint.allowed:
            return True
        return False if low > self.constraint.allowed else None

    @property
    def is_kept(self) -> bool:
        """Whether it is met, or more episodes like these would show that."""
        if self.is_total:
            is_steady = not np.ptp(self.costs) and self.costs[0] <= self.constraint.allowed
            return bool(self.met or is_steady)
        return bool(self.met) or not self.broken

    @property
    def violation(self) -> "Violation":
        if self.is_kept:
            return Violation()
        count, constraint = len(self.costs), self.constraint
        if self.is_total:
            unit = abs(constraint.allowed) or 1
            size = (self.bounds[1] if count > 1 else self.estimate) - constraint.allowed
            return Violation(size / unit, float(self.costs.std()) / math.sqrt(count) / unit)
        if (share := self.estimate) < 1:
            return Violation(share, math.sqrt(share * (1 - share) / count))
        unit = abs(constraint.max or constraint.min or 1)  # of those that always break it, by how much
        return Violation(1 + float(np.median(self.costs)) / unit)

    def episodes_to_tell(self) -> tuple[int, int]:
        """The fewest that could settle whether it is met, and a number that probably would."""
        from scipy.special import gammaincinv

        allowed = self.constraint.allowed
        if self.met is False:
            return 2, len(self.costs)
        if not self.is_total:
            least = math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-allowed))
            return least, math.ceil(gammaincinv(TOLERATED + 1, CONFIDENCE) / allowed)
        if self.estimate >= allowed:
            return 2, 2
        # The bound narrows with the square root of the episodes. It is to take half of the room.
        width = (self.bounds[1] - self.estimate) / (allowed - self.estimate)
        return 2, max(2, math.ceil(min(len(self.costs) * (2 * width) ** 2, MOST_FOR_A_TOTAL)))

    def plain(self) -> dict[str, Any]:
        """For JSON."""
        figures: dict[str, Any] = {"mean": self.estimate}
        if not self.is_total:
            figures = {"broken": self.broken, "worst_excess": float(self.costs.max())}
        return {"met": self.met, "episodes": len(self.costs), **figures, "upper": self.bounds[1]}


class Violation(NamedTuple):
    """How far a policy is from keeping the constraints: a share of episodes, or of a limit. 0 keeps them."""

    size: float = 0.0
    error: float = 0.0  # standard

    def lead_over(self, other: "Violation") -> int:
        """1 if it is the closer, and -1 if the other is. 0 if both keep them, or luck may explain the gap."""
        gap = other.size - self.size
        if self.size and other.size and abs(gap) <= min(self.error, other.error):
            return 0
        return (gap > 0) - (gap < 0)


def standings(constraints: dict[str, Constraint], costs: Costs) -> list[Standing]:
    columns = np.array(costs, float).reshape(len(costs), len(constraints)).T
    return [Standing(*item, column) for item, column in zip(constraints.items(), columns, strict=True)]


def violation_of(constraints: dict[str, Constraint], costs: Costs) -> Violation:
    each = [standing.violation for standing in standings(constraints, costs)]
    return Violation(sum(one.size for one in each), math.hypot(*(one.error for one in each)))


def final_test_size(constraints: dict[str, Constraint], costs: Costs, budget: int) -> int:
    """Enough episodes to settle each, of those that `budget` can. It follows from earlier episodes."""
    wanted = [each.episodes_to_tell() for each in standings(constraints, costs)]
    return max((min(likely, budget) for least, likely in wanted if least <= budget), default=0)


def screening_size(constraints: dict[str, Constraint], budget: int) -> int:
    """The episodes that a would-be best must play, of `budget`. A few would let a risky one pass."""
    risks = [each.allowed for each in constraints.values() if each.total is None]
    return min(budget, math.ceil(SCREENED / min(risks))) if risks else 0


def results(constraints: dict[str, Constraint], costs: Costs) -> dict[str, dict[str, Any]]:
    """`constraints` in summary.json, and in the JSON of `eval` and `assess`."""
    if not len(costs):
        return {name: {"met": None, "episodes": 0} for name in constraints}
    return {each.name: each.plain() for each in standings(constraints, costs)}


def misses_constraints(summary: dict[str, Any]) -> bool:
    """Whether a run's test shows one broken, or cannot tell and evaluation saw the best policy miss one."""
    verdicts = [each["met"] for each in summary.get("constraints", {}).values()]
    return False in verdicts or (None in verdicts and bool(summary.get("best_violation")))


def evidence(constraint: Constraint, result: dict[str, Any]) -> str:
    """One of `results`, in words."""
    count = result["episodes"]
    if not count:
        return "no episode was played"
    if constraint.total is not None:
        bound = "" if count < 2 else f" (at most {result['upper']:.4g}, with 95% confidence)"
        return f"the mean total is {result['mean']:.4g} in {count:,} episodes{bound}"
    text = f"broken in {result['broken']:,} of {count:,} episodes"
    if result["broken"]:
        text += f", by up to {result['worst_excess']:.3g}"
    upper, allowed = (f"{100 * share:.3g}%" for share in (result["upper"], constraint.allowed))
    return f"{text} (at most {upper}, with 95% confidence; {allowed} may)"


def sentence(name: str, constraint: Constraint, result: dict[str, Any]) -> str:
    verdict = {True: "Met", False: "Not met", None: "Too few episodes to tell"}[result["met"]]
    text = f"{verdict}: {constraint.words(name)}; {evidence(constraint, result)}."
    return f"{text} {advice_on_zero(name)}" if is_unprovable(constraint, result) else text


def is_unprovable(constraint: Constraint, result: dict[str, Any]) -> bool:
    """A rare cost may always have gone unseen, so only costs below 0 can bring a bound down to 0."""
    return constraint.total == 0 and result["met"] is None and result.get("mean") == 0


def advice_on_zero(name: str) -> str:
    return f"No number of episodes can show a total of 0. To forbid any, use constraints.{name}.max=0."
