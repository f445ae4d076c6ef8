"""The command line. Each command imports torch only once it needs it."""

import argparse
import importlib
import importlib.metadata
import io
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextvars import ContextVar
from typing import NoReturn

from rltrain.base import memory, notices
from rltrain.base.errors import ConfigError, Interrupted, RunError, suggest, system_failures
from rltrain.base.redaction import redact_output

BEGAN = ContextVar[float]("began")  # the command, by `perf_counter`; a budget includes the imports

COMMANDS = {
    "check": "check",
    "resume": "resume",
    "eval": "evaluate",
    "assess": "assess",
    "play": "play",
    "export": "export",
    "report": "report",
    "list": "listing",
    "completion": "completion",
}

HELP = """\
rltrain: train a reinforcement-learning agent.

  rltrain agent=ddpg env=walker            learn to walk, in about two minutes
  rltrain agent=auto env=./yours.py:Class  an env of your own, with no tuning
  rltrain agent=dqn env=Acrobot-v1         any Gymnasium id
  rltrain agent=ppo env=cartpole seed=3 train.total_steps=2e5 agent.lr=1e-3
  rltrain -m agent=ddpg,td3 env=pendulum seed=0,1,2    a sweep, and a comparison
  rltrain -m search=sac env=pendulum                   a search for better settings

Commands (each has its own --help):
  check env=... [key=value]    look for what would spoil a run, without training
  resume DIR [key=value ...]   continue a run or a sweep, exactly where it stopped
  eval RUN [--dataset DIR]     score a policy, or ./file.py:function; keep its episodes
  assess RUN [--against X]     compare it with your own rule, over scenarios, on one page
  play RUN [--video FILE]      watch it
  export RUN --output FILE     one .onnx or .c file, from raw observations to actions
  report DIR...                compare runs: a table, a CSV and learning curves
  list                         agents, envs, buffers, noises and presets
  completion SHELL             Tab completion for bash, zsh or fish

Flags:
  --cfg job                    print the config, with every key, instead of training
  --config-dir DIR             look for your own agent/, env/, ... YAML files there too
  hydra.run.dir=DIR            the run folder (default: a new one under runs/)
  --trust                      let a run folder from elsewhere import the code that it names
  --version                    rltrain's version
  --hydra-help                 Hydra's other flags

Exit codes: 0 finished, 1 failed, 2 a mistake in the command, 128+N stopped by signal N.
"""


class Parser(argparse.ArgumentParser):
    def add_trust(self, meaning: str = "let a run from elsewhere import the code that it names") -> None:
        self.add_argument("--trust", action="store_true", help=meaning)

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    BEGAN.set(time.perf_counter())
    arguments = list(sys.argv[1:] if argv is None else argv)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file gets UTF-8 whatever the locale, and a terminal escapes what it cannot spell.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        with notices.channel(lambda message: print(message, file=sys.stderr)), system_failures():
            return _dispatch(arguments) or 0
    except (ConfigError, RunError) as error:
        lines = [*getattr(error, "__notes__", ()), f"error: {error}"]
        print(notices.printable("\n".join(lines)), file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt as stop:
        return 128 + (stop.signal if isinstance(stop, Interrupted) else signal.SIGINT)
    except Exception:
        if argv is None:  # Python is about to print the traceback
            redact_output()
        raise


def _dispatch(arguments: list[str]) -> int | None:
    if "_ARGCOMPLETE" in os.environ:  # the shell asks, at a Tab
        return importlib.import_module("rltrain.cli.completion").answer()
    first = arguments[0] if arguments else "help"
    if first not in ("help", "report", "list", "completion") and not {"-h", "--help", "--version"} & set(
        arguments
    ):
        memory.check_address_space()
    if first in COMMANDS:
        return importlib.import_module(f"rltrain.cli.{COMMANDS[first]}").main(arguments[1:])
    if first == "help" or {"-h", "--help"} & set(arguments):
        print(HELP, end="")
        return 0
    if "--version" in arguments:
        print(f"rltrain {importlib.metadata.version('rltrain')}")
        return 0
    if first == "train":
        arguments = arguments[1:]
    elif first.isalpha():
        raise ConfigError(f"Unknown command {first}. {suggest(first, COMMANDS)}")
    return importlib.import_module("rltrain.cli.train").main(arguments)
