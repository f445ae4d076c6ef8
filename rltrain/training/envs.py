"""Opening a run's envs: those to train on, and those to evaluate on."""

import math
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify
from rltrain.base.state import State
from rltrain.config.checks import validate
from rltrain.config.env import EnvConfig, EvalEnvConfig
from rltrain.config.schema import Config
from rltrain.migrations.configs import ASKED_COPIES
from rltrain.networks.policy import Policy
from rltrain.training.episodes import Arena, open_arena
from rltrain.training.pairing import reason_to_join
from rltrain.training.schedule import is_slow, with_workers
from rltrain.training.scorers import Scorers
from rltrain.vecenv.codecs.agreement import difference
from rltrain.vecenv.codecs.members import make_codec
from rltrain.vecenv.codecs.sets import picking_advice
from rltrain.vecenv.factory import Factory, with_paths
from rltrain.vecenv.failures import Failures
from rltrain.vecenv.opening import OpenEnvs, check_agreement, open_evaluation, open_training
from rltrain.vecenv.training import VecEnv


def training_envs(
    config: Config, factory: Factory | None, classes: dict[str, Any], initial: State | None, cores: int
) -> VecEnv:
    """Their `config` is `config.env`, resolved. `initial` is the checkpoint of `init_from`."""
    env = with_paths(config.env, factory)
    failures, statistics = Failures(config.env.on_error), initial and initial["wrappers"]
    has_copies = env.num_envs > 1 and env.is_parallel and not env.vector
    is_only_env = not (config.eval.episodes or config.eval.held_out_episodes or has_copies)
    scale_out = partial(with_workers, config, cores=cores)
    envs = open_training(env, factory, config.seed, failures, statistics, is_only_env, scale_out)
    with ExitStack() as on_failure:
        on_failure.callback(envs.close)
        if initial is not None:
            envs = _as_trained(envs, initial, str(config.init_from))
        failures.lists = envs.codec.unexplained_lists
        for name in failures.lists:
            notify(picking_advice(name))
        for message in envs.codec.missed_images():
            notify(message)
        reason = reason_to_join(envs.codec.spec(), classes, initial)
        if envs.config.joint_actions and not env.joint_actions:
            reason = "the env's mask has an entry for each combination"
        if reason:
            envs = envs._replace(config=envs.config.model_copy(update={"joint_actions": True}))
            notify(
                f"The action's parts form {envs.codec.spec().action_size:,} joint actions, since {reason}."
            )
        batch = VecEnv(_with_copies(envs, ASKED_COPIES in config.usual), config.seed, failures, statistics)
        on_failure.pop_all()
    return batch


def _as_trained(envs: OpenEnvs, initial: State, source: str) -> OpenEnvs:
    """With the offsets that the networks of `init_from` know the readings by."""
    theirs = validate(initial["config"], load_parts=False).env
    if found := difference(make_codec(initial["spaces"], theirs), envs.codec, any_length=True):
        raise ConfigError(f"init_from={source} was trained on other spaces. In this env, {found}.")
    before, now = dict(theirs.obs_offsets or ()), dict(envs.config.obs_offsets or ())
    for feature in sorted(before.keys() | now.keys()):
        old, new = before.get(feature, 0), now.get(feature, 0)
        if not math.isclose(old, new, rel_tol=0.1):
            raise ConfigError(
                f"init_from={source} subtracts {old:g} from feature {feature} of the observation, and "
                f"this env needs {new:g}. Train without init_from, or set env.obs_offsets as that run has it."
            )
    return envs._replace(config=envs.config.replace(obs_offsets=theirs.obs_offsets))


def _with_copies(envs: OpenEnvs, may_differ: bool) -> OpenEnvs:
    config, count = envs.config, envs.facts.copies
    if count is None:
        return envs
    if count != config.num_envs and not (config.has_own_count or may_differ):
        raise ConfigError(
            f"The vector env makes {count:,} copies, and not env.num_envs={config.num_envs}. "
            "Remove that key, or let it reach a parameter num_envs of the env's class or function."
        )
    return envs._replace(config=config.model_copy(update={"num_envs": count}))


def evaluation_env(config: Config, env: EnvConfig, factory: Factory | None) -> EvalEnvConfig:
    """`eval.env` with absolute paths. `env` is training's."""
    own = config.eval.env
    if not own.kwargs or not (config.eval.episodes or config.eval.held_out_episodes):
        return own
    try:
        kwargs = with_paths(own.over(env), None if own.id else factory).kwargs
    except ConfigError as error:
        raise ConfigError(f"eval.env: {error}") from None
    return own.replace(kwargs={name: kwargs[name] for name in own.kwargs})


def evaluation_scorers(
    config: Config, factory: Factory | None, trained: VecEnv, policy: Policy
) -> Scorers | None:
    """None without evaluation, since real hardware may allow only one env."""
    episodes, own = config.eval.episodes or config.eval.held_out_episodes, config.eval.env
    if not episodes:
        return None
    if is_slow(config.env) and config.is_usual("eval.episodes"):  # most groups are larger than the first
        episodes = config.env.num_envs
    env, factory = own.over(config.env), None if own.id else factory
    try:
        envs = open_evaluation(with_paths(env, factory), factory, config.seed, trained.failures, episodes)
    except ConfigError as error:
        if own.differs:
            raise ConfigError(f"eval.env: {error}") from None
        raise
    with ExitStack() as on_failure:
        arena = on_failure.enter_context(closing(Arena(envs, config.eval, Failures(env.on_error))))
        arena.failures.lists = trained.failures.lists
        if own.differs and (found := difference(trained.codec, envs.codec)):
            raise ConfigError(f"eval.env must have the spaces of training's env, but {found}.")
        check_agreement([trained.facts, envs.facts], trained.codec)
        if own.differs and envs.facts.normalizes:  # refuses wrappers that are not training's, before training
            arena.prepare(trained.statistics())
        same = envs.config if envs.config.vector else envs.config.replace(num_envs=len(envs.hosts))
        scorers = Scorers(arena, partial(open_arena, config.replace(env=same), factory), policy)
        on_failure.pop_all()
    return scorers
