"""Reading YAML: within limits, and without YAML 1.1's surprises."""

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from rltrain.base.errors import ConfigError
from rltrain.config.limits import MOST_BYTES, MOST_LEVELS, MOST_VALUES

TAG, UNCLEAR = "tag:yaml.org,2002:", "!unclear"
UNTYPED = {"kwargs", "wrappers", "network", "callbacks"}  # no schema says what their values should be

FLOAT = re.compile(r"[-+]?(\.\d+|(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+)")  # text to YAML 1.1
PADDED = re.compile(r"[-+]?0\d+")  # octal
CLOCK = re.compile(r"[-+]?\d[\d_]*(:\d+)+(\.\d*)?")  # base 60
SWITCH = re.compile(r"[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF")


class ConfigLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def resolve(self, kind: type, value: str, implicit: Any) -> str:
        if kind is yaml.ScalarNode and implicit[0]:  # it has no quotes and no tag
            if value == "None" or any(pattern.fullmatch(value) for pattern in (PADDED, CLOCK, SWITCH)):
                return UNCLEAR
            if FLOAT.fullmatch(value):
                return f"{TAG}float"
        tag = super().resolve(kind, value, implicit)
        return f"{TAG}str" if tag == f"{TAG}timestamp" else tag


class ConfigDumper(yaml.Dumper):
    loader = ConfigLoader("")

    def resolve(self, kind: type, value: str, implicit: Any) -> str:
        """Text that `ConfigLoader` would not take for text gets quotes."""
        tag = super().resolve(kind, value, implicit)
        if kind is yaml.ScalarNode and implicit[0] and tag == f"{TAG}str":
            return self.loader.resolve(kind, value, implicit)
        return tag

    def ignore_aliases(self, data: Any) -> bool:
        return True


ConfigDumper.add_representer(tuple, ConfigDumper.represent_list)


def to_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=ConfigDumper, allow_unicode=True, sort_keys=False)


def read_yaml(file: Path, is_stored: bool = False) -> Any:
    """Plain data. In a file that rltrain stored, None is text."""
    leeway = 2 if is_stored else 1  # on the limits: it joins several files, and is written less tightly
    text = _text(file, leeway)
    _check_nesting(text, file, leeway * MOST_LEVELS)
    loader = ConfigLoader(_named(text, file))
    if (root := loader.get_single_node()) is None:
        return {}
    for count, (node, keys) in enumerate(_nodes(root, []), 1):
        if count > leeway * MOST_VALUES:
            raise ConfigError(
                f"{file} holds more than the limit of {leeway * MOST_VALUES:,} keys and values, "
                "with its aliases expanded."
            )
        if len(keys) > leeway * MOST_LEVELS:
            raise ConfigError(f"{file} is nested deeper than the limit of {leeway * MOST_LEVELS} levels.")
        where = f"{file}, line {node.start_mark.line + 1}"
        if isinstance(node, yaml.MappingNode):
            _check_keys(node, file)
        elif node.tag == UNCLEAR and node.value == "None" and is_stored:
            node.tag = f"{TAG}str"
        elif node.tag == UNCLEAR:
            _settle(node, keys, where)
    return loader.construct_document(root)


def _text(file: Path, leeway: int) -> str:
    if file.stat().st_size > leeway * MOST_BYTES:
        raise ConfigError(f"{file} is larger than the limit of {leeway * MOST_BYTES:,} bytes.")
    try:
        return file.read_text("utf-8-sig")
    except UnicodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def check_spaces(file: Path) -> None:
    """A no-break space looks like a space, but becomes part of the key beside it."""
    for number, line in enumerate(_text(file, 1).split("\n"), 1):
        if re.match(r" *(\xa0\s*[\w-]+:|[\w-]+:\xa0)", line):
            raise ConfigError(
                f"{file}, line {number} has a no-break space, as pasted text may. Type a plain one."
            )


def _check_nesting(text: str, file: Path, levels: int) -> None:
    """Before anything is built, since building recurses."""
    anchors: list[str | None] = []
    too_deep = ConfigError(f"{file} is nested deeper than the limit of {levels} levels.")
    try:
        for event in yaml.parse(_named(text, file), ConfigLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                anchors.append(event.anchor)
            elif isinstance(event, yaml.CollectionEndEvent):
                anchors.pop()
            elif isinstance(event, yaml.AliasEvent) and event.anchor in anchors:
                raise ConfigError(f"{file}: *{event.anchor} stands inside what it names.")
            if len(anchors) > levels:
                raise too_deep
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # its scanner reads ahead
            raise too_deep from None
        if error.problem_mark:
            line = text.splitlines()[error.problem_mark.line : error.problem_mark.line + 1]
            where = f"{file}, line {error.problem_mark.line + 1}"
            if line and line[0].lstrip(" ").startswith("\t"):
                raise ConfigError(f"{where} is indented with a tab. YAML needs spaces.") from None
            if line and line[0].startswith("```"):
                raise ConfigError(f"{where} is a Markdown fence. Delete it.") from None
        raise


def _nodes(node: yaml.Node, keys: list[str]) -> Iterator[tuple[yaml.Node, list[str]]]:
    """Each with the keys above it. An alias counts as a copy."""
    yield node, keys
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from itertools.chain(_nodes(key, [*keys, ""]), _nodes(value, [*keys, str(key.value)]))
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _nodes(item, [*keys, ""])


def _check_keys(mapping: yaml.MappingNode, file: Path) -> None:
    seen = set()
    for key, _ in mapping.value:
        where = f"{file}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise ConfigError(f"{where}: a key must be a name. Put quotes around text with brackets.")
        if key.value in seen and key.value != "<<":
            raise ConfigError(f"{where}: found duplicate key {key.value}.")
        seen.add(key.value)
        if key.tag == UNCLEAR and not PADDED.fullmatch(key.value):  # a name, such as `on`
            key.tag = f"{TAG}str"


def _settle(node: yaml.Node, keys: list[str], where: str) -> None:
    """Read it as a person would. Where a person could mean either, name both readings and stop."""
    text = node.value
    if CLOCK.fullmatch(text):
        is_duration = bool(keys) and keys[-1].endswith(("seconds", "timeout_min"))
        number = "float" if "." in text else "int"
        node.tag = TAG + (number if is_duration else "str")
        return
    if text == "None":
        kind, other = "str", "null"
    elif PADDED.fullmatch(text):
        kind, other = "int", str(int(text))
        node.value = other
    else:
        kind, other = "bool", str(text.lower() in ("yes", "on")).lower()
    if not UNTYPED.isdisjoint(keys):
        raise ConfigError(
            f"{where}: {text} can be read in two ways. Write {other}, or '{text}' for the text."
        )
    node.tag = TAG + kind


def _named(text: str, file: Path) -> io.StringIO:
    """So that a syntax error names the file."""
    stream = io.StringIO(text)
    stream.name = str(file)
    return stream
