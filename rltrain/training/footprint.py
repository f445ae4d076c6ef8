"""Refusing sizes that are each within their limit, but together cannot fit in memory."""

from itertools import pairwise

import numpy as np
import torch

from rltrain.base import memory
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Spec
from rltrain.config.schema import Config
from rltrain.networks.memory import MemoryConfig


def check_footprint(config: Config, spec: Spec, device: torch.device, on_policy: bool) -> None:
    """Each estimate is a lower bound, so nothing that would run is refused."""
    agent, rows = config.agent, config.cycle_steps * spec.members
    obs_bytes = spec.obs_size * np.dtype(spec.obs_dtype).itemsize
    needs = {"train.rollout_steps or env.frame_stack": 2 * rows * obs_bytes}
    if isinstance(agent, MemoryConfig) and agent.memory != "none":
        states = 4 * agent.memory_size * (config.buffer.capacity or rows)
        needs["agent.memory_size"] = states + 48 * agent.memory_size**2
    if device.type == "cpu":
        batch = min(agent.batch_size, rows) if on_policy else agent.batch_size
        needs["agent.batch_size"] = batch * obs_bytes
        needs["train.train_steps or agent.batch_size"] = 8 * batch * config.train.train_steps
    if device.type == "cpu" and not agent.network:
        for key in ("hidden", "critic_hidden"):
            hidden = getattr(agent, key) or []
            widths = hidden if spec.image_shape or spec.sets else [spec.obs_size, *hidden]
            # A weight has a gradient and Adam's two moments, and an activation has a gradient.
            needs[f"agent.{key}"] = 16 * sum(m * n for m, n in pairwise(widths))
            needs["agent.batch_size"] += 8 * batch * sum(hidden)
        if spec.sets:
            items = sum(each.most for each in spec.sets)
            needs["env.max_items or agent.batch_size"] = 4 * batch * items * sum(agent.item_hidden)
    if (total := sum(needs.values())) > (free := memory.available()):
        raise ConfigError(
            f"This run needs at least {total / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB is available. "
            f"Lower {max(needs, key=needs.__getitem__)}."
        )
