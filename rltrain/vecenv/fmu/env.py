"""An FMU as a Gymnasium env: `env=./model.fmu`."""

import math
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.loading import is_function, locate
from rltrain.base.shell import command_line
from rltrain.config.keys import flatten_keys
from rltrain.vecenv.fmu.model import FmuModel, Variables, unknown_name

SETTINGS = ("step", "length", "actions", "observe", "reward")  # any other kwarg is a parameter


class FmuEnv(gym.Env):
    """A dotted name may arrive as nested mappings, since that is what the command line makes of it."""

    def __init__(
        self, file: str, /, render_mode: str | None = None, may_end: bool = False, **kwargs: Any
    ) -> None:
        self.model = model = FmuModel(Path(file))
        if lacking := [f"env.kwargs.{name}" for name in SETTINGS if kwargs.get(name) is None]:
            check = command_line(["rltrain", "check", f"env={file}"])
            raise ConfigError(f"An FMU needs {', '.join(lacking)}. For a command to start from, run: {check}")
        step, length, actions, observe, reward = (kwargs.pop(name) for name in SETTINGS)
        self.seconds, self.steps = step, _count_steps(step, length)
        self.bounds, self.observed = _bounds(model, actions), _observed(model, observe)
        self.outputs, self.may_end = model.names("output"), may_end
        if not (isinstance(reward, str) and is_function(reward) and callable(function := locate(reward))):
            raise ConfigError(f"env.kwargs.reward must name a function, as in ./reward.py:reward: {reward}.")
        self.reward = function
        self.parameters: dict[str, Any] = {}
        self.set_parameters(kwargs)

        inputs = [name for name in self.bounds for _ in self._elements(name)]
        low, high = np.array([self.bounds[name] for name in inputs], float).T
        self.action_names = [each for name in self.bounds for each in self._elements(name)]
        self.observation_names = [each for name in self.observed for each in self._elements(name)]
        units = {"time": "s"} | {name: declared(each, "unit") for name, each in model.variables.items()}
        self.variable_units = {
            each: units[name]
            for name in (*self.bounds, *self.observed)
            for each in self._elements(name)
            if units[name]
        }
        self.action_space = gym.spaces.Box(low, high, dtype=np.float64)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.observation_names),), np.float64)

    def set_parameters(self, kwargs: dict[str, Any]) -> None:
        """From the next episode on. Under `parameters`, one may have the name of a setting."""
        settable = self.model.settable()
        for key, value in flatten_keys(kwargs).items():
            name = key if key in settable and key not in SETTINGS else key.removeprefix("parameters.")
            if key in SETTINGS or name not in settable:
                raise unknown_name("env.kwargs or env.vary", name, "parameter or start value", settable)
            _check_value(self.model.variables[name], value)
            self.parameters[name] = value

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.taken = 0
        self.model.start(self.parameters)
        return self._observe(self._read())

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        numbers, inputs = iter(np.ravel(action).tolist()), dict[str, Any]()
        for name in self.bounds:
            shape = self.model.variables[name].shape
            inputs[name] = (
                np.fromiter(numbers, float, math.prod(shape)).reshape(shape) if shape else next(numbers)
            )
        has_ended = self.model.advance(inputs, self.time, self.seconds, self.may_end)
        self.taken += 1
        values = self._read()
        obs, info = self._observe(values)
        return obs, self.reward(values), has_ended, self.taken >= self.steps, info

    def close(self) -> None:
        self.model.close()

    @property
    def time(self) -> float:
        return float(self.model.start_time + self.taken * self.seconds)

    def _read(self) -> Variables:
        values = self.model.read()
        values.setdefault("time", self.time)
        return values

    def _observe(self, values: Variables) -> tuple[Any, dict[str, Any]]:
        info: dict[str, Any] = {}
        for name in (*self.outputs, *self.observed):
            value = values[name]
            info |= (
                dict(zip(self._elements(name), value.flat, strict=True)) if np.ndim(value) else {name: value}
            )
        for name, value in info.items():
            if not math.isfinite(value):
                raise RunError(f"{name} of {self.model.name} is {value} at {self.time:g} s")
        return np.array([info[name] for name in self.observation_names], float), info

    def _elements(self, name: str) -> list[str]:
        """An array's are counted from 0, row by row."""
        shape = getattr(self.model.variables.get(name), "shape", None)
        return [f"{name}[{index}]" for index in range(math.prod(shape))] if shape else [name]


def declared(variable: Any, attribute: str) -> str | None:
    """Its unit, `min` or `max`, which may come from its type."""
    return getattr(variable, attribute) or getattr(variable.declaredType, attribute, None)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _count_steps(step: Any, length: Any) -> int:
    for name, value in (("step", step), ("length", length)):
        if not (_is_number(value) and value > 0):
            raise ConfigError(f"env.kwargs.{name} must be a number of seconds above 0, not {value}.")
    if length < step:
        raise ConfigError(f"env.kwargs.length={length} is shorter than one step of {step} s.")
    return math.floor(length / step + 1e-6)


def _bounds(model: FmuModel, actions: Any) -> dict[str, Any]:
    if not (isinstance(actions, dict) and actions):
        raise ConfigError("env.kwargs.actions must give each input's bounds, as in {valve:[0,1]}.")
    bounds, inputs = flatten_keys(actions), model.names("input")
    for name, pair in bounds.items():
        if name not in inputs:
            raise unknown_name("env.kwargs.actions", name, "input", inputs)
        if not (
            isinstance(pair, list) and len(pair) == 2 and all(map(_is_number, pair)) and pair[0] < pair[1]
        ):
            raise ConfigError(f"env.kwargs.actions.{name} must be two numbers, the lower first, not {pair}.")
        for bound in pair:
            _check_value(model.variables[name], bound)
    return bounds


def _observed(model: FmuModel, observe: Any) -> list[str]:
    names, valid = observe if isinstance(observe, list) else [observe], [*model.numbers, "time"]
    if not names:
        raise ConfigError("env.kwargs.observe must name at least one variable.")
    for name in names:
        if name not in valid:
            raise unknown_name("env.kwargs.observe", name, "variable", valid)
    return names


def _check_value(variable: Any, value: Any) -> None:
    """An FMU need not check what it is given."""
    if variable.type == "String" and isinstance(value, str):
        return
    elements = np.ravel(np.array(value, object))
    fits = np.shape(value) in ((), variable.shape) and all(map(_is_number, elements))
    is_whole = not variable.type.startswith(("Real", "Float"))
    if not fits or variable.type == "String" or (is_whole and any(elements % 1)):
        shape = f" array of shape {variable.shape}" if variable.shape else ""
        raise ConfigError(f"{variable.name} is the FMU's {variable.type}{shape}, and cannot be {value!r}.")
    low, high = float(declared(variable, "min") or "-inf"), float(declared(variable, "max") or "inf")
    if variable.type == "Boolean":
        low, high = 0, 1
    if not all(low <= element <= high for element in elements):
        raise ConfigError(f"The FMU allows {variable.name} from {low:g} to {high:g}, and not {value}.")
