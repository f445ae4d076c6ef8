"""A horizon that starts short where failing ends an episode."""

from rltrain.base.spec import Step
from rltrain.base.state import Stateful

FIRST_HORIZON = 4  # steps


class HorizonRamp(Stateful):
    """To a beginner who looks far ahead, failing at once seems better than a long life of poor play."""

    saved = ("has_failed", "is_trained")

    def __init__(self, doubling: int) -> None:
        self.doubling = doubling  # updates
        self.has_failed = False  # where ending is the goal, a short horizon would only hide it
        self.is_trained = False  # the networks came from another run, and a short horizon would undo that

    def add(self, step: Step) -> None:
        if not self.has_failed and step.terminated.any():
            going_on = step.reward[~step.terminated]
            self.has_failed = bool(len(going_on) and step.reward[step.terminated].min() < going_on.mean())

    def gamma(self, updates: int) -> float:
        return 1.0 if self.is_trained else 1 - 0.5 ** (updates / self.doubling) / FIRST_HORIZON
