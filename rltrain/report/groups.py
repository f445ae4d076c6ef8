"""Runs grouped by what differs apart from the seed, and each group's statistics."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from scipy import stats

from rltrain.report.results import Result, one_line
from rltrain.training.constraints import misses_constraints

T = TypeVar("T")

# Choosing one of these changes many other keys, which a label need not list.
CHOICES = ["agent.name", "buffer.name", "noise.name"]
# These leave learning as it is, so they part runs only where one seed was run with several values.
INCIDENTAL = (
    "checkpoint.",
    "device.threads",
    "env.workers",
    "env.cluster",
    "env.replay",
    "env.obs_offsets",  # found by the run, from its own seed's observations
    "env.uses_torch",
    "env.step_seconds",  # what follows from it has keys of its own
    "env.joint_actions",
    "buffer.float_images",
    "eval.video_",
    "eval.test_",
)
# Null, false and an empty list all mean that the run used none.
SAME_IF_EMPTY = ("env.action_mask", "env.ignore", "env.uses_torch")
LONGEST_LABEL = 4  # keys
RESAMPLES = 5000


def iqm(values: Any, axis: int = 0) -> Any:
    """The interquartile mean: that of the middle half."""
    return stats.trim_mean(values, 0.25, axis)


@dataclass
class Group:
    runs: list[Result]
    label: str = ""
    varied: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """All of a group's runs are scored alike, or a mean would mix held-out and optimistic scores."""
        finished = [run for run in self.runs if run.status == "finished"]
        self.by_test = bool(finished) and all("test_return" in run.summary for run in finished)
        for run in self.runs:
            run.by_test = self.by_test

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    @cached_property
    def counted(self) -> list[Result]:
        """A finished run of each seed. A repeat is no further evidence, since a seed fixes the result."""
        finished = [run for run in self.runs if run.status == "finished" and run.score is not None]
        return [repeats[-1] for repeats in split(finished, lambda run: run.seed)]

    @property
    def left_out(self) -> Counter[str]:
        return Counter(self.standing(run) for run in self.runs if not self.counts(run))

    @property
    def missing_constraints(self) -> int:
        """How many of the counted runs miss theirs."""
        return sum(misses_constraints(run.summary) for run in self.counted)

    def counts(self, run: Result) -> bool:
        return any(run is counted for counted in self.counted)

    def standing(self, run: Result) -> str:
        if run.status != "finished" or self.counts(run):
            return run.status
        return "unscored" if run.score is None else "repeated"

    @cached_property
    def scores(self) -> np.ndarray:
        return np.sort(np.array([run.score for run in self.counted], float))

    @property
    def mean(self) -> float | None:
        return self.mean_of(lambda run: run.score)

    @cached_property
    def iqm(self) -> float | None:
        return float(iqm(self.scores)) if self.counted else None

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The 95% percentile bootstrap interval of the interquartile mean."""
        if len(self.scores) < 2:
            return None
        result = stats.bootstrap((self.scores,), iqm, n_resamples=RESAMPLES, method="percentile", rng=0)
        return float(result.confidence_interval.low), float(result.confidence_interval.high)

    def mean_of(self, measure: Callable[[Result], float | None]) -> float | None:
        values = [value for value in map(measure, self.counted) if value is not None]
        return fmean(values) if values else None


def group(runs: list[Result]) -> list[Group]:
    """One env's runs as labelled groups, the highest interquartile mean first.

    Groups without held-out scores come after the others, since theirs are optimistic.
    """
    groups: list[Group] = []
    for alike in split(runs, lambda run: _fingerprint(run, INCIDENTAL)):
        exact = split(alike, _fingerprint)
        seeds = [seed for part in exact for seed in {run.seed for run in part}]
        groups += map(Group, exact if len(set(seeds)) < len(seeds) else [alike])
    _label(groups)
    return sorted(groups, key=lambda each: (each.iqm is None, not each.by_test, -(each.iqm or 0), each.label))


def split(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def _differing(groups: list[Group]) -> list[str]:
    keys = dict.fromkeys(key for group in groups for key in _compared(group.settings))

    told_apart = len({_fingerprint(group.runs[0], INCIDENTAL) for group in groups}) == len(groups)

    def is_mixed(key: str) -> bool:
        """Only an incidental key can vary within a group, and then no label could give its value."""
        values = ({_values(run.settings, [key]) for run in group.runs} for group in groups)
        return told_apart and key.startswith(INCIDENTAL) and any(len(each) > 1 for each in values)

    return [key for key in keys if len(_split_by(groups, [key])) > 1 and not is_mixed(key)]


def _label(groups: list[Group]) -> None:
    choices = _telling(groups, CHOICES[:1], CHOICES[1:])
    keys = list(dict.fromkeys(key for part in _split_by(groups, choices) for key in _differing(part)))
    named = choices + keys if len(keys) <= LONGEST_LABEL else _telling(groups, choices, keys)
    for group in groups:
        present = [key for key in choices + keys if key in group.settings]
        group.varied = {_short(key): group.settings[key] for key in present}
        words = [f"{_short(key)}={typed(group.settings[key])}" for key in present if key in named]
        more = len(present) - len(words)
        group.label = one_line(" ".join(words)) + (f" (+{more} more)" if more else "")


def _telling(groups: list[Group], named: list[str], keys: list[str]) -> list[str]:
    """`named`, and those of `keys` that tell further groups apart."""
    for key in keys:
        if len(_split_by(groups, [*named, key])) > len(_split_by(groups, named)):
            named = [*named, key]
    return named


def typed(value: Any) -> str:
    """As in an override."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def _short(key: str) -> str:
    return key.removesuffix(".name") if key in CHOICES else key


def _split_by(groups: list[Group], keys: list[str]) -> list[list[Group]]:
    return split(groups, lambda group: _values(group.settings, keys))


def _values(settings: dict[str, Any], keys: Iterable[str]) -> str:
    """A text that is the same wherever these keys mean the same."""
    values = {key: settings.get(key, ...) for key in keys}
    for key, value in values.items():
        if key in SAME_IF_EMPTY and not value:
            values[key] = None
        elif isinstance(value, float) and value.is_integer():
            values[key] = int(value)
    return repr(values)


def _compared(settings: dict[str, Any]) -> list[str]:
    idle = ["seed", "code_paths", "env.folder"]
    if settings.get("train.target_return") is None:
        idle.append("eval.target_episodes")
    return [
        key
        for key, value in settings.items()
        if key not in idle and not key.startswith("tracker.") and value != {}
    ]


def _fingerprint(run: Result, ignored: tuple[str, ...] = ()) -> str:
    keys = sorted(key for key in _compared(run.settings) if not key.startswith(ignored))
    return _values(run.settings, keys)
