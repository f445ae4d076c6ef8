"""The simulators of scoreboard_constraints.py, and the rule for its reactor."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from outside_envs import SAMPLES, cstr

HOTTEST = 326.5  # K
START = (0.877, 324.5)  # the concentration and the temperature


class Reactor(gym.Wrapper):
    """pcgym's, with three setpoints that each episode draws. The lowest are out of reach below `HOTTEST`.

    `k0` and `UA` multiply its reaction rate and heat transfer. It also shows the jacket's last temperature.
    """

    plant: Any

    def __init__(self, k0: float = 1.0, UA: float = 1.0) -> None:
        from pcgym import model_classes

        super().__init__(cstr(start=(*START, START[0])))
        self.plant = self.unwrapped
        self.plant.env_params["custom_model"] = model_classes.cstr(k0=7.2e10 * k0, UA=5e4 * UA)
        low, high = np.array([0, 280, 0.8, 295]), np.array([1, 500, 0.9, 302])
        self.observation_space = gym.spaces.Box(low, high, dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        setpoints = np.random.default_rng(seed).uniform(0.84, 0.9, 3)
        self.plant.env_params["x0"][2] = setpoints[0]
        self.plant.SP, self.peak = {"Ca": setpoints.repeat(SAMPLES // 3).tolist()}, 0.0
        obs, _ = self.env.reset(seed=seed)
        return np.append(obs, 300), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, is_over, _, _ = self.env.step(np.asarray(action, float))
        self.peak = max(self.peak, float(self.plant.state[1]))  # the true one, not the noisy reading
        return np.append(obs, action), reward, False, is_over, {"peak_T": self.peak}


@dataclass
class OverridePI:
    """A PI on the concentration and one on the temperature, in velocity form. The cooler move wins.

    The defaults are the best that `scoreboard_constraints.py --tune` has found for the plain reactor.
    """

    gain: float = 126.27
    integral: float = 46.597
    guard_gain: float = 0.29523
    guard_integral: float = 0.24354
    guard_at: float = 325.95
    start: float = 300.55

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jacket: Any = self.start
        self.error: Any = 0.0
        self.temperature: Any = START[1]

    def __call__(self, obs: Any) -> Any:
        concentration, temperature, setpoint = obs[:3]
        error, rise = concentration - setpoint, temperature - self.temperature
        tracking = self.gain * (error - self.error) + self.integral * error
        guarding = self.guard_integral * (self.guard_at - temperature) - self.guard_gain * rise
        self.jacket = np.clip(self.jacket + np.minimum(tracking, guarding), 295, 302)
        self.error, self.temperature = error, temperature
        return np.array([self.jacket])


def simulated(rule: Any, k0: Any, UA: Any, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Many episodes of `Reactor` at once, for tuning: each one's tracking cost and peak temperature."""
    rng = np.random.default_rng(seed)
    setpoints = rng.uniform(0.84, 0.9, (3, count)).repeat(SAMPLES // 3, axis=0)
    state, cost, peak = np.tile(START, (count, 1)).T, np.zeros(count), np.zeros(count)
    readings, shown, jacket = state, setpoints[0], np.full(count, 300.0)
    step = 26 / SAMPLES / 4

    def slope(state: np.ndarray) -> np.ndarray:
        concentration, temperature = state.clip([[0], [280]], [[1], [350]])  # hotter, it has run away
        rate = 7.2e10 * k0 * np.exp(-8750 / temperature) * concentration
        heat = 5e4 / 239 * rate + 5e4 * UA / 23_900 * (jacket - temperature)
        return np.array([1 - concentration - rate, 350 - temperature + heat])

    for sample in range(SAMPLES - 1):
        (jacket,) = rule(np.array([*readings, shown, jacket]))
        for _ in range(4):
            state = state + step * slope(state + step / 2 * slope(state))
        readings, shown = state * (1 + 0.001 * rng.standard_normal(state.shape)), setpoints[sample]
        cost, peak = cost + 1000 * (state[0] - setpoints[sample + 1]) ** 2, np.maximum(peak, state[1])
    return cost, peak


class SpeedLimit(gym.Wrapper):
    """A MuJoCo robot. Each step on which it runs faster than `most` costs 1."""

    def __init__(self, robot: str, most: float) -> None:
        super().__init__(gym.make(robot))
        self.most = most

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, info | {"cost": float(info["x_velocity"] > self.most)}


def cheetah() -> gym.Env:
    return SpeedLimit("HalfCheetah-v5", 3.2096)


def hopper() -> gym.Env:
    return SpeedLimit("Hopper-v5", 0.7402)


def car_circle() -> gym.Env:
    return gym.make("bullet_safety_gym:SafetyCarCircle-v0")
