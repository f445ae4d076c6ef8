"""rltrain [key=value ...]"""

import sys
from contextlib import redirect_stdout

from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from omegaconf import OmegaConf

from rltrain.api import train_once
from rltrain.base import secrets
from rltrain.base.redaction import RedactedStream
from rltrain.config import compose
from rltrain.config.arguments import Arguments, parse
from rltrain.runs.admission import admit_config


def main(argv: list[str]) -> int | None:
    arguments = parse(argv)
    flags = arguments.flags
    if flags.cfg or flags.info or flags.hydra_help or flags.shell_completion:
        with redirect_stdout(RedactedStream(sys.stdout)):  # Hydra prints the files as they are
            _inform(admit_config(arguments))
    elif flags.multirun:
        from rltrain.cli import sweep

        return sweep.start(arguments)
    else:
        train_once(arguments)
    return None


def _inform(arguments: Arguments) -> None:
    """Hydra's flags that print something instead of training. A sweep shows its first job."""
    if arguments.flags.multirun:
        from rltrain.sweeps.plan import first_job

        arguments = first_job(arguments)
    flags, overrides, name = arguments.flags, arguments.overrides, arguments.flags.config_name or "config"
    composed = compose.compose(arguments)
    secrets.hidden(OmegaConf.to_container(composed))  # makes them known to the redaction
    hydra = Hydra("rltrain", compose.loader(arguments))
    if flags.cfg == "job" and not flags.package:
        # Checking a part's own keys imports torch, and shipped values need no check.
        config = compose.to_config(composed, arguments, load_parts=arguments.may_change_parts)
        print(OmegaConf.to_yaml(config.plain()), end="")
    elif flags.cfg:
        hydra.show_cfg(name, overrides, flags.cfg, flags.package, flags.resolve or flags.cfg == "job")
    elif flags.info:
        hydra.show_info(flags.info, name, overrides)
    elif flags.hydra_help:
        hydra.hydra_help(name, get_args_parser(), flags)
    else:
        hydra.shell_completion(name, flags.overrides)
