"""What an env shows of itself at its first reset, and the keys that follow from that."""

import os
import platform
from dataclasses import dataclass
from typing import Any

from gymnasium.spaces import Dict

from rltrain.base.errors import ConfigError
from rltrain.config.env import FREE_STEP, EnvConfig
from rltrain.vecenv.adapters import Adapter
from rltrain.vecenv.adapters.vector import VectorAdapter
from rltrain.vecenv.codecs.masks import MASK, JointMaskError
from rltrain.vecenv.codecs.members import make_codec
from rltrain.vecenv.codecs.spaces import Description
from rltrain.vecenv.wrappers.layers import (
    all_layers,
    can_draw,
    draws_each_step,
    is_known,
    layers_of,
    time_limits,
)


@dataclass(frozen=True)
class Facts:
    description: Description  # of its spaces
    copies: int | None  # of a vector env
    gives_masks: bool
    has_joint_mask: bool  # with an entry for each combination of the action's parts
    is_turn_based: bool
    time_limit: int | None
    normalizes: bool  # it has wrappers with running statistics
    uses_torch: bool
    can_draw: bool
    is_known: bool  # all of it is Gymnasium's, ALE's or rltrain's
    needs_probe: bool  # it is unknown, or may be slow
    identity: tuple[str, int, int]  # its machine, its process and its object
    # Only the probe finds these.
    rewinds: bool = False
    offsets: tuple[tuple[int, float], ...] = ()
    step_seconds: float = FREE_STEP


def facts_of(adapter: Adapter, config: EnvConfig, normalizes: bool, uses_torch: bool) -> Facts:
    layers, description = all_layers(adapter.env), adapter.describe()
    is_turn_based = config.team and "active" in adapter.info
    if config.vary and isinstance(adapter, VectorAdapter):
        raise ConfigError(
            "env.vary makes a new env for each episode, and a vector env begins its episodes itself. "
            "Name a single env, with env.num_envs=N."
        )
    if config.action_rate and (is_turn_based or description.get("by_name")):
        raise ConfigError(
            "env.action_rate cannot apply to a PettingZoo env or to a team that takes turns. "
            "Limit the actions in the env itself."
        )
    gives_masks, has_joint_mask = _examine_mask(adapter, description, config)
    limits = [layer._max_episode_steps for layer in time_limits(layers)]
    return Facts(
        description=description,
        copies=adapter.count if isinstance(adapter, VectorAdapter) else None,
        gives_masks=gives_masks,
        has_joint_mask=has_joint_mask,
        is_turn_based=is_turn_based,
        time_limit=min(limits, default=config.max_episode_steps),
        normalizes=normalizes,
        uses_torch=uses_torch,
        can_draw=can_draw(layers),
        is_known=all(map(is_known, layers)),
        needs_probe=any(not is_known(layer) or draws_each_step(layer) for layer in layers),
        identity=(platform.node(), os.getpid(), id(layers_of(adapter.env)[0])),
    )


def resolve_env(config: EnvConfig, facts: Facts) -> EnvConfig:
    """A key that has a value keeps it. `action_mask` stays null for an env that has shown no mask."""
    found: dict[str, Any] = {
        "action_mask": facts.gives_masks or None,
        "reseed": not facts.rewinds,
        "obs_offsets": list(facts.offsets),
        "step_seconds": facts.step_seconds,
    }
    if config.reseed is None or config.obs_offsets is None:  # a run that has been probed goes on as it began
        found["uses_torch"] = facts.uses_torch
    update = {key: value for key, value in found.items() if getattr(config, key) is None}
    if config.vary and not update.get("reseed", config.reseed):
        raise ConfigError(
            "env.vary makes a new env for each episode, so this one would never get past its first data "
            "(env.reseed is false). Let its reset pick the data by the seed, or vary the plant there."
        )
    update["vector"] = facts.copies is not None
    update["joint_actions"] = config.joint_actions or facts.has_joint_mask
    return config.model_copy(update=update)


def _examine_mask(adapter: Adapter, description: Description, config: EnvConfig) -> tuple[bool, bool]:
    """Whether the reset gave a mask, and whether that is over the combinations of several parts."""
    if config.action_mask is False and not description.get("by_name"):
        return False, False
    unmasked = make_codec(description, config.model_copy(update={"action_mask": False}))
    if not unmasked.has_choices:
        return False, False
    if adapter.given_mask() is None:
        inner = getattr(all_layers(adapter.env)[0], "observation_space", None)
        if isinstance(inner, Dict) and MASK in inner.spaces:
            raise ConfigError(
                f'The env\'s observation holds an action mask, and a wrapper removes it. Keep obs["{MASK}"], '
                f'or move it to info["{MASK}"]. Or set env.action_mask=false.'
            )
        return False, False
    adapter.use(make_codec(description, config.model_copy(update={"action_mask": True})))
    try:
        adapter.view()
    except JointMaskError:
        return True, True
    return True, False
