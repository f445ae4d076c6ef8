"""Filling in the defaults that depend on the env. A run does it once, and config.yaml records the result."""

from typing import Any, NamedTuple

from rltrain.base import jit
from rltrain.base.spec import Spec
from rltrain.buffers import Buffer
from rltrain.config.checks import has_shipped_agent
from rltrain.config.env import EnvConfig, EvalEnvConfig
from rltrain.config.schema import Config
from rltrain.training.plateau import SMOOTHING
from rltrain.training.schedule import SCHEDULES, denser_schedules, lookahead, stronger_decay

SHORTEST_ROLLOUT = 16  # steps of each copy
USUAL_STEPS = 100_000  # the length of a run that the schedules were chosen for
MOST_REPLAY_BYTES, MOST_IMAGE_BYTES = 1e9, 4e9
PATIENT_EPOCHS = 10
MANY_ITEMS = 16  # beyond so many, they take most of an update's time


class RunFacts(NamedTuple):
    """What a run finds as it starts."""

    env: EnvConfig  # as the env was opened: see `resolve_env`
    eval_env: EvalEnvConfig  # with absolute paths
    spec: Spec
    buffer: type[Buffer]
    inherited: dict[str, Any]  # the keys that the networks of `init_from` decide
    threads: int | None
    callbacks: list[Any]  # with those that came from Python
    has_teacher: bool = False  # `demos` is a function or a run, which can be asked


def resolve(config: Config, facts: RunFacts) -> Config:
    """It reads and writes nothing else, and leaves a config that it gave as it is."""
    config = config.replace(env=facts.env, callbacks=facts.callbacks)
    config = config.with_values(stronger_decay(config, facts.spec))
    config = config.replace(agent=config.agent.for_spec(facts.spec))
    found: dict[str, Any] = {"eval.env": facts.eval_env} | facts.inherited
    if "train.demo_share" in config.null_keys and not (config.asks_teacher and facts.has_teacher):
        config = config.with_values({"train.demo_share": 1.0})
    learns_from_envs = config.train.train_steps and config.train.demo_share < 1 and not config.asks_teacher
    # In PyTorch only a CNN gains from several, and their number changes how it rounds.
    if facts.spec.image_shape and not _is_surely_compiled(config):
        found["device.threads"] = config.device.threads or facts.threads
    found["env.lookahead"] = lookahead(config)
    if denser := denser_schedules(config, facts.spec):
        found |= denser
    elif config.env.vector and facts.buffer.on_policy:
        found |= _longer_rollouts(config)
    elif config.env.vector and learns_from_envs:
        found |= _longer_schedules(config, facts)
    config = config.with_values(found)
    config = config.with_values(_smaller_for_large_observations(config, facts))
    return config.with_values(_longer_patience(config)).replace(null_keys=[])


def _is_surely_compiled(config: Config) -> bool:
    """The engine's own threads change no result."""
    return config.device.engine != "torch" and not jit.IS_DISABLED and has_shipped_agent(config)


def _longer_rollouts(config: Config) -> dict[str, int]:
    """A rollout must follow each copy of a vector env for some steps, or advantages cannot look ahead."""
    are_null = {"train.rollout_steps", "agent.batch_size"} <= set(config.null_keys)
    steps = SHORTEST_ROLLOUT * config.env.num_envs
    if not are_null or config.cycle_steps >= steps:
        return {}
    factor = steps / config.train.rollout_steps
    return {"train.rollout_steps": steps, "agent.batch_size": round(factor * config.agent.batch_size)}


def _longer_schedules(config: Config, facts: RunFacts) -> dict[str, int]:
    """Each lasts as many cycles, and so as many updates, as it does on one env."""
    factor = config.cycle_steps / config.train.rollout_steps
    if factor < 2:
        return {}
    if config.train.total_steps:  # a schedule must not outlast a run that it fitted into
        factor = min(factor, config.train.total_steps / USUAL_STEPS)
    room = MOST_REPLAY_BYTES / (facts.buffer.bytes_needed(facts.spec, config.buffer) or MOST_REPLAY_BYTES)
    factors = dict.fromkeys(SCHEDULES, factor) | {"buffer.capacity": min(factor, room)}
    growing = [key for key in config.null_keys if factors.get(key, 1) > 1]
    return {key: round(config.usual[key] * factors[key]) for key in growing}


def _smaller_for_large_observations(config: Config, facts: RunFacts) -> dict[str, int]:
    """Every pixel and item costs time in a batch, and memory in replay."""
    items, found = sum(each.most for each in facts.spec.sets), {}
    if facts.buffer.on_policy:
        return {}
    if facts.spec.image_shape or items > MANY_ITEMS:
        found["agent.batch_size"] = config.agent.batch_size // 2
    if items or facts.spec.image_shape:
        most = MOST_IMAGE_BYTES if facts.spec.image_shape else MOST_REPLAY_BYTES
        needed = facts.buffer.bytes_needed(facts.spec, config.buffer)
        if config.buffer.capacity and needed > most:
            found["buffer.capacity"] = int(config.buffer.capacity * most / needed)
    return {key: value for key, value in found.items() if key in config.null_keys}


def _longer_patience(config: Config) -> dict[str, int]:
    """The plateau is judged on a mean over epochs, so its patience must span several."""
    epoch = config.train.cycles * config.cycle_steps
    is_short = config.is_open_ended and config.train.patience <= SMOOTHING * epoch
    if is_short and "train.patience" in config.null_keys:
        return {"train.patience": PATIENT_EPOCHS * epoch}
    return {}
