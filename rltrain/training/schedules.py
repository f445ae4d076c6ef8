"""Defaults that count env steps, stretched where cycles or epochs are far longer than they were chosen for.

The config records the results, so that a resume finds nothing to stretch.
"""

from typing import Any

from rltrain.base.notices import notify
from rltrain.base.spec import Spec
from rltrain.buffers import Buffer
from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.config.keys import flatten_keys
from rltrain.config.options import agents_default, targets
from rltrain.config.schema import Config
from rltrain.training.plateau import SMOOTHING

SCHEDULES = (
    *("train.warmup_steps", "train.random_steps", "agent.lr_decay_steps", "eval.average_steps"),
    *("noise.epsilon_steps", "noise.after", "noise.fade_steps", "buffer.beta_steps"),
)
SHORTEST_ROLLOUT = 16  # steps of each copy
USUAL_STEPS = 100_000  # the length of a run that the schedules were chosen for
MOST_REPLAY_BYTES = 1e9
PATIENT_EPOCHS = 10


def fit_schedules(config: Config, spec: Spec, buffer: type[Buffer]) -> None:
    config.agent = config.agent.for_spec(spec)
    if config.env.vector and buffer.on_policy:
        _fit_rollouts(config)
    elif config.env.vector and config.train.train_steps and config.train.demo_share < 1:  # learns from them
        _fit_replay(config, spec, buffer)
    _fit_patience(config)


def _fit_rollouts(config: Config) -> None:
    """A rollout must follow each copy of a vector env for some steps, or advantages cannot look ahead."""
    steps = config.cycle_steps // config.env.num_envs
    if steps >= SHORTEST_ROLLOUT:
        return
    sizes = {"train.rollout_steps": config.train.rollout_steps, "agent.batch_size": config.agent.batch_size}
    if any(size != agents_default(config.agent.name, key) for key, size in sizes.items()):
        if steps < SHORTEST_ROLLOUT // 4:
            notify(f"A rollout holds only {steps} of each copy's steps. Raise train.rollout_steps.")
        return
    factor = SHORTEST_ROLLOUT * config.env.num_envs / config.train.rollout_steps
    config.train.rollout_steps = SHORTEST_ROLLOUT * config.env.num_envs
    config.agent.batch_size = round(factor * config.agent.batch_size)
    notify(
        f"For {config.env.num_envs:,} copies, train.rollout_steps becomes {config.train.rollout_steps:,} "
        f"and agent.batch_size {config.agent.batch_size:,}."
    )


def _fit_replay(config: Config, spec: Spec, buffer: type[Buffer]) -> None:
    """Each schedule lasts as many cycles, and so as many updates, as it does on one env."""
    train, factor = config.train, config.cycle_steps / config.train.rollout_steps
    if factor < 2:
        return
    train.rollout_steps = config.cycle_steps
    if train.total_steps:  # a schedule must not outlast a run that it fitted into
        factor = max(1, min(factor, train.total_steps / USUAL_STEPS))
    room = MOST_REPLAY_BYTES / (buffer.bytes_needed(spec, config.buffer) or MOST_REPLAY_BYTES)
    factors, changes = dict.fromkeys(SCHEDULES, factor) | {"buffer.capacity": min(factor, room)}, []
    for key, value in _at_defaults(config).items():
        if value and factors.get(key, 1) > 1:
            section, name = key.split(".")
            setattr(getattr(config, section), name, value := round(value * factors[key]))
            changes.append(f"{key}={value}")
    notify(
        f"A cycle is one step of all {config.env.num_envs:,} copies, with {train.train_steps:,} updates."
        + f" Defaults that count steps grow with it: {' '.join(changes)}." * bool(changes)
    )


def _fit_patience(config: Config) -> None:
    """The plateau is judged on a mean over epochs, so its patience must span several."""
    epoch = config.train.cycles * config.cycle_steps
    is_short = config.is_open_ended and config.train.patience <= SMOOTHING * epoch
    if is_short and "train.patience" in _at_defaults(config):
        config.train.patience = PATIENT_EPOCHS * epoch
        notify(f"An epoch has {epoch:,} steps, so train.patience becomes {config.train.patience:,}.")


def _at_defaults(config: Config) -> dict[str, Any]:
    """The keys that neither the user nor a preset has changed."""
    names = {group: getattr(config, group).name for group in ("agent", "buffer", "noise")}
    shipped = [f"{group}={name}" for group, name in names.items() if name in targets(group)]
    arguments = parse([*shipped, "preset=none"])
    defaults = flatten_keys(compose.to_config(compose.compose(arguments), arguments).plain())
    return {key: value for key, value in flatten_keys(config.plain()).items() if defaults.get(key) == value}
