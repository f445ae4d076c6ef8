"""From the outcomes of a cycle's steps to the `Step` that a buffer takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltrain.base.spec import Array, Spec, Step
from rltrain.vecenv.contract import Outcome, View


def as_step(spec: Spec, views: list[View], actions: Array, outcomes: list[Outcome]) -> Step:
    """Each list has an entry for each env at each step: what it showed, and what the action then gave."""
    reached = [each.ending.final if each.ending and each.ending.final else each.view for each in outcomes]
    _, rewards, terminated, truncated, scores, *_ = zip(*outcomes, strict=True)
    failed, rows = [score is None for score in scores], len(views[0].obs)
    any_failed = any(failed)
    step = Step(
        stream=np.arange(len(actions)) % spec.streams,
        obs=np.concatenate([view.obs for view in views]),
        action=actions,
        reward=_by_row(rewards, rows, any_failed),
        next_obs=np.concatenate([view.obs for view in reached]),
        terminated=_by_row(terminated, rows, any_failed),
        truncated=_by_row(truncated, rows, any_failed),
    )
    everyone = np.ones(rows, bool)
    for prefix, seen in (("", views), ("next_", reached)):
        if spec.masked:
            step.extras[f"{prefix}mask"] = np.concatenate([view.mask for view in seen])
        if spec.turn_based:
            active = [everyone if view.active is None else view.active for view in seen]
            step.extras[f"{prefix}active"] = np.concatenate(active)

    if spec.constraints:
        nothing = np.zeros((rows, spec.constraints))
        step.extras["costs"] = np.concatenate(
            [nothing if each.costs is None else each.costs for each in outcomes]
        )

    if any_failed or any(view.present is not None for view in views):
        present = np.concatenate([everyone if view.present is None else view.present for view in views])
        lost = np.repeat(failed, rows)
        step.truncated[: -spec.streams] |= lost[spec.streams :]  # as if a time limit had come just before
        step.extras["present"] = present = present & ~lost
        step.reward, step.truncated = np.where(present, step.reward, 0), step.truncated | ~present
    return step


def _by_row(values: Sequence[Any], rows: int, are_mixed: bool) -> Array:
    """From an array for each env's rows, or one value for them all. A failed env gives the latter."""
    column = np.array([np.broadcast_to(value, rows) for value in values] if are_mixed else values).ravel()
    return column if len(column) == rows * len(values) else column.repeat(rows)
