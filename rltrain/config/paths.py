"""The paths to a user's code and data that a config holds."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rltrain.base.loading import is_file_target
from rltrain.config.schema import Config

ELEVATOR, TRAFFIC_NAMES = "rltrain/Elevator-v0", ("uniform", "day")


def with_absolute_paths(config: Config) -> Config:
    """So that the run resumes from any directory."""
    config.init_from = config.init_from and str(_absolute(Path(config.init_from)))
    return _mapped(config, _absolute)


def after_a_move(config: Config) -> Config:
    """Code that is gone from where a stored config says is looked for under the working directory."""
    # The shortest is the directory that the run was started from, or holds it.
    roots = sorted(map(Path, config.code_paths), key=lambda root: len(root.parts))

    def found(path: Path) -> Path:
        here = (Path.cwd() / path.relative_to(root) for root in roots if path.is_relative_to(root))
        return next((candidate for candidate in (path, *here) if candidate.exists()), path)

    return _mapped(config, found)


def fingerprints(config: Config) -> dict[str, str]:
    """A hash of each of the user's own files that the config names, once they are imported."""
    named = [config.env.id, config.agent.target, config.buffer.target, config.noise.target]
    named += [entry if isinstance(entry, str) else entry["_target_"] for entry in config.env.wrappers]
    named += [config.agent.network["_target_"]] if config.agent.network else []
    hashes = {}
    for target in named:
        owner = target.rpartition(":" if ":" in target else ".")[0]
        file = owner if is_file_target(target) else getattr(sys.modules.get(owner), "__file__", None)
        if file and Path(file).is_file() and not owner.startswith("rltrain."):
            hashes[file] = hashlib.sha256(Path(file).read_bytes()).hexdigest()
    return hashes


def _absolute(path: Path) -> Path:
    return path.expanduser().resolve()


def _mapped(config: Config, change: Callable[[Path], Path]) -> Config:
    def target(entry: Any) -> Any:
        if isinstance(entry, dict) and "_target_" in entry:
            return entry | {"_target_": target(str(entry["_target_"]))}
        if not (isinstance(entry, str) and is_file_target(entry)):
            return entry
        file, _, name = entry.rpartition(":")
        return f"{change(Path(file))}:{name}"

    for part in (config.agent, config.buffer, config.noise):
        part.target = target(part.target)
    config.agent.network = target(config.agent.network)
    config.env.id = target(config.env.id)
    config.env.wrappers = [target(wrapper) for wrapper in config.env.wrappers]
    traffic = config.env.kwargs.get("traffic")
    if config.env.id == ELEVATOR and isinstance(traffic, str) and traffic not in TRAFFIC_NAMES:
        file = change(Path(traffic))
        if file.is_file():
            config.env.kwargs["traffic"] = str(file)
    config.code_paths = [str(change(Path(folder))) for folder in config.code_paths]
    return config
