"""From a config to a run's parts. Refuses those that cannot work together."""

import math
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch

from rltrain.agents import CACLA, Agent
from rltrain.base import memory
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.loading import extend_path, locate
from rltrain.base.spec import Spec
from rltrain.base.state import State, derive_seed, globals_preserved
from rltrain.buffers import Buffer, Replay
from rltrain.config.checks import is_shipped
from rltrain.config.fields import Part
from rltrain.config.schema import Config
from rltrain.engine import choice
from rltrain.envs.codec import Codec
from rltrain.envs.factory import Factory, make_env
from rltrain.envs.pool import EnvPool
from rltrain.envs.runner import Runner
from rltrain.noise import Noise
from rltrain.training.collector import Collector
from rltrain.training.evaluation import Evaluator
from rltrain.training.parts import Parts

AGENTS = {"continuous": "ddpg, td3, sac, cacla or ppo", "discrete": "dqn or ppo"}
SHAPING = (
    *("name", "hidden", "activation", "layer_norm", "cnn", "network"),
    *("critics", "critic_input", "dueling"),
)
NOISES = {"continuous": "parameter, gaussian, ou, pink or none", "discrete": "epsilon, parameter or none"}


def build(config: Config, factory: Factory | None = None, initial: State | None = None) -> Parts:
    """`initial` is a checkpoint whose weights the agent starts from."""
    extend_path(config.code_paths)
    with ExitStack() as on_failure:
        envs = on_failure.enter_context(closing(EnvPool(config.env, factory, config.seed)))
        try:
            views = envs.call("begin")
        except RunError as error:
            raise error.within("The env failed at its first reset") from None
        spec = Codec(envs.description, config.env).spec(waits=views[0].active is not None)
        buffer_class, noise_class = _check_fit(config, spec)
        memory.check_fits(config.buffer.capacity, buffer_class.bytes_needed(spec, config.buffer))

        rngs = [np.random.default_rng([config.seed, 0, part]) for part in range(4)]
        agent = build_agent(config, spec, choice.choose_device(config, spec), rngs[0])
        policy = agent.policy()
        _ = policy.tensors  # lays the weights side by side, which it cannot once they have gradients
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
    torch.manual_seed(derive_seed(config.seed))
    with device:
        return _locate(config.agent, Agent)(spec, config.agent, rng)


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


def _locate(part: Part, base: type) -> Any:
    found = locate(part.target)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"_target_ {part.target} must be a subclass of {base.__module__}.{base.__name__}.")
    return found


def _check_fit(config: Config, spec: Spec) -> tuple[type[Buffer], type[Noise]]:
    agent, buffer, noise = (
        _locate(config.agent, Agent),
        _locate(config.buffer, Buffer),
        _locate(config.noise, Noise),
    )
    kind, name, env = (
        "discrete" if spec.discrete else "continuous",
        f"agent={config.agent.name}",
        config.env.label,
    )
    if kind not in agent.actions:
        raise ConfigError(f"{name} cannot serve the {kind} actions of {env}. Use agent={AGENTS[kind]}.")
    if agent.on_policy != buffer.on_policy or (issubclass(agent, CACLA) and not issubclass(buffer, Replay)):
        wanted = "rollout" if agent.on_policy else "uniform or prioritized"
        raise ConfigError(f"{name} cannot learn from buffer={config.buffer.name}. Use buffer={wanted}.")
    if kind not in noise.actions:
        raise ConfigError(
            f"noise={config.noise.name} cannot serve the {kind} actions of {env}. Use noise={NOISES[kind]}."
        )
    if issubclass(agent, CACLA):
        if config.noise.name == "none" and is_shipped(config.noise):
            raise ConfigError(f"{name} learns only from actions that got noise. Use noise=gaussian.")
        if (config.buffer.capacity or math.inf) < config.agent.batch_size:
            raise ConfigError(f"{name} needs a buffer.capacity of agent.batch_size or more.")
    if config.agent.name in ("rule", "random") and (config.noise.name != "none" or config.eval.average_steps):
        raise ConfigError(
            f"{name} has no weights to explore with or to average. Use noise=none eval.average_steps=null."
        )
    if agent.on_policy:
        train = config.train
        for wrong, fix in (
            (train.overlap, "train.overlap=false"),
            (train.warmup_steps, "train.warmup_steps=0"),
            (train.random_steps, "train.random_steps=0"),
            (config.agent.n_step != 1, "agent.n_step=1"),
            (config.buffer.capacity is not None, "buffer.capacity=null"),
            (is_shipped(config.noise) and config.noise.name != "none", "noise=none"),
        ):
            if wrong:
                raise ConfigError(
                    f"{name} learns from whole rollouts of its current policy, so it needs {fix}."
                )
        if spec.waits:
            raise ConfigError(
                f"{name} cannot serve a team whose members can be inactive. Use an agent with replay."
            )
    return buffer, noise


def _adopt(agent: Agent, policy: torch.nn.Module, checkpoint: State, config: Config) -> None:
    theirs, mine = checkpoint["config"]["agent"], config.plain()["agent"]
    try:
        if theirs["activation"] != mine["activation"]:
            raise KeyError("activation")  # the weights would fit, and mean something else
        agent.adopt(checkpoint["weights"])
        policy.load_state_dict(checkpoint["policy"])
    except (KeyError, RuntimeError):
        fixes = [
            f"agent.{key}={theirs[key]}" for key in SHAPING if key in theirs and theirs[key] != mine.get(key)
        ]
        cause = (
            f"Set {fixes[0].replace('agent.name', 'agent').replace(' ', '')}."
            if fixes
            else "Its env has other spaces."
        )
        raise ConfigError(
            f"The networks of init_from={config.init_from} do not fit this run. {cause}"
        ) from None
