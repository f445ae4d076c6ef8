"""What many tests need."""

import csv
import json
import signal
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

import rltrain
from rltrain.base.errors import Interrupted
from rltrain.base.spec import Progress
from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.runs.recorder import Recorder
from rltrain.training import registry
from rltrain.training.loop import Loop

# 96 steps in 2 epochs of 3 cycles, for any agent. A later agent= replaces the first.
TINY = (
    "agent=ddpg "
    "preset=none train.epochs=2 train.cycles=3 train.rollout_steps=16 train.train_steps=2 "
    "train.warmup_steps=0 train.random_steps=0 agent.hidden=[8] agent.batch_size=8 "
    "++tuned.replay.capacity=200 eval.episodes=1 eval.confirm_episodes=1 eval.max_steps=20 "
    "eval.test_episodes=0 device=cpu device.engine=torch device.threads=1 "
    "checkpoint.every_seconds=86400"  # so that no save depends on the machine's speed
)


def words(*texts):
    return [word for text in texts for word in text.split()]


def train(*overrides, env=None):
    """A tiny run under the working directory: use the `workdir` fixture."""
    return rltrain.train(words(TINY, *overrides), env)


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


def rows_of(run):
    with (run / "metrics.csv").open(encoding="utf-8", newline="") as file:
        return [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(file)]


@contextmanager
def after_step(step, action):
    """Call `action` once a run's cycle ends on this step."""
    after_cycle = Recorder.after_cycle

    def hook(recorder):
        after_cycle(recorder)
        if recorder.loop.progress.env_steps == step:
            action()

    with patch.object(Recorder, "after_cycle", hook):
        yield


@contextmanager
def sigterm_at(step):
    with after_step(step, lambda: signal.raise_signal(signal.SIGTERM)), pytest.raises(Interrupted):
        yield


def interrupted(step, *overrides, env=None, folder="run"):
    """A tiny run that SIGTERM stopped at this step."""
    with sigterm_at(step):
        train(*overrides, f"hydra.run.dir={folder}", env=env)
    return Path(folder).absolute()


def config_of(*overrides, env=None):
    arguments = parse(words(*overrides), env)
    return compose.to_config(compose.compose(arguments), arguments)


def parts_of(*overrides, env=None):
    return registry.build(config_of(*overrides, env=env), env)


def evaluated(parts, env_steps=0):
    """The metrics of an evaluation of the policy as it is."""
    parts.evaluator.begin(parts.policy, Progress(env_steps), parts.collector.envs.statistics())
    parts.evaluator.wait(lambda: False)
    return parts.evaluator.take()


def assert_same(a, b, where="state"):
    """Bit for bit, through nested dicts and lists."""
    if isinstance(a, dict):
        assert a.keys() == b.keys(), where
        for key in a:
            assert_same(a[key], b[key], f"{where}.{key}")
    elif isinstance(a, list | tuple):
        assert len(a) == len(b), where
        for i, pair in enumerate(zip(a, b, strict=True)):
            assert_same(*pair, f"{where}[{i}]")
    elif isinstance(a, torch.Tensor | np.ndarray):
        np.testing.assert_array_equal(np.asarray(a), np.asarray(b), err_msg=where, strict=True)
    else:
        assert a == b, where


def learned(*overrides, env, steps, episodes=20):
    """The mean scores of a policy before and after `steps` of training."""
    parts = parts_of(*overrides, env=env)
    loop = Loop(parts)

    def score():
        return np.mean([each.score for each in parts.evaluator.arena.play(parts.policy, range(episodes))])

    before = score()
    while loop.progress.env_steps < steps:
        loop.cycle(lambda first, second: (first(), second()))
    return before, score()


def auto_after(env, steps, *overrides):
    """The parts of a small and quick `auto` that has trained for this long."""
    sizes = "agent=auto agent.hidden=[32,32] agent.tail_hidden=[16] agent.batch_size=32 agent.tau=0.05"
    schedule = "train.warmup_steps=200 train.random_steps=500 noise.epsilon_steps=2000"
    loop = Loop(parts_of(sizes, schedule, *overrides, env=env))
    while loop.progress.env_steps < steps:
        loop.cycle(None)
    return loop.parts
