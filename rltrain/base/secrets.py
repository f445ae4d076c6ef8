"""What of a config may be stored, shown or sent.

A config never holds a secret, only a reference: `${oc.env:NAME}` for a value from the environment, and
`${rltrain.secret:ID}` for one that was typed, which is kept in a file that only this user can read.
`hidden` puts the references in, and `resolved` takes them out where a value is used.
"""

import hmac
import json
import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rltrain.base import records
from rltrain.base.errors import ConfigError
from rltrain.base.files import write_text
from rltrain.base.redaction import REFERENCE, SHORTEST, is_secret_name, masked, secret_spans, watch

VARIABLE = re.compile(r"\$\{\s*oc\.env\s*:\s*(?P<name>\w+)\s*(?:,\s*(?P<default>[^{}]*?)\s*\})?")
PLAIN_WORD = re.compile(r"[a-z]{,12}|.{,5}")  # such as a mode, which our own messages may use too
KEPT = re.compile(r"\$\{rltrain\.secret:(\w+)\}")


def hidden(value: Any, is_secret: bool = False) -> Any:
    """Plain data, with a reference in place of each typed secret."""
    if isinstance(value, dict):
        return {
            key: item if key == "_target_" else hidden(item, is_secret or is_secret_name(str(key)))
            for key, item in value.items()
        }
    if isinstance(value, list):
        pairs = zip([None, *value], value, strict=False)
        return [hidden(item, is_secret or _is_secret_flag(before)) for before, item in pairs]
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
        remedy = "or give it a new value. For a wrapper or a callback, type their whole list again"
        raise ConfigError(f"{key or 'The config'} needs {error}, {remedy}.") from None


def blanked(value: Any) -> Any:
    """For comparing two configs, which stay the same when a key is rotated."""
    return map_texts(lambda text: REFERENCE.sub("***", text), value)


def mark(value: str | None) -> str:
    """Equal for equal values. It is keyed, so that no guess at a secret can be checked against it."""
    return hmac.digest(_marking_key(), ascii(value).encode(), "sha256").hex()[:8]


def variable_marks(value: Any) -> dict[str, str]:
    """For each variable that is not named like a secret, the mark of its value."""
    marks: dict[str, str] = {}
    if isinstance(value, dict):
        value = [item for key, item in value.items() if not is_secret_name(str(key))]
    if isinstance(value, list):
        for item in value:
            marks |= variable_marks(item)
    elif isinstance(value, str):
        for name in (match["name"] for match in VARIABLE.finditer(value)):
            if not is_secret_name(name):
                marks[name] = mark(os.getenv(name))
    return marks


def with_marks(value: Any, marks: dict[str, str]) -> Any:
    """For comparing runs: each reference is followed by the mark of the value that it had."""

    def marked(match: re.Match[str]) -> str:
        return f"{match[0]}#{marks[match['name']]}" if match["name"] in marks else match[0]

    return map_texts(lambda text: VARIABLE.sub(marked, text), value)


def register_resolver() -> None:
    from omegaconf import OmegaConf  # late, since every command imports this module

    OmegaConf.register_new_resolver("rltrain.secret", _kept, replace=True)


def map_texts(change: Callable[[str], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_texts(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def _is_secret_flag(item: Any) -> bool:
    """As in [--token, VALUE]."""
    return isinstance(item, str) and bool(re.fullmatch(r"--?[\w-]+", item)) and is_secret_name(item)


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
        typed = reversed(list(re.finditer(r"[^\0]+", masked(text))))
        spans = [each.span() for each in typed if not re.fullmatch(r"(Bearer|Basic|Token)?\W*", each[0])]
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
    content = json.dumps(secret)
    same = [file for file in records.find("secrets", "s" + "?" * 12) if file.read_text() == content]
    file = same[0] if same else records.folder("secrets") / f"s{uuid.uuid4().hex[:12]}"
    if not same:
        file.touch(0o600)
        file.write_text(content)
    return f"${{rltrain.secret:{file.name}}}"


def _kept(name: str) -> Any:
    if re.fullmatch(r"\w+", name):  # never a path
        with suppress(OSError, ValueError, IndexError):
            return json.loads(records.find("secrets", name)[0].read_text())
    raise ConfigError(f"a secret that is missing from {records.folder('secrets')}. Copy {name} there")


def _marking_key() -> bytes:
    from rltrain.base.locks import locked  # late, since every command imports this module

    if not records.find("marks", "key"):
        with locked(records.folder("marks") / "lock", wait=True):  # a sweep's jobs begin together
            if not records.find("marks", "key"):
                write_text(records.folder("marks") / "key", uuid.uuid4().hex)
    return records.find("marks", "key")[0].read_bytes()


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
