"""Elevator group control: the LiftSim benchmark, and a view of it that suits a learner."""

from .env import Elevator
from .view import LearnerView, make_view

__all__ = ["Elevator", "LearnerView", "make_view"]
