"""rltrain [key=value ...]"""

import sys
from contextlib import redirect_stdout
from typing import Any

from omegaconf import OmegaConf

from rltrain.base import secrets
from rltrain.base.errors import ConfigError
from rltrain.base.redaction import RedactedStream
from rltrain.cli import BEGAN
from rltrain.config import compose
from rltrain.config.arguments import Arguments, make_parser, parse
from rltrain.config.session import hydra_session
from rltrain.runs.admission import admit_config
from rltrain.runs.command import train_once


def main(argv: list[str]) -> int | None:
    arguments = parse(argv)
    flags = arguments.flags
    if flags.cfg or flags.info or flags.hydra_help:
        _inform(admit_config(arguments))
    elif flags.multirun:
        from rltrain.cli import sweep

        return sweep.start(arguments)
    else:
        train_once(arguments, began=BEGAN.get())
    return None


def _as_yaml(data: Any, package: str | None) -> str:
    if package in (None, "_global_"):
        return OmegaConf.to_yaml(data)
    for name in str(package).split("."):
        if not isinstance(data, dict) or name not in data:
            raise ConfigError(f"The config has no {package}.")
        data = data[name]
    return f"# @package {package}\n{OmegaConf.to_yaml(data)}" if isinstance(data, dict) else f"{data}\n"


def _inform(arguments: Arguments) -> None:
    """Hydra's flags that print something instead of training. A sweep shows its first job."""
    if arguments.flags.multirun:
        from rltrain.sweeps.plan import first_job

        arguments = first_job(arguments)
    flags, composed = arguments.flags, compose.compose(arguments)
    if flags.cfg == "job":
        # Checking a part's own keys imports torch, and shipped values need no check.
        config = compose.to_config(composed, arguments, load_parts=arguments.may_change_parts)
        print(_as_yaml(config.plain(), flags.package), end="")
        return
    secrets.hidden(OmegaConf.to_container(composed))  # makes them known, since Hydra prints files as they are
    with hydra_session(arguments) as session, redirect_stdout(RedactedStream(sys.stdout)):
        app, name, overrides = session.hydra, arguments.config_name, arguments.overrides
        assert app
        if flags.cfg:
            app.show_cfg(name, overrides, flags.cfg, flags.package, flags.resolve)
        elif flags.info:
            app.show_info(flags.info, name, overrides)
        else:
            app.hydra_help(name, make_parser(), flags)
