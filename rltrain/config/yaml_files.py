"""Reading a user's YAML: within limits, and without YAML 1.1's surprises."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf

from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify
from rltrain.config.limits import MOST_BYTES, MOST_LEVELS, MOST_VALUES

UNTYPED = {
    "kwargs",
    "wrappers",
    "network",
    "callbacks",
}  # no schema says what the values under these keys should be


def read_yaml(file: Path, leeway: int = 1) -> DictConfig | ListConfig:
    """`leeway` multiplies the limits."""
    text, pieces, done = _text(file, leeway), [], 0
    for event, keys in _plain_values(yaml.parse(_named(text, file), yaml.SafeLoader), file, leeway):
        assert event.start_mark and event.end_mark
        meant = _as_meant(event.value, keys, f"{file}, line {event.start_mark.line + 1}")
        if meant != event.value:
            pieces += [text[done : event.end_mark.index - len(event.value)], meant]
            done = event.end_mark.index
    return OmegaConf.load(_named("".join(pieces) + text[done:], file))


def skim_yaml(file: Path, leeway: int = 1) -> Any:
    """Within the same limits and far quicker, for a file that is only shown: nothing in it is mended."""
    text, loader = _text(file, leeway), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    for _ in _plain_values(yaml.parse(text, loader), file, leeway):
        pass
    return yaml.load(text, loader)


def _text(file: Path, leeway: int) -> str:
    if file.stat().st_size > leeway * MOST_BYTES:
        raise ConfigError(f"{file} is larger than the limit of {leeway * MOST_BYTES:,} bytes.")
    try:
        return file.read_text("utf-8-sig")
    except UnicodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def check_spaces(file: Path) -> None:
    """A no-break space looks like a space, but becomes part of the key beside it."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        lines = stream.read(MOST_BYTES).split("\n")
    for number, line in enumerate(lines, 1):
        if re.match(r" *(\xa0\s*[\w-]+:|[\w-]+:\xa0)", line):
            raise ConfigError(
                f"{file}, line {number} has a no-break space, as pasted text may. Type a plain one."
            )


def _as_meant(value: str, keys: list[str], where: str) -> str:
    """The spelling that YAML 1.1 reads as a person would read `value`."""
    untyped = not UNTYPED.isdisjoint(keys)
    if padded := re.fullmatch(r"([-+]?)0+(\d+)", value):  # octal
        if untyped and int(padded[2]) > 7:
            notify(f"{where}: {value} is read as the number {int(value)}. Put quotes around text.")
        return padded[1] + padded[2]
    if re.fullmatch(r"[-+]?\d[\d_]*(:\d+)+(\.\d*)?", value):  # base 60, which only suits a duration
        return value if keys and keys[-1].endswith(("seconds", "timeout_min")) else f"'{value}'"
    if re.fullmatch(r"[-+]?\.\d+([eE][-+]?\d+)?", value):  # text, if it has a sign or an exponent
        return value.replace(".", "0.")
    if untyped and (value == "None" or re.fullmatch(r"[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF", value)):
        read, other = (
            ("text", "null") if value == "None" else (str(yaml.safe_load(value)).lower(), f"'{value}'")
        )
        notify(f"{where}: {value} is read as {read}. Write {other} if you meant that.")
    return value


@dataclass
class Open:
    """A list or mapping that is being read. Its size and depth count each alias as a copy."""

    anchor: str | None
    is_mapping: bool
    values_before: int
    depth: int = 1
    children: int = 0
    key: str = ""


def _plain_values(
    events: Iterable[yaml.Event], file: Path, leeway: int
) -> Iterator[tuple[yaml.ScalarEvent, list[str]]]:
    """Each unquoted value, with the keys above it. Stops at a limit before anything is built."""
    stack, values = [Open(None, False, 0)], 0
    anchors: dict[str | None, tuple[int, int]] = {}
    for event in events:
        parent = stack[-1]
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(Open(event.anchor, isinstance(event, yaml.MappingStartEvent), values))
            size, depth = 1, 0
        elif isinstance(event, yaml.CollectionEndEvent):
            anchors[parent.anchor] = values - parent.values_before, parent.depth
            size, depth = 0, stack.pop().depth
        elif isinstance(event, yaml.AliasEvent):
            if any(each.anchor == event.anchor for each in stack):
                raise ConfigError(f"{file}: *{event.anchor} stands inside what it names.")
            size, depth = anchors.get(event.anchor, (1, 0))
        elif isinstance(event, yaml.ScalarEvent):
            size, depth = 1, 0
            if parent.is_mapping and parent.children % 2 == 0:
                parent.key = event.value
            elif event.style is None and event.tag is None:
                yield event, [each.key for each in stack]
        else:
            continue
        values += size
        if values > leeway * MOST_VALUES:
            raise ConfigError(
                f"{file} holds more than the limit of {leeway * MOST_VALUES:,} keys and values, "
                "with its aliases expanded."
            )
        if len(stack) - 1 + depth > leeway * MOST_LEVELS:
            raise ConfigError(f"{file} is nested deeper than the limit of {leeway * MOST_LEVELS} levels.")
        if not isinstance(event, yaml.CollectionStartEvent):
            stack[-1].children += 1
            stack[-1].depth = max(stack[-1].depth, depth + 1)


def _named(text: str, file: Path) -> io.StringIO:
    """So that a syntax error names the file."""
    stream = io.StringIO(text)
    stream.name = str(file)
    return stream
