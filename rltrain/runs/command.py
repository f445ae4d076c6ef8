"""From a training command to one run, for Python and for the command line alike."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.utils import env_override
from hydra.types import RunMode

from rltrain.base import secrets
from rltrain.base.errors import ConfigError
from rltrain.base.garbage import collector_paused
from rltrain.config import compose
from rltrain.config.arguments import Arguments
from rltrain.config.folder_names import folder_name
from rltrain.runs.admission import admit_config, admit_demos

# Torch is imported late, so that a mistake in the command is reported at once.


def train_once(
    arguments: Arguments,
    factory: Callable[..., Any] | None = None,
    callbacks: Sequence[Any] = (),
    began: float | None = None,
) -> Path:
    if arguments.flags.multirun:
        raise ConfigError("rltrain.train runs one job. Call it in a loop, or sweep from the command line.")
    if any(override.startswith("search=") for override in arguments.overrides):
        raise ConfigError("A search runs many jobs. Add -m.")
    arguments = admit_config(arguments)
    composed = compose.compose(arguments)
    if composed.hydra.mode == RunMode.MULTIRUN:
        raise ConfigError("This config describes a sweep. Add -m.")
    if composed.hydra.job.chdir or composed.hydra.callbacks:
        raise ConfigError("A single run supports neither hydra.job.chdir nor hydra.callbacks.")
    with env_override(secrets.resolved(compose.environment(composed), "hydra.job.env_set")):
        with collector_paused():  # it would scan the libraries again and again as they load
            config = compose.to_config(composed, arguments)
            name = folder_name(composed, arguments, "run.dir", config.plain())
            from rltrain.runs import launch
        admit_demos(config, arguments.flags.trust)
        return launch.start(config, Path(name) if name else None, factory, callbacks=callbacks, began=began)
