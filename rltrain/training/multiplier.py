"""The price of each constraint's cost, which the agent takes from its rewards: a Lagrange multiplier.

Two loops set it. The inner one is quick, and steers the costs of training's episodes to a setpoint. Those
episodes explore, and the policy that is deployed does not. So after each evaluation the outer one moves the
setpoint by the room that the deployed policy had left, or lacked.
"""

import math

import numpy as np

from rltrain.base.spec import Array
from rltrain.base.state import Stateful
from rltrain.config.constraints import Constraint

# The inner loop's gains, on the multiplier's logarithm. Its errors lie between -2 and 2.
PROPORTIONAL, INTEGRAL = 0.4, 0.04
PEAK_PROPORTIONAL, PEAK_INTEGRAL = 0.1, 0.1
LOWEST, HIGHEST = -5.0, 6.0  # of that logarithm, from where it began
OUTER_GAIN = 0.7
MOST_MISSES = 5
RECENT_ROUNDS = 10
TAIL_EPISODES = 20  # the fewest that show how far the peaks spread
AIM = 0.25  # of the risk, so that a test can show it met
TEST_STEPS, TEST_EPISODES, TEST_ERRORS = 10_000, 15, 2.5  # a total keeps this many standard errors of room
ROOM = 0.02  # and at least this share of what the policy may spend
# Where reward and cost are proportional, a flat price would swing the policy between all and nothing.
# So a total's price grows by twice this share, from the lowest cost of a step to the highest.
CURVATURE = 0.3


