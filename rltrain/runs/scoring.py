"""A run's policy in a new env, whose settings may differ from those it was trained on."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rltrain.base.errors import ConfigError
from rltrain.base.imports import imports_restored
from rltrain.config import changes, compose
from rltrain.config.arguments import parse
from rltrain.config.schema import Config
from rltrain.config.sources import tell_which_files
from rltrain.config.trust import PLAYING
from rltrain.runs.policy import LoadedPolicy
from rltrain.runs.threads import torch_threads
from rltrain.training.episodes import Arena, Episode, open_arena
from rltrain.vecenv.codecs.agreement import difference
from rltrain.vecenv.opening import MakeSimulator

CHANGEABLE = (
    *("env.id", "env.game", "env.kwargs", "env.wrappers", "env.max_episode_steps", "env.action_repeat"),
    *(
        "env.vary",
        "env.action_mask",
        "env.action_bounds",
        "env.ignore",
        "env.max_items",
        "env.reseed",
        "env.folder",
        "env.workers",
        "env.cluster",
        "env.num_envs",
    ),
    *("env.on_error", "env.timeout_seconds", "eval.max_steps", "eval.epsilon", "constraints"),
)
# The keys that say which env it is. The others say how a policy sees it.
TASK = ("name", "id", "game", "kwargs", "vary", "folder", "reseed", "uses_torch")
# What people type by analogy with training, and the flag that they mean.
FLAGS = {
    **dict.fromkeys(("seed", "eval.seed"), "--seed S"),
    **dict.fromkeys(("episodes", "eval.episodes"), "--episodes N"),
    "checkpoint": "--checkpoint NAME",
}


@dataclass
class Player:
    loaded: LoadedPolicy
    config: Config
    arena: Arena

    def play(self, seeds: Sequence[int]) -> list[Episode]:
        return self.arena.play(self.loaded.policy, seeds)


@contextmanager
def open_player(
    run: Path,
    checkpoint: str = "best",
    overrides: Sequence[str] = (),
    make: MakeSimulator | None = None,
    trust: bool = False,
) -> Iterator[Player]:
    """On envs like evaluation's, or on the one that `make` makes in this process."""
    with imports_restored():
        loaded = load_to_play(run, checkpoint, overrides, trust)
        with playing(loaded, config_to_play(loaded, overrides), make) as player:
            yield player


def load_to_play(run: Path, checkpoint: str, overrides: Sequence[str], trust: bool) -> LoadedPolicy:
    settings = changes.values_of(_settings(overrides))
    loaded = LoadedPolicy(run, checkpoint, settings.get("env.folder"), trust=trust, sections=PLAYING)
    if not any(override.startswith(("env=", "env.id=")) for override in overrides):
        tell_which_files(loaded.stored, loaded.config, loaded.origin)
    return loaded


def config_to_play(loaded: LoadedPolicy, overrides: Sequence[str]) -> Config:
    stored, settings = loaded.config.for_evaluation().plain(), _settings(overrides)
    is_other = len(settings) < len(overrides)
    if is_other:
        stored["env"] |= _other_env(overrides)
        stored["code_paths"].insert(0, str(Path.cwd()))
    return changes.apply(stored, settings, None if is_other else loaded.origin)


@contextmanager
def playing(loaded: LoadedPolicy, config: Config, make: MakeSimulator | None) -> Iterator[Player]:
    with closing(open_arena(config, None, make)) as arena, torch_threads(config.device.threads or 1):
        if found := difference(loaded.codec, arena.envs.codec, any_length=True):
            raise ConfigError(
                "This env's observations or actions differ from those that the policy was trained on: "
                f"{found}."
            )
        loaded.take_lengths(arena.envs.codec)
        arena.prepare(loaded.wrappers)
        yield Player(loaded, config, arena)


def _settings(overrides: Sequence[str]) -> list[str]:
    """All but `env=NAME`."""
    settings = [
        re.sub(r"^(\+*)eval\.env\.", r"\1env.", text) for text in overrides if not text.startswith("env=")
    ]
    for override in settings:
        key, equals, _ = override.lstrip("+").partition("=")
        if not equals:
            raise ConfigError(f"Expected key=value after one run folder, not {override}.")
        if key in FLAGS:
            raise ConfigError(f"In place of {override}, use {FLAGS[key]}.")
        if not override.lstrip("+").startswith(CHANGEABLE):
            raise ConfigError(
                f"{key} cannot apply to a trained policy. These can: env, {', '.join(CHANGEABLE)}."
            )
    return settings


def _other_env(overrides: Sequence[str]) -> dict[str, Any]:
    """What `env=NAME` names. How the policy sees an env, through wrappers or stacked frames, stays."""
    arguments = parse(
        [*(text for text in overrides if text.startswith(("env=", "env.game="))), "preset=none"]
    )
    env = compose.to_config(compose.compose(arguments), arguments).env
    return env.model_dump(include=set(TASK))
