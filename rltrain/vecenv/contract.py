"""What every env gives the trainer, whatever its kind and place: arrays with a row for each stream.

A stream is a plain env, a member of a team, or a copy in a vector env.
"""

from typing import Any, NamedTuple

from rltrain.base.spec import Array


class View(NamedTuple):
    """What a policy acts on."""

    obs: Array
    mask: Array | None = None  # the choices that are allowed
    active: Array | None = None  # who has a decision to make; None is everyone
    present: Array | None = None  # who takes part in the next step; None is everyone


class Ending(NamedTuple):
    """The episodes that a step ended."""

    info: dict[str, float]  # the numbers in their last info
    copies: Array | None = None  # of a vector env, a flag for each that ended; any other env ends as a whole
    final: View | None = None  # what the step led to, if the next episodes have begun already
    score: float = 0.0  # their mean return and length, which `Simulator` fills in
    length: float = 0.0


class Outcome(NamedTuple):
    view: View  # for the next action
    # Each is an array, or one value that holds for every row.
    reward: Any  # to learn from
    terminated: Any
    truncated: Any
    # The reward that counts for the episode: a float, or one for each copy of a vector env.
    # None if the env failed and took no step, and `view` is of the one that replaces it.
    score: Any
    info: dict[str, float]
    ending: Ending | None = None
    costs: Array | None = None  # [1 or copies, constraints]: see `Constraint.cost`
