"""From a config to a run's parts. Refuses those that cannot work together."""

from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
import torch

from rltrain.agents import Agent
from rltrain.base import memory
from rltrain.base.errors import ConfigError
from rltrain.base.loading import extend_path
from rltrain.base.notices import notify
from rltrain.base.spec import Spec
from rltrain.base.state import State, derive_seed, globals_preserved
from rltrain.buffers import Buffer, Hindsight, Replay
from rltrain.buffers.demonstrations import WithDemonstrations
from rltrain.buffers.sequences import Sequences
from rltrain.config.checks import is_shipped, load_part
from rltrain.config.env import EnvConfig
from rltrain.config.schema import Config
from rltrain.engine import choice
from rltrain.networks.own import check_deterministic
from rltrain.networks.policy import Policy, Recall
from rltrain.noise import Noise
from rltrain.training.collector import Collector
from rltrain.training.episodes import Arena
from rltrain.training.evaluation import Evaluator
from rltrain.training.footprint import check_footprint
from rltrain.training.pairing import check_fit, reason_to_join
from rltrain.training.parts import Parts
from rltrain.training.schedules import fit_schedules
from rltrain.vecenv.agreement import difference
from rltrain.vecenv.codec import Codec
from rltrain.vecenv.evaluation import open_evaluation
from rltrain.vecenv.factory import Factory, resolve_paths
from rltrain.vecenv.goals import Goals, has_goals
from rltrain.vecenv.hosts import Host
from rltrain.vecenv.members import make_codec
from rltrain.vecenv.pool import EnvPool, check_rewinding
from rltrain.vecenv.runner import Runner
from rltrain.vecenv.surroundings import Surroundings


