"""A shop that reorders five products each day, into one storeroom."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rltrain.base.spec import Array

# An entry for each product.
DEMAND = np.array([12.0, 8.0, 6.0, 4.0, 3.0])  # items on an average day
CASE = np.array([6, 4, 4, 3, 2])  # items in a case
LEAD_TIME = np.array([1, 2, 2, 3, 3])  # days
MARGIN = np.array([1.0, 1.5, 2.0, 3.0, 4.0])  # lost with each item that a customer does not find
VOLUME = np.array([1.0, 1.0, 2.0, 2.0, 3.0])

WEEK = np.array([0.6, 0.6, 0.7, 0.9, 1.4, 1.9, 0.9])  # demand from Monday to Sunday
MOST_CASES = 7


class Stock(gym.Env):
    """Each day: order, take the deliveries that are due, sell. The reward is minus the day's costs.

    Deliveries that do not fit are cut back in proportion, and what is sent back costs `return_fee` a unit
    of volume. Demand that is not met is lost.
    """

    def __init__(
        self, capacity: float = 160, holding_cost: float = 0.05, order_fee: float = 1, return_fee: float = 0.5
    ) -> None:
        self.capacity, self.holding_cost = capacity, holding_cost
        self.order_fee, self.return_fee = order_fee, return_fee
        self.action_space = spaces.MultiDiscrete([MOST_CASES + 1] * len(DEMAND))
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, capacity, DEMAND.shape),
            due=spaces.Box(
                0, MOST_CASES * CASE.max(), (len(DEMAND), int(LEAD_TIME.max()))
            ),  # today, and later
            weekday=spaces.Discrete(7),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self.stock = np.floor(2 * DEMAND * min(1, self.capacity / (2 * DEMAND @ VOLUME)))
        self.due = np.zeros((len(DEMAND), LEAD_TIME.max()))
        self.weekday = int(self.np_random.integers(7))
        return self._observe(), {}

    def step(self, cases: Array) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        delivered, self.due = self.due[:, 0], np.column_stack([self.due[:, 1:], np.zeros(len(DEMAND))])
        self.due[np.arange(len(DEMAND)), LEAD_TIME - 1] += cases * CASE
        room, volume = self.capacity - self.stock @ VOLUME, delivered @ VOLUME
        accepted = delivered if volume <= room else np.floor(delivered * room / volume)

        demand = self.np_random.poisson(DEMAND * WEEK[self.weekday])
        sold = np.minimum(demand, self.stock + accepted)
        self.stock += accepted - sold
        self.weekday = (self.weekday + 1) % 7
        costs = {
            "lost_sales": (demand - sold) @ MARGIN,
            "holding": self.holding_cost * self.stock @ VOLUME,
            "orders": self.order_fee * np.count_nonzero(cases),
            "returns": self.return_fee * (delivered - accepted) @ VOLUME,
        }
        return self._observe(), -float(sum(costs.values())), False, False, costs

    def _observe(self) -> dict[str, Any]:
        return {
            "stock": self.stock.astype(np.float32),
            "due": self.due.astype(np.float32),
            "weekday": self.weekday,
        }
