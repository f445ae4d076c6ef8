"""From an env's config to a Gymnasium env."""

import copy
import inspect
import itertools
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.base.errors import ConfigError, install_hint, nearest, require
from rltrain.base.loading import (
    folder_chosen_by,
    import_owner,
    instantiate,
    is_file_target,
    lacking,
    locate,
    making,
)
from rltrain.base.state import derive_seed, seed_globals
from rltrain.config.env import FACTORY_ID, EnvConfig
from rltrain.envs.surroundings import Enclosed, Surroundings
from rltrain.envs.wrappers import ActionRepeat, WithoutOptions, layers_of

Factory = Callable[..., Any]
OLD_API = (
    "This env uses the old Gym API. Subclass gymnasium.Env, let reset(seed=None, options=None) return "
    "(obs, info), and let step return (obs, reward, terminated, truncated, info)."
)
OLD_RESET = (
    "This env's reset uses the old Gym API. Let it be reset(seed=None, options=None), and return "
    "(obs, info). A step that returns (obs, reward, terminated, truncated, info) needs no change."
)


def make_env(
    config: EnvConfig, factory: Factory | None = None, render_mode: str | None = None, seed: int = 0
) -> Enclosed:
    """`seed` is the run's: an env that draws its layout from `np.random` gets the same one every time."""
    surroundings = Surroundings(folder_chosen_by(config.id) or config.folder, derive_seed(seed))
    with surroundings:
        factory = factory or _factory(config.id)
        seed_globals(derive_seed(seed))
        env = _wrapped(_bare(config, factory, render_mode), config)
    return Enclosed(env, surroundings)


def resolve_paths(config: EnvConfig, factory: Factory | None) -> None:
    """Make absolute the kwargs that the env's class or function lists in `path_kwargs`."""
    with Surroundings(config.folder):
        maker = factory or _factory(config.id) or _entry_point(config.id)
    with Surroundings(config.folder):  # again, since the import may have left it
        declared = getattr(maker, "path_kwargs", ())
        for name in {declared} if isinstance(declared, str) else set(declared):
            if name in config.kwargs:
                words = declared[name] if isinstance(declared, dict) else ()
                config.kwargs[name] = _absolute(config.kwargs[name], words)


def _absolute(value: Any, words: Any) -> Any:
    """A path that leads nowhere stays as it was typed, for the env's own message."""
    if isinstance(value, list):
        return [_absolute(item, words) for item in value]
    if not isinstance(value, str) or not value or value in words:
        return value
    with suppress(OSError, RuntimeError, ValueError):
        return str(Path(value).expanduser().resolve(strict=True))
    return value


def _entry_point(env_id: str) -> Any:
    with suppress(gym.error.Error, ConfigError):  # making it will say what is wrong
        entry = gym.spec(env_id.rpartition(":")[2]).entry_point
        return locate(entry) if isinstance(entry, str) else entry
    return None


def _bare(config: EnvConfig, factory: Factory | None, render_mode: str | None) -> gym.Env:
    kwargs = copy.deepcopy(config.kwargs) | ({"game": config.game} if config.game else {})
    kwargs |= {"render_mode": render_mode} if render_mode else {}
    with making(f"{config.id} with env.kwargs {kwargs}" if kwargs else config.id):
        env = _call(factory, kwargs, config) if factory else _make_registered(config, kwargs)
    if config.max_episode_steps:
        env = gym.wrappers.TimeLimit(env, config.max_episode_steps) if factory else env
        limits = [layer for layer in layers_of(env) if isinstance(layer, gym.wrappers.TimeLimit)]
        for inner_limit in limits[:-1]:
            inner_limit._max_episode_steps = sys.maxsize
    inner = env.unwrapped
    for owner in (inner, getattr(inner, "observation_space", None), getattr(inner, "action_space", None)):
        _seed_through_globals(owner)
    return env


def _wrapped(env: gym.Env, config: EnvConfig) -> gym.Env:
    if type(env.unwrapped).__module__ == "gymnasium.envs.box2d.bipedal_walker":
        env = instantiate("rltrain.sims.walker:FreshWorld", env)
    for wrapper in config.wrappers:
        env = instantiate(wrapper, env)
        if not isinstance(env, gym.Env):
            raise ConfigError(f"{wrapper} of env.wrappers gave a {type(env).__name__}, not the wrapped env.")
    env = ActionRepeat(env, config.action_repeat) if config.action_repeat > 1 else env
    if not _takes(env.unwrapped.reset, "seed"):
        raise ConfigError(OLD_RESET)
    for inner, outer in itertools.pairwise(layers_of(env)):
        if not _takes(inner.reset, "options"):  # which Gymnasium's wrappers pass on
            outer.env = WithoutOptions(inner)
    return env


