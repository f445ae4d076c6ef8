"""The parts of the process's state that each env has to itself: its working folder, and torch's generator."""

import inspect
import os
import sys
from contextlib import suppress
from typing import Any

import torch

from rltrain.base.imports import imported_by, own_modules, working_folder
from rltrain.vecenv.wrappers.layers import all_layers


class Surroundings:
    """A context for calls into a user's code. A folder that the code moves to is its own from then on."""

    def __init__(self, folder: str | None, torch_seed: int | None = None) -> None:
        self.outside = working_folder()
        self.folder = folder or self.outside
        # Agents draw from torch's global generator too, so an env that does needs a stream of its own.
        self.torch_state = None if torch_seed is None else _seeded(torch_seed)
        self.has_drawn = False  # from that stream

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
        if self.torch_state is not None:
            self.trainers_state = torch.get_rng_state()
            torch.set_rng_state(self.torch_state)

    def __exit__(self, *error: object) -> None:
        if self.torch_state is not None:
            before, self.torch_state = self.torch_state, torch.get_rng_state()
            self.has_drawn = self.has_drawn or not torch.equal(before, self.torch_state)
            torch.set_rng_state(self.trainers_state)
        self.folder = working_folder()
        if self.folder != self.outside:
            with suppress(OSError):
                os.chdir(self.outside)


def modules_of(env: Any) -> set[str]:
    """Those that define the env, its wrappers and the functions that they were given."""
    layers = all_layers(env)
    makers = [kind for layer in layers for kind in type(layer).__mro__]
    makers += [layer.func for layer in layers if inspect.isfunction(getattr(layer, "func", None))]
    return {maker.__module__ for maker in makers}


def holds_torch(env: Any) -> bool:
    """Whether the env's modules have torch among their globals. Such an env may draw from it only rarely."""
    names = {name for name in modules_of(env) if not name.startswith("rltrain.")}
    modules = [*own_modules(names), *filter(None, map(sys.modules.get, names))]
    return any(name.partition(".")[0] == "torch" for module in modules for name in imported_by(module))


def _seeded(seed: int) -> torch.Tensor:
    return torch.Generator().manual_seed(seed).get_state()
