"""Wrappers that keep running statistics, such as Gymnasium's NormalizeObservation and NormalizeReward.

A policy is trained on what they put out, so their statistics belong to it, as its weights do.
"""

import copy
import functools
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify
from rltrain.base.spec import Array
from rltrain.base.state import State, globals_preserved
from rltrain.vecenv.spaces import in_shape
from rltrain.vecenv.wrappers import Adapter, RewardTap, layers_of, layers_of_copies

# The words by which an attribute's name tells what it holds.
WORDS = {
    "mean": "mean|mu|avg",
    "variance": "var|variance",
    "deviation": "std|sigma",
    "squares": "m2|sumsq|sq|squares",
    "count": "count|n|num|total",
    "range": "min|max|low|high|lo|hi",
    "sum": "sum|ret|returns?|discounted",
}


class Scaling(NamedTuple):
    """What a frozen wrapper, and any clipping after it, does to an observation."""

    mean: Array
    deviation: Array
    low: float
    high: float

    def __call__(self, obs: Any) -> Array:
        scaled = (in_shape(np.asarray(obs), self.mean.shape) - self.mean) / self.deviation
        # An infinite reading stays one, to be refused.
        return np.where(np.isinf(scaled), scaled, scaled.clip(self.low, self.high)).astype(np.float32)


