"""A humanoid of 16 boxes and 14 motors, in Box2D."""

from rltrain.sims.ragdoll.env import Ragdoll

__all__ = ["Ragdoll"]
