"""A run's policy in a new env, whose settings may differ from those it was trained on."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rltrain import registry
from rltrain.config import changes
from rltrain.config.schema import Config
from rltrain.deploy import LoadedPolicy
from rltrain.envs.runner import Runner
from rltrain.errors import ConfigError
from rltrain.launch import torch_threads
from rltrain.training.evaluation import Episode, play

CHANGEABLE = (
    *("env.id", "env.game", "env.kwargs", "env.wrappers", "env.max_episode_steps", "env.action_repeat"),
    *("env.action_mask", "eval.max_steps", "eval.epsilon"),
)


@dataclass
class Trial:
    loaded: LoadedPolicy
    config: Config
    runner: Runner

    def play(self, seed: int) -> Episode:
        return play(self.loaded.policy, self.runner, seed, self.config.eval)


@contextmanager
def trial(
    run: Path, checkpoint: str = "best", overrides: Sequence[str] = (), render_mode: str | None = None
) -> Iterator[Trial]:
    for override in overrides:
        if not override.lstrip("+").startswith(CHANGEABLE):
            raise ConfigError(
                f"{override} cannot apply to a trained policy. These can: {', '.join(CHANGEABLE)}."
            )
    loaded = LoadedPolicy(run, checkpoint)
    config = changes.apply(loaded.config.plain(), overrides)
    runner = registry.make_runner(config, render_mode=render_mode)
    with closing(runner.env), torch_threads(config.device.threads or 1):
        if runner.codec.spec() != loaded.codec.spec():
            raise ConfigError(
                "This env's observations or actions differ from those that the policy was trained on."
            )
        yield Trial(loaded, config, runner)
