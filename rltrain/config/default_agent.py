"""A command that names no agent gets DDPG, as it always did, or `auto` where DDPG cannot serve."""

from collections.abc import Callable
from typing import TypeVar

from omegaconf import DictConfig

from rltrain.base.errors import Unserved
from rltrain.config.arguments import Arguments
from rltrain.config.keys import parse_override

T = TypeVar("T")


def or_else_auto(start: Callable[[Arguments], T], arguments: Arguments) -> T:
    try:
        return start(arguments)
    except Unserved:
        if _names_one(arguments):
            raise
    return start(Arguments(["agent=auto", *arguments.overrides], arguments.flags))


def advice(composed: DictConfig, arguments: Arguments) -> str | None:
    tuned = set(arguments.options("preset")) - {"none"}
    if _names_one(arguments) or composed.hydra.runtime.choices.get("preset") in tuned:
        return None
    return "This is DDPG on its general defaults. agent=auto usually learns more on a task without a preset."


def _names_one(arguments: Arguments) -> bool:
    """A config file of the user's does too."""
    keys = {parse_override(override).key_or_group for override in arguments.overrides}
    return bool(
        keys & {"agent", "agent._target_"} or arguments.flags.config_name or arguments.flags.config_path
    )
