"""Simulators from other packages, set up as their users would. Each imports its package when it is made."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np

SAMPLES = 60  # of a pcgym episode
DEMAND, SHELF, LARGEST_ORDER = np.array([1.5, 2.5, 3.0, 4.0, 5.5]), 14, 8


def _schedule(*setpoints: float) -> list[float]:
    return np.repeat(setpoints, SAMPLES // len(setpoints)).tolist()


def _bounds(low: list[float], high: list[float]) -> dict[str, np.ndarray]:
    return {"low": np.array(low, float), "high": np.array(high, float)}


class Process(gym.Wrapper):
    """A plant of pcgym, in physical units. Its time limit comes as `terminated`."""

    env: Any

    def __init__(self, **settings: Any) -> None:
        import pcgym

        sensors = {"normalise_a": False, "normalise_o": False, "noise": True, "noise_percentage": 0.001}
        super().__init__(pcgym.make_env({"N": SAMPLES} | sensors | settings))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        first = self.env.reset(seed=seed)
        integrator = self.env.int_eng  # it would build the same model again at every step
        integrator.discretise_model = functools.cache(integrator.discretise_model)
        return first


def cstr(start: tuple[float, ...] = (0.8, 330, 0.8)) -> Process:
    """The concentration, the temperature and the setpoint come in, and the jacket's temperature goes out."""
    return Process(
        model="cstr",
        tsim=26,
        x0=np.array(start),
        SP={"Ca": _schedule(0.85, 0.9, 0.87)},
        r_scale={"Ca": 1000},
        o_space=_bounds([0.7, 300, 0.8], [1, 350, 0.9]),
        a_space=_bounds([295], [302]),
    )


def tanks() -> Process:
    """Four levels and the setpoints of the last two come in, and two pumps' voltages go out."""
    return Process(
        model="four_tank",
        tsim=1000,
        x0=np.array([0.141, 0.112, 0.072, 0.42, 0.5, 0.2]),
        SP={"h3": _schedule(0.5, 0.1), "h4": _schedule(0.2, 0.3)},
        r_scale={"h3": 100, "h4": 100},
        o_space=_bounds([0] * 6, [0.6] * 6),
        a_space=_bounds([0.1, 0.1], [10, 10]),
    )


def extraction() -> Process:
    """Five stages' concentrations and the last one's setpoint come in, and two flows go out."""
    return Process(
        model="multistage_extraction",
        tsim=60,
        x0=np.array([0.55, 0.3, 0.45, 0.25, 0.4, 0.2, 0.35, 0.15, 0.25, 0.1, 0.3]),
        SP={"X5": _schedule(0.3, 0.4, 0.3)},
        r_scale={"X5": 1000},
        o_space=_bounds([0] * 11, [1] * 11),
        a_space=_bounds([5, 10], [500, 1000]),
    )


class UncertainCstr(gym.Wrapper):
    """Each episode draws setpoints, and a reaction rate and heat transfer within 20%. Some plants run away.

    It also shows the jacket's last temperature, and reports its time limit as one.
    """

    def __init__(self) -> None:
        super().__init__(cstr(start=(0.877, 324.5, 0.877)))
        low, high = np.array([0, 280, 0.8, 295]), np.array([1, 500, 0.9, 302])
        self.observation_space = gym.spaces.Box(low, high, dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        from pcgym import model_classes

        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        plant: Any = self.unwrapped
        rate, transfer = self.np_random.uniform(0.8, 1.2, 2)
        setpoints = self.np_random.uniform(0.84, 0.9, 3)
        plant.env_params["custom_model"] = model_classes.cstr(k0=7.2e10 * rate, UA=5e4 * transfer)
        plant.env_params["x0"][2], plant.SP = setpoints[0], {"Ca": _schedule(*setpoints)}
        obs, _ = self.env.reset(seed=seed)
        return np.append(obs, 300), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, is_over, _, _ = self.env.step(action)
        return np.append(obs, action), reward, False, is_over, {}


def inventory() -> gym.Env:
    return gym.make("or_gymnasium:InvManagement-v1")


def newsvendor() -> gym.Env:
    return gym.make("or_gymnasium:Newsvendor-v0")


def packing() -> gym.Env:
    import or_gymnasium

    env = or_gymnasium.BinPackingEnv()
    env.mask = True  # its constructor drops its arguments
    env._build_obs_space()
    return env


def motor() -> gym.Env:
    """It has no time limit of its own. In a long episode, tripping at once would cost less than control."""
    return gym.make("gym_electric_motor:Cont-CC-PermExDc-v0", max_episode_steps=200, visualization=())


def three_phase_motor() -> gym.Env:
    return gym.make("gym_electric_motor:Cont-CC-PMSM-v0", max_episode_steps=200, visualization=())


class Shelves(gym.Env):
    """An order for each of five goods, every day. What does not fit is lost, and what stays costs."""

    observation_space = gym.spaces.Box(0, SHELF, DEMAND.shape)
    action_space = gym.spaces.MultiDiscrete(np.full(DEMAND.shape, LARGEST_ORDER + 1))
    DAYS, MARGIN, HOLDING = 40, 3.0, 1.2

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.days_left = self.DAYS
        self.stock = self.np_random.integers(SHELF + 1, size=DEMAND.shape)
        return self.stock.astype(np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        offered = np.minimum(self.stock + action, SHELF)
        self.stock = np.maximum(offered - self.np_random.poisson(DEMAND), 0)
        self.days_left -= 1
        profit = self.MARGIN * (offered - self.stock).sum() - self.HOLDING * self.stock.sum()
        return self.stock.astype(np.float32), float(profit), False, self.days_left == 0, {}


class MaskedShelves(Shelves):
    def action_masks(self) -> np.ndarray:
        """Only orders that fit."""
        return np.concatenate([np.arange(LARGEST_ORDER + 1) <= SHELF - held for held in self.stock])
