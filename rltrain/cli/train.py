"""rltrain [key=value ...]"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.utils import env_override
from hydra.types import RunMode
from omegaconf import OmegaConf

from rltrain.config import compose
from rltrain.config.arguments import Arguments, parse
from rltrain.errors import ConfigError


def main(argv: list[str]) -> int | None:
    arguments = parse(argv)
    flags = arguments.flags
    if flags.cfg or flags.info or flags.hydra_help or flags.shell_completion:
        _inform(arguments)
    elif flags.multirun:
        from rltrain.cli import sweep

        return sweep.start(arguments)
    else:
        train_once(arguments)
    return None


def train_once(arguments: Arguments, factory: Callable[..., Any] | None = None) -> Path:
    if arguments.flags.multirun:
        raise ConfigError("rltrain.train runs one job. Call it in a loop, or sweep from the command line.")
    if any(override.startswith("search=") for override in arguments.overrides):
        raise ConfigError("A search runs many jobs. Add -m.")
    composed = compose.compose(arguments)
    config, path = compose.to_config(composed, arguments), compose.run_dir(composed, arguments)
    if composed.hydra.mode == RunMode.MULTIRUN:
        raise ConfigError("This config describes a sweep. Add -m.")
    if composed.hydra.job.chdir or composed.hydra.callbacks:
        raise ConfigError("A single run supports neither hydra.job.chdir nor hydra.callbacks.")
    with env_override({name: str(value) for name, value in composed.hydra.job.env_set.items()}):
        from rltrain import launch

        return launch.start(config, path, factory)


def _inform(arguments: Arguments) -> None:
    """Hydra's flags that print something instead of training. A sweep shows its first job."""
    if arguments.flags.multirun:
        from rltrain.sweeps.plan import first_job

        arguments = first_job(arguments)
    flags, overrides, name = arguments.flags, arguments.overrides, arguments.flags.config_name or "config"
    composed = compose.compose(arguments)
    hydra = Hydra("rltrain", compose.loader(arguments))
    if flags.cfg == "job" and not flags.package:
        print(OmegaConf.to_yaml(compose.to_config(composed, arguments).plain()), end="")
    elif flags.cfg:
        hydra.show_cfg(name, overrides, flags.cfg, flags.package, flags.resolve or flags.cfg == "job")
    elif flags.info:
        hydra.show_info(flags.info, name, overrides)
    elif flags.hydra_help:
        hydra.hydra_help(name, get_args_parser(), flags)
    else:
        hydra.shell_completion(name, flags.overrides)
