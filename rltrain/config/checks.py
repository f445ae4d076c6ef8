"""From plain data to a typed `Config`, or to one short message that names the key."""

from typing import Any, TypeVar

from pydantic import ValidationError

from rltrain.base.errors import ConfigError, suggest
from rltrain.config.fields import Part, Section
from rltrain.config.schema import CLASSES, PARTS, Config, PrioritizedConfig, ReplayConfig

S = TypeVar("S", bound=Section)


def validate(data: dict[str, Any]) -> Config:
    data = dict(data)
    _check_tuned(data.pop("tuned", None) or {})
    for group, (schemas, general) in PARTS.items():
        section = data.get(group)
        if not isinstance(section, dict):
            raise ConfigError(f"The config has no {group}. Run `rltrain list` to see the choices.")
        name = CLASSES.get(str(section.get("_target_")), str(section.get("name")))
        part = data[group] = _parse(schemas.get(name, general), section, group)
        if part.model_extra and is_shipped(part):
            raise _unknown_key(type(part), group, next(iter(part.model_extra)))
    config = _parse(Config, data, "")
    if config.env.name == "atari" and config.env.game is None:
        raise ConfigError("env=atari needs a game, as in env.game=breakout.")
    low, high = config.env.reward_min, config.env.reward_max
    if low is not None and high is not None and low > high:
        raise ConfigError(f"env.reward_min={low} lies above env.reward_max={high}.")
    if config.train.target_return is not None and config.eval.episodes == 0:
        raise ConfigError("train.target_return needs evaluation: set eval.episodes to 1 or more.")
    return config


def is_shipped(part: Part) -> bool:
    return part.target.startswith("rltrain.") and ":" not in part.target


def _check_tuned(tuned: Any) -> None:
    if not isinstance(tuned, dict):
        raise ConfigError("tuned must be a mapping of names to their values.")
    schemas: dict[str, type[Part]] = {"replay": ReplayConfig, "prioritized": PrioritizedConfig}
    schemas |= PARTS["noise"][0]
    for name, values in tuned.items():
        if name not in schemas:
            raise ConfigError(f"Unknown key tuned.{name}. {suggest(name, schemas)}")
        if not isinstance(values, dict):
            raise ConfigError(f"tuned.{name} must be a mapping of keys to values.")
        for key in values.keys() - schemas[name].model_fields.keys():
            raise _unknown_key(schemas[name], f"tuned.{name}", key)


def _parse(schema: type[S], data: dict[str, Any], prefix: str) -> S:
    try:
        return schema.model_validate(data)
    except ValidationError as failure:
        # A mistyped key is also a missing one, and the typo is the better message.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = [str(name) for name in error["loc"]]
    if error["type"] == "extra_forbidden":
        owner: Any = schema.model_fields[path[0]].annotation if len(path) > 1 else schema
        raise _unknown_key(owner, _join(prefix, *path[:-1]), path[-1])
    key = _join(prefix, *path)
    if error["type"] == "missing":
        baseless = key in ("env.name", "env.game", "agent.hidden", "agent.activation")
        hint = " A file of your own needs `defaults: [base, _self_]`." if baseless else ""
        raise ConfigError(f"{key} is missing from the config.{hint}")
    if error["type"] == "list_type":
        raise ConfigError(f"{key} must be a list, as in {key}=[{error['input']}].")
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    raise ConfigError(f"{key}={error['input']} {reason}.")


def _unknown_key(schema: type[Section], prefix: str, key: str) -> ConfigError:
    valid = [_join(prefix, field.alias or name) for name, field in schema.model_fields.items()]
    return ConfigError(f"Unknown key {_join(prefix, key)}. {suggest(_join(prefix, key), valid)}")


def _join(*names: str) -> str:
    return ".".join(name for name in names if name)
