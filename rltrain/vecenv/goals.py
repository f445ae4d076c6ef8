"""An env with goals: where they lie in an observation, and what it would have paid for other ones."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from gymnasium import RewardWrapper, Space, spaces

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import notify
from rltrain.base.spec import MOST_INFO, Array
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.observations import Vector
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.wrappers.layers import all_layers

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def has_goals(space: Space) -> bool:
    return isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.keys()


class Goals:
    """What hindsight replay knows of the env. Goals are rows of an encoded observation's columns."""

    def __init__(self, codec: Codec, ask: Callable[..., Any]) -> None:
        self.codec, self.ask, label = codec, ask, codec.config.label
        if not has_goals(codec.observation_space):
            raise ConfigError(
                f"buffer=her needs a Dict observation with {ACHIEVED} and {DESIRED}, and that of {label} is "
                f"{' '.join(str(codec.observation_space).split())}. Use buffer=uniform."
            )
        vectors = {vector.path: vector for vector in codec.observations.vectors if vector.scale == 1}
        self.vectors = [vectors[name,] for name in (ACHIEVED, DESIRED) if (name,) in vectors]
        if len(self.vectors) < 2 or len({(each.size, *each.ranges) for each in self.vectors}) > 1:
            raise ConfigError(
                f"buffer=her needs {ACHIEVED} and {DESIRED} to be alike, and neither an image nor a Dict."
            )
        columns = (codec.features()[each.path] for each in self.vectors)
        self.achieved_columns, self.desired_columns = (slice(each[0], each[-1] + 1) for each in columns)
        if not ask(_computes_rewards):
            raise ConfigError(
                f"buffer=her needs the method compute_reward({ACHIEVED}, {DESIRED}, info) on {label}."
            )
        self.probe: tuple[float, float] | None = None  # a reward, and what the env's wrappers made of it

    def achieved(self, obs: Array) -> Array:
        """A view [rows, size], of the newest frame."""
        return self._frames(obs)[:, -1, self.achieved_columns]

    def desired(self, obs: Array) -> Array:
        """A view [rows, frames, size]."""
        return self._frames(obs)[:, :, self.desired_columns]

    def judge(
        self, achieved: Array, desired: Array, names: list[str], info: Array, rows: Array
    ) -> tuple[Array, Array]:
        """Each pair's reward to learn from, and whether it terminates. `info[rows]` are its `names`."""
        if not len(rows):
            return np.zeros(0, np.float32), np.zeros(0, bool)
        goals = list(map(_decoded, (achieved, desired), self.vectors))
        # Gathering the info of so many steps takes long, and few envs read it.
        arguments, calls = (goals[0], goals[1], self.probe), 2 * len(rows)
        judged = self.ask(_judge, *arguments, None, calls=calls)
        judged = judged or self.ask(_judge, *arguments, (names, info[rows]), calls=calls)
        assert judged is not None
        reward, terminated, probe = judged
        if self.probe not in (None, probe):
            raise RunError(
                "buffer=her passes relabelled rewards through the env's RewardWrapper, whose answer to the "
                "same reward has changed. Add a cost that depends on the step in a Wrapper's step method."
            )
        self.probe = probe
        return self.codec.config.to_learn_from(reward), terminated != 0

    def _frames(self, obs: Array) -> Array:
        return obs.reshape(len(obs), self.codec.config.frame_stack, -1)


def _decoded(rows: Array, vector: Vector) -> Array:
    if vector.ranges:
        rows = np.broadcast_to(vector.values, rows.shape)[rows > 0]
    if vector.offset is not None:
        rows = rows + vector.offset
    return rows.reshape(-1, *vector.leaf.shape).astype(vector.leaf.dtype)


def _method_of(simulator: Simulator, name: str) -> Any:
    layers = reversed(all_layers(simulator.adapter.env))
    return next((getattr(layer, name) for layer in layers if hasattr(layer, name)), None)


def _computes_rewards(simulator: Simulator) -> bool:
    return _method_of(simulator, "compute_reward") is not None


def _judge(
    simulator: Simulator,
    achieved: Array,
    desired: Array,
    probe: tuple[float, float] | None,
    infos: tuple[list[str], Array] | None,
) -> tuple[Array, Array, tuple[float, float]] | None:
    """Runs where the env lives. None if it takes single calls, and so `infos`."""
    results = []
    for name in ("compute_reward", "compute_terminated"):
        method = _method_of(simulator, name)
        with simulator.surroundings:
            may_be_false = name == "compute_terminated"
            result = _at_once(method, achieved, desired, may_be_false) if method else np.zeros(len(achieved))
            if result is None and infos is None:
                return None
            results.append(
                _singly(name, method, achieved, desired, *infos) if infos and result is None else result
            )
        if not np.isfinite(results[-1]).all():
            raise RunError(f"The env's {name} gave NaN or infinity for a goal that was reached.")
    rewards, terminated = results
    known = probe[0] if probe else float(rewards[np.abs(rewards).argmax()])
    with simulator.surroundings:
        wrapped = _through_wrappers(simulator, np.append(rewards, known))
    return wrapped[:-1], terminated, (known, float(wrapped[-1]))


def _through_wrappers(simulator: Simulator, rewards: Array) -> Array:
    """As the `RewardWrapper`s around the owner of compute_reward change a step's reward."""
    wrappers: list[RewardWrapper] = []
    for layer in all_layers(simulator.adapter.env):
        if hasattr(type(layer), "compute_reward"):
            wrappers.clear()
        elif isinstance(layer, RewardWrapper):
            wrappers.append(layer)
    for wrapper in wrappers:
        distinct, places = np.unique(rewards, return_inverse=True)
        rewards = np.array([float(wrapper.reward(reward)) for reward in distinct])[places]
    return rewards


def _at_once(method: Callable[..., Any], achieved: Array, desired: Array, may_be_false: bool) -> Any:
    """None unless it agrees with single calls, on the rows that are likeliest to show a difference."""
    count = len(achieved)
    try:
        result = np.asarray(method(achieved.copy(), desired.copy(), _Unread()), float)
        if not result.ndim:  # right only from a method that is never true, not even at its goal
            if not may_be_false or result or method(desired[0], desired[0], _Unread()):
                return None
            result = np.zeros(count)
        result = result.reshape(count)
        rows = [0, -1, int(result.argmin()), int(result.argmax())]
        singles = np.array([method(achieved[row], desired[row], _Unread()) for row in rows], float).ravel()
    except Exception:
        return None
    return result if np.allclose(result[rows], singles, rtol=1e-4, atol=0) else None


def _singly(name: str, method: Any, achieved: Array, desired: Array, names: list[str], info: Array) -> Array:
    infos = (
        {key: x for key, x in zip(names, row, strict=False) if x == x} for row in info.tolist()
    )  # not NaN
    try:
        results = [method(*row) for row in zip(achieved, desired, infos, strict=True)]
    except NotImplementedError:
        if name == "compute_reward":
            raise
        return np.zeros(len(info))  # as a base class may leave it
    except KeyError as error:
        raise RunError(
            f"{name} raised {error!r}. Its info holds the first {MOST_INFO} plain numbers of the step's "
            "own, and nothing for a vector env, or for a dataset without them."
        ) from None
    notify(
        f"The env's {name} is called once for each goal, since it reads info or does not take a batch. "
        "One that works on arrays of goals is much faster."
    )
    return np.array(results, float).reshape(len(info))


class _Unread(dict[str, Any]):
    """The info of a batch, which has none."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise LookupError

    __getitem__ = __iter__ = __contains__ = __len__ = get = keys = values = items = _refuse
