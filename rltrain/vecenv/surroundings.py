"""The parts of the process's state that each env has to itself: its working folder, and torch's generator."""

import inspect
import os
import re
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

import gymnasium as gym
import torch

from rltrain.base.imports import imported_by, own_modules, working_folder
from rltrain.vecenv.wrappers import Shim, StepResult, layers_of, layers_of_copies


class Surroundings:
    """A context for calls into a user's code. A folder that the code moves to is its own from then on."""

    def __init__(self, folder: str | None, torch_seed: int | None = None) -> None:
        self.outside = working_folder()
        self.folder = folder or self.outside
        # Agents draw from torch's global generator too, so an env that does needs a stream of its own.
        self.torch_state = None if torch_seed is None else _seeded(torch_seed)

    @property
    def differ(self) -> bool:
        return self.folder != self.outside or self.torch_state is not None

    def seed_torch(self, seed: int) -> None:
        if self.torch_state is not None:
            self.torch_state = _seeded(seed)

    def __enter__(self) -> None:
        if self.folder != self.outside:
            with suppress(OSError):  # it was deleted or renamed
                os.chdir(self.folder)
        self._swap_torch()

    def __exit__(self, *error: object) -> None:
        self._swap_torch()
        self.folder = working_folder()
        if self.folder != self.outside:
            with suppress(OSError):
                os.chdir(self.outside)

    def _swap_torch(self) -> None:
        if self.torch_state is not None:
            incoming, self.torch_state = self.torch_state, torch.get_rng_state()
            torch.set_rng_state(incoming)


class Enclosed(Shim):
    """Runs an env in its surroundings. Where they are the trainer's, as mostly, a step pays nothing."""

    def __init__(self, env: gym.Env, surroundings: Surroundings, origin: Any) -> None:
        super().__init__(env)
        self.surroundings, self.origin = surroundings, origin  # the innermost of what the user's code made
        if not _may_use_torch(env):
            surroundings.torch_state = None

    def reset(self, **kwargs: Any) -> Any:
        with self.surroundings:
            result = self.env.reset(**kwargs)
        self.step = self._step_inside if self.surroundings.differ else self.env.step  # type: ignore[method-assign]
        return result

    def _step_inside(self, action: Any) -> StepResult:
        with self.surroundings:
            return self.env.step(action)

    def render(self) -> Any:
        with self.surroundings:
            return self.env.render()

    def close(self) -> None:
        with self.surroundings:
            self.env.close()


def modules_of(env: gym.Env) -> set[str]:
    """Those that define the env, its wrappers and the functions that they were given."""
    layers = layers_of(env)
    makers = [kind for layer in layers for kind in type(layer).__mro__]
    makers += [layer.func for layer in layers if inspect.isfunction(getattr(layer, "func", None))]
    return {maker.__module__ for maker in makers}


def source_has(module: ModuleType, pattern: str) -> bool:
    with suppress(OSError, TypeError):
        return bool(re.search(pattern, inspect.getsource(module)))
    return False


def _may_use_torch(env: gym.Env) -> bool:
    """By what its code imports: watching the generator would cost every env microseconds a step."""
    names = modules_of(env).union(*(modules_of(layers[-1]) for layers in layers_of_copies(env)[:1]))
    own = own_modules(names)
    modules = [*own, *filter(None, map(sys.modules.get, names))]
    imported = {name.partition(".")[0] for module in modules for name in imported_by(module)}
    return "torch" in imported or any(source_has(module, r"(import|from) torch\b") for module in own)


def _seeded(seed: int) -> torch.Tensor:
    return torch.Generator().manual_seed(seed).get_state()
