"""Finding a time limit that the env reports as `terminated`, and telling the critics the time."""

import math

import torch
from torch import Tensor

from rltrain.base.spec import Step
from rltrain.base.state import Stateful

IN_A_ROW = 3  # episodes that terminate at the longest length so far, before that length is a deadline
COLUMNS = 2  # of a critic's input: the time, and whether it is given
SPAN = 1.7  # the time runs from -SPAN to SPAN, which gives it a deviation of 1
UNTIMED_EVERY = 8  # rows of a batch, so that the critics can also value an observation alone


class Deadline(Stateful):
    """A critic that cannot see the clock takes such endings for bad luck, and learns little else.

    One that sees it learns the episode's true return. So the limit need not be told from a real deadline:
    where the observation shows the time, the actor plays the last steps differently.
    """

    saved = ("longest", "in_a_row", "shortest_terminated", "pace", "time_limit")

    def __init__(self, members: int = 1) -> None:
        self.enough = IN_A_ROW * members  # each has a row for the same episode
        self.longest, self.in_a_row, self.shortest_terminated = 0, 0, math.inf
        self.pace = torch.zeros(())  # the share of the time that a step takes, or 0 with no deadline
        self.time_limit = math.inf  # the longest episode's length, if that one was truncated

    @property
    def ends_early(self) -> bool:
        """Whether an episode has terminated for another reason."""
        return self.shortest_terminated < (self.longest if self.pace else math.inf)

    def add(self, step: Step) -> None:
        ended = step.terminated | step.truncated
        for length, terminated in zip((step.ages[ended] + 1).tolist(), step.terminated[ended], strict=True):
            if length > self.longest:
                self.longest, self.in_a_row = length, 0
                self.pace.zero_()
                self.time_limit = math.inf
            if length == self.longest and not terminated:
                self.time_limit = length
            if terminated:
                self.shortest_terminated = min(self.shortest_terminated, length)
            self.in_a_row = self.in_a_row + 1 if terminated and length == self.longest else 0
            if self.in_a_row == self.enough:
                self.pace.fill_(1 / length)

    def time(self, age: Tensor, is_given: Tensor | float = 1.0) -> Tensor:
        """[B, COLUMNS]. Zeros stand for no time."""
        given = torch.ones_like(age) * (self.pace > 0).float() * is_given
        return torch.stack([given * SPAN * (2 * (age * self.pace).clamp(max=1) - 1), given], dim=1)

    def time_to_learn_from(self, age: Tensor) -> Tensor:
        row = torch.arange(len(age), device=age.device)
        return self.time(age, (row % UNTIMED_EVERY != UNTIMED_EVERY - 1).float())
