"""Changing the config of a run that exists."""

import os
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rltrain.base import secrets
from rltrain.base.errors import ConfigError
from rltrain.config import constraints, usual, vary
from rltrain.config.checks import PARTS, load_part, validate
from rltrain.config.keys import KWARGS, as_typed, flatten_keys, parse_override, unknown_key
from rltrain.config.paths import targets_of, texts_in, with_absolute_paths, without_folders
from rltrain.config.schema import Config
from rltrain.config.sources import Origin, after_a_move, check_env_file, check_found

# Keys that shape no stored state. An agent, a buffer or a noise marks its own.
RESUMABLE = (
    *("train.*", "checkpoint.*", "device.*", "tracker.*", "callbacks", "code_paths", "usual*"),
    *(
        "eval.episodes",
        "eval.steps",
        "eval.confirm_*",
        "eval.t*_episodes",
        "eval.max_steps",
        "eval.video_every",
    ),
    *("env.id", "eval.env.id", "env.reseed", "env.uses_torch"),
    *("env.workers", "env.cluster", "env.replay", "env.on_error", "env.timeout_seconds", "env.folder"),
)


def apply(data: dict[str, Any], overrides: Sequence[str], origin: Origin | None = None) -> Config:
    """A stored config with `key=value` overrides. `origin` serves to find its code if that has moved."""
    given = values_of(overrides)
    stored = after_a_move(validate(data), origin, given.get("env.folder"))
    data = stored.plain()
    typed = texts_in([value for key, value in given.items() if key.startswith((*KWARGS, "env.wrappers"))])
    if any(os.path.exists(text) and not Path(text).is_absolute() for text in typed):  # noqa: PTH110 (never raises)
        data["env"]["folder"] = "."  # a relative path means what it does where it was typed
    if "train.epochs" in given:  # a new length replaces the stored one
        data["train"]["total_steps"] = None
    data["usual"] = {key: value for key, value in data["usual"].items() if key not in given}
    data["env"]["vary"] = vary.without(stored.env.vary, _kwargs_in(given))
    known = flatten_keys(data)
    data["constraints"] = constraints.as_tree(data["constraints"])
    for override in map(parse_override, map(as_typed, overrides)):
        key = {"device": "device.name", "tracker": "tracker.name"}.get(
            override.key_or_group, override.key_or_group
        )
        if override.is_sweep_override():
            vary.refuse_bare_values(key, override.input_line or "")
        if override.is_sweep_override() or override.is_delete():
            raise ConfigError(f"{override.input_line} must give one value.")
        if key in ("agent", "env", "buffer", "noise", "preset"):
            raise ConfigError(f"{key} cannot change in a run that exists. Start a new one with init_from.")
        if key not in known and not key.startswith((*KWARGS, "constraints.")):
            raise unknown_key(key, known)
        section = key.partition(".")[0]
        try:
            tree = OmegaConf.create({section: data[section]})
            OmegaConf.update(tree, key, override.value(), merge=not key.startswith("env.vary"))
        except OmegaConfBaseException as error:
            raise ConfigError(f"Cannot set {key}: {str(error).splitlines()[0]}") from None
        changed: Any = OmegaConf.to_container(tree)
        data |= changed
    usual.give_way(data)
    config = with_absolute_paths(validate(data))
    if not config.code_paths and targets_of(config) != targets_of(stored):
        config = config.replace(code_paths=[str(Path.cwd())])  # where the code was named
    if origin and "env.id" not in given:
        check_found(config, origin)
        check_env_file(config)
    return config


def _kwargs_in(given: dict[str, Any]) -> dict[str, Any]:
    """The tree of the `env.kwargs` among them, with nothing at its leaves."""
    kwargs: dict[str, Any] = {}
    for key in flatten_keys(given):
        if key.startswith("env.kwargs."):
            branch = kwargs
            for name in key.split(".")[2:]:
                branch = branch.setdefault(name, {})
    return kwargs


def values_of(overrides: Sequence[str]) -> dict[str, Any]:
    parsed = (parse_override(as_typed(override)) for override in overrides)
    return {override.key_or_group: override.value() for override in parsed}


def check_resumable(stored: Config, wanted: Config) -> None:
    if wanted.asks_teacher and not stored.asks_teacher:  # its buffer holds steps that have no labels
        raise ConfigError(
            "train.demo_share cannot fall below 1 on resume. "
            "Start a new run; init_from can give it this one's weights."
        )
    old_config, new_config = without_folders(stored), without_folders(wanted)
    for group in PARTS:
        if getattr(old_config, group).target == getattr(new_config, group).target:
            moved = {f"{group}.target": getattr(wanted, group).target, "code_paths": wanted.code_paths}
            _, stored = load_part(stored.with_values(moved), group)
            _, wanted = load_part(wanted, group)
    before, after = _compared(stored), _compared(wanted)
    unmoved = _compared(old_config), _compared(new_config)
    for key in sorted(before.keys() | after.keys(), key=lambda key: key not in after):
        old, new = before.get(key), after.get(key)
        same = old == new or repr(old) == repr(new)  # NaN differs from itself
        same = same or repr(unmoved[0].get(key)) == repr(unmoved[1].get(key))
        if not same and not _is_resumable(wanted, key):
            raise ConfigError(
                f"{key} cannot change on resume (from {old} to {new}). "
                "Start a new run; init_from can give it this one's weights."
            )


def _compared(config: Config) -> dict[str, Any]:
    """A secret may be rotated."""
    return flatten_keys(secrets.blanked(config.plain()))


def _is_resumable(config: Config, key: str) -> bool:
    group, _, name = key.partition(".")
    if group in PARTS:
        return getattr(config, group).is_resumable(name.partition(".")[0])
    return any(fnmatch(key, pattern) for pattern in RESUMABLE)