def cautious_peak(peaks: Array, chance: float) -> float:
    """What an episode's peak passes with this chance. Their tail is taken to go on exponentially."""
    peaks, top = np.sort(peaks), max(2, len(peaks) // 4)
    if len(peaks) * chance >= 1 or len(peaks) <= top:
        return float(np.quantile(peaks, 1 - chance, method="higher"))
    base = peaks[-top - 1]
    return float(max(peaks[-1], base + (peaks[-top:].mean() - base) * math.log(top / len(peaks) / chance)))


class Multiplier(Stateful):
    """Of one constraint. A step is charged its cost for a total, and else how far it lies outside."""

    saved = (
        *("first", "integral", "value", "setpoint", "square", "levels", "length", "reference", "misses"),
        *("origin", "lowest", "highest", "has_fallen", "is_graded", "log_size", "sized"),
    )

    def __init__(self, constraint: Constraint) -> None:
        self.constraint, self.is_total = constraint, constraint.total is not None
        self.first = self.value = 0.0  # until a step has been charged
        self.integral = 0.0
        self.setpoint: float | None = None  # until the first evaluation
        self.square = 0.0  # the mean square of the peaks' errors, which is their unit
        self.levels: list[float] = []  # of the latest rounds
        self.length = 1.0  # of their episodes
        self.reference: list[float] = []  # the peaks of the latest evaluation that was long enough for a tail
        self.misses = 0  # evaluations in a row that broke a max or min
        self.origin: float | None = None  # that buffers count charges from, since float32 has few digits
        self.lowest, self.highest = math.inf, -math.inf  # of a step's cost
        self.has_fallen = False  # within an episode; until then it may be a record, such as a peak so far
        self.is_graded = False  # it has had several values inside a max or min, so it is no flag
        self.log_size, self.sized = 0.0, 0  # the mean of the charges' logarithms, and their count

    def charges(self, costs: Array, before: Array) -> Array:
        """From `origin`. `before` has the cost of the step before each, or NaN."""
        self.lowest, self.highest = (
            min(self.lowest, float(costs.min())),
            max(self.highest, float(costs.max())),
        )
        self.has_fallen |= bool((costs < before).any())
        charges = costs
        if not self.is_total:
            self.is_graded |= bool(((self.lowest < costs) & (costs <= 0)).any())
            # A record stays outside whatever the policy then does, so only the steps that move it pay.
            charges = np.where(self.has_fallen | (costs != before), costs.clip(min=0), 0)
        if not self.first and len(sizes := charges[charges > self.least] - self.least):
            self.sized += len(sizes)
            self.log_size += float((np.log(sizes) - self.log_size).sum()) / self.sized
        if self.origin is None:
            self.origin = self.least
        return charges - self.origin

    @property
    def least(self) -> float:
        """That a step has been charged."""
        return self.lowest if self.is_total else 0.0

    def begin(self, step_reward: float) -> None:
        """At first a usual charge takes a whole step's reward."""
        if self.sized and not self.first:
            self.first = self.value = step_reward / math.exp(self.log_size)

    def weights(self, may_end_early: bool) -> tuple[float, float, float]:
        """The penalty's: of a step's charge, of its square, and of 1."""
        if not (self.is_total and self.value and self.origin is not None):
            return self.value, 0.0, 0.0
        allowed = min(max(self.constraint.allowed / self.length, self.lowest), self.highest)
        bend, low = CURVATURE / (self.highest - self.lowest), self.lowest - self.origin
        slope = 1 - 2 * bend * (allowed - self.origin)
        # What every step pays changes no choice, unless an episode can end early.
        constant = (self.lowest if may_end_early else 0) - slope * low - bend * low**2
        return self.value * slope, self.value * bend, self.value * constant

    def steer(self, costs: Array, length: float, rounds: float, may_rise: bool) -> None:
        """The inner loop, from the costs and the mean length of a round's episodes."""
        self.levels, self.length = [*self.levels[1 - RECENT_ROUNDS :], self._level(costs)], length
        error = self._error() if may_rise else min(self._error(), 0)
        proportional, integral = (
            (PEAK_PROPORTIONAL, PEAK_INTEGRAL) if self.is_graded else (PROPORTIONAL, INTEGRAL)
        )
        self.integral = min(max(self.integral + integral * rounds * error, LOWEST), HIGHEST)
        self.value = self.first * math.exp(self.integral + proportional * error)

    def calibrate(self, costs: Array, length: float) -> None:
        """The outer loop, from episodes of the deployed policy."""
        if len(self.levels) < RECENT_ROUNDS // 2:
            return
        lack = self._lack(costs, length)
        if self.is_graded:
            # As exploring fades, training's peaks fall by themselves. So each further miss doubles the move.
            self.misses = (
                min(self.misses + 1, MOST_MISSES) if np.mean(costs > 0) > self.constraint.allowed else 0
            )
            self.setpoint = float(np.median(self.levels)) - OUTER_GAIN * lack * 2 ** max(self.misses - 1, 0)
            return
        level = float(np.mean(self.levels))
        floor = self.least * self.length
        self.setpoint = max(level - OUTER_GAIN * lack, floor + (level - floor) / 3)
        if lack > 0 and level <= floor:  # only the deployed policy has costs
            self.integral += PROPORTIONAL

    def _level(self, costs: Array) -> float:
        if self.is_total:
            return float(costs.mean())
        return float(np.median(costs) if self.is_graded else np.mean(costs > 0))

    def _error(self) -> float:
        if self.is_graded:
            error = self.levels[-1] - (self.setpoint or 0)
            self.square = 0.9 * self.square + 0.1 * error**2 if self.square else error**2
            return min(max(error / (math.sqrt(self.square) or 1), -2), 2)
        setpoint = self.setpoint
        if setpoint is None:
            setpoint = self.constraint.allowed * (1 if self.is_total else AIM)
        floor = self.least * self.length
        level, wanted = (max(0, each - floor) for each in (float(np.mean(self.levels[-3:])), setpoint))
        return 2 * (level - wanted) / ((level + wanted) or 1)

    def _lack(self, costs: Array, length: float) -> float:
        """By how much their level must fall. Below zero there is room."""
        allowed = self.constraint.allowed
        if self.is_total:
            tested = max(TEST_EPISODES, TEST_STEPS / length)
            room = max(TEST_ERRORS * costs.std() / math.sqrt(tested), ROOM * (allowed - self.least * length))
            return float(costs.mean() + room) - allowed
        if self.is_graded:
            if len(costs) >= TAIL_EPISODES:
                self.reference = costs.tolist()
            elif self.reference:  # whose first episodes had the same seeds as these
                shift = costs.mean() - np.mean(self.reference[: len(costs)])
                return float(max(costs.max(), cautious_peak(np.array(self.reference), AIM * allowed) + shift))
            return cautious_peak(costs, AIM * allowed)
        return self._level(costs) - AIM * allowed
