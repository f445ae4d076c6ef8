"""From an env's config to a Gymnasium env."""

import copy
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

import rltrain.envs  # noqa: F401 (registers the shipped ids)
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
from rltrain.base.secrets import resolved
from rltrain.base.state import derive_seed, seed_globals
from rltrain.config.env import FACTORY_ID, EnvConfig
from rltrain.vecenv.copies import Copies, FirstCopy
from rltrain.vecenv.old_gym import Foreign, modernized
from rltrain.vecenv.parallel import TURN_BASED, Parallel, is_pettingzoo
from rltrain.vecenv.surroundings import Enclosed, Surroundings
from rltrain.vecenv.wrappers import ActionRepeat, WithoutOptions, layers_of, takes

Factory = Callable[..., Any]
BAD_STEP = (
    "The env's step must return (obs, reward, terminated, truncated, info), under each of its wrappers too."
)
BAD_RESET = "The env's reset must take a seed and return (obs, info), under each of its wrappers too."
SPACES = ("observation_space", "action_space")
# What a vector env or a PettingZoo env has to do by itself, and each key's idle value.
FOR_PLAIN_ENVS = {"action_repeat": 1, "terminal_on_life_loss": False, "failure_reward": None}


def make_env(
    config: EnvConfig,
    factory: Factory | None = None,
    render_mode: str | None = None,
    seed: int = 0,
    all_copies: bool = False,
) -> Enclosed:
    """`seed` is the run's: an env that draws its layout from `np.random` gets the same one every time.

    Of a vector env it gives the first copy, unless `all_copies`.
    """
    surroundings = Surroundings(folder_chosen_by(config.id) or config.folder, derive_seed(seed))
    with surroundings:
        factory = factory or _factory(config.id)
        seed_globals(derive_seed(seed))
        kwargs = resolved(config.kwargs, "env.kwargs") | ({"game": config.game} if config.game else {})
        kwargs |= {"render_mode": render_mode} if render_mode else {}
        with making(f"{config.id} with env.kwargs {kwargs}" if kwargs else config.id):
            made = _make(config, factory, kwargs, all_copies)
        _seed_through_globals(origin := layers_of(made.env)[0])
        env = _adapted(made, config, all_copies)
    return Enclosed(env, surroundings, origin)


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


class Made(NamedTuple):
    env: Any
    limit: int | None = None  # a time limit that is still to be put around it


def _adapted(made: Made, config: EnvConfig, all_copies: bool) -> gym.Env:
    env = made.env
    if isinstance(env, VectorEnv):
        _refuse(config, "a vector env", FOR_PLAIN_ENVS | {"team": False})
        if made.limit:
            raise ConfigError(
                "env.max_episode_steps cannot end one copy of a vector env. Give the env a limit of its own, "
                "and set it through env.kwargs."
            )
        env = _in_wrappers(env, config, VectorEnv)
        return Copies(env) if all_copies else FirstCopy(env, config)
    if all_copies:
        raise ConfigError(
            f"env.vector=true needs a vector env or a Gymnasium id, and {config.id} is neither."
        )
    if is_pettingzoo(env):
        if hasattr(env, "agent_iter"):
            raise ConfigError(TURN_BASED.format(config.id))
        _refuse(config, "a PettingZoo env", FOR_PLAIN_ENVS)
        return _limited(Parallel(_in_wrappers(env, config, object)), made.limit, config)
    env = modernized(env if isinstance(env, gym.Env) else Foreign(env), bool(config.wrappers))
    env = _limited(env, made.limit, config)
    if type(env.unwrapped).__module__ == "gymnasium.envs.box2d.bipedal_walker":
        env = instantiate("rltrain.envs.walker:FreshWorld", env)
    env = _in_wrappers(env, config, gym.Env)
    env = ActionRepeat(env, config.action_repeat) if config.action_repeat > 1 else env
    for inner, outer in itertools.pairwise(layers_of(env)):
        if isinstance(outer, gym.Wrapper) and not takes(inner.reset, "options"):  # which wrappers pass on
            outer.env = WithoutOptions(outer.env)
    return env


def _refuse(config: EnvConfig, kind: str, idle: dict[str, Any]) -> None:
    for key, value in idle.items():
        if getattr(config, key) != value:
            raise ConfigError(f"env.{key} cannot apply to {kind}. Do that in the env, or in env.wrappers.")


def _limited(env: gym.Env, limit: int | None, config: EnvConfig) -> gym.Env:
    env = gym.wrappers.TimeLimit(env, limit) if limit else env
    limits = [
        layer
        for layer in layers_of(env)
        if type(layer).__name__ == "TimeLimit" or isinstance(layer, gym.wrappers.TimeLimit)
    ]
    for inner_limit in limits[:-1] if config.max_episode_steps else ():
        inner_limit._max_episode_steps = sys.maxsize
    return env


