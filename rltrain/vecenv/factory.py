"""From an env's config to the object that the user's code makes, in the adapter for its kind."""

import copy
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

import rltrain.envs  # noqa: F401 (registers the shipped ids)
from rltrain.base.errors import ConfigError, install_hint, nearest, require, suggest
from rltrain.base.loading import import_owner, is_file_target, lacking, locate, making
from rltrain.base.secrets import resolved
from rltrain.base.state import derive_seed, seed_globals
from rltrain.config.env import FACTORY_ID, EnvConfig, is_fmu
from rltrain.vecenv.adapters import Adapter, adapter_for
from rltrain.vecenv.fmu.env import FmuEnv
from rltrain.vecenv.surroundings import Surroundings
from rltrain.vecenv.wrappers.layers import layers_of

Factory = Callable[..., Any]
SPACES = ("observation_space", "action_space")


def make_adapter(
    config: EnvConfig, factory: Factory | None, seed: int, all_copies: bool, render_mode: str | None
) -> Adapter:
    """`seed` is the run's: an env that draws its layout from `np.random` gets the same one every time.

    For a vector env, the adapter follows only the first copy, unless `all_copies`.
    """
    factory = factory or _factory(config.id)
    seed_globals(derive_seed(seed))
    kwargs = resolved(config.kwargs, "env.kwargs")
    if config.game:
        kwargs["game"] = config.game
    if render_mode:
        kwargs["render_mode"] = render_mode
    with making(_described(config, kwargs)):
        if factory:
            env, limit = _call(factory, kwargs, config, all_copies), config.max_episode_steps
        else:
            env, limit = _from_registry(config, kwargs, all_copies)
    if all_copies and not isinstance(env, VectorEnv):
        raise ConfigError(
            f"env.vector=true needs a vector env or a Gymnasium id, and {config.id} is neither."
        )
    _seed_through_globals(layers_of(env)[0])
    config = config.model_copy(update={"max_episode_steps": limit, "vector": all_copies})
    return adapter_for(env, config)(env, config)


def with_paths(config: EnvConfig, factory: Factory | None) -> EnvConfig:
    """With absolute paths in the kwargs that the env's class or function lists in `path_kwargs`."""
    kwargs = dict(config.kwargs)
    with Surroundings(config.folder):
        maker = factory or _factory(config.id) or _entry_point(config.id)
    with Surroundings(config.folder):  # again, since the import may have left it
        declared = getattr(maker, "path_kwargs", ())
        for name in {declared} if isinstance(declared, str) else set(declared):
            if name in kwargs:
                words = declared[name] if isinstance(declared, dict) else ()
                kwargs[name] = _absolute(kwargs[name], words)
    return config.replace(kwargs=kwargs)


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


def _factory(env_id: str) -> Factory | None:
    """The class or function that the id names, or None if Gymnasium's registry should know it."""
    if env_id.startswith(FACTORY_ID):
        raise ConfigError(
            f"This run's env was a Python object ({env_id.removeprefix(FACTORY_ID)}) that cannot be "
            "imported. Pass it again, as in rltrain.resume(run, env=...), or name its file with "
            "env.id=./file.py:Name."
        )
    if is_fmu(env_id):
        return partial(FmuEnv, env_id)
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
    parts: Any = owner.values() if isinstance(owner, gym.spaces.Dict) else ()
    if isinstance(owner, gym.spaces.Tuple):
        parts = owner
    elif not isinstance(owner, gym.Space):
        parts = [getattr(owner, name, None) for name in SPACES]
    for part in parts:
        if isinstance(part, gym.Space):
            _seed_through_globals(part)


def _from_registry(config: EnvConfig, kwargs: dict[str, Any], all_copies: bool) -> tuple[Any, int | None]:
    """The env, and the time limit that it is to have."""
    name, limit = config.id.rpartition(":")[2], config.max_episode_steps  # its module is already imported
    if "ale_py" not in sys.modules and (config.id.startswith("ALE/") or "NoFrameskip" in config.id):
        require("ale_py", "atari")  # registers its ids
    spec = gym.registry.get(name)
    if spec is None and (old := sys.modules.get("gym")):
        with suppress(old.error.Error):
            # Without the old Gym's own wrappers, which fail on NumPy 2 and on its older API.
            return _from_spec(old.spec(name), config, kwargs, all_copies)
    with _in_plain_words(config, kwargs):
        if all_copies or (spec and spec.vector_entry_point and (config.vector or not spec.entry_point)):
            own: dict[str, Any] = {"max_episode_steps": limit} if limit else {}
            if spec and str(spec.vector_entry_point).startswith("ale_py."):
                own["reward_clipping"] = False  # its default would clip the scores too
            kwargs = own | kwargs
            count = kwargs.pop("num_envs", config.num_envs)
            return gym.make_vec(name, count if all_copies else 1, **kwargs), None
        try:
            return gym.make(name, limit, disable_env_checker=True, **kwargs), limit
        except TypeError as error:
            if not (spec and "gymnasium.Env" in str(error)):
                raise
    return _from_spec(spec, config, kwargs, all_copies)


def _from_spec(
    spec: Any, config: EnvConfig, kwargs: dict[str, Any], all_copies: bool
) -> tuple[Any, int | None]:
    entry = locate(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    env = _call(entry, copy.deepcopy(spec.kwargs) | kwargs, config, all_copies)
    return env, config.max_episode_steps or spec.max_episode_steps


def _call(factory: Factory, kwargs: dict[str, Any], config: EnvConfig, all_copies: bool) -> Any:
    if not callable(factory):
        raise ConfigError(f"{config.id} must be a class or function that makes a new env at each call.")
    signature = inspect.signature(factory)
    size, copies = signature.parameters.get("num_envs"), {"num_envs": 1}
    is_required = size is not None and size.default is size.empty
    if all_copies:
        is_asked = is_required or not config.has_own_count
        copies = {"num_envs": config.num_envs} if is_asked and "num_envs" not in kwargs else {}
    is_vector = config.vector or (isinstance(factory, type) and issubclass(factory, VectorEnv))
    if size and (is_vector or (is_required and "num_envs" not in kwargs)):
        kwargs = kwargs | copies
    try:
        signature.bind(**kwargs)
    except TypeError as error:
        raise _refusal(config, kwargs, str(error), factory) from None
    return factory(**kwargs)


def _described(config: EnvConfig, kwargs: dict[str, Any]) -> str:
    """The env, and its arguments under the keys that gave them."""
    by_key = {
        "env.kwargs": {name: value for name, value in kwargs.items() if name not in config.vary},
        "env.vary's": {name: value for name, value in kwargs.items() if name in config.vary},
    }
    given = " and ".join(f"{key} {values}" for key, values in by_key.items() if values)
    return f"{config.id} with {given}" if given else config.id


def _refusal(config: EnvConfig, kwargs: dict[str, Any], error: str, maker: Any) -> ConfigError:
    """For arguments that `maker` does not take."""
    message, names = f"Cannot make {_described(config, kwargs)}: {error}.", []
    with suppress(TypeError, ValueError):  # it has no signature
        parameters = inspect.signature(maker).parameters.values()
        names = [x.name for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)]
    if names and (unknown := re.search(r"unexpected keyword argument '(.*?)'", error)):
        message += f" {suggest(unknown[1], names)}"
    return ConfigError(message)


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
        cause = str(error).split(" was raised")[0]
        raise _refusal(config, kwargs, cause, _entry_point(config.id)) from None
