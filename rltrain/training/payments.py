"""Whether an env has paid anything yet."""

import numpy as np

from rltrain.base.spec import Step
from rltrain.base.state import Stateful

ROWS = 100  # of earlier cycles, to compare with
ROUNDING = 1e-5  # of the largest reward


class Payments(Stateful):
    """A constant reward or a cost of effort is no payment: neither tells one state from another."""

    saved = ("rows",)

    def __init__(self) -> None:
        self.rows = np.zeros((0, 4))  # a constant, two measures of effort, and the reward

    def found_in(self, step: Step) -> bool:
        if step.reward[step.terminated].any():  # ending a stream of rewards changes the return too
            return True
        action = step.action.reshape(len(step.reward), -1) * (step.action.dtype.kind == "f")
        effort = [measure.sum(axis=1) for measure in (np.abs(action), np.square(action))]
        new = np.column_stack([np.ones(len(action)), *effort, step.reward])
        if not np.isfinite(new).all():  # the learner will say that it has diverged
            return False
        rows = np.concatenate([self.rows, new])
        self.rows, features, reward = rows[-ROWS:], rows[:, :-1], rows[:, -1]
        explained = features @ np.linalg.lstsq(features, reward, rcond=None)[0]
        return bool(np.abs(reward - explained).max() > ROUNDING * np.abs(reward).max())
