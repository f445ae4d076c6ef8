"""Wrappers that keep running statistics, such as Gymnasium's NormalizeObservation and NormalizeReward.

A policy is trained on what they put out, so their statistics belong to it, as its weights do.
Gymnasium's are known by their type. Any other lists its attributes in `running_statistics`.
"""

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import vector, wrappers

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array
from rltrain.base.state import State, globals_preserved
from rltrain.vecenv.codecs.observations import Scaling
from rltrain.vecenv.wrappers.layers import Stateless, is_known, layers_of, layers_of_copies

OBS_RMS, RETURN_RMS = (
    tuple(f"{x}.{part}" for part in ("mean", "var", "count")) for x in ("obs_rms", "return_rms")
)
GYMNASIUMS: dict[type, tuple[str, ...]] = {
    wrappers.NormalizeObservation: OBS_RMS,
    wrappers.vector.NormalizeObservation: OBS_RMS,
    wrappers.NormalizeReward: (*RETURN_RMS, "discounted_reward"),
    wrappers.vector.NormalizeReward: RETURN_RMS,
}
OF_OBSERVATIONS = (gym.ObservationWrapper, vector.VectorObservationWrapper)
OF_REWARDS = (
    gym.RewardWrapper,
    vector.VectorRewardWrapper,
    wrappers.NormalizeReward,
    wrappers.vector.NormalizeReward,
)


def write_attributes(owner: Any, values: State) -> None:
    """By dotted names, whose parts are attributes or a dict's keys."""
    for path, value in values.items():
        *parts, name = path.split(".")
        holder = reduce(_part, parts, owner)
        if isinstance(holder, dict):
            holder[name] = copy.copy(value)
        else:
            setattr(holder, name, copy.copy(value))


def _part(owner: Any, name: str) -> Any:
    return owner[name] if isinstance(owner, dict) else getattr(owner, name)


class RunningStatistics:
    """Those of one wrapper. The first three `paths` hold the mean, the variance and the count."""

    def __init__(self, layer: Any, paths: Sequence[str]) -> None:
        self.layer, self.name, self.paths = layer, type(layer).__name__, paths
        self.of_rewards = not isinstance(layer, OF_OBSERVATIONS)
        self.of_observations = not isinstance(layer, OF_REWARDS)
        try:
            self.initial = self.read()
        except (AttributeError, KeyError, TypeError) as error:
            raise ConfigError(f"{self.name}.running_statistics must list its attributes: {error}.") from None

    def read(self) -> State:
        return {path: copy.copy(reduce(_part, path.split("."), self.layer)) for path in self.paths}

    def write(self, values: State) -> None:
        write_attributes(self.layer, {path: values[path] for path in self.paths if path in values})

    def has_learned(self) -> bool:
        return not all(np.array_equal(value, self.initial[path]) for path, value in self.read().items())


class Normalizers:
    """All those around one env. Where a vector env's copies have their own, the first copy's stand for all.

    `stored` statistics name their wrappers and attributes, which counts as a declaration too.
    """

    def __init__(self, env: Any, stored: State | None = None) -> None:
        outer, copies = layers_of(env), layers_of_copies(env)
        _check_reachable(outer[0])
        of_copies, around = [_among(layers, stored) for layers in copies], _among(outer, stored)
        first, *others = of_copies or [[]]
        self.all, self.of_other_copies = first + around, [each for found in others for each in found]
        self.of_observations = [each for each in self.all if each.of_observations]
        self.clip = None
        if len(self.of_observations) == 1:
            self.clip = _find_clip(self.of_observations[0], [*copies[0], *outer[1:]] if copies else outer)
        is_inside = bool(copies) and all(any(each.of_rewards for each in found) for found in of_copies)
        self.taps = [tap for found in (of_copies if is_inside else [around]) if (tap := _tap(found))]
        self.held: list[tuple[RunningStatistics, State]] = []  # frozen, and yet they go on learning

    def true_rewards(self) -> Array:
        """Since the last call, as they entered the first wrapper that scales them: one for each copy."""
        return np.concatenate([np.ravel(tap.take()) for tap in self.taps], dtype=float)

    def forget(self) -> None:
        self.write([each.initial for each in self.all + self.of_other_copies])

    def read(self) -> list[State]:
        return [each.read() for each in self.all + self.of_other_copies]

    def write(self, states: list[State]) -> None:
        """What `read` gave, or the first copy's part of it, which every copy then takes."""
        if len(states) == len(self.all):
            by_name = {each.name: values for each, values in zip(self.all, states, strict=True)}
            states = states + [by_name.get(each.name, {}) for each in self.of_other_copies]
        if len(states) == len(everyone := self.all + self.of_other_copies):
            for each, values in zip(everyone, states, strict=True):
                each.write(values)

    def statistics(self, shape: tuple[int, ...]) -> State | None:
        """What checkpoints keep with the policy, whose observations have this shape."""
        if not any(each.has_learned() for each in self.all):
            return None
        observers, scaling = [each for each in self.of_observations if each.has_learned()], None
        if observers and self.clip:
            mean, variance, *_ = observers[0].read().values()
            deviation = np.sqrt(variance + getattr(observers[0].layer, "epsilon", 1e-8))
            scaling = Scaling(np.resize(mean, shape), np.resize(deviation, shape), *self.clip)._asdict()
        return {
            "names": [each.name for each in self.all],
            "values": [each.read() for each in self.all],
            "observers": [each.name for each in observers],
            "scaling": scaling,
        }

    def adopt(self, statistics: State | None) -> None:
        """Go on learning from another env's statistics."""
        if statistics and statistics["names"] == [each.name for each in self.all]:
            self.write(statistics["values"])

    def freeze(self, statistics: State | None) -> Scaling | None:
        """At training's statistics. If the env lacks the wrapper, this gives what does its work."""
        stored = list(zip(statistics["names"], statistics["values"], strict=True)) if statistics else []
        lacking, self.held = list(statistics["observers"]) if statistics else [], []
        for each in self.all:
            values = next((stored.pop(i)[1] for i, (name, _) in enumerate(stored) if name == each.name), None)
            if values is not None:
                each.write(values)
                lacking = [name for name in lacking if name != each.name]
                if issubclass(type(each.layer), tuple(GYMNASIUMS)):
                    each.layer.update_running_mean = False
                else:
                    self.held.append((each, values))
            elif each.of_observations and each.has_learned():
                raise ConfigError(
                    f"The policy was not trained behind {each.name}, so its scores there would mean nothing. "
                    "Give training and evaluation the same normalising wrappers."
                )
        if not (statistics and lacking):
            return None
        if statistics["scaling"] and not self.of_observations:
            return Scaling(**statistics["scaling"])
        raise ConfigError(
            f"The policy was trained behind {' and '.join(lacking)}, which this env lacks. "
            "Give it the wrappers of training."
        )

    def hold(self) -> None:
        """Before each call into a frozen env: a user's wrapper cannot be told to stop learning."""
        for each, values in self.held:
            each.write(values)


