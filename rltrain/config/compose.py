"""Composing a config with Hydra, with its errors in plain words."""

import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from rltrain.base import secrets
from rltrain.base.errors import ConfigError, suggest
from rltrain.config import usual
from rltrain.config.abilities import ABILITIES
from rltrain.config.arguments import CONF, Arguments, check_not_a_file, parse
from rltrain.config.checks import validate
from rltrain.config.keys import GROUPS, LIST_KEYS, flatten_keys, parse_override, unknown_key
from rltrain.config.limits import check_interpolations
from rltrain.config.options import check_tuned
from rltrain.config.paths import with_absolute_paths
from rltrain.config.references import with_references
from rltrain.config.schema import Config
from rltrain.config.session import hydra_session
from rltrain.config.vary import refuse_bare_values

MEANT = {"gpu": "cuda", "None": "none"}  # no near spelling would find these
CHOICE = re.compile(rf"({'|'.join(GROUPS)}|hydra/[\w/]+|\+search@hydra\.sweeper\.params)=\w+")
# One that sets a key to a value, which cannot refer to Hydra's record of the command line.
SETTING = re.compile(
    r"(\+\+)?(seed|demos|init_from|callbacks|(?!hydra\.(?!run|sweep|launcher))\w+\.[\w.]+)=[^$]*"
)


def compose(arguments: Arguments) -> DictConfig:
    """The composed config, with its `hydra` section."""
    for override in map(parse_override, arguments.overrides):
        key = override.key_or_group
        if override.is_sweep_override():
            refuse_bare_values(key, override.input_line or "")
            hint = ", or put a list in [brackets]" if key in LIST_KEYS else ""
            raise ConfigError(f"{override.input_line} gives several values. Add -m to sweep over them{hint}.")
        chooses = key in GROUPS and not override.is_delete()
        if chooses and not isinstance(value := override.value(), dict):  # a mapping sets the section's keys
            check_option(key, str(value), arguments)
    with _in_plain_words(arguments):
        composed = _composed(arguments, arguments.overrides)
    for group in GROUPS:
        _check_not_hidden(group, composed.hydra.runtime.choices.get(group), arguments)
    return composed


def _composed(arguments: Arguments, overrides: list[str]) -> DictConfig:
    """Most of Hydra's time goes to merging files, which the jobs of a sweep mostly have in common."""
    choices = [override for override in overrides if CHOICE.fullmatch(override)]
    latest = {choice.partition("=")[0]: choice for choice in choices}
    settings = [parse_override(override) for override in overrides if SETTING.fullmatch(override)]
    if not arguments.config_flags() and len(choices) + len(settings) == len(overrides):
        composed = pickle.loads(_shipped_choices(frozenset(latest.values())))
        with suppress(OmegaConfBaseException):  # Hydra will name the mistake
            for each in settings:
                OmegaConf.update(composed, each.key_or_group, each.value(), force_add=each.is_force_add())
            return composed
    return _by_hydra(arguments, overrides)


@lru_cache(256)
def _shipped_choices(choices: frozenset[str]) -> bytes:
    return pickle.dumps(_by_hydra(parse([]), sorted(choices)))


def _by_hydra(arguments: Arguments, overrides: list[str]) -> DictConfig:
    with hydra_session(arguments):
        return hydra.compose(arguments.config_name, overrides, return_hydra_config=True)


def to_config(composed: DictConfig, arguments: Arguments, load_parts: bool = True) -> Config:
    with resolving(composed, arguments):
        raw: Any = OmegaConf.to_container(composed)
        del raw["hydra"]
        check_interpolations(raw)
        data = _resolved(composed, raw)
    check_tuned(
        data.pop("tuned", None) or {}, filter(None, (CONF, arguments.primary_dir, arguments.user_dir))
    )
    usual.mark(data, raw)
    try:
        config = with_absolute_paths(validate(data, load_parts))
    except ConfigError as error:
        given = {parse_override(override).key_or_group for override in arguments.overrides}
        if str(error).startswith("Unknown key agent.") and "preset" in given and "agent" not in given:
            raise ConfigError(f"{error} A preset does not choose its agent: add agent=NAME.") from None
        raise
    folders = [str(folder) for folder in (Path.cwd(), arguments.user_dir) if folder]
    return config.replace(code_paths=list(dict.fromkeys(config.code_paths + folders)))


