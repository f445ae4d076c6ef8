"""Dotted keys, and the overrides that set them."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, Quote, QuotedString
from hydra.errors import HydraException

from rltrain.base import secrets
from rltrain.base.errors import ConfigError, nearest
from rltrain.base.redaction import is_secret_name
from rltrain.config.limits import check_nesting
from rltrain.config.synonyms import translations

PATH_KEYS = ("hydra.run.dir", "hydra.sweep.dir", "init_from", "demos", "env.id", "eval.env.id")
GROUPS = ("agent", "env", "buffer", "noise", "device", "tracker", "preset")
LIST_KEYS = (
    "agent.hidden",
    "agent.critic_hidden",
    "env.wrappers",
    "eval.env.wrappers",
    "env.action_bounds",
    "callbacks",
    "code_paths",
)
KWARGS = ("env.kwargs", "eval.env.kwargs", "env.vary")
OPEN_KEYS = (*KWARGS, "agent.network.", "constraints")  # any name may follow
# Keys that a release had, and why they are no longer needed.
REMOVED = {
    "agent.obs_min_std": "Every feature that varies is scaled",
    "buffer.pack_images": "Images are packed wherever they can be",
    "env.keep_copies": "A vector env keeps its own number of copies unless env.num_envs is set",
    "eval.confirm_margin": "A policy is confirmed for as long as it keeps up with the best",
    "eval.later_wins_ties": "Ties need no setting",
}


def flatten_keys(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        nested = isinstance(value, dict) and value
        flat |= flatten_keys(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def unknown_key(key: str, valid: Collection[str]) -> ConfigError:
    """Offers the keys that end in the same name, as for `lr`, or else the nearest."""
    if key in REMOVED:
        return ConfigError(f"{key} is gone: remove it. {REMOVED[key]}.")
    name = key.rpartition(".")[2]
    matches = [each for each in valid if each.endswith((f".{name}", f"_{name}")) and "hydra." not in each]
    nearby = [each for each in matches if each.startswith(key.removesuffix(name))]
    match = " or ".join(translations(name, valid) or nearby or matches) or nearest(key, valid)
    own = (
        f" The env's own arguments go under env.kwargs, as in env.kwargs.{name}."
        if key == f"env.{name}"
        else ""
    )
    return ConfigError(
        f"Unknown key {key}. "
        + (f"Did you mean {match}?" if match else "`rltrain --cfg job` prints every key.")
        + own
    )


def quoted(text: str) -> str:
    if text[:1] in ("'", '"'):
        return text
    return "'" + text.replace("'", "\\'") + "\\" * (len(text) - len(text.rstrip("\\"))) + "'"


def as_typed(override: str, sweep: bool = False) -> str:
    """Mend what Hydra's grammar would refuse: spaces, accents and brackets in a path, and new env.kwargs.

    A secret becomes its reference here, before anything can store or print the override.
    """
    key, equals, value = override.partition("=")
    check_nesting(key, value)
    if not equals and not key.startswith("~"):
        if key.endswith(("]", "}", ",")):  # not quoted, since it may be the rest of a secret
            raise ConfigError("Expected key=value. Write lists and mappings without spaces.")
        raise ConfigError(f"Expected key=value, not {override}. See `rltrain --help`.")
    if not value and key in (*PATH_KEYS, *GROUPS):  # as from a shell variable that is not set
        raise ConfigError(f"{key} needs a value.")
    key = f"++{key}" if key.startswith(OPEN_KEYS) else key
    if equals and (not _parses(f"{key}={value}") or (key in PATH_KEYS and value != "null")):
        listed = sweep and not key.startswith("hydra.") and value[:1] not in ("'", '"')
        if key in PATH_KEYS or value[:1] not in ("[", "{"):
            value = ",".join(map(quoted, value.split(",") if listed else [value]))
    return hidden_override(f"{key}{equals}{value}")


def hidden_override(override: str) -> str:
    """With a reference in place of each secret."""
    key = override.partition("=")[0]
    if not _parses(override):
        return override
    parsed = parse_override(override)
    choices = [override]
    if isinstance(parsed.value(), ChoiceSweep):
        choices = [f"{key}={choice}" for choice in parsed.sweep_string_iterator()]
    values = [parse_override(choice).value() for choice in choices]
    safe = secrets.hidden(values, any(map(is_secret_name, key.split("."))))
    return override if safe == values else f"{key}={','.join(map(_spelled, safe))}"


def _spelled(value: Any) -> str:
    """In Hydra's grammar."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_spelled(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_spelled, value)) + "]"
    if not isinstance(value, str):
        return "null" if value is None else str(value)
    return value if secrets.KEPT.fullmatch(value) else QuotedString(value, Quote.single).with_quotes()


@lru_cache(1024)  # a sweep parses the same ones for every job
def parse_override(override: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException:
        key = override.partition("=")[0]  # the value may hold a secret
        raise ConfigError(f"Cannot read {key}=... Put quotes around text with special characters.") from None


def _parses(override: str) -> bool:
    try:
        parse_override(override)
    except ConfigError:
        return False
    return True
