"""A few random steps on a user's env before a new run, to see what its spaces cannot tell."""

import math
import statistics
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rltrain.base import waits
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Array
from rltrain.base.state import State, globals_preserved
from rltrain.config.env import CHEAP_STEP, FREE_STEP, EnvConfig
from rltrain.networks.policy import random_actions
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.members import make_codec
from rltrain.vecenv.codecs.spaces import leaves, pick
from rltrain.vecenv.contract import View
from rltrain.vecenv.facts import Facts, resolve_env
from rltrain.vecenv.hosts import Host, result_of
from rltrain.vecenv.infos import NUMBERS, numbers_in
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.wrappers.layers import all_layers, is_known
from rltrain.vecenv.wrappers.normalizers import write_attributes

STEPS = (100, 100, 1, 0)  # of one episode at the most: at first, and after each failure of the env
LONG_EPISODE = 10_000  # steps, for an env with a counter that only a seed resets
ODD_SEED = 48_611  # which no attribute equals by chance
ROUNDS = 8  # seeds in which a reading must behave as if the env rewound
MOST_KEYS = 100  # of a dict that is looked into; a larger one holds data, not state
# A reading's changes as a share of its size: float32 loses those between, and smaller ones are rounding.
ROUNDING, RESOLVED = 1e-13, 1e-5
LARGE = 1e5  # a reading of this size gets an offset even if it was not seen to change
SLOW_STEP, NOTICED_STEP = 0.005, 0.0005  # seconds; a quicker one is cheap, and next to free


class Sample(NamedTuple):
    """The env after a reset or a step."""

    view: View
    wide: dict[int, Array]  # by feature, each row's readings that are wider than float32
    readings: dict[str, float]  # the observation, the reward, the info and the env's attributes
    gave_mask: bool
    has_drawn: bool  # from torch's generator
    has_ended: bool
    seconds: float | None = None  # that the step took


def needs_probe(config: EnvConfig, facts: Facts) -> bool:
    return facts.needs_probe and None in (config.reseed, config.obs_offsets, config.step_seconds)


def probe(host: Host, config: EnvConfig, facts: Facts, may_step: bool) -> Facts:
    """`facts`, with what a started env shows. With `env.replay=false` that is neither reset nor stepped.

    An env that fails is replaced, and what it showed still counts. If the last one fails, `host` is closed.
    """
    # Every seed reaches the env, and torch's generator is watched.
    plain = {"failure_reward": None, "terminal_on_life_loss": False, "frame_stack": 1, "obs_offsets": ()}
    probing = resolve_env(config, facts).replace(**plain, reseed=True, uses_torch=True, vary={})
    is_new = config.obs_offsets is None  # a stored run has been accepted as it is
    found = Probe(host, make_codec(facts.description, probing))
    with globals_preserved(), waits.Wait("Probing the env", STEPS[0]):
        for failures, steps in enumerate(STEPS):
            try:
                if failures:
                    result_of(host.open())
                    host.run(Simulator.start, 1 + failures)
                host.run(Simulator.configure, probing)
                found.played.append([host.run(_sample)])
                if config.replay:
                    if may_step and not failures and host.run(_has_counter_for_seeds, calls=2):
                        steps = LONG_EPISODE
                    found.look_for_rewinding(steps if may_step else 0)
                if config.replay and is_new:
                    host.run(_check_wrappers, may_step and steps > 0, calls=100)
                break
            except RunError:  # a real fault will show in an episode, where `env.on_error` applies
                host.close()

    samples = [sample for each in found.played for sample in each]
    if is_new and samples and probing.action_mask and not facts.description.get("by_name"):
        masks: list[Any] = [each.view.mask for each in samples if not each.has_ended]
        found.codec.masks.check_choices(np.concatenate(masks))
    return replace(
        facts,
        rewinds=bool(found.suspects),
        offsets=_offsets(found.played, found.codec),
        gives_masks=facts.gives_masks or any(each.gave_mask for each in samples),
        uses_torch=facts.uses_torch or any(each.has_drawn for each in samples),
        step_seconds=rounded_cost([each.seconds / (facts.copies or 1) for each in samples if each.seconds]),
    )


def rounded_cost(seconds: list[float]) -> float:
    """Of 0.01, 0.03, 0.1 and so on, the nearest to the mean, so that most runs find the same."""
    if not seconds:
        return CHEAP_STEP
    usual = sorted(seconds)[:-1] or seconds  # the slowest may have loaded or compiled something
    if (mean := statistics.fmean(usual)) < SLOW_STEP:
        # A busy machine hardly changes the median.
        return FREE_STEP if statistics.median_low(usual) < NOTICED_STEP else CHEAP_STEP
    half_decades = max(-4, round(2 * math.log10(mean)))
    return float(f"{10 ** (half_decades / 2):.1g}")


