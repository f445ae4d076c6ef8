"""What random actions meet in an env."""

import itertools
import time
from collections.abc import Iterable

import numpy as np

from rltrain.base.spec import Array
from rltrain.check.trial import Moment

OPENING_STEPS = 1000  # kept whole, to be played again
LONGEST = 5  # times the steps asked for, while an episode has not ended
RUNAWAY = 200  # times an episode's first steps


class Survey:
    """Plays whole episodes for about this many steps, or until the time is up."""

    def __init__(self, moments: Iterable[Moment], steps: int, seconds: float) -> None:
        self.opening: list[Moment] = []
        self.rewards: list[list[float]] = [[]]  # of each episode; the last is unfinished, and may be empty
        for self.steps, moment in enumerate(itertools.islice(moments, LONGEST * steps), 1):
            if self.steps == 1:  # which may have compiled or loaded something
                began = time.monotonic()
                self.first, self.varies = moment.obs, np.zeros(moment.obs.shape, bool)
            self.varies |= (moment.obs != self.first) | (moment.next_obs != self.first)
            elapsed = time.monotonic() - began
            if self.steps == 1 or (self.steps <= min(OPENING_STEPS, steps) and elapsed < seconds / 4):
                self.opening.append(moment)
            self.rewards[-1].append(moment.reward)
            if moment.ends:
                self.rewards.append([])
            if elapsed > seconds or (moment.ends and self.steps >= steps):
                break

    @property
    def returns(self) -> list[float]:
        return [sum(rewards) for rewards in self.rewards[:-1]]

    def runaway_features(self) -> Array:
        """Those whose steps grew exponentially, all through most of the opening's longer episodes."""
        verdicts = []
        for _, episode in itertools.groupby(self.opening, lambda moment: moment.episode):
            steps = np.array([np.abs(each.next_obs.astype(float) - each.obs).ravel() for each in episode])
            if len(steps) >= 20:
                fifths = np.array([part.mean(axis=0) for part in np.array_split(steps, 5)])
                verdicts.append(
                    (fifths[2:] > 2 * fifths[1:-1]).all(axis=0)
                    & (fifths[-1] > RUNAWAY * fifths[0])
                    & (fifths[0] > 0)
                )
        return np.flatnonzero(2 * np.sum(verdicts, axis=0) > len(verdicts))


def first_difference(expected: Iterable[Moment], moments: Iterable[Moment]) -> str | None:
    """In words."""
    for before, now in zip(expected, moments, strict=False):
        episode = f"episode {before.episode:,}"
        step = f"at step {before.step:,} of {episode}"
        for where, what, a, b in (
            (f"at the start of {episode}" if before.step == 1 else step, "observation", before.obs, now.obs),
            (step, "observation", before.next_obs, now.next_obs),
            (step, "reward", np.array(before.reward), np.array(now.reward)),
        ):
            for index in np.flatnonzero(a != b)[:1]:
                name = f"feature {index} of the {what}" if a.size > 1 else f"the {what}"
                return f"{where}, {name} was {b.flat[index]!s} instead of {a.flat[index]!s}"
        if before.ends != now.ends:
            return f"{episode} {'ended' if now.ends else 'did not end'} at step {before.step:,}"
    return None
