"""Changing the config of a run that exists."""

from collections.abc import Sequence
from fnmatch import fnmatch
from typing import Any

import numpy as np
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rltrain.base.errors import ConfigError
from rltrain.config.checks import PARTS, load_part, validate
from rltrain.config.compose import prefer_epochs
from rltrain.config.keys import as_typed, flatten_keys, parse_override, unknown_key
from rltrain.config.paths import after_a_move, with_absolute_paths
from rltrain.config.schema import Config

# Keys that shape no stored state. An agent, a buffer or a noise marks its own.
RESUMABLE = (
    *("train.*", "checkpoint.*", "device.*", "code_paths"),
    *("eval.episodes", "eval.confirm_*", "eval.max_steps", "eval.video_every"),
    *("env.id", "env.workers", "env.replay"),
)


def apply(data: dict[str, Any], overrides: Sequence[str]) -> Config:
    """A stored config with `key=value` overrides."""
    data = after_a_move(validate(data)).plain()  # with the keys that were added since it was stored
    tree, known = OmegaConf.create(data), flatten_keys(data)
    overrides = [as_typed(override) for override in overrides]
    for override in map(parse_override, overrides):
        key = {"device": "device.name"}.get(override.key_or_group, override.key_or_group)
        if override.is_sweep_override() or override.is_delete():
            raise ConfigError(f"{override.input_line} must give one value.")
        if key in ("agent", "env", "buffer", "noise", "preset"):
            raise ConfigError(f"{key} cannot change in a run that exists. Start a new one with init_from.")
        if key not in known and not key.startswith("env.kwargs"):
            raise unknown_key(key, known)
        try:
            OmegaConf.update(tree, key, override.value())
        except OmegaConfBaseException as error:
            raise ConfigError(f"Cannot set {key}: {str(error).splitlines()[0]}") from None
    changed: Any = OmegaConf.to_container(tree)
    config = with_absolute_paths(validate(changed))
    prefer_epochs(config, overrides)
    return config


def check_resumable(stored: Config, wanted: Config) -> None:
    stored = after_a_move(stored)
    for group in PARTS:
        if getattr(stored, group).target == getattr(wanted, group).target:
            load_part(stored, group)
            load_part(wanted, group)
    before, after = flatten_keys(stored.plain()), flatten_keys(wanted.plain())
    for key in sorted(before.keys() | after.keys(), key=lambda key: key not in after):
        old, new = before.get(key), after.get(key)
        same = old == new or repr(old) == repr(new)  # NaN differs from itself
        if not same and not _is_resumable(wanted, key):
            raise ConfigError(
                f"{key} cannot change on resume (from {old} to {new}). "
                "Start a new run; init_from can give it this one's weights."
            )


def _is_resumable(config: Config, key: str) -> bool:
    group, _, name = key.partition(".")
    if group in PARTS:
        return getattr(config, group).is_resumable(name.partition(".")[0])
    return any(fnmatch(key, pattern) for pattern in RESUMABLE)


def check_same_spaces(stored: Any, now: Any) -> None:
    try:
        np.testing.assert_equal(now, stored)
    except AssertionError:
        raise ConfigError(
            "The env's observation or action space differs from the one that was trained on."
        ) from None
