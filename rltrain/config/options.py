"""What the YAML files of a group offer, so that no list of agents, buffers or noises is kept by hand."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rltrain.base.errors import ConfigError, suggest
from rltrain.base.loading import locate
from rltrain.config.arguments import CONF
from rltrain.config.yaml_files import read_yaml


def options_where(group: str, suits: Callable[[Any], bool]) -> str:
    """The shipped choices whose class `suits`, as in "agent=dqn or ppo"."""
    *others, last = (name for name, target in targets(group).items() if suits(locate(target)))
    return f"{group}={', '.join(others)} or {last}" if others else f"{group}={last}"


def targets(group: str) -> dict[str, str]:
    """The class of each shipped choice."""
    return {file.stem: _target(file) for file in sorted((CONF / group).glob("*.yaml")) if file.stem != "base"}


def _target(file: Path) -> str:
    content = read_yaml(file)
    own = content.get(file.parent.name, content).get("_target_")
    return own or _target(file.with_stem(content["defaults"][0]))


def check_tuned(tuned: Any, folders: Iterable[Path]) -> None:
    """Every value under `tuned` must be one that a buffer's or a noise's file reads."""
    if not isinstance(tuned, dict):
        raise ConfigError("tuned must be a mapping of names to their values.")
    known = defaultdict(set)
    for file in (
        file for top in folders for group in ("buffer", "noise") for file in top.glob(f"{group}/*.yaml")
    ):
        for name, key in re.findall(r"\btuned\.(\w+)\.(\w+)", file.read_text("utf-8", "replace")):
            known[name].add(f"tuned.{name}.{key}")
    for name, values in tuned.items():
        if name not in known:
            raise ConfigError(f"Unknown key tuned.{name}. {suggest(str(name), known)}")
        if not isinstance(values, dict):
            raise ConfigError(f"tuned.{name} must be a mapping of keys to values.")
        for key in {f"tuned.{name}.{key}" for key in values} - known[name]:
            raise ConfigError(f"Unknown key {key}. {suggest(key, known[name])}")
