"""From a config to a run's parts. Refuses those that cannot work together."""

from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch

from rltrain.agents import Agent
from rltrain.base import memory
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.loading import extend_path
from rltrain.base.spec import Spec
from rltrain.base.state import State, derive_seed, globals_preserved
from rltrain.buffers import Buffer
from rltrain.config.checks import load_part
from rltrain.config.options import options_where
from rltrain.config.schema import Config
from rltrain.engine import choice
from rltrain.envs.codec import Codec
from rltrain.envs.factory import Factory, make_env
from rltrain.envs.pool import EnvPool
from rltrain.envs.runner import Runner
from rltrain.networks.own import check_deterministic
from rltrain.noise import Noise
from rltrain.training.collector import Collector
from rltrain.training.evaluation import Evaluator
from rltrain.training.parts import Parts


def build(config: Config, factory: Factory | None = None, initial: State | None = None) -> Parts:
    """`initial` is a checkpoint whose weights the agent starts from."""
    extend_path(config.code_paths)
    agent_class = _load(config, "agent", Agent)
    buffer_class, noise_class = _load(config, "buffer", Buffer), _load(config, "noise", Noise)
    with ExitStack() as on_failure:
        envs = on_failure.enter_context(closing(EnvPool(config.env, factory, config.seed)))
        try:
            views = envs.call("begin")
        except RunError as error:
            raise error.within("The env failed at its first reset") from None
        spec = Codec(envs.description, config.env).spec(turn_based=views[0].active is not None)
        _check_fit(config, spec, agent_class, buffer_class, noise_class)
        memory.check_fits(config.buffer.capacity, buffer_class.bytes_needed(spec, config.buffer))

        rngs = [np.random.default_rng([config.seed, 0, part]) for part in range(4)]
        agent = build_agent(config, spec, choice.choose_device(config, spec), rngs[0])
        policy = agent.policy()
        _ = policy.tensors  # lays the weights side by side, which it cannot once they have gradients
        if config.agent.network:
            check_deterministic(policy.network, torch.ones(2, *spec.obs_shape, device=agent.device))
        if initial is not None:
            _adopt(agent, policy, initial, config)
        buffer = buffer_class(spec, config.buffer, config.agent, rngs[1])
        learner, engine, reason = choice.choose_engine(config, agent, policy, buffer)
        noise = noise_class(spec, config.noise, policy, rngs[2])
        collector = Collector(config, spec, envs, views, noise, rngs[3])
        evaluator = Evaluator(config, agent, _eval_runner(config, factory, envs))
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
    torch.manual_seed(derive_seed(config.seed))
    with device:
        return agent_class(spec, config.agent, rng)


def make_runner(config: Config, factory: Factory | None = None, render_mode: str | None = None) -> Runner:
    """An env of its own to evaluate on."""
    extend_path(config.code_paths)
    with globals_preserved():
        env = make_env(config.env, factory, render_mode, config.seed)
    return Runner(env, config.env.model_copy(update={"replay": False}))


def _eval_runner(config: Config, factory: Factory | None, envs: EnvPool) -> Runner | None:
    """None without evaluation, since real hardware may allow only one env."""
    runner = make_runner(config, factory) if config.eval.episodes else None
    made = [env.unwrapped for env in envs.local] + ([runner.env.unwrapped] if runner else [])
    if len(set(map(id, made))) < len(made):
        raise ConfigError(f"{config.env.id} gave the same env twice. It must make a new one at each call.")
    return runner


def _load(config: Config, group: str, base: type) -> Any:
    found = load_part(config, group)
    if not (isinstance(found, type) and issubclass(found, base)):
        target = getattr(config, group).target
        raise ConfigError(f"_target_ {target} must be a subclass of {base.__module__}.{base.__name__}.")
    return found


def _check_fit(
    config: Config, spec: Spec, agent: type[Agent], buffer: type[Buffer], noise: type[Noise]
) -> None:
    kind = "discrete" if spec.discrete else "continuous"
    actions = f"the {kind} actions of {config.env.label}"
    if kind not in agent.actions:
        others = options_where("agent", lambda other: other.learns and kind in other.actions)
        raise ConfigError(f"agent={config.agent.name} cannot serve {actions}. Use {others}.")
    if agent.on_policy != buffer.on_policy:
        others = options_where("buffer", lambda other: other.on_policy == agent.on_policy)
        raise ConfigError(
            f"agent={config.agent.name} cannot learn from buffer={config.buffer.name}. Use {others}."
        )
    if kind not in noise.actions:
        others = options_where("noise", lambda other: kind in other.actions)
        raise ConfigError(f"noise={config.noise.name} cannot serve {actions}. Use {others}.")
    for part in (agent, buffer, noise):
        part.check(spec, config)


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
