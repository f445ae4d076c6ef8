"""From plain data to a typed `Config`, or to one short message that names the key."""

import re
from typing import Any, TypeVar

from pydantic import ValidationError

from rltrain.base import secrets
from rltrain.base.errors import ConfigError, suggest
from rltrain.base.loading import extend_path, locate
from rltrain.config import constraints, usual, vary
from rltrain.config.env import MOST_COPIES
from rltrain.config.fields import PartConfig, Section
from rltrain.config.keys import REMOVED, flatten_keys, unknown_key
from rltrain.config.schema import AgentConfig, BufferConfig, Config, NoiseConfig
from rltrain.config.synonyms import translations

S = TypeVar("S", bound=Section)
PARTS: dict[str, type[PartConfig]] = {"agent": AgentConfig, "buffer": BufferConfig, "noise": NoiseConfig}


def validate(data: dict[str, Any], load_parts: bool = True) -> Config:
    """Imports none of a user's code: the keys of a user's own part are checked by `load_part`."""
    data = secrets.hidden(dict(data))
    if removed := sorted(REMOVED.keys() & flatten_keys(data)):
        raise unknown_key(removed[0], ())
    data["null_keys"] = usual.fill(data)
    for group, general in PARTS.items():
        if not isinstance(data.get(group), dict):
            raise ConfigError(f"The config has no {group}. Run `rltrain list` to see the choices.")
        data[group] = _parse(general, data[group], group)
    limits = {
        name: _parse(constraints.Constraint, each, f"constraints.{name}")
        for name, each in constraints.by_name(data.get("constraints")).items()
    }
    config = _parse(Config, data | {"constraints": constraints.checked(limits)}, "")
    config = config.with_values({"env.constraints": config.constraints})
    config = config.with_values({"env.has_own_count": "env.num_envs" in config.usual})
    config = config.with_values({"env.vary": vary.checked(config.env.vary)})
    if config.env.name == "atari" and config.env.game is None:
        raise ConfigError("env=atari needs a game, as in env.game=breakout.")
    if config.env.num_envs > MOST_COPIES:  # the lower limits depend on the kind of env
        raise ConfigError(f"env.num_envs={config.env.num_envs} is beyond the limit of {MOST_COPIES:,}.")
    low, high = config.env.reward_min, config.env.reward_max
    if low is not None and high is not None and low > high:
        raise ConfigError(f"env.reward_min={low} lies above env.reward_max={high}.")
    if config.train.target_return is not None and config.eval.episodes == 0:
        raise ConfigError("train.target_return needs evaluation: set eval.episodes to 1 or more.")
    if config.tracker.name == "wandb" and config.tracker.uri:
        raise ConfigError("tracker.uri is MLflow's. For a W&B server of your own, set WANDB_BASE_URL.")
    # Last, since it imports torch: every other mistake is reported at once.
    for group in PARTS:
        if load_parts and is_shipped(getattr(config, group)):
            _, config = load_part(config, group)
    return config


def load_part(config: Config, group: str) -> tuple[Any, Config]:
    """The class of the agent, buffer or noise, and the config with that section as its `config_class`."""
    part = getattr(config, group)
    if not is_shipped(part):
        extend_path(config.code_paths)
    found, data = locate(part.target), part.model_dump(by_alias=True)
    schema = getattr(found, "config_class", PARTS[group])
    if not (isinstance(schema, type) and issubclass(schema, PARTS[group])):
        raise ConfigError(f"{part.target}: config_class must be a subclass of {PARTS[group].__name__}.")
    # A subclass that declares no keys may have more than its parent, or fewer.
    strict = is_shipped(part) or "config_class" in getattr(found, "__dict__", ())
    declared = {field.alias or key: field.is_required() for key, field in schema.model_fields.items()}
    if strict and (unknown := [key for key in data if key not in declared]):
        raise _unknown_key(schema, group, unknown[0])
    if strict or all(key in data for key, required in declared.items() if required):
        own_keys = [] if is_shipped(part) else list(data)
        references = {key: data[key] for key in own_keys if secrets.blanked(data[key]) != data[key]}
        checked = _parse(schema, data | secrets.resolved(references, group), group)
        config = config.replace(**{group: checked.replace(**references)})
    return found, config


def is_shipped(part: PartConfig) -> bool:
    return bool(re.fullmatch(r"rltrain\.(agents|buffers|noise)(\.[a-z]\w*)?\.[A-Z]\w*", part.target))


def has_shipped_agent(config: Config) -> bool:
    """Neither the agent nor its network is the user's."""
    return is_shipped(config.agent) and not config.agent.network


def _parse(schema: type[S], data: dict[str, Any], prefix: str) -> S:
    try:
        return schema.model_validate(data)
    except ValidationError as failure:
        # A mistyped key is also a missing one, and the typo is the better message.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = [str(name) for name in error["loc"]]
    if error["type"] == "extra_forbidden":
        owner: Any = schema
        for name in path[:-1]:
            owner = owner.model_fields[name].annotation
        raise _unknown_key(owner, _join(prefix, *path[:-1]), path[-1])
    key = _join(prefix, *path)
    if error["type"] == "missing":
        is_of_base = path[0] == "env" or (prefix == "agent" and path[0] in AgentConfig.model_fields)
        hint = " A file of your own needs `defaults: [base, _self_]`." if is_of_base else ""
        raise ConfigError(f"{key} is missing from the config.{hint}")
    if error["type"] == "list_type":
        raise ConfigError(f"{key} must be a list, as in {key}=[{error['input']}].")
    if error["type"] == "too_long":
        raise ConfigError(f"{key} has more entries than the limit of {error['ctx']['max_length']}.")
    if error["type"] == "less_than_equal":
        raise ConfigError(f"{key}={error['input']} is beyond the limit of {error['ctx']['le']:,.0f}.")
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    raise ConfigError(f"{key}={error['input']} {reason}.")


def _unknown_key(schema: type[Section], prefix: str, key: str) -> ConfigError:
    names = [field.alias or name for name, field in schema.model_fields.items() if not field.exclude]
    valid = [_join(prefix, name) for name in names]
    ours = " or ".join(translations(key, valid))
    hint = f"Did you mean {ours}?" if ours else suggest(_join(prefix, key), valid)
    return ConfigError(f"Unknown key {_join(prefix, key)}. {hint}")


def _join(*names: str) -> str:
    return ".".join(name for name in names if name)
