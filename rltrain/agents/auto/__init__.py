"""The default agent."""

from rltrain.agents.auto.agent import Auto
from rltrain.agents.auto.config import AutoConfig

__all__ = ["Auto", "AutoConfig"]
