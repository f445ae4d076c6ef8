"""A Hydra that reads our config files, and that leaves a caller's own Hydra app as it found it."""

import copy
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import hydra.conf
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.version import VersionBase
from omegaconf import OmegaConf

from rltrain.base import secrets
from rltrain.base.errors import ConfigError
from rltrain.config import sweeps
from rltrain.config.arguments import CONF, Arguments
from rltrain.config.keys import GROUPS
from rltrain.config.yaml_files import check_spaces, read_yaml
from rltrain.migrations.configs import upgrade_config

HYDRAS_FILES = Path(hydra.conf.__file__).parent
SECTIONS = (*GROUPS, "train", "eval", "checkpoint", "tuned")
BESIDE_A_RUNS_CONFIG = ("summary.json", "checkpoints", ".lock")
# Behind a byte-order mark or a comment too.
PACKAGE_HEADER = re.compile(r"(?:\s*(?:#.*|---)\n)*?\s*#\s*@package\s+(\S+)")


@contextmanager
def hydra_session(arguments: Arguments) -> Iterator[GlobalHydra]:
    """Within it, `hydra.compose` finds the files that the arguments name. Hydra's state is all global."""
    running, store, version = GlobalHydra.instance(), ConfigStore.instance(), VersionBase.instance()
    before = running.hydra, store.repo, version.version_base, JobRuntime().get("name")
    try:
        store.repo = _own_store()
        running.clear()
        ConfigFolders.folders = [HYDRAS_FILES, *filter(None, (arguments.primary_dir, arguments.user_dir))]
        hydra.initialize_config_dir(str(arguments.primary_dir), "rltrain", version_base="1.3")
        yield running
    finally:
        ConfigFolders.folders = []
        running.hydra, store.repo, version.version_base, name = before
        JobRuntime().set("name", name)


class ConfigFolders(SearchPathPlugin):
    """Hydra cannot drop a plugin, so outside a session this one adds nothing."""

    folders: list[Path] = []  # noqa: RUF012 (Hydra makes the instances)

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in reversed(self.folders):
            search_path.prepend("rltrain", f"{ConfigFiles.scheme()}://{folder}")


class ConfigFiles(ConfigSource):
    @staticmethod
    def scheme() -> str:
        return "rltrain"

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._file(config_path)
        is_shipped = file.is_relative_to(CONF) or file.is_relative_to(HYDRAS_FILES)
        config, package = pickle.loads(_shipped(file)) if is_shipped else _users_file(file)
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path).is_file()

    def available(self) -> bool:
        return self.is_group("")

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        entries = list(Path(self.path, config_path).iterdir())
        groups = {entry.name for entry in entries if entry.is_dir()} - {"__pycache__"}
        configs = {entry.stem for entry in entries if entry.suffix == ".yaml"}
        kinds = {ObjectType.GROUP: groups, ObjectType.CONFIG: configs, None: groups | configs}
        return sorted(kinds[results_filter])

    def _file(self, config_path: str) -> Path:
        return Path(self.path, config_path.removesuffix(".yaml") + ".yaml")


class SharedRepo(dict[str, Any]):
    def __deepcopy__(self, memo: Any) -> "SharedRepo":
        """Hydra copies its store for each config that it composes, and then only reads it."""
        return self


@cache
def _own_store() -> SharedRepo:
    """Without the caller's structured configs, whose names may be those of our files."""
    for plugin in (ConfigFolders, ConfigFiles):
        Plugins.instance().register(plugin)
    secrets.register_resolver()
    OmegaConf.register_new_resolver("usual", lambda value: value, replace=True)  # see usual.py
    store = ConfigStore.instance()
    hydras_own = {name: store.repo[name] for name in ("hydra", "_dummy_empty_config_.yaml")}
    repo = store.repo = SharedRepo(copy.deepcopy(hydras_own))
    sweeps.register()
    return repo


@cache
def _shipped(file: Path) -> bytes:
    """Read only once. Hydra changes what it is given, and pickle makes the quickest copies."""
    return pickle.dumps((OmegaConf.create(read_yaml(file)), _package(file)))


def _users_file(file: Path) -> tuple[Any, str | None]:
    check_spaces(file)
    content, package, group = read_yaml(file), _package(file), file.parent.name
    if isinstance(content, list) and group not in GROUPS:
        return OmegaConf.create(content), package
    if not isinstance(content, dict):
        raise ConfigError(f"{file} must hold keys and values.")
    if file.name == "config.yaml" and any((file.parent / name).exists() for name in BESIDE_A_RUNS_CONFIG):
        content = upgrade_config(content, file)
        env = content.get("env")
        if isinstance(env, dict):  # what the probe found need not hold for the new run's env
            env |= {"obs_offsets": None, "uses_torch": env.get("uses_torch") or None}
            env["reseed"] = None if env.get("reseed") else env.get("reseed")
    has_sections = any(isinstance(content.get(section), dict) for section in SECTIONS)
    if group in GROUPS and package is None and (has_sections or group == "preset"):
        raise ConfigError(f"{file} needs `# @package _global_` as its first line.")
    # A section whose keys are all commented out is null, which would replace it.
    kept = {key: value for key, value in content.items() if value is not None or key not in SECTIONS}
    return OmegaConf.create(kept), package


def _package(file: Path) -> str | None:
    header = PACKAGE_HEADER.match(file.read_text("utf-8-sig"))
    return header[1] if header else None