def plain(node: DictConfig, key: str = "") -> Any:
    """Resolved, but for secrets. `key` is the node's place in the config."""
    return _resolved(node, OmegaConf.to_container(node), key)


def _resolved(node: DictConfig, typed: Any, key: str = "") -> Any:
    """The keys that `typed` has, which is the node as plain data with each `${...}`."""
    secrets.hidden(typed)  # so that an error cannot quote one
    values = {name: node[name] for name in typed}
    for name, value in values.items():
        if OmegaConf.is_config(value):
            values[name] = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    return with_references(values, typed, key)


def environment(composed: DictConfig) -> dict[str, str]:
    """The variables of `hydra.job.env_set`, with references."""
    return {
        name: str(value) for name, value in plain(composed.hydra.job.env_set, "hydra.job.env_set").items()
    }


def check_option(group: str, name: str, arguments: Arguments) -> None:
    options = arguments.options(group)
    if name not in options:
        if not options:
            raise ConfigError(f"This config is already composed, so set its keys instead of {group}={name}.")
        check_not_a_file(group, name)
        raise ConfigError(f"Unknown {group} {name}. {suggest(MEANT.get(name, name), options)}")


def _check_not_hidden(group: str, name: str | None, arguments: Arguments) -> None:
    folders = {CONF, arguments.user_dir or CONF} if arguments.primary_dir == CONF else set()
    if sum((folder / group / f"{name}.yaml").exists() for folder in folders) > 1:
        raise ConfigError(
            f"{arguments.user_dir}/{group}/{name}.yaml has the name of a shipped file, which hides it. "
            "Rename it."
        )


@contextmanager
def resolving(composed: DictConfig, arguments: Arguments) -> Iterator[None]:
    """For reading values that may interpolate others, `${hydra:...}` too."""
    current = HydraConfig.instance()
    before = current.cfg
    current.cfg = composed  # type: ignore[assignment]  # set_config would copy it, which is slow
    try:
        with _in_plain_words(arguments):
            yield
    finally:
        current.cfg = before


@contextmanager
def _in_plain_words(arguments: Arguments) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ConfigError(
            "The config never ends: a file's defaults, or a ${...}, lead back to themselves."
        ) from None
    except (AssertionError, AttributeError) as error:  # OmegaConf's answer to a key under one that is null
        if "NoneType" not in str(error):
            raise
        raise ConfigError("An override sets a key under one that is null, and has none.") from None
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        hint = suggest(name, error.options) if error.options else ""
        if arguments.flags.config_path and (CONF / f"{error.missing_cfg_file}.yaml").exists():
            hint = "--config-path replaces the shipped files; --config-dir adds to them."
        raise ConfigError(f"Unknown {group or 'config'} {name}. {hint}".strip()) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if match := re.match(r"Could not override '([^']+)'", str(error)):
            raise _of_other_agents(match[1]) or unknown_key(match[1], _keys(arguments)) from None
        if isinstance(error, MissingMandatoryValue):
            raise ConfigError(f"{error.full_key} needs a value.") from None
        lines = [
            line.strip() for line in str(error).splitlines() if not re.match(r"\s*(object_type|$)", line)
        ]
        raise ConfigError(" ".join(lines[:4])) from None


def _of_other_agents(key: str) -> ConfigError | None:
    """For a key that turns a feature on. For others, such as agent.lr, this agent's own name helps more."""
    if not re.fullmatch(r"agent\.memory\w*", key):
        return None
    owners = " or ".join(agent for agent, able in ABILITIES.items() if "memory" in able.features)
    return ConfigError(f"This agent has no {key}. Use agent={owners}.")


def _keys(arguments: Arguments) -> list[str]:
    """Every key of the config that the chosen groups make."""
    groups = (*GROUPS, "hydra/launcher", "hydra/sweeper")
    choices = [override for override in arguments.overrides if override.partition("=")[0] in groups]
    data: Any = OmegaConf.to_container(_composed(arguments, choices))
    return [key for key in (*flatten_keys(data), *GROUPS) if not key.startswith(("tuned", "usual"))]