class Probe:
    """An env rewinds if a reading is the same after every seeded reset, and moves on at an unseeded one."""

    def __init__(self, host: Host, codec: Codec) -> None:
        self.host, self.codec, self.spec = host, codec, codec.spec()
        self.played: list[list[Sample]] = []  # by episode
        self.suspects: dict[str, float] | None = None  # the readings that have done so in every round
        self.rounds = 0

    def look_for_rewinding(self, steps: int) -> None:
        while self.rounds < ROUNDS and self.suspects != {}:
            seeded = self._opening(min(steps, 1), is_seeded=True)
            if self.suspects is not None:
                seeded = {name: x for name, x in seeded.items() if self.suspects.get(name) == x}
            if seeded:
                self._play(steps)  # it may move on only as an episode ends
                following = self._opening(min(steps, 1), is_seeded=False)
                seeded = {name: x for name, x in seeded.items() if following.get(name, x) != x}
            self.suspects, self.rounds = seeded, self.rounds + 1

    def _opening(self, steps: int, is_seeded: bool) -> dict[str, float]:
        """The readings of a new episode's first samples."""
        self.rng = np.random.default_rng(0)  # the same actions each time
        self.played.append([self.host.run(_reset, len(self.played) // 2, is_seeded)])
        self._play(steps)
        samples = enumerate(self.played[-1])
        return {f"{step} {name}": x for step, sample in samples for name, x in sample.readings.items()}

    def _play(self, steps: int) -> None:
        episode = self.played[-1]
        while len(episode) <= steps and not episode[-1].has_ended:
            if len(episode) > 1 and waits.is_late():  # the first steps tell the most
                return
            waits.tick()
            view = episode[-1].view
            episode.append(
                self.host.run(_step, random_actions(self.spec, len(view.obs), view.mask, self.rng))
            )


class Marked(int):
    """Equal to the number that it stands in for, and yet told from it."""


def _has_counter_for_seeds(simulator: Simulator) -> bool:
    """Whether only a seeded reset writes some whole number other than the seed: maybe a place in the data."""
    layers = [layer for layer in all_layers(simulator.adapter.env) if not is_known(layer)]

    def written_by_reset(is_seeded: bool) -> set[tuple[int, str]]:
        marked = set()
        for index, layer in enumerate(layers):
            for path, value in _attributes(layer).items():
                if type(value) is int:
                    with suppress(AttributeError, ValueError):  # it is frozen
                        write_attributes(layer, {path: Marked(value)})
                        marked.add((index, path))
        simulator.reset(ODD_SEED, is_seeded)
        now = [_attributes(layer) for layer in layers]
        kept = {(index, path) for index, path in marked if type(now[index].get(path)) is Marked}
        for index, path in kept:
            write_attributes(layers[index], {path: int(now[index][path])})
        return {(index, path) for index, path in marked - kept if not _same(now[index].get(path), ODD_SEED)}

    return bool(written_by_reset(is_seeded=True) - written_by_reset(is_seeded=False))


def _reset(simulator: Simulator, seed: int, is_seeded: bool) -> Sample:
    simulator.reset(seed, is_seeded)
    return _sample(simulator)


def _step(simulator: Simulator, actions: Array) -> Sample:
    began = perf_counter()
    has_ended = simulator.step(actions).ending is not None
    seconds = perf_counter() - began
    return _sample(simulator, has_ended)._replace(seconds=seconds)


def _sample(simulator: Simulator, has_ended: bool = False) -> Sample:
    adapter, readings, wide = simulator.adapter, dict[str, float](), dict[int, Array]()
    if simulator.length <= 1:
        readings = numbers_in(adapter.info, "info ")
        readings["score"] = float(np.ravel(simulator.score)[0])
        for index, layer in enumerate(all_layers(adapter.env)):
            if not is_known(layer):
                readings |= numbers_in(_attributes(layer), f"{index} ")
        if not simulator.normalizers.of_observations:  # whose output drifts
            readings |= {f"obs {i}": x for i, x in enumerate(simulator.view.obs[0].ravel()[-1000:].tolist())}
    by_name, spaces = (
        simulator.facts.description.get("by_name"),
        dict(leaves(simulator.codec.observation_space)),
    )
    for path, columns in simulator.codec.features().items():
        if isinstance(spaces[path], gym.spaces.Box) and not (by_name and path[0] not in adapter.obs):
            values = np.asarray(pick(adapter.obs, path))
            if not np.can_cast(values.dtype, np.float32):
                wide |= dict(
                    zip(columns.tolist(), values.astype(float).reshape(-1, len(columns)).T, strict=True)
                )
    gave_mask = bool(by_name) and adapter.given_mask() is not None  # a member that joins late may
    return Sample(simulator.view, wide, readings, gave_mask, simulator.surroundings.has_drawn, has_ended)


def _attributes(owner: Any, depth: int = 2) -> State:
    """Its numbers and arrays, and those of the objects and small dicts that it holds, by dotted name."""
    found: State = {}
    named = getattr(owner, "__dict__", {})
    if isinstance(owner, dict) and len(owner) <= MOST_KEYS:
        named = {key: value for key, value in owner.items() if isinstance(key, str) and key.isidentifier()}
    for name, value in named.items():
        if isinstance(value, bool | np.bool_ | gym.Env | gym.Space | type) or callable(value):
            continue
        if isinstance(value, NUMBERS) or (isinstance(value, np.ndarray) and value.dtype.kind in "iuf"):
            found[name] = value
        elif depth > 1 and not isinstance(value, ModuleType):
            found |= {f"{name}.{path}": x for path, x in _attributes(value, depth - 1).items()}
    return found


def _offsets(played: list[list[Sample]], codec: Codec) -> tuple[tuple[int, float], ...]:
    """For each feature whose changes float32 would lose, its first value."""
    offsets: dict[int, float] = {}
    for feature in sorted({feature for each in played for sample in each for feature in sample.wide}):
        episodes = [np.array([x.wide[feature] for x in each if feature in x.wide]) for each in played]
        episodes = [values for values in episodes if len(values)]
        values = np.concatenate(episodes).ravel()
        changes = np.concatenate([np.diff(each, axis=0).ravel() for each in episodes])
        # Medians, since a clock may jump overnight, and a sensor may show 0 until its first reading.
        change = np.median(np.abs(changes[changes != 0])) if changes.any() else np.ptp(values)
        size = np.median(np.abs(values))
        if change < RESOLVED * size and (change > ROUNDING * size or size >= LARGE):
            offsets[feature] = float(values[np.abs(values) >= size / 2][0])
    # Hindsight replay puts the one goal in the other's place.
    goals = codec.features()
    for pair in zip(goals.get(("achieved_goal",), ()), goals.get(("desired_goal",), ()), strict=False):
        if known := [offsets[feature] for feature in pair if feature in offsets]:
            offsets |= dict.fromkeys(map(int, pair), known[0])
    return tuple(sorted(offsets.items()))


def _check_wrappers(simulator: Simulator, may_step: bool) -> None:
    """Refuses a wrapper whose output depends on the data of earlier episodes, unless it declares that."""
    found = [each.layer for each in simulator.normalizers.all]
    for layer in all_layers(simulator.adapter.env)[1:]:
        is_declared = layer in found or getattr(type(layer), "running_statistics", None) is not None
        if is_known(layer) or is_declared or not _attributes(layer):
            continue
        if _learns(simulator, layer, may_step):
            raise ConfigError(
                f"What {type(layer).__name__} puts out depends on what it saw in earlier episodes. If it "
                "normalises, list its attributes in the class, so that they are saved with the policy and "
                'frozen for evaluation: running_statistics = ("mean", "var", "count"). If that is a part of '
                "the task, such as a curriculum, set running_statistics = ()."
            )


def _learns(simulator: Simulator, layer: Any, may_step: bool) -> bool:
    def outputs(seed: int) -> list[Any]:
        view, rng = simulator.reset(seed), np.random.default_rng(seed)
        if not may_step:
            return [view.obs]
        outcome = simulator.step(random_actions(simulator.codec.spec(), len(view.obs), view.mask, rng))
        return [view.obs, outcome.view.obs, outcome.reward]

    def after(history: tuple[int, ...]) -> list[Array]:
        """The histories end alike and are as long, so counters and last values do not differ."""
        now = _attributes(layer)  # of which only those that changed are sure to be writable
        write_attributes(layer, {path: x for path, x in before.items() if not _same(x, now.get(path, ()))})
        simulator.normalizers.write(statistics)
        for seed in (*history, 0):
            outputs(seed)
        learned.append({path: np.copy(value) for path, value in _attributes(layer).items()})
        simulator.normalizers.write(statistics)
        return outputs(0)

    before = {path: np.copy(x) if isinstance(x, np.ndarray) else x for path, x in _attributes(layer).items()}
    statistics, learned = simulator.normalizers.read(), list[State]()
    first, control, other = after((1, 2)), after((1, 2)), after((3, 4))
    has_learned = not all(_same(value, learned[2].get(path, ())) for path, value in learned[0].items())
    return has_learned and all(map(_same, first, control)) and not all(map(_same, first, other))


def _same(a: Any, b: Any) -> bool:
    return np.array_equal(a, b) or np.asarray(a).tobytes() == np.asarray(b).tobytes()  # NaN too
