"""Import paths that users' programs and stored configs name, and where that code lives."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "rltrain.envs.atari": "rltrain.sims.atari",
    "rltrain.envs.elevator": "rltrain.sims.elevator",
    "rltrain.envs.gridworld": "rltrain.sims.gridworld",
    "rltrain.envs.walker": "rltrain.sims.walker",
}


class Aliases(MetaPathFinder, Loader):
    """Both names give the same module, so its classes and its compiled code exist once."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        for old, new in MOVED.items():
            if name == old or name.startswith(f"{old}."):
                return ModuleSpec(name, self, loader_state=new + name.removeprefix(old))
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


def install() -> None:
    sys.meta_path.insert(0, Aliases())
