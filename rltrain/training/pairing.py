"""Which agents, buffers and noises go with which envs, and with each other."""

import math
from typing import Any

from rltrain.agents import Agent
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Spec
from rltrain.base.state import State
from rltrain.buffers import Buffer, Hindsight, Replay
from rltrain.config.abilities import FEATURES
from rltrain.config.options import options_where
from rltrain.config.schema import Config
from rltrain.engine.tracing.record import is_users
from rltrain.networks.memory import has_memory
from rltrain.noise.parameter import ParameterNoise
from rltrain.vecenv.codecs.actions import MOST_JOINT_ACTIONS
from rltrain.vecenv.tapes import ONE_AGENT


def reason_to_join(spec: Spec, classes: dict[str, Any], initial: State | None) -> str | None:
    """Why many-part actions must become one joint choice, if they must and can."""
    if spec.action_kind != "many-part" or math.prod(spec.choices) > MOST_JOINT_ACTIONS:
        return None
    if initial is not None and initial["config"]["env"]["joint_actions"]:
        return "init_from was trained on them"
    for group, found in classes.items():
        if "discrete" in getattr(found, "actions", ["discrete"]) and not _takes_parts(found):
            return f'the {group} {found.__name__} does not list "many-part" in its `actions`'
    return None


def _takes_parts(found: type) -> bool:
    """A user's subclass must say so itself, since its code may take an action for one index."""
    own = [each for each in found.__mro__ if is_users(each.__module__)]
    if own and not any("actions" in vars(each) for each in own):
        return False
    return "many-part" in getattr(found, "actions", ["many-part"])


def _features(config: Config, spec: Spec, buffer: type[Buffer]) -> dict[str, bool]:
    """Whether this run uses each of `FEATURES`."""
    return {
        "vector": config.env.vector,
        "teams": spec.members > 1,
        "turns": spec.turn_based,
        "sets": bool(spec.sets),
        "memory": has_memory(config.agent),
        "goals": issubclass(buffer, Hindsight),
        "demos": config.demos is not None,
        "constraints": bool(config.constraints),
    }


def check_fit(config: Config, spec: Spec, classes: dict[str, Any]) -> None:
    agent: type[Agent] = classes["agent"]
    buffer: type[Buffer] = classes["buffer"]
    kind = spec.action_kind
    actions = f"the {kind} actions of {config.env.label}"

    def is_of_use(other: type[Agent]) -> bool:
        return other.learns and bool(config.demos or not other.only_imitates)

    if kind not in agent.actions:
        others = options_where("agent", lambda other: is_of_use(other) and kind in other.actions)
        raise ConfigError(f"agent={config.agent.name} cannot serve {actions}. Use {others}.")
    needs = [feature for feature, is_used in _features(config, spec, buffer).items() if is_used]
    if lacking := [feature for feature in needs if feature not in agent.features]:
        others = options_where(
            "agent", lambda other: is_of_use(other) and {kind, *needs} <= {*other.actions, *other.features}
        )
        raise ConfigError(f"agent={config.agent.name} cannot serve {FEATURES[lacking[0]]}. Use {others}.")
    if agent.on_policy != buffer.on_policy:
        others = options_where("buffer", lambda other: other.on_policy == agent.on_policy)
        raise ConfigError(
            f"agent={config.agent.name} cannot learn from buffer={config.buffer.name}. Use {others}."
        )
    if kind not in classes["noise"].actions:
        others = options_where("noise", lambda other: kind in other.actions)
        raise ConfigError(f"noise={config.noise.name} cannot serve {actions}. Use {others}.")
    if has_memory(config.agent):
        _check_memory(config, spec, classes)
    if config.constraints:
        _check_constraints(config, spec, buffer)
    if config.demos and (config.env.team or spec.members > 1):
        raise ConfigError(ONE_AGENT)
    for part in classes.values():
        part.check(spec, config)


def _check_constraints(config: Config, spec: Spec, buffer: type[Buffer]) -> None:
    keeps_costs = buffer.on_policy or (issubclass(buffer, Replay) and not issubclass(buffer, Hindsight))
    for is_wrong, what, fix in (
        (config.env.team or spec.members > 1, "a team", "one agent that takes all members' actions"),
        (not keeps_costs, f"buffer={config.buffer.name}", "buffer=uniform or buffer=prioritized"),
        (config.demos, "demos, which hold no costs", "init_from with a run that had the demos"),
    ):
        if is_wrong:
            raise ConfigError(f"constraints do not work with {what}. Use {fix}.")


def _check_memory(config: Config, spec: Spec, classes: dict[str, Any]) -> None:
    for is_wrong, what, fix in (
        (spec.turn_based, FEATURES["turns"], "env.frame_stack in its place"),
        (
            classes["buffer"] is not Replay and not classes["buffer"].on_policy,
            "this buffer",
            "buffer=uniform",
        ),
        (spec.sets, FEATURES["sets"], "env.frame_stack in its place"),
        (config.demos, "demos", "env.frame_stack in its place"),
        (issubclass(classes["noise"], ParameterNoise), "noise=parameter", "any other noise"),
    ):
        if is_wrong:
            raise ConfigError(f"agent.memory=gru does not work with {what}. Use {fix}.")
