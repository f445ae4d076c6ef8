"""A command that names no agent gets DDPG, as it always did, or `auto` where DDPG cannot serve."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import yaml
from omegaconf import DictConfig

from rltrain.base.errors import Unserved
from rltrain.config.arguments import CONF, Arguments
from rltrain.config.keys import parse_override

T = TypeVar("T")


def or_else_auto(start: Callable[[Arguments], T], arguments: Arguments) -> T:
    if _names_one(arguments):
        return start(arguments)
    searches = {each.removeprefix("search=") for each in arguments.overrides if each.startswith("search=")}
    if meant := searches & set(arguments.options("agent")):  # a shipped search is for the agent of its name
        return start(Arguments([f"agent={meant.pop()}", *arguments.overrides], arguments.flags))
    if not _keys(arguments) & (_agent_keys("auto") - _agent_keys("base") - _agent_keys("ddpg")):
        with suppress(Unserved):
            return start(arguments)
    return start(Arguments(["agent=auto", *arguments.overrides], arguments.flags))


def advice(composed: DictConfig, arguments: Arguments) -> str | None:
    tuned, chosen = set(arguments.options("preset")) - {"none"}, composed.hydra.runtime.choices
    if _names_one(arguments) or chosen.get("agent") != "ddpg" or chosen.get("preset") in tuned:
        return None
    return "This is DDPG on its general defaults. agent=auto usually learns more on a task without a preset."


def _names_one(arguments: Arguments) -> bool:
    """A config file of the user's does too."""
    flags = arguments.flags
    return bool(_keys(arguments) & {"agent", "agent._target_"} or flags.config_name or flags.config_path)


def _keys(arguments: Arguments) -> set[str]:
    return {each.key_or_group for each in map(parse_override, arguments.overrides)}


def _agent_keys(name: str) -> set[str]:
    return {
        f"agent.{key}" for key in yaml.safe_load((CONF / f"agent/{name}.yaml").read_text("utf-8"))["agent"]
    }
