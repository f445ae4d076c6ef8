"""From a config to a run's parts. Refuses those that cannot work together."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rltrain.agents import Agent
from rltrain.base import memory
from rltrain.base.errors import ConfigError
from rltrain.base.loading import extend_path, is_function
from rltrain.base.notices import notify
from rltrain.base.spec import Spec
from rltrain.base.state import State, derive_seed, seed_globals
from rltrain.buffers import Buffer, Hindsight, Replay
from rltrain.buffers.demonstrations import WithDemonstrations, WithLabels
from rltrain.buffers.sequences import Sequences
from rltrain.config.checks import has_shipped_agent, is_shipped, load_part
from rltrain.config.keys import flatten_keys
from rltrain.config.schema import Config
from rltrain.config.usual import INHERITED
from rltrain.engine import choice
from rltrain.networks.own import check_deterministic
from rltrain.networks.policy import MemoryState, Policy
from rltrain.noise import Noise
from rltrain.training.collector import Collector
from rltrain.training.envs import evaluation_env, evaluation_scorers, training_envs
from rltrain.training.evaluation import Evaluator
from rltrain.training.footprint import check_footprint
from rltrain.training.lookahead import LookaheadCollector
from rltrain.training.pairing import check_fit
from rltrain.training.parts import Parts
from rltrain.training.resolve import SHORTEST_ROLLOUT, RunFacts, resolve
from rltrain.training.schedule import denser_schedules, describe_schedule, is_scheduled, is_slow
from rltrain.vecenv.factory import Factory
from rltrain.vecenv.goals import Goals, has_goals
from rltrain.vecenv.surroundings import Surroundings
from rltrain.vecenv.training import VecEnv


def build(
    config: Config,
    factory: Factory | None = None,
    initial: State | None = None,
    threads: int | None = None,
    callbacks: Sequence[Any] | None = None,
    cores: int = 1,
) -> Parts:
    """`initial` is a checkpoint whose weights the agent starts from. See also `RunFacts`."""
    extend_path(config.code_paths)
    agent_class, config = _load(config, "agent", Agent)
    buffer_class, config = _load(config, "buffer", Buffer)
    noise_class, config = _load(config, "noise", Noise)
    classes = {"agent": agent_class, "buffer": buffer_class, "noise": noise_class}
    with ExitStack() as on_failure:
        envs = on_failure.enter_context(closing(training_envs(config, factory, classes, initial, cores)))
        if envs.in_workers:  # for a user's agent or noise. An env in this process seeds them itself
            seed_globals(derive_seed(config.seed))
        spec = envs.codec.spec(turn_based=envs.facts.is_turn_based)
        facts = RunFacts(
            env=envs.config,
            eval_env=evaluation_env(config, envs.config, factory),
            spec=spec,
            buffer=buffer_class,
            inherited=_inherited(config, initial),
            threads=threads,
            callbacks=list(callbacks or config.callbacks),
            has_teacher=_is_teacher(config.demos),
        )
        given, config = config, resolve(config, facts)
        check_fit(config, spec, classes)
        device = choice.choose_device(config, spec)
        check_footprint(config, spec, device, agent_class.on_policy)
        memory.check_fits(config.buffer.capacity, buffer_class.bytes_needed(spec, config.buffer))

        rngs = [np.random.default_rng([config.seed, 0, part]) for part in range(5)]
        agent = build_agent(config, spec, device, rngs[0])
        policy = agent.policy()
        _ = policy.tensors  # lays the weights side by side, which it cannot once they have gradients
        if config.agent.network:
            seen = policy.memory.features if policy.memory else spec
            check_deterministic(policy.network, torch.ones(2, *seen.obs_shape, device=agent.device))
        if initial is not None:
            _adopt(agent, policy, initial, config)
        buffer = _buffer(buffer_class, config, spec, policy, envs, rngs[1])
        learner, engine, reason = choice.choose_engine(config, agent, policy, buffer)
        if config.demos:
            if envs.facts.normalizes:
                raise ConfigError(
                    "demos cannot pass through normalising wrappers. Use agent.normalize instead."
                )
            timeless = config.with_values({"buffer.recency": 0})
            demos = _buffer(buffer_class, timeless, spec, policy, envs, rngs[4])
            mixture = WithLabels if config.asks_teacher else WithDemonstrations
            buffer = mixture(buffer, demos, config.train.demo_share)
        noise = noise_class(spec, config.noise.resolved(), policy, rngs[2])
        collector: Collector
        if config.env.lookahead:
            collector = LookaheadCollector(config, spec, envs, noise, policy, buffer, rngs[3])
        else:
            collector = Collector(config, spec, envs, noise, MemoryState(policy, spec.streams), rngs[3])
        collector.keeps_infos = issubclass(buffer_class, Hindsight)
        evaluator = Evaluator(config, agent, evaluation_scorers(config, factory, envs, policy), cores)
        _announce(given, config, facts)
        on_failure.pop_all()
    return Parts(
        config,
        spec,
        envs.facts.description,
        agent,
        policy,
        buffer,
        noise,
        collector,
        evaluator,
        learner,
        engine,
        reason,
    )


def build_agent(config: Config, spec: Spec, device: torch.device, rng: np.random.Generator) -> Agent:
    agent_class, config = _load(config, "agent", Agent)
    # torch.manual_seed would reseed every GPU's generator too, which may be the caller's.
    seed = torch.default_generator.manual_seed if device.type == "cpu" else torch.manual_seed
    seed(derive_seed(config.seed))
    with device, _in_project(not has_shipped_agent(config), config):
        return agent_class(spec, config.agent.resolved(), rng)


def _inherited(config: Config, initial: State | None) -> dict[str, Any]:
    theirs, mine = flatten_keys(initial["config"] if initial else {}), flatten_keys(config.plain())
    return {key: theirs[key] for key in INHERITED if key in theirs and key in mine}


def _is_teacher(demos: str | None) -> bool:
    """Whether it is a function or a run, and not a dataset."""
    return demos is not None and (is_function(demos) or Path(demos, "checkpoints").is_dir())


def _buffer(
    kind: type[Buffer], config: Config, spec: Spec, policy: Policy, envs: VecEnv, rng: np.random.Generator
) -> Buffer:
    make: Any = (
        partial(Sequences, state_size=policy.memory.state_size) if policy.memory and kind is Replay else kind
    )
    buffer = make(spec, config.buffer.resolved(), config.agent.resolved(), rng)
    if isinstance(buffer, Hindsight):
        buffer.goals = Goals(envs.codec, partial(envs.ask, 0))
    elif has_goals(envs.codec.observation_space) and not (policy.memory or spec.members > 1):
        notify(
            "The env has goals, which this run does not relabel. Where it pays only on success, "
            "agent=auto buffer=her learns far sooner."
        )
    return buffer


def _announce(given: Config, config: Config, facts: RunFacts) -> None:
    """Names the defaults that did not keep their usual values."""
    values, before = flatten_keys(config.plain()), flatten_keys(given.plain())
    for key in facts.inherited:
        if values[key] != before[key]:
            notify(f"This run has {key}={json.dumps(values[key])}, as the networks of init_from do.")
    others = (*INHERITED, "train.demo_share", "env.")
    counts = [key for key in given.null_keys if not key.startswith(others)]
    changed = [f"{key}={values[key]}" for key in counts if values[key] > given.usual[key]]
    given = given.replace(env=config.env)
    if denser_schedules(given, facts.spec) or (is_scheduled(given) and is_slow(config.env)):
        notify(describe_schedule(config))
    elif changed:
        notify(
            f"A cycle has {config.cycle_steps:,} env steps and {config.train.train_steps:,} updates, and an "
            f"epoch {config.train.cycles:,} cycles. So these defaults grow: {' '.join(changed)}."
        )
    steps = config.cycle_steps // config.env.num_envs
    if config.env.vector and facts.buffer.on_policy and steps < SHORTEST_ROLLOUT // 4:
        notify(f"A rollout holds only {steps} of each copy's steps. Raise train.rollout_steps.")


def _in_project(is_users_code: bool, config: Config) -> Surroundings:
    """A user's code may open relative paths. Nothing else is a reason to change the caller's folder."""
    return Surroundings(config.env.folder if is_users_code else None)


def _load(config: Config, group: str, base: type) -> tuple[Any, Config]:
    with _in_project(not is_shipped(getattr(config, group)), config):
        found, config = load_part(config, group)
    if not (isinstance(found, type) and issubclass(found, base)):
        target = getattr(config, group).target
        raise ConfigError(f"_target_ {target} must be a subclass of {base.__module__}.{base.__name__}.")
    return found, config


def _adopt(agent: Agent, policy: torch.nn.Module, checkpoint: State, config: Config) -> None:
    theirs, mine = checkpoint["config"]["agent"], config.plain()["agent"]
    try:
        if theirs["activation"] != mine["activation"]:
            raise KeyError("activation")  # the weights would fit, and mean something else
        agent.adopt(checkpoint["weights"])
        policy.load_state_dict(checkpoint["policy"])
    except (KeyError, RuntimeError):
        fixes = [
            f"agent.{key}={theirs[key]}"
            for key in config.agent.shaping_keys()
            if key in theirs and theirs[key] != mine.get(key)
        ]
        cause = (
            f"Set {fixes[0].replace('agent.name', 'agent').replace(' ', '')}."
            if fixes
            else "Its env has other spaces."
        )
        raise ConfigError(
            f"The networks of init_from={config.init_from} do not fit this run. {cause}"
        ) from None
