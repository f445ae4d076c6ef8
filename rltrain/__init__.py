"""rltrain: a fast reinforcement-learning trainer. docs/python.md lists the public interface."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rltrain.base.errors import ConfigError, RunError
from rltrain.runs.callback import Callback

if TYPE_CHECKING:
    from rltrain.runs.policy import LoadedPolicy

__all__ = ["Callback", "ConfigError", "RunError", "load_policy", "resume", "train"]

# Each function imports what it needs, so that `rltrain --help` starts without torch.


def train(
    overrides: Sequence[str] = (),
    env: Callable[..., Any] | None = None,
    callbacks: Sequence[Callback] = (),
    trust: bool = False,
) -> Path:
    """Train as the command line would with these arguments, and return the run folder.

    `env` is a class or function that makes a Gymnasium env. `trust` lets a run in `demos` import its code.
    """
    began = time.perf_counter()
    from rltrain.config.arguments import parse
    from rltrain.runs.command import train_once

    arguments = parse(overrides, env)
    arguments.flags.trust |= trust
    return train_once(arguments, env, callbacks, began)


def resume(
    run: str | Path,
    overrides: Sequence[str] = (),
    env: Callable[..., Any] | None = None,
    callbacks: Sequence[Callback] = (),
    trust: bool = False,
) -> Path:
    """Continue a run in place. A run that was given a factory as `env`, or `callbacks`, needs them again."""
    began = time.perf_counter()
    from rltrain.runs import launch

    return launch.resume(run, overrides, env, callbacks=callbacks, trust=trust, began=began)


def load_policy(run: str | Path, checkpoint: str = "best", trust: bool = False) -> "LoadedPolicy":
    """A callable from one raw observation to one deterministic action that the env accepts as it is."""
    from rltrain.runs.policy import LoadedPolicy

    return LoadedPolicy(run, checkpoint, trust=trust)
