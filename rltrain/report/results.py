"""What run folders say of their runs, read without torch or a checkpoint."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rltrain.base import secrets
from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify, printable
from rltrain.base.redaction import redacted
from rltrain.base.spec import Metrics
from rltrain.config import usual
from rltrain.config.keys import flatten_keys
from rltrain.config.schema import USUAL_STEP_LIMIT
from rltrain.migrations import NewerFormatError, versions_from
from rltrain.runs.console import shown
from rltrain.runs.folder import RunFolder
from rltrain.runs.metrics import read_rows


@dataclass
class Result:
    folder: RunFolder
    settings: dict[str, Any] = field(default_factory=dict)  # by dotted key; empty if unreadable
    summary: dict[str, Any] = field(default_factory=dict)
    by_test: bool = False  # whether it is scored by `test_return`, which its group decides

    @classmethod
    def read(cls, path: Path) -> "Result":
        folder = RunFolder(path)
        try:
            config, summary = folder.read_config(), folder.read_summary()
            usual.fill(config)  # for a job that failed before it met its env
        except NewerFormatError:
            raise
        except (OSError, ValueError) as error:
            notify(str(error))
            return cls(folder)
        # An earlier release may have stored secrets.
        config, summary = secrets.hidden(config), secrets.map_texts(redacted, summary)
        settings = flatten_keys(
            {key: value for key, value in config.items() if key not in ("usual", "format")}
        )
        if not isinstance(summary, dict) or not settings.keys() >= {"seed", "agent.name", "env.id"}:
            return cls(folder)
        if isinstance(marks := summary.get("variables"), dict):
            settings = secrets.with_marks(settings, marks)
        result = cls(folder, settings, summary)
        result._fill_in_defaults()
        return result

    def _fill_in_defaults(self) -> None:
        """So that a run which spells out a default is compared with one that leaves it null."""
        if self.settings.get("env.reseed", True) is None:
            self.settings["env.reseed"] = True
        limit = self.settings.get("eval.max_steps")
        if limit == USUAL_STEP_LIMIT and all(
            row.get("eval/episode_length", 0) < limit / 2 for row in self.rows
        ):
            self.settings["eval.max_steps"] = None  # it stopped no episode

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
        curve = self.curve_over("env_steps")
        return float(curve["return"][-1]) if len(curve) else None

    @cached_property
    def rows(self) -> list[Metrics]:
        try:
            return read_rows(self.folder)
        except OSError as error:
            notify(f"Cannot read the metrics of {shown(self.folder.path)}: {error.strerror}.")
            return []

    @property
    def findings(self) -> dict[str, str]:
        """As the run's end found them."""
        return {kind: one_line(text) for kind, text in self.summary.get("findings", {}).items()}

    def curve_over(self, x: str) -> np.ndarray:
        """The column `x` and the `return` of each epoch that has both."""
        y = "eval/return" if self.evaluated else "train/return"
        points = [(row.get(x, math.nan), row.get(y, math.nan)) for row in self.rows]
        return np.array(
            [point for point in points if math.isfinite(sum(point))], [(x, float), ("return", float)]
        )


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
        if "sweep.json" in files:
            _check_format(path / "sweep.json")
        if sum(name in files for name in ("config.yaml", "summary.json", "metrics.csv")) >= 2:
            yield path
        folders[:] = sorted(name for name in folders if not name.startswith("."))


def _check_format(plan: Path) -> None:
    try:
        stored = json.loads(plan.read_bytes())["format"]
    except (OSError, ValueError, KeyError, TypeError):  # a report needs only the runs
        return
    versions_from(stored, plan)


def one_line(text: str) -> str:
    """A user's text, fit for a table's cell."""
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")
