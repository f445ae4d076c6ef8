"""A search's space and its sampler, from Hydra's overrides and settings to Optuna's objects."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, RangeSweep, Transformer
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from numpy.random import SeedSequence
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler

from rltrain.base.errors import ConfigError
from rltrain.config.keys import parse_override
from rltrain.sweeps.overrides import check_size, is_swept


def distributions(overrides: Sequence[str]) -> dict[str, Any]:
    return {each.partition("=")[0]: _distribution(each) for each in overrides if is_swept(each)}


def filled(overrides: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """The overrides of the trial that has these values."""
    parts = [override.partition("=") for override in overrides]
    return [f"{key}{equals}{values.get(key, value)}" for key, equals, value in parts]


def extremes(overrides: Sequence[str]) -> list[list[str]]:
    """The overrides of a few trials, which between them have every choice and both ends of every range."""
    columns = {
        key: each.choices if isinstance(each, CategoricalDistribution) else (each.low, each.high)
        for key, each in distributions(overrides).items()
    }
    return [
        filled(overrides, {key: column[min(row, len(column) - 1)] for key, column in columns.items()})
        for row in range(max(map(len, columns.values())))
    ]


def sampler(settings: Mapping[str, Any], number: int = 0) -> BaseSampler:
    """For the trial with this number, so that its values do not depend on where the search was cut."""
    given = {key.replace("n_ehvi", "n_ei"): value for key, value in settings.items() if value is not None}
    given["_target_"] = given["_target_"].replace("MOTPE", "TPE")  # the same, for one objective
    if type(given.get("seed")) is int and given["seed"] >= 0:
        given["seed"] = int(SeedSequence([given["seed"], number]).generate_state(1)[0])
    try:
        with warnings.catch_warnings(action="ignore"):  # of settings that Optuna has deprecated
            return instantiate(given, _convert_="all")
    except InstantiationException as error:
        raise ConfigError(f"Cannot make hydra.sweeper.sampler: {error.__cause__}") from None


def _distribution(override: str) -> BaseDistribution:
    parsed = parse_override(override)
    sweep: Any = parsed.value()
    try:
        if isinstance(sweep, IntervalSweep):
            return _numbers(sweep.start, sweep.end, log="log" in sweep.tags)
        if isinstance(sweep, RangeSweep) and not sweep.shuffle:
            return _numbers(sweep.start, sweep.stop, step=sweep.step)
    except ValueError as error:
        raise ConfigError(f"Cannot search {override}: {error}") from None
    check_size([override])
    choices: list[Any] = list(parsed.sweep_iterator(Transformer.encode))
    # In a fixed order, since a study refuses choices that differ from one trial to the next.
    return CategoricalDistribution(sorted(choices, key=str) if sweep.shuffle else choices)


def _numbers(low: Any, high: Any, **options: Any) -> BaseDistribution:
    whole = all(isinstance(number, int) for number in (low, high, options.get("step", 1)))
    with warnings.catch_warnings(action="ignore"):  # that the last step falls short of `high`
        return (IntDistribution if whole else FloatDistribution)(low, high, **options)