class Normalizer:
    """One wrapper. Its statistics are attributes of its own, or of an object such as `obs_rms`."""

    def __init__(self, layer: gym.Wrapper) -> None:
        self.layer, self.name = layer, type(layer).__name__
        self.holders = {key: part for key, part in vars(layer).items() if key != "env" and _has_moments(part)}
        named, kinds = "normal" in self.name.lower(), set(_kinds(layer).values())
        is_counting = isinstance(layer, gym.ObservationWrapper | gym.RewardWrapper) and "count" in kinds
        if self.holders or (_has_moments(layer) and (named or is_counting)) or (named and "range" in kinds):
            self.holders[""] = layer
        self.initial = self.read()
        self.of_rewards, self.of_observations = _roles(
            self.name, self.initial, isinstance(layer, gym.RewardWrapper)
        )

    def read(self) -> State:
        return {
            f"{key}.{name}": copy.copy(getattr(holder, name))
            for key, holder in self.holders.items()
            for name in _kinds(holder)
        }

    def write(self, values: State) -> None:
        for path, value in values.items():
            key, name = path.split(".")
            if key in self.holders:
                setattr(self.holders[key], name, copy.copy(value))

    def has_learned(self) -> bool:
        return any(
            not np.array_equal(value, self.initial.get(path, ())) for path, value in self.read().items()
        )

    def freeze(self, values: State) -> None:
        self.write(values)
        self.frozen, layer = values, self.layer
        if hasattr(layer, "update_running_mean"):
            layer.update_running_mean = False
        elif "step" not in vars(layer):
            for holder in self.holders.values():
                if hasattr(holder, "update"):
                    holder.update = lambda *args, **kwargs: None
            vars(layer).update(step=self._undoing(layer.step), reset=self._undoing(layer.reset))

    def _undoing(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """For a wrapper that cannot be told to stop: each call begins from the frozen statistics."""

        def call(*args: Any, **kwargs: Any) -> Any:
            self.write(self.frozen)
            return method(*args, **kwargs)

        return call

    def moments(self) -> tuple[Array, Array]:
        """The mean and the deviation. `KeyError` if it keeps them in another form."""
        values = {_kind(path.partition(".")[2]): value for path, value in self.read().items()}
        variance = values["variance"] if "variance" in values else values["deviation"] ** 2
        return values["mean"], np.sqrt(variance + getattr(self.layer, "epsilon", 1e-8))


class Normalizers:
    """All those around one env. `statistics` gives what checkpoints keep, and `freeze` takes.

    Where a vector env's copies have their own, the first copy's stand for all.
    """

    def __init__(self, env: gym.Env) -> None:
        _check_reachable(outer := layers_of(env))
        copies = layers_of_copies(env)
        of_copies, around = [_among(layers) for layers in copies], _among(outer)
        first, *others = of_copies or [[]]
        self.all, self.of_other_copies = first + around, [each for found in others for each in found]
        self.of_observations = [each for each in self.all if each.of_observations]
        self.shape, self.is_frozen = env.observation_space.shape or (), False
        layers = [*copies[0], *outer[1:]] if copies else outer
        self.clip = _find_clip(self.of_observations[0], layers) if len(self.of_observations) == 1 else None
        is_inside = bool(copies) and all(any(each.of_rewards for each in found) for found in of_copies)
        self.taps = [tap for found in (of_copies if is_inside else [around]) if (tap := _tap(found))]

    def true_rewards(self) -> Array:
        """Since the last call, as they entered the first wrapper that scales them: one for each copy."""
        return np.concatenate([np.ravel(tap.take()) for tap in self.taps], dtype=float)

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

    def statistics(self) -> State | None:
        learned = [each for each in self.all if each.has_learned()]
        if not learned:
            return None
        notify(
            f"The running statistics of {' and '.join(each.name for each in self.all)} are saved with the "
            "policy and frozen for evaluation, and scores are the true reward. It is simpler to leave such "
            "wrappers out, and let agent.normalize standardise the observations."
        )
        observing, scaling = [each for each in learned if each.of_observations], None
        if observing and self.clip:
            mean, deviation = (np.resize(part, self.shape) for part in observing[0].moments())  # each frame's
            scaling = Scaling(mean, deviation, *self.clip)._asdict()
        names, values = [each.name for each in self.all], [each.read() for each in self.all]
        return {"names": names, "values": values, "observed": bool(observing), "scaling": scaling}

    def fit(self, statistics: State) -> bool:
        return statistics["names"] == [each.name for each in self.all]

    def freeze(self, statistics: State | None, env: gym.Env) -> gym.Env:
        """`env`, or if it lacks the wrappers, `env` in one that does their work."""
        if statistics and (pairs := self._matched(statistics)):
            self.is_frozen = True
            for each, values in pairs:
                each.freeze(values)
        elif statistics and statistics["scaling"] and not self.of_observations:
            return wrappers.TransformObservation(env, Scaling(**statistics["scaling"]).__call__, None)
        elif statistics and statistics["observed"]:
            trained = " and ".join(statistics["names"])
            notify(
                f"The policy was trained behind {trained}, and this env's wrappers cannot stand in for it."
            )
        return env

    def _matched(self, statistics: State) -> list[tuple[Normalizer, State]]:
        """An env for evaluation often leaves out the wrappers of rewards, which no policy sees."""
        trained = list(zip(statistics["names"], statistics["values"], strict=True))
        if self.fit(statistics):
            return list(zip(self.all, statistics["values"], strict=True))
        seen = [(name, values) for name, values in trained if _roles(name, values)[1]]
        if [name for name, _ in seen] != [each.name for each in self.of_observations]:
            return []
        return [(each, values) for each, (_, values) in zip(self.of_observations, seen, strict=True)]

    def check_frozen(self) -> None:
        """For an env that scores a policy."""
        if not self.is_frozen and (names := [x.name for x in self.of_observations if x.has_learned()]):
            notify(
                f"The policy is scored behind {names[0]}, with statistics that are not from its training, "
                "so the scores mean little. Give training and evaluation the same normalising wrappers."
            )


def _among(layers: list[Any]) -> list[Normalizer]:
    wrapping = [layer for layer in layers[1:] if not isinstance(layer, gym.ActionWrapper | Adapter)]
    return [each for each in map(Normalizer, wrapping) if each.holders]


def _roles(name: str, values: State, of_rewards: bool = False) -> tuple[bool, bool]:
    """Whether a wrapper with these statistics scales rewards, and whether observations."""
    words = " ".join([name, *values]).lower()
    of_rewards = of_rewards or bool(re.search(r"reward|\bret", words))
    return of_rewards, not of_rewards or bool(re.search(r"observation|\bobs?_", words))


def _tap(normalizers: list[Normalizer]) -> RewardTap | None:
    for each in normalizers:
        if each.of_rewards:
            each.layer.env = tap = RewardTap(each.layer.env)
            return tap
    return None


def _check_reachable(layers: list[Any]) -> None:
    if isinstance(vector := layers[0], gym.vector.AsyncVectorEnv) and any(
        any(vector.call("has_wrapper_attr", name)) for name in ("obs_rms", "return_rms")
    ):
        raise ConfigError(
            "The envs within this AsyncVectorEnv have normalising wrappers, whose statistics cannot be saved "
            "with the policy. Name the function that makes one env, with env.num_envs=N env.workers=true, "
            "or put gymnasium.wrappers.vector's around the vector env."
        )


def _find_clip(normalizer: Normalizer, layers: list[Any]) -> tuple[float, float] | None:
    """The bounds, if standardising and clipping are all that happens from this wrapper outwards."""
    trial = {"mean": 1.0, "variance": 4.0, "deviation": 2.0, "count": 1e15}

    def through(scores: Array) -> Array:
        kinds = {path: _kind(path.partition(".")[2]) for path in normalizer.initial}
        normalizer.write({path: np.full(shape, trial[kind]) for path, kind in kinds.items() if kind in trial})
        obs = 1 + 2 * scores
        for layer in layers[layers.index(normalizer.layer) :]:
            if isinstance(layer, gym.ObservationWrapper):
                obs = layer.observation(obs)
            elif isinstance(layer, gym.vector.VectorObservationWrapper):
                obs = layer.observations(np.stack([obs] * layer.num_envs))[0]
            elif isinstance(layer, wrappers.FrameStackObservation) and layer.padding_type == "reset":
                obs = np.stack([obs] * layer.stack_size)
            elif not isinstance(layer, Adapter) and layer.observation_space != layer.env.observation_space:
                raise ValueError(f"{layer} changes the observation")
        return np.asarray(obs, float)

    try:
        with suppress(Exception), globals_preserved(), np.errstate(all="ignore"):
            inner = normalizer.layer.env
            shape = getattr(inner, "single_observation_space", inner.observation_space).shape or ()
            normalizer.moments()
            extremes = (through(np.full(shape, far)).mean() for far in (-1e4, 1e4))
            low, high = (float(end if abs(end) < 9e3 else end * np.inf) for end in extremes)
            probes = np.random.default_rng(0).normal(0, 3, (8, *shape))
            results = [(through(probe), probe.clip(low, high)) for probe in probes]
            if all(np.allclose(got, np.resize(wanted, got.shape), atol=1e-3) for got, wanted in results):
                return low, high
        return None
    finally:
        normalizer.write(normalizer.initial)


@functools.cache
def _kind(name: str) -> str | None:
    return next(
        (kind for kind, words in WORDS.items() if re.search(rf"(^|_)({words})(_|$)", name.lower())), None
    )


def _kinds(holder: Any) -> dict[str, str]:
    """What each of its statistics is, by attribute."""
    return {
        name: kind
        for name, value in getattr(holder, "__dict__", {}).items()
        if isinstance(value, int | float | np.number | np.ndarray) and not isinstance(value, bool)
        if (kind := _kind(name))
    }


def _has_moments(holder: Any) -> bool:
    kinds = set(_kinds(holder).values())
    return "mean" in kinds and not kinds.isdisjoint({"variance", "deviation", "squares"})
