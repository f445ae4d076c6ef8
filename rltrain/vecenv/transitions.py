"""From the outcomes of a cycle's steps to the `Step` that a buffer takes."""

import numpy as np

from rltrain.base.spec import Array, Spec, Step
from rltrain.vecenv.contract import Outcome, View


def as_step(spec: Spec, views: list[View], actions: Array, outcomes: list[Outcome]) -> Step:
    """Each list has an entry for each env at each step: what it showed, and what the action then gave."""
    reached = [each.ending.final if each.ending and each.ending.final else each.view for each in outcomes]
    _, rewards, terminated, truncated, *_ = zip(*outcomes, strict=True)
    step = Step(
        stream=np.arange(len(actions)) % spec.streams,
        obs=np.concatenate([view.obs for view in views]),
        action=actions,
        reward=np.concatenate(rewards),
        next_obs=np.concatenate([view.obs for view in reached]),
        terminated=np.concatenate(terminated),
        truncated=np.concatenate(truncated),
    )
    everyone = np.ones(len(views[0].obs), bool)
    for prefix, seen in (("", views), ("next_", reached)):
        if spec.masked:
            step.extras[f"{prefix}mask"] = np.concatenate([view.mask for view in seen])
        if spec.turn_based:
            active = [everyone if view.active is None else view.active for view in seen]
            step.extras[f"{prefix}active"] = np.concatenate(active)

    failed = [each.score is None for each in outcomes]
    if any(failed) or any(view.present is not None for view in views):
        present = np.concatenate([everyone if view.present is None else view.present for view in views])
        lost = np.repeat(failed, len(everyone))
        step.truncated[: -spec.streams] |= lost[spec.streams :]  # as if a time limit had come just before
        step.extras["present"] = present = present & ~lost
        step.reward, step.truncated = np.where(present, step.reward, 0), step.truncated | ~present
    return step
