"""The building as a Gymnasium env."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.base.errors import ConfigError

from .core import advance, observe
from .layout import clear_action, row_size
from .options import HOURS, hour_of_day, read_weights, whole_number
from .render import draw
from .state import Building
from .traffic import Arrivals, TrafficOption, read_traffic

REWARD_SCALE = 1e-4
STATISTICS = ("arrived", "delivered", "gave_up", "mean_wait", "p95_wait", "person_seconds", "energy")


class Elevator(gym.Env[np.ndarray, np.ndarray]):
    """A team of cars, one row of the observation and one action each. The building never terminates."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    path_kwargs = {"traffic": ("uniform", "day")}  # noqa: RUF012

    def __init__(
        self,
        floors: int = 10,
        cars: int = 4,
        traffic: TrafficOption = "uniform",
        start_hour: float | str | None = None,
        weights: str | Mapping[str, float] = "default",
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ConfigError(f"The elevator renders only as rgb_array, not {render_mode!r}.")
        self.render_mode = render_mode
        self.floors = whole_number("floors", floors, 2, 200)
        self.cars = whole_number("cars", cars, 1, 64)
        self.traffic = read_traffic(traffic, self.floors)
        self.start_hour = None if start_hour is None else hour_of_day("start_hour", start_hour)
        self.weights = read_weights(weights)

        self._obs_shape = (self.cars, row_size(self.floors, self.cars))
        self.observation_space = gym.spaces.Box(-1, 1, self._obs_shape, np.float32)
        self.action_space = gym.spaces.MultiDiscrete([clear_action(self.floors) + 2] * self.cars)
        self.building = Building(self.floors, self.cars)
        self._arrivals: Arrivals | None = None
        self._step = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        hour = int(self.np_random.integers(HOURS)) if self.start_hour is None else self.start_hour
        self._arrivals = Arrivals(self.traffic, self.floors, hour, int(self.np_random.integers(2**63)))
        self._step = 0
        self.building = building = Building(self.floors, self.cars)
        obs = np.zeros(self._obs_shape, np.float32)
        observe(building.cars, building.stops, building.queues, obs)
        return obs, dict(zip(STATISTICS, (0, 0, 0, 0.0, 0.0, 0.0, 0.0), strict=True))

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._arrivals is None:
            raise gym.error.ResetNeeded("Call reset before step.")
        building, weights = self.building, self.weights
        actions = as_actions(action, self.cars)
        for passenger in self._arrivals.at(self._step):
            building.admit(*passenger)
        obs = np.zeros(self._obs_shape, np.float32)
        time, energy, gave_up, statistics = advance(
            building.cars, building.stops, building.queues, building.people, building.tally, actions, obs
        )
        self._step += 1
        cost = weights.time * time + weights.energy * energy + weights.gave_up * gave_up
        return obs, -REWARD_SCALE * cost, False, False, dict(zip(STATISTICS, statistics, strict=True))

    def render(self) -> Any:
        return draw(self.building) if self.render_mode else None


def as_actions(action: Any, cars: int) -> np.ndarray:
    actions = np.ascontiguousarray(action, np.int64)
    if actions.shape != (cars,):
        raise ValueError(f"Expected one action for each of {cars} cars, but got shape {actions.shape}.")
    return actions