def _in_wrappers(env: Any, config: EnvConfig, kind: type) -> Any:
    for wrapper in config.wrappers:
        env = instantiate(wrapper, env)
        if not (isinstance(env, kind) and hasattr(env, "step")):
            raise ConfigError(f"{wrapper} of env.wrappers gave a {type(env).__name__}, not the wrapped env.")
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
    if isinstance(owner, gym.Env | VectorEnv | gym.Space) and owner._np_random is None:
        owner._np_random = np.random.Generator(np.random.mtrand.get_bit_generator())
    if isinstance(owner, gym.spaces.Dict | gym.spaces.Tuple):
        parts: Any = owner.values() if isinstance(owner, gym.spaces.Dict) else owner
    else:
        parts = [getattr(owner, name, None) for name in SPACES if not isinstance(owner, gym.Space)]
    for part in parts:
        if isinstance(part, gym.Space):
            _seed_through_globals(part)


def _make(config: EnvConfig, factory: Factory | None, kwargs: dict[str, Any], all_copies: bool) -> Made:
    if factory:
        return Made(_call(factory, kwargs, config, all_copies), config.max_episode_steps)
    name = config.id.rpartition(":")[2]  # its module is already imported
    if "ale_py" not in sys.modules and (config.id.startswith("ALE/") or "NoFrameskip" in config.id):
        require("ale_py", "atari")  # registers its ids
    if name not in gym.registry and (old := sys.modules.get("gym")):
        with suppress(old.error.UnregisteredEnv, old.error.DeprecatedEnv):
            return Made(old.make(name, **kwargs), config.max_episode_steps)
    with _in_plain_words(config, kwargs):
        spec = gym.registry.get(name)
        if all_copies or (spec and spec.vector_entry_point and (config.vector or not spec.entry_point)):
            kwargs = kwargs | (
                {"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {}
            )
            count = kwargs.pop("num_envs", config.num_envs)
            return Made(gym.make_vec(name, count if all_copies else 1, **kwargs))
        try:
            return Made(gym.make(name, config.max_episode_steps, disable_env_checker=True, **kwargs))
        except TypeError as error:
            if not (spec and "gymnasium.Env" in str(error)):
                raise
    env = _call(_entry_point(name), copy.deepcopy(spec.kwargs) | kwargs, config, all_copies)
    return Made(env, config.max_episode_steps or spec.max_episode_steps)


def _call(factory: Factory, kwargs: dict[str, Any], config: EnvConfig, all_copies: bool) -> Any:
    if not callable(factory):
        raise ConfigError(f"{config.id} must be a class or function that makes a new env at each call.")
    signature = inspect.signature(factory)
    size, copies = signature.parameters.get("num_envs"), {"num_envs": 1}
    is_required = size is not None and size.default is size.empty
    if all_copies:
        is_asked = is_required or not config.keep_copies
        copies = {"num_envs": config.num_envs} if is_asked and "num_envs" not in kwargs else {}
    is_vector = config.vector or (isinstance(factory, type) and issubclass(factory, VectorEnv))
    if size and (is_vector or (is_required and "num_envs" not in kwargs)):
        kwargs = kwargs | copies
    try:
        signature.bind(**kwargs)
    except TypeError as error:
        raise ConfigError(f"Cannot make {config.id} with env.kwargs {kwargs}: {error}.") from None
    env = factory(**kwargs)
    if hasattr(env, "step_wait") and not isinstance(env, VectorEnv):
        raise ConfigError(
            f"{config.id} gave another library's vector env. Give one env, or Gymnasium's VectorEnv."
        )
    if not hasattr(env, "reset") or not hasattr(env, "step"):
        raise ConfigError(f"{config.id} gave a {type(env).__name__}, which is no Gymnasium env.")
    for name in () if isinstance(env, VectorEnv) else SPACES:
        if not hasattr(env, name):
            raise ConfigError(f"{config.id} has no {name}. Set self.{name} in its __init__.")
    return env


@contextmanager
def _in_plain_words(config: EnvConfig, kwargs: dict[str, Any]) -> Iterator[None]:
    """The errors of Gymnasium's registry."""
    name = config.id.rpartition(":")[2]
    try:
        yield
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
        if "argument" not in str(error):
            raise
        raise ConfigError(
            f"Cannot make {config.id} with env.kwargs {kwargs}: {str(error).split(' was raised')[0]}"
        ) from None
