"""Elevator group control: the LiftSim benchmark, and a view of it that suits a learner."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .env import Elevator
    from .view import LearnerView, make_view

__all__ = ["Elevator", "LearnerView", "make_view"]

_HOMES = {"Elevator": ".env", "LearnerView": ".view", "make_view": ".view"}


def __getattr__(name: str) -> Any:
    # Lazy, so that an agent can read `layout` without loading the simulator.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
