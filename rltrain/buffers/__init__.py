"""Where experience waits to be learned from."""

from rltrain.buffers.base import Buffer
from rltrain.buffers.hindsight import Hindsight
from rltrain.buffers.prioritized import PrioritizedReplay
from rltrain.buffers.replay import Replay
from rltrain.buffers.rollout import Rollout
from rltrain.config.schema import BufferConfig

__all__ = ["Buffer", "BufferConfig", "Hindsight", "PrioritizedReplay", "Replay", "Rollout"]
