"""A humanoid of 16 boxes and 14 motors, in Box2D."""

from rltrain.envs.ragdoll.env import Ragdoll

__all__ = ["Ragdoll"]