def build(config: Config, factory: Factory | None = None, initial: State | None = None) -> Parts:
    """`initial` is a checkpoint whose weights the agent starts from."""
    extend_path(config.code_paths)
    agent_class = _load(config, "agent", Agent)
    buffer_class, noise_class = _load(config, "buffer", Buffer), _load(config, "noise", Noise)
    resolve_paths(config.env, factory)
    with ExitStack() as on_failure:
        envs = on_failure.enter_context(closing(EnvPool(config.env, factory, config.seed)))
        if initial is not None:
            _check_spaces(config, initial, envs.codec)
            _follow_layer_norm(config, initial)
        classes = {"agent": agent_class, "buffer": buffer_class, "noise": noise_class}
        if reason := reason_to_join(envs.codec.spec(), classes, initial):
            envs.join_actions(reason)
        # With no other copy to try it on, and no hardware.
        if (config.eval.env.id or not config.eval.episodes) and config.env.replay:
            check_rewinding(envs.hosts[0])
        views = envs.begin(initial and initial.get("wrappers"))
        spec = envs.codec.spec(turn_based=views[0].active is not None)
        check_fit(config, spec, classes)
        fit_schedules(config, spec, buffer_class)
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
            if envs.normalizes:
                raise ConfigError(
                    "demos cannot pass through normalising wrappers. Use agent.normalize instead."
                )
            timeless = config.model_copy(update={"buffer": config.buffer.model_copy(update={"recency": 0})})
            demos = _buffer(buffer_class, timeless, spec, policy, envs, rngs[4])
            buffer = WithDemonstrations(buffer, demos, config.train.demo_share)
        noise = noise_class(spec, config.noise.resolved(), policy, rngs[2])
        collector = Collector(config, spec, envs, views, noise, Recall(policy, spec.streams), rngs[3])
        collector.keeps_infos = issubclass(buffer_class, Hindsight)
        evaluator = Evaluator(config, agent, policy, _arena(config, factory, envs))
        on_failure.pop_all()
    return Parts(
        config,
        spec,
        envs.description,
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
    agent_class = _load(config, "agent", Agent)
    # torch.manual_seed would reseed every GPU's generator too, which may be the caller's.
    seed = torch.default_generator.manual_seed if device.type == "cpu" else torch.manual_seed
    seed(derive_seed(config.seed))
    with device, _in_project(bool(config.agent.network) or not is_shipped(config.agent), config):
        return agent_class(spec, config.agent.resolved(), rng)


def make_runner(config: Config, factory: Factory | None = None, render_mode: str | None = None) -> Runner:
    """An env of its own to evaluate on."""
    extend_path(config.code_paths)
    with globals_preserved():
        return Runner(config.env, factory, config.seed, render_mode)


def _buffer(
    kind: type[Buffer], config: Config, spec: Spec, policy: Policy, envs: EnvPool, rng: np.random.Generator
) -> Buffer:
    make: Any = (
        partial(Sequences, state_size=policy.memory.state_size) if policy.memory and kind is Replay else kind
    )
    buffer = make(spec, config.buffer.resolved(), config.agent.resolved(), rng)
    if isinstance(buffer, Hindsight):
        buffer.goals = Goals(envs.codec, envs.hosts[0])
    elif has_goals(envs.codec.observation_space) and not (policy.memory or spec.members > 1):
        notify(
            "The env has goals, which this run does not relabel. Where it pays only on success, "
            "agent=auto buffer=her learns far sooner."
        )
    return buffer


def _arena(config: Config, factory: Factory | None, envs: EnvPool) -> Arena | None:
    """None without evaluation, since real hardware may allow only one env."""
    hosts: list[Host] = []
    episodes = config.eval.episodes or config.eval.held_out_episodes
    if episodes and config.eval.env.differs:
        hosts = _open_eval_env(config, factory, episodes, envs.codec)
    elif episodes:
        hosts, _ = open_evaluation(config.env, factory, config.seed, episodes, envs.codec)
    made = [host.runner.env.origin for host in (*envs.hosts, *hosts) if host.runner]
    if len(set(map(id, made))) < len(made):
        raise ConfigError(f"{config.env.id} gave the same env twice. It must make a new one at each call.")
    if not hosts:
        return None
    check_rewinding(hosts[0])
    return Arena(hosts, config.eval, envs.failures)


def _open_eval_env(config: Config, factory: Factory | None, episodes: int, trained: Codec) -> list[Host]:
    own = config.eval.env
    env, factory = own.over(config.env), None if own.id else factory
    try:
        resolve_paths(env, factory)
        own.kwargs = {name: env.kwargs[name] for name in own.kwargs}
        hosts, codec = open_evaluation(env, factory, config.seed, episodes)
    except ConfigError as error:
        raise ConfigError(f"eval.env: {error}") from None
    if found := difference(trained, codec):
        for host in hosts:
            host.close()
        raise ConfigError(f"eval.env must have the spaces of training's env, but {found}.")
    return hosts


def _check_spaces(config: Config, checkpoint: State, codec: Codec) -> None:
    theirs = make_codec(checkpoint["spaces"], EnvConfig.model_validate(checkpoint["config"]["env"]))
    if found := difference(theirs, codec):
        raise ConfigError(f"init_from={config.init_from} was trained on other spaces. In this env, {found}.")


def _follow_layer_norm(config: Config, checkpoint: State) -> None:
    """Presets differ in it, so the user may never have chosen it."""
    if config.agent.layer_norm != (theirs := checkpoint["config"]["agent"]["layer_norm"]):
        config.agent.layer_norm = theirs
        notify(f"This run has agent.layer_norm={str(theirs).lower()}, as the networks of init_from do.")


def _in_project(is_users_code: bool, config: Config) -> Surroundings:
    """A user's code may open relative paths. Nothing else is a reason to change the caller's folder."""
    return Surroundings(config.env.folder if is_users_code else None)


def _load(config: Config, group: str, base: type) -> Any:
    with _in_project(not is_shipped(getattr(config, group)), config):
        found = load_part(config, group)
    if not (isinstance(found, type) and issubclass(found, base)):
        target = getattr(config, group).target
        raise ConfigError(f"_target_ {target} must be a subclass of {base.__module__}.{base.__name__}.")
    return found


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
