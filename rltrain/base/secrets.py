"""What of a config may be stored, shown or sent.

A config never holds a secret, only a reference: `${oc.env:NAME}` for a value from the environment, and
`${rltrain.secret:ID}` for one that was typed, which is kept in a file that only this user can read.
`hidden` puts the references in, and `resolved` takes them out where a value is used.
"""

import json
import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rltrain.base import records
from rltrain.base.errors import ConfigError
from rltrain.base.redaction import REFERENCE, SHORTEST, is_secret_name, masked, secret_spans, watch

VARIABLE = re.compile(r"\$\{\s*oc\.env\s*:\s*(?P<name>\w+)\s*(?:,\s*(?P<default>[^{}]*?)\s*\})?")
PLAIN_WORD = re.compile(r"[a-z]{,12}|.{,5}")  # such as a mode, which our own messages may use too
KEPT = re.compile(r"\$\{rltrain\.secret:(\w+)\}")

_names: dict[str, str] = {}  # of the secrets that this process has kept


def hidden(value: Any, is_secret: bool = False) -> Any:
    """Plain data, with a reference in place of each typed secret."""
    if isinstance(value, dict):
        return {
            key: item if key == "_target_" else hidden(item, is_secret or is_secret_name(str(key)))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [hidden(item, is_secret) for item in value]
    if isinstance(value, str):
        return _hidden_text(value, is_secret)
    if is_secret and type(value) is int and len(str(value)) >= SHORTEST:
        return _keep(value)
    return value


def resolved(value: Any, key: str = "") -> Any:
    """A copy of plain data, with the value of each reference. `key` is its place in the config."""
    if isinstance(value, dict):
        return {name: resolved(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list):
        return [resolved(item, key) for item in value]
    if not isinstance(value, str):
        return value
    _watch_references(value, any(map(is_secret_name, key.split("."))))
    try:
        if REFERENCE.fullmatch(value):
            return _look_up(value)
        return REFERENCE.sub(lambda match: str(_look_up(match[0])), value)
    except ConfigError as error:
        raise ConfigError(f"{key or 'The config'} needs {error}, or give the key a new value.") from None


def blanked(value: Any) -> Any:
    """For comparing two configs, which stay the same when a key is rotated."""
    return map_texts(lambda text: REFERENCE.sub("***", text), value)


def register_resolver() -> None:
    from omegaconf import OmegaConf  # late, since every command imports this module

    OmegaConf.register_new_resolver("rltrain.secret", _kept, replace=True)


def map_texts(change: Callable[[str], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_texts(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def _hidden_text(text: str, is_secret: bool) -> str:
    def hide_default(match: re.Match[str]) -> str:
        default = (match["default"] or "null").strip("'\"")
        safe = default if default == "null" else hidden(default, is_secret or is_secret_name(match["name"]))
        return match[0] if safe == default else f"${{oc.env:{match['name']},'{safe}'}}"

    _watch_references(text, is_secret)
    text = VARIABLE.sub(hide_default, text)
    if not is_secret:
        spans = secret_spans(text)
    elif re.search(r"\$\{.+\}", masked(text)) or text in ("", "???"):  # Hydra has yet to fill it in
        spans = []
    elif not REFERENCE.search(text):
        return _keep(text)
    else:
        typed = re.finditer(r"[^\0]+", masked(text))
        spans = [each.span() for each in typed if not re.fullmatch(r"(Bearer|Basic|Token)?\W*", each[0])][
            ::-1
        ]
    for start, end in spans:
        text = text[:start] + _hidden_text(text[start:end], is_secret=True) + text[end:]
    return text


def _watch_references(text: str, is_secret: bool) -> None:
    for match in VARIABLE.finditer(text):
        value = os.environ.get(match["name"], "")
        if is_secret or is_secret_name(match["name"]) or not PLAIN_WORD.fullmatch(value):
            watch(value)
    for name in KEPT.findall(text):
        with suppress(ConfigError):
            watch(str(_kept(name)))


def _keep(secret: str | int) -> str:
    """The same secret gets the same reference, so that a report groups its runs. The name tells nothing."""
    watch(str(secret))
    folder, content = records.folder("secrets"), json.dumps(secret)
    name = _names.setdefault(content, f"s{uuid.uuid4().hex[:12]}")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if same := [file.name for file in folder.glob("s*") if file.read_text() == content]:
            return f"${{rltrain.secret:{min(same)}}}"
        (folder / name).touch(0o600)
        (folder / name).write_text(content)
    except OSError:  # a read-only home: this process and those that it starts still get the value
        os.environ[f"RLTRAIN_SECRET_{name.upper()}"] = content
    return f"${{rltrain.secret:{name}}}"


def _kept(name: str) -> Any:
    if re.fullmatch(r"\w+", name):  # never a path
        with suppress(OSError, ValueError):
            content = os.environ.get(f"RLTRAIN_SECRET_{name.upper()}")
            return json.loads(content or (records.folder("secrets") / name).read_text())
    raise ConfigError(f"a secret that is missing from {records.folder('secrets')}. Copy {name} there")


def _look_up(reference: str) -> Any:
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    if match := KEPT.fullmatch(reference):
        return _kept(match[1])
    register_resolver()
    try:
        values: Any = OmegaConf.to_container(OmegaConf.create([reference]), resolve=True)
    except OmegaConfBaseException:
        raise ConfigError(f"{reference}. Set that variable") from None
    return values[0]
