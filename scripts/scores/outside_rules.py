"""The rules that engineers use on the outside simulators. One object plays one episode.

The defaults are the best that `scoreboard_outside.py --tune` has found. It starts from them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from outside_envs import LARGEST_ORDER
from scipy.stats import poisson


@dataclass
class JacketPI:
    """In velocity form, which cannot wind up. It heats to use up reactant, and less as the tank warms."""

    gain: float = 125.5
    integral: float = 247.4
    damping: float = 2.541
    start: float = 295.6

    def __post_init__(self) -> None:
        self.jacket, self.error = self.start, 0.0
        self.temperature: float | None = None

    def __call__(self, obs: Any) -> Any:
        concentration, temperature, setpoint = obs[:3]
        error = concentration - setpoint
        rise = 0 if self.temperature is None else temperature - self.temperature
        move = self.gain * (error - self.error) + self.integral * error - self.damping * rise
        self.jacket, self.error, self.temperature = np.clip(self.jacket + move, 295, 302), error, temperature
        return np.array([self.jacket])


@dataclass
class CautiousJacketPI(JacketPI):
    """For a plant that may run away."""

    gain: float = 65.94
    integral: float = 19.76
    damping: float = 1.912
    start: float = 295.7


@dataclass
class PumpsPI:
    """The first pump fills the fourth tank, and the second the third. A saturated loop stops integrating."""

    gain: float = 189.4
    integral: float = 56.14
    start: float = 6.704

    def __post_init__(self) -> None:
        self.bias = np.full(2, float(self.start))

    def __call__(self, obs: Any) -> Any:
        errors = obs[[5, 4]] - obs[[3, 2]]
        wanted = self.bias + self.gain * errors
        voltages = np.clip(wanted, 0.1, 10)
        self.bias += np.where(voltages == wanted, self.integral * errors, 0)
        return voltages


@dataclass
class CurrentPI:
    """With the back EMF and the resistance's drop fed forward. All readings are shares of their limits."""

    gain: float = 0.6375
    integral: float = 0

    def __post_init__(self) -> None:
        self.bias = 0.0

    def __call__(self, obs: Any) -> Any:
        (speed, _, current, _, _), (reference,) = obs
        error = reference - current
        self.bias += self.integral * error
        steady = (0.165 * 400 * speed + 0.016 * 210 * reference) / 60
        return np.clip([steady + self.bias + self.gain * error], -1, 1)


@dataclass
class FieldOrientedPI:
    """A PI for each current in the rotor's frame, with the back EMF and the coupling fed forward."""

    gain_d: float = 10.94
    gain_q: float = 25.64
    integral: float = 0.09891

    def __post_init__(self) -> None:
        self.bias = np.zeros(2)

    def __call__(self, obs: Any) -> Any:
        state, references = obs
        speed, (d, q), angle = state[0], state[5:7], np.pi * state[12]
        errors = references - (d, q)
        steady = speed * np.array([-4.02 * q, 0.553 + 1.24 * d])
        wanted = steady + self.bias + errors * (self.gain_d, self.gain_q)
        size = np.hypot(*wanted)
        if size < 1:
            self.bias += self.integral * errors
        voltage_d, voltage_q = wanted / max(size, 1)
        phases = angle - 2 * np.pi / 3 * np.arange(3)
        return voltage_d * np.cos(phases) - voltage_q * np.sin(phases)


@dataclass
class FlowPI:
    """In velocity form, on the logarithm of the liquid's flow. The gas flows steadily."""

    gain: float = 0.05252
    integral: float = 4.992
    start: float = 91.66
    gas: float = 72.96

    def __post_init__(self) -> None:
        self.liquid, self.error = self.start, 0.0

    def __call__(self, obs: Any) -> Any:
        error = obs[10] - obs[8]
        move = self.gain * (error - self.error) + self.integral * error
        self.liquid, self.error = np.clip(self.liquid * np.exp(move), 5, 500), error
        return np.array([self.liquid, self.gas])


@dataclass
class CriticalFractile:
    """The newsvendor's quantile. This env charges an unsold item its cost times the size of the order."""

    caution: float = 0.6411
    extra: float = -0.4818
    order: float | None = None  # the same all episode

    def __call__(self, obs: Any) -> Any:
        if self.order is None:
            price, cost, holding, penalty, demand = obs[:5]
            too_few, too_many = price + penalty, self.caution * cost * demand + holding
            self.order = max(poisson.ppf(too_few / (too_few + too_many), demand) + self.extra, 0)
        return np.array([self.order], np.float32)


@dataclass
class BaseStock:
    """Each stage orders up to a level, counting what it and the stages below it hold or await."""

    retailer: float = 88.86
    distributor: float = 198.3
    factory: float = 1.258  # what is in stock at the start lasts the episode

    def __call__(self, obs: Any) -> Any:
        stock, past_orders = obs[:3], obs[3:].reshape(-1, 3)
        awaited = [past_orders[-days:, stage].sum() for stage, days in enumerate((3, 5, 10))]
        wanted = np.array([self.retailer, self.distributor, self.factory]) - np.cumsum(stock + awaited)
        available = np.minimum((100, 90, 80), (stock[1], stock[2], np.inf))
        return np.minimum(wanted, available).clip(min=0).round().astype(np.int16)


@dataclass
class OrderUpTo:
    """Each level is the newsvendor's: the least that covers a day's demand with a chance of 3 / (3 + 1.2)."""

    levels: tuple[int, ...] = (2, 3, 4, 5, 7)

    def __call__(self, obs: Any) -> Any:
        return np.clip(self.levels - obs.astype(int), 0, LARGEST_ORDER)


class BestFit:
    """An action is a bin's level, so the highest one allowed is the fullest bin with room."""

    def __call__(self, obs: Any) -> Any:
        return max(level for level, is_allowed in enumerate(obs["action_mask"]) if is_allowed)


class BasicStrategy:
    """For a game with no doubling or splitting. 1 takes a card."""

    def __call__(self, obs: Any) -> Any:
        total, dealer, is_soft = obs
        if is_soft:
            enough = 19 if dealer in (1, 9, 10) else 18
        else:
            enough = {2: 13, 3: 13, 4: 12, 5: 12, 6: 12}.get(dealer, 17)
        return int(total < enough)
