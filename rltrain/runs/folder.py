"""A run's folder: its name, its lock, its config and its summary."""

import itertools
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from filelock import Timeout

from rltrain.base import locks, secrets
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.files import write_text
from rltrain.base.json_text import to_json
from rltrain.base.redaction import redacted
from rltrain.config.paths import SNAPSHOT
from rltrain.config.schema import Config
from rltrain.config.yaml_files import read_yaml, to_yaml
from rltrain.migrations.configs import upgrade_config

OWN_FILES = ("config.yaml", "summary.json", "metrics.csv", "metrics.jsonl", "train.log", "checkpoints")
EVENTS = "events.out.tfevents.*"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config_file, self.summary_file, self.metrics_file, self.rows_file, self.log_file, _ = (
            self.path / name for name in OWN_FILES
        )
        self.lock_file = self.path / ".lock"
        self.provisional_file = self.path / ".provisional"

    @property
    def holds_run(self) -> bool:
        """A run that was killed as it began has only its config and its lock."""
        begun = self.config_file.is_file() and (self.summary_file.is_file() or self.lock_file.exists())
        return begun or any(self.path.glob("checkpoints/*.pt"))

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls(path)
        if folder.holds_run:
            return folder
        if not folder.path.exists():
            raise ConfigError(f"There is no folder {path}.")
        inside = sorted(Path(path).glob("*/summary.json"), key=lambda file: -file.stat().st_mtime)
        nearby = [*Path(path).parents[:2], *(file.parent for file in inside)]
        hint = next((f" Did you mean {other}?" for other in nearby if cls(other).holds_run), "")
        raise ConfigError(f"{path} is not a run folder.{hint}")

    @classmethod
    @contextmanager
    def create(cls, path: Path | None, config: Config) -> Iterator["RunFolder"]:
        """A new, locked folder: at `path`, or with a name of its own. A `ConfigError` removes it again."""
        wanted = (path or Path("runs", _name(config))).expanduser().absolute()
        made = [folder for folder in (wanted, *wanted.parents) if not folder.exists()]
        try:
            if path:
                wanted.mkdir(parents=True, exist_ok=True)
            folder = cls(wanted if path else make_unique(wanted))
        except OSError as error:
            raise ConfigError(f"Cannot make the run folder {wanted}: {error.strerror}.") from None
        refused = False
        try:
            with folder.locked():
                folder.check_unused()
                try:
                    yield folder
                except ConfigError:
                    refused = True
                    folder._remove_own_files()
                    raise
        finally:
            if refused:  # after the release, since Windows cannot unlink a lock that is held
                with suppress(OSError):
                    folder.lock_file.unlink(missing_ok=True)
                for empty in made if path else [folder.path, *made]:
                    with suppress(OSError):  # another run is in it
                        empty.rmdir()

    def check_unused(self) -> None:
        if self.holds_run:
            raise ConfigError(
                f"{self.path} already holds a run. "
                "Continue it with `rltrain resume`, or choose another folder."
            )
        for file in self._own_files():
            if file.exists():
                raise ConfigError(f"A run would overwrite {file}. Choose another folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as held:
            try:
                held.enter_context(locks.locked(self.lock_file))
            except Timeout:
                raise ConfigError(f"Another process is training in {self.path}.") from None
            except OSError as error:
                raise RunError(f"Cannot write in {self.path}: {error.strerror}.") from None
            yield

    def read_config(self) -> dict[str, Any]:
        try:
            data = read_yaml(self.config_file, is_stored=True)
        except (OSError, yaml.YAMLError) as error:
            raise ConfigError(f"Cannot read {self.config_file}: {error}") from None
        if not isinstance(data, dict):
            raise ConfigError(f"{self.config_file} holds no config.")
        return upgrade_config(data, self.config_file)

    def write_config(self, config: Config) -> None:
        write_text(self.config_file, to_yaml(config.plain()))

    def read_summary(self) -> dict[str, Any]:
        """Empty if there is none, or if a power cut took it."""
        try:
            summary = json.loads(self.summary_file.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        return summary | {"status": "running"} if self.provisional_file.exists() else summary

    def write_summary(self, summary: dict[str, Any], provisional: bool = False) -> None:
        """A `provisional` one is for the user's `on_end` to read. To rltrain, the run still goes on."""
        if provisional:
            self.provisional_file.touch()
        write_text(
            self.summary_file, to_json(secrets.map_texts(redacted, summary), indent=2) + "\n", durable=False
        )
        if not provisional:
            self.provisional_file.unlink(missing_ok=True)

    def _own_files(self) -> list[Path]:
        return [*(self.path / name for name in (*OWN_FILES, SNAPSHOT)), *self.path.glob(EVENTS)]

    def _remove_own_files(self) -> None:
        for name in ("checkpoints", SNAPSHOT):
            shutil.rmtree(self.path / name, ignore_errors=True)
        for file in self._own_files():
            with suppress(OSError):
                file.unlink()


def _name(config: Config) -> str:
    name = f"{config.agent.name}_{config.env.label}_{datetime.now():%Y-%m-%d_%H-%M-%S}"
    return re.sub(r"[^\w.-]+", "-", name)


def make_unique(path: Path) -> Path:
    for number in itertools.count(1):
        candidate = path.with_name(f"{path.name}_{number}") if number > 1 else path
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            candidate.mkdir()
            break
    return candidate
