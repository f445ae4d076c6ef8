"""What run folders say of their runs, read without torch or a checkpoint."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rltrain.base import secrets
from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify, printable
from rltrain.base.redaction import redacted
from rltrain.config.checks import validate
from rltrain.config.keys import flatten_keys
from rltrain.config.upgrade import upgrade_config
from rltrain.config.yaml_files import skim_yaml
from rltrain.runs.console import shown
from rltrain.runs.diagnosis.findings import diagnose
from rltrain.runs.folder import LEEWAY, RunFolder
from rltrain.runs.metrics import Table, number


@dataclass
class Result:
    folder: RunFolder
    settings: dict[str, Any] = field(default_factory=dict)  # by dotted key; empty if unreadable
    summary: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    by_test: bool = False  # whether it is scored by `test_return`, which its group decides

    @classmethod
    def read(cls, path: Path) -> "Result":
        folder = RunFolder(path)
        try:
            config, summary = skim_yaml(folder.config_file, LEEWAY), folder.read_summary()
        except (OSError, ValueError, yaml.YAMLError) as error:
            if isinstance(error, ConfigError):  # it names a limit
                notify(str(error))
            return cls(folder)
        # An earlier release may have stored secrets.
        config, summary = secrets.hidden(config), secrets.map_texts(redacted, summary)
        settings = flatten_keys(upgrade_config(config)) if isinstance(config, dict) else {}
        if not isinstance(summary, dict) or not settings.keys() >= {"seed", "agent.name", "env.id"}:
            return cls(folder)
        return cls(folder, settings, summary, config)

    def add_later_keys(self) -> None:
        """Those that were added since it was stored, at the values that mean what it did."""
        with suppress(ConfigError):  # a newer release's run stays as it is
            self.settings = flatten_keys(validate(self.config).plain()) | self.settings

    @property
    def status(self) -> str:
        return self.summary.get("status", "unreadable")

    @property
    def seed(self) -> int | None:
        return self.settings.get("seed")

    @property
    def env(self) -> str:
        return one_line(self.summary.get("env", ""))

    @property
    def evaluated(self) -> bool:
        return self.settings.get("eval.episodes") != 0

    @property
    def score(self) -> float | None:
        """The best checkpoint's return. Without evaluation best means last."""
        if self.by_test:
            return self.summary.get("test_return")
        return self.summary.get("best_return") if self.evaluated else self.final

    @property
    def final(self) -> float | None:
        if self.evaluated:
            return self.summary.get("final_return")
        return float(self.curve["return"][-1]) if len(self.curve) else None

    @cached_property
    def table(self) -> Table:
        try:
            table = Table.read(self.folder.metrics_file)
        except OSError:
            table = Table([], [])
        if fault := table.fault():
            notify(f"{shown(self.folder.path)}: {fault}")
        return table

    @cached_property
    def findings(self) -> dict[str, str]:
        """As the run's end found them. For a run that lacks them, those that its curves show."""
        if self.status != "finished":
            return {}
        found = self.summary.get("findings")
        with suppress(KeyError, TypeError, ValueError):  # its files were edited
            found = dict(diagnose(self.settings, self.summary, self.table) if found is None else found)
            return {kind: one_line(text) for kind, text in found.items()}
        return {}

    @cached_property
    def curve(self) -> np.ndarray:
        """`env_steps`, `seconds` and `return` of each epoch that has them."""
        columns = ("env_steps", "seconds", "eval/return" if self.evaluated else "train/return")
        rows = [tuple(number(row.get(name)) for name in columns) for row in self.table.up_to(math.inf)]
        whole = [row for row in rows if math.isfinite(sum(row))]
        return np.array(whole, [("env_steps", float), ("seconds", float), ("return", float)])


def find(folders: Iterable[str | Path]) -> list[Result]:
    """The runs in and under `folders`, each once."""
    seen: set[Path] = set()
    results: list[Result] = []
    for folder in folders:
        path = Path(folder).expanduser()
        if not path.is_dir():
            raise ConfigError(f"There is no folder {folder}.")
        results += map(Result.read, _run_folders(path, seen))
    return results


def _run_folders(top: Path, seen: set[Path]) -> Iterator[Path]:
    for parent, folders, files in os.walk(top, followlinks=True):
        path = Path(parent)
        if path.resolve() in seen:
            folders.clear()
            continue
        seen.add(path.resolve())
        if sum(name in files for name in ("config.yaml", "summary.json", "metrics.csv")) >= 2:
            yield path
        folders[:] = sorted(name for name in folders if not name.startswith("."))


def one_line(text: str) -> str:
    """A user's text, fit for a table's cell."""
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")
