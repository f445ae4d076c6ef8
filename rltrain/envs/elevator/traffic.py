"""Who arrives when: the shipped traffic, a building's own, and the passengers drawn from either."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from rltrain.base.errors import ConfigError, nearest

from .options import HOURS, check_keys
from .state import HEAVIEST, LIGHTEST, STEPS_PER_HOUR
from .tables import hourly, read_yaml

TrafficOption = str | PathLike[str] | Mapping[str, Any]
Passenger = tuple[int, int, int, float]  # step, origin, destination, mass

MAX_ARRIVALS = 100_000  # an hour; beyond any building, so a typing mistake
KEYS = ("name", "arrivals", "percent_from_lobby", "percent_to_lobby")

# Summarised from MetaGym's LiftSim data.
# fmt: off
DAY = {
    "arrivals": [59, 19, 9, 12, 36, 208, 459, 809, 983, 562, 629, 1338,
                 1527, 1036, 488, 366, 349, 540, 1047, 1152, 751, 532, 254, 104],
    "percent_from_lobby": [0, 15, 36, 50, 62, 75, 71, 62, 70, 68, 10, 32,
                           54, 61, 55, 41, 36, 10, 6, 22, 36, 27, 19, 9],
    "percent_to_lobby": [86, 64, 38, 24, 13, 1, 1, 10, 6, 6, 73, 54,
                         25, 14, 20, 42, 48, 74, 79, 65, 48, 59, 68, 76],
}
# fmt: on
UNIFORM = {"arrivals": 0.08 * 3600}


@dataclass(frozen=True)
class Traffic:
    """By hour of the day: people who arrive, and the shares of them that start and end in the lobby."""

    arrivals: np.ndarray
    from_lobby: np.ndarray
    to_lobby: np.ndarray
    uniform_mass: bool


def read_traffic(traffic: TrafficOption, floors: int) -> Traffic:
    if isinstance(traffic, Mapping):
        return from_table("traffic", traffic, floors)
    if not isinstance(traffic, str | PathLike):
        raise ConfigError(f"traffic must be uniform, day, a YAML file or a mapping, not {traffic!r}.")
    if traffic == "uniform":
        return from_table("traffic", UNIFORM, floors, uniform_mass=True)
    if traffic == "day":
        return from_table("traffic", DAY, floors)
    return from_table(str(traffic), read_file(Path(traffic).expanduser()), floors)


def read_file(path: Path) -> Mapping[Any, Any]:
    if not path.exists():
        match = nearest(str(path), ("uniform", "day"))
        hint = f" Did you mean {match}?" if match else ""
        raise ConfigError(f"traffic must be uniform, day or a YAML file, and there is no file {path}.{hint}")
    table = read_yaml(path) or {}
    if not isinstance(table, Mapping):
        raise ConfigError(f"{path} must hold a mapping with the keys {', '.join(KEYS)}.")
    return table


def from_table(source: str, table: Mapping[Any, Any], floors: int, uniform_mass: bool = False) -> Traffic:
    for key in ("floors", "cars", "start_hour", "weights"):
        if key in table:
            raise ConfigError(f"{source}: {key} is not part of the traffic. Set it as env.kwargs.{key}.")
    check_keys(source, table, KEYS)
    if "arrivals" not in table:
        raise ConfigError(f"{source} needs arrivals: people an hour, one number or {HOURS}.")
    if ("percent_from_lobby" in table) != ("percent_to_lobby" in table):
        raise ConfigError(f"{source} needs both percent_from_lobby and percent_to_lobby, or neither.")
    arrivals = hourly(f"{source}: arrivals", table["arrivals"], MAX_ARRIVALS)
    # By default the lobby is a floor like any other.
    typed = {key: table.get(key, f"{100 / floors}%") for key in KEYS[2:]}
    from_lobby, to_lobby = (hourly(f"{source}: {key}", value, 100, "%") for key, value in typed.items())
    if 0 < max(*from_lobby, *to_lobby) <= 1 and "%" not in str(typed):
        raise ConfigError(
            f"{source}: the lobby's percentages look like fractions. "
            "Write 45 for 45%, or add the % sign if they really are this small."
        )
    for hour, total in enumerate(from_lobby + to_lobby):
        if total > 100 + 1e-9:
            raise ConfigError(
                f"{source}: the lobby's percentages add up to {total:g} at hour {hour}, over 100."
            )
    return Traffic(arrivals, from_lobby / 100, to_lobby / 100, uniform_mass)


class Arrivals:
    """An endless stream of passengers, drawn half an hour at a time from a generator of its own."""

    BLOCK = STEPS_PER_HOUR // 2

    def __init__(self, traffic: Traffic, floors: int, start_hour: float, seed: int) -> None:
        self.traffic = traffic
        self.floors = floors
        self.start = round(start_hour * STEPS_PER_HOUR)
        self.rng = np.random.default_rng(seed)
        self.coming: list[Passenger] = []  # latest first

    def at(self, step: int) -> list[Passenger]:
        """Those who arrive in `step`. Ask for every step, in order."""
        if step % self.BLOCK == 0:
            self.coming = self.draw(step)[::-1]
        due = []
        while self.coming and self.coming[-1][0] == step:
            due.append(self.coming.pop())
        return due

    def hour(self, step: Any) -> Any:
        return (self.start + step) // STEPS_PER_HOUR % HOURS

    def draw(self, first: int) -> list[Passenger]:
        rng, traffic, upper = self.rng, self.traffic, self.floors - 1
        steps = np.arange(first, first + self.BLOCK)
        steps = np.repeat(steps, rng.poisson(traffic.arrivals[self.hour(steps)] / STEPS_PER_HOUR))
        count, hours = len(steps), self.hour(steps)

        origin = rng.integers(1, self.floors, size=count)
        destination = 1 + (origin + rng.integers(max(upper - 1, 1), size=count)) % upper
        from_lobby, to_lobby = traffic.from_lobby[hours], traffic.to_lobby[hours]
        if upper == 1:  # no trip avoids the lobby, so the rest go half each way
            from_lobby = (1 + from_lobby - to_lobby) / 2
            to_lobby = np.ones(count)
        kind = rng.random(count)
        origin[kind < from_lobby] = 0
        destination[(from_lobby <= kind) & (kind < from_lobby + to_lobby)] = 0

        if traffic.uniform_mass:
            mass = rng.uniform(LIGHTEST, HEAVIEST, count)
        else:
            mass = rng.normal(50, 10, count).clip(LIGHTEST, HEAVIEST)
        return list(zip(steps.tolist(), origin.tolist(), destination.tolist(), mass.tolist(), strict=True))