def _factory(env_id: str) -> Factory | None:
    """The class or function that the id names, or None if Gymnasium's registry should know it."""
    if env_id.startswith(FACTORY_ID):
        raise ConfigError(
            f"This run's env was a Python object ({env_id.removeprefix(FACTORY_ID)}) that cannot be "
            "imported. Pass it again, as in rltrain.resume(run, env=...), or name its file with "
            "env.id=./file.py:Name."
        )
    module, _, name = env_id.rpartition(":")
    if is_file_target(env_id) and not re.search(r"-v\d+$", name):
        return locate(env_id)
    if not module:
        return None
    owner = import_owner(env_id)
    known = {each.partition("-v")[0] for each in gym.registry}  # an id may leave its version out
    if not hasattr(owner, name) and "-v" not in name and name not in known:
        raise lacking(module, owner, name)
    return getattr(owner, name, None)


def _seed_through_globals(owner: Any) -> None:
    """For an env that samples its own spaces, or whose `reset` ignores its seed.

    Gymnasium would seed those generators from the system. `np.random`'s is seeded at each reset, and saved.
    """
    if getattr(owner, "_np_random", False) is None:
        owner._np_random = np.random.Generator(np.random.mtrand.get_bit_generator())
    if isinstance(owner, gym.spaces.Dict | gym.spaces.Tuple):
        for part in owner.values() if isinstance(owner, gym.spaces.Dict) else owner:
            _seed_through_globals(part)


def _call(factory: Factory, kwargs: dict[str, Any], config: EnvConfig) -> gym.Env:
    if not callable(factory):
        raise ConfigError(f"{config.id} must be a class or function that makes a new env at each call.")
    try:
        inspect.signature(factory).bind(**kwargs)
    except TypeError as error:
        raise ConfigError(f"Cannot make {config.id} with env.kwargs {kwargs}: {error}.") from None
    env = factory(**kwargs)
    if isinstance(env, gym.vector.VectorEnv):
        raise ConfigError(f"{config.id} gave a vector env. Give a single env, and set env.num_envs.")
    if not hasattr(env, "reset") or not hasattr(env, "step"):
        raise ConfigError(f"{config.id} gave a {type(env).__name__}, which is no Gymnasium env.")
    if not isinstance(env, gym.Env):
        raise ConfigError(OLD_API)
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            raise ConfigError(f"{config.id} has no {name}. Set self.{name} in its __init__.")
    return env


def _takes(function: Callable[..., Any], *names: str) -> bool:
    parameters = inspect.signature(function).parameters
    return parameters.keys() >= set(names) or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


def _make_registered(config: EnvConfig, kwargs: dict[str, Any]) -> gym.Env:
    if "ale_py" not in sys.modules and (config.id.startswith("ALE/") or "NoFrameskip" in config.id):
        require("ale_py", "atari")  # registers its ids
    name = config.id.rpartition(":")[2]  # its module is already imported
    try:
        return gym.make(name, config.max_episode_steps, disable_env_checker=True, **kwargs)
    except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        extra = next((extra for extra in ("mujoco", "box2d") if extra in str(error).lower()), None)
        if not extra and isinstance(error, ModuleNotFoundError):
            raise
        hint = install_hint(extra) if extra else error
        raise ConfigError(f"{config.id} needs a package that is not installed. {hint}") from None
    except gym.error.UnregisteredEnv as error:
        match = nearest(name, gym.registry, cutoff=0.8)
        hint = f"Did you mean {match}?" if match else "Run `rltrain list` to see the choices."
        if name == config.id:
            hint += f" If a package registers it, name the module to import: env=module:{name}."
        if "." in name:
            hint = "For a class or function in a module, write {}:{}.".format(*name.rsplit(".", 1))
        known = isinstance(error, gym.error.VersionNotFound)
        raise ConfigError(str(error) if known else f"Unknown env {config.id}. {hint}") from None
    except gym.error.Error as error:
        raise ConfigError(f"Cannot make {config.id}: {error}") from None
    except TypeError as error:
        if "gymnasium.Env" in str(error):
            raise ConfigError(OLD_API) from None
        if "argument" not in str(error):
            raise
        raise ConfigError(
            f"Cannot make {config.id} with env.kwargs {kwargs}: {str(error).split(' was raised')[0]}"
        ) from None
