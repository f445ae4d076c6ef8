"""An adapter for each kind of env. A new file in this folder is found by itself."""

import importlib
import pkgutil
from typing import Any

from rltrain.base.errors import ConfigError
from rltrain.config.env import EnvConfig
from rltrain.vecenv.adapters.base import OPTIONAL_KEYS, Adapter

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")


def adapter_for(env: Any, config: EnvConfig) -> type[Adapter]:
    """Of those that accept the env, the one with the highest priority."""
    kinds = [kind for kind in _subclasses(Adapter) if kind.accepts(env, config)]
    if not kinds:
        raise ConfigError(f"{config.id} gave a {type(env).__name__}, which is no Gymnasium env.")
    kind = max(kinds, key=lambda kind: kind.priority)
    for key, idle in OPTIONAL_KEYS.items():
        if key not in kind.serves and getattr(config, key) != idle:
            raise ConfigError(f"env.{key} cannot apply to this kind of env. Do that in the env itself.")
    return kind


def _subclasses(kind: type[Adapter]) -> list[type[Adapter]]:
    return [found for child in kind.__subclasses__() for found in (child, *_subclasses(child))]
