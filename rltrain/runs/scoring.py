"""A run's policy in a new env, whose settings may differ from those it was trained on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rltrain.base.errors import ConfigError
from rltrain.config import changes, compose
from rltrain.config.arguments import parse
from rltrain.config.schema import Config
from rltrain.envs.runner import Runner
from rltrain.runs.policy import LoadedPolicy
from rltrain.runs.threads import torch_threads
from rltrain.training import registry
from rltrain.training.evaluation import Episode, play

CHANGEABLE = (
    *("env.id", "env.game", "env.kwargs", "env.wrappers", "env.max_episode_steps", "env.action_repeat"),
    *("env.action_mask", "eval.max_steps", "eval.epsilon"),
)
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
    runner: Runner

    def play(self, seed: int) -> Episode:
        return play(self.loaded.policy, self.runner, seed, self.config.eval)


@contextmanager
def open_player(
    run: Path,
    checkpoint: str = "best",
    overrides: Sequence[str] = (),
    make_runner: Callable[[Config], Runner] = registry.make_runner,
) -> Iterator[Player]:
    settings = [override for override in overrides if not override.startswith("env=")]
    for override in settings:
        key, equals, _ = override.lstrip("+").partition("=")
        if not equals:
            raise ConfigError(f"Expected key=value after one run folder, not {override}.")
        if key in FLAGS:
            raise ConfigError(f"In place of {override}, use {FLAGS[key]}.")
        if not override.lstrip("+").startswith(CHANGEABLE):
            raise ConfigError(
                f"{override} cannot apply to a trained policy. These can: env, {', '.join(CHANGEABLE)}."
            )
    loaded = LoadedPolicy(run, checkpoint)
    stored = loaded.config.plain()
    if len(settings) < len(overrides):
        stored["env"] |= _other_env(overrides)
        stored["code_paths"].append(str(Path.cwd()))
    config = changes.apply(stored, settings)
    runner = make_runner(config)
    with closing(runner), torch_threads(config.device.threads or 1):
        if replace(runner.codec.spec(), masked=False) != replace(loaded.codec.spec(), masked=False):
            raise ConfigError(
                "This env's observations or actions differ from those that the policy was trained on."
            )
        yield Player(loaded, config, runner)


def _other_env(overrides: Sequence[str]) -> dict[str, Any]:
    """What `env=NAME` names. How the policy sees an env, through wrappers or stacked frames, stays."""
    arguments = parse(
        [*(text for text in overrides if text.startswith(("env=", "env.game="))), "preset=none"]
    )
    env = compose.to_config(compose.compose(arguments), arguments).env
    return env.model_dump(include={"name", "id", "game", "kwargs"})