class FrozenStatistics(gym.Wrapper):
    def __init__(self, env: gym.Env, normalizers: Normalizers) -> None:
        super().__init__(env)
        self._normalizers = normalizers

    def reset(self, **kwargs: Any) -> Any:
        self._normalizers.hold()
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        self._normalizers.hold()
        return self.env.step(action)


class RewardSum(Stateless):
    """Sums the rewards that pass through it. The sum outlasts a reset, which a vector env does in a step."""

    env: Any
    _total: Any = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._total = self._total + result[1]
        return result

    def take(self) -> Any:
        total, self._total = self._total, 0.0
        return total


class RewardTap(RewardSum, gym.Wrapper):
    pass


class VectorRewardTap(RewardSum, vector.VectorWrapper):
    pass


def _among(layers: list[Any], stored: State | None) -> list[RunningStatistics]:
    named = dict(zip(stored["names"], stored["values"], strict=True)) if stored else {}
    found = []
    for layer in layers[1:]:
        paths = getattr(type(layer), "running_statistics", None)
        if paths is None:
            paths = next((paths for kind, paths in GYMNASIUMS.items() if isinstance(layer, kind)), None)
        if paths is None and not is_known(layer):
            paths = list(named.get(type(layer).__name__, ()))
        if paths:
            found.append(RunningStatistics(layer, paths))
    return found


def _tap(normalizers: list[RunningStatistics]) -> RewardSum | None:
    """Beneath the first wrapper that scales rewards, since scores are the true ones."""
    layer = next((each.layer for each in normalizers if each.of_rewards), None)
    if layer is None:
        return None
    if not isinstance(inner := layer.env, RewardSum):
        layer.env = VectorRewardTap(inner) if isinstance(inner, vector.VectorEnv) else RewardTap(inner)
    return layer.env


def _check_reachable(env: Any) -> None:
    if not isinstance(env, vector.AsyncVectorEnv):
        return
    if any(any(env.call("has_wrapper_attr", name)) for name in ("update_running_mean", "running_statistics")):
        raise ConfigError(
            "The envs within this AsyncVectorEnv have normalising wrappers, whose statistics cannot be saved "
            "with the policy. Name the function that makes one env, with env.num_envs=N env.workers=true, "
            "or put gymnasium.wrappers.vector's around the vector env."
        )


def _find_clip(statistics: RunningStatistics, layers: list[Any]) -> tuple[float, float] | None:
    """The bounds, if standardising and clipping are all that happens from this wrapper outwards."""

    def through(scores: Array) -> Array:
        trial = (np.full(shape, 1.0), np.full(shape, 4.0), 1e15)  # a mean, a variance and a count
        statistics.write(dict(zip(statistics.paths, trial, strict=False)))
        obs = 1 + 2 * scores
        for layer in layers[layers.index(statistics.layer) :]:
            if isinstance(layer, gym.ObservationWrapper):
                obs = layer.observation(obs)
            elif isinstance(layer, vector.VectorObservationWrapper):
                obs = layer.observations(np.stack([obs] * layer.num_envs))[0]
            elif isinstance(layer, wrappers.FrameStackObservation) and layer.padding_type == "reset":
                obs = np.stack([obs] * layer.stack_size)
            elif layer.observation_space != layer.env.observation_space:
                raise ValueError(f"{layer} changes the observation")
        return np.asarray(obs, float)

    try:
        with suppress(Exception), globals_preserved(), np.errstate(all="ignore"):
            inner = statistics.layer.env
            shape = getattr(inner, "single_observation_space", inner.observation_space).shape or ()
            extremes = (through(np.full(shape, far)).mean() for far in (-1e4, 1e4))
            low, high = (float(end if abs(end) < 9e3 else end * np.inf) for end in extremes)
            probes = np.random.default_rng(0).normal(0, 3, (8, *shape))
            results = [(through(probe), probe.clip(low, high)) for probe in probes]
            if all(np.allclose(got, np.resize(wanted, got.shape), atol=1e-3) for got, wanted in results):
                return low, high
        return None
    finally:
        statistics.write(statistics.initial)
