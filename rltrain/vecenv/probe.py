"""A few random steps on a user's env before a new run, to see what its spaces cannot tell."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array
from rltrain.base.state import State
from rltrain.config.env import EnvConfig
from rltrain.networks.policy import random_actions
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.spaces import leaves, pick
from rltrain.vecenv.contract import Facts, View
from rltrain.vecenv.hosts import Host
from rltrain.vecenv.infos import NUMBERS, numbers_in
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.wrappers.layers import all_layers, is_known
from rltrain.vecenv.wrappers.normalizers import write_attributes

STEPS = 100  # of one episode, at the most
SEEDS = range(8)
# A reading's changes as a share of its size: float32 loses those between, and smaller ones are rounding.
ROUNDING, RESOLVED = 1e-13, 1e-5
LARGE = 1e5  # a reading of this size gets an offset even if it was not seen to change


class Sample(NamedTuple):
    """The env after a reset or a step."""

    view: View
    wide: dict[int, Array]  # by feature, each row's readings that are wider than float32
    readings: dict[str, float]  # the observation, the info and the env's attributes
    gave_mask: bool
    has_ended: bool


def probe(host: Host, codec: Codec, facts: Facts, may_reset: bool, may_step: bool) -> Facts:
    """`facts`, with what the probe found."""
    first = host.run(_sample, False)
    played = [[first]]

    def episode(seed: int, is_seeded: bool, steps: int) -> list[Sample]:
        played.append([host.run(_reset, seed, is_seeded)])
        rng = np.random.default_rng(0)
        while may_step and len(played[-1]) <= steps and not played[-1][-1].has_ended:
            view = played[-1][-1].view
            played[-1].append(host.run(_step, random_actions(codec.spec(), len(view.obs), view.mask, rng)))
        return played[-1]

    # An env rewinds if a reading is the same after every seeded reset, and moves on at an unseeded one.
    seeded = _opening(episode(SEEDS[0], True, STEPS)) if may_reset else {}
    suspects = set(seeded)
    for seed in SEEDS:
        if seed != SEEDS[0] and suspects:
            again = _opening(episode(seed, True, 1))
            suspects = {name for name in suspects if again.get(name) == seeded[name]}
            if suspects and not played[-1][-1].has_ended:  # it may move on only as an episode ends
                episode(seed, True, STEPS)
        if suspects:
            following = _opening(episode(seed + len(SEEDS), False, 1))
            suspects = {name for name in suspects if following.get(name, seeded[name]) != seeded[name]}

    samples = [sample for each in played for sample in each]
    if codec.config.action_mask and not facts.description.get("by_name"):
        codec.masks.check_choices(np.concatenate([each.view.mask for each in samples if not each.has_ended]))
    if may_step:
        host.run(_check_wrappers, calls=40)
    return replace(
        facts,
        rewinds=bool(suspects),
        offsets=_offsets(played, codec),
        gives_masks=facts.gives_masks or any(each.gave_mask for each in samples),
        uses_torch=facts.uses_torch or host.run(_has_drawn),
    )


def for_probing(config: EnvConfig) -> EnvConfig:
    """Every seed reaches the env, and torch's generator is watched."""
    plain = {"failure_reward": None, "terminal_on_life_loss": False, "frame_stack": 1}
    return config.model_copy(update=plain | {"reseed": True, "uses_torch": True})


def _opening(samples: list[Sample]) -> dict[str, float]:
    return {f"{step} {name}": x for step, each in enumerate(samples[:2]) for name, x in each.readings.items()}


def _reset(simulator: Simulator, seed: int, is_seeded: bool) -> Sample:
    config, simulator.trains = simulator.config, False  # so that it begins no episode by itself
    simulator.config, simulator.resets = config.model_copy(update={"reseed": is_seeded}), 1
    simulator.reset(seed)
    simulator.config = config
    return _sample(simulator, False)


def _step(simulator: Simulator, actions: Array) -> Sample:
    return _sample(simulator, simulator.step(actions).ending is not None)


def _sample(simulator: Simulator, has_ended: bool) -> Sample:
    adapter, readings, wide = simulator.adapter, dict[str, float](), dict[int, Array]()
    if simulator.length <= 1:
        readings = numbers_in(adapter.info, "info ")
        for index, layer in enumerate(all_layers(adapter.env)):
            if not is_known(layer):
                numbers = _attributes(layer).items()
                readings |= {f"{index} {path}": float(x) for path, x in numbers if isinstance(x, NUMBERS)}
        if not simulator.normalizers.of_observations:  # whose output drifts
            readings |= {f"obs {i}": x for i, x in enumerate(simulator.view.obs[0].ravel()[-1000:].tolist())}
    by_name, spaces = simulator.description.get("by_name"), dict(leaves(simulator.codec.observation_space))
    for path, columns in simulator.codec.features().items():
        if isinstance(spaces[path], gym.spaces.Box) and not (by_name and path[0] not in adapter.obs):
            values = np.asarray(pick(adapter.obs, path))
            if not np.can_cast(values.dtype, np.float32):
                wide |= dict(
                    zip(columns.tolist(), values.astype(float).reshape(-1, len(columns)).T, strict=True)
                )
    gave_mask = bool(by_name) and adapter.given_mask() is not None  # a member that joins late may
    return Sample(simulator.view, wide, readings, gave_mask, has_ended)


def _attributes(owner: Any, depth: int = 2) -> State:
    """Its numbers and arrays, and those of the objects that it holds, by dotted name."""
    found: State = {}
    for name, value in getattr(owner, "__dict__", {}).items():
        if isinstance(value, bool | np.bool_ | gym.Env | gym.Space | type) or callable(value):
            continue
        if isinstance(value, NUMBERS) or (isinstance(value, np.ndarray) and value.dtype.kind in "iuf"):
            found[name] = value
        elif depth > 1 and not isinstance(value, ModuleType):
            found |= {f"{name}.{path}": x for path, x in _attributes(value, depth - 1).items()}
    return found


def _has_drawn(simulator: Simulator) -> bool:
    return simulator.surroundings.has_drawn


def _offsets(played: list[list[Sample]], codec: Codec) -> tuple[tuple[int, float], ...]:
    """For each feature whose changes float32 would lose, its first value."""
    offsets: dict[int, float] = {}
    for feature in sorted({feature for each in played for sample in each for feature in sample.wide}):
        episodes = [np.array([x.wide[feature] for x in each if feature in x.wide]) for each in played]
        episodes = [values for values in episodes if len(values)]
        change = max(np.abs(np.diff(values, axis=0)).max(initial=0) for values in episodes)
        values = np.concatenate(episodes).ravel()
        change, size = change or np.ptp(values), np.abs(values).min()
        if ROUNDING * size < change < RESOLVED * size or (not change and size >= LARGE):
            offsets[feature] = float(values[0])
    # Hindsight replay puts the one goal in the other's place.
    goals = codec.features()
    for pair in zip(goals.get(("achieved_goal",), ()), goals.get(("desired_goal",), ()), strict=False):
        if known := [offsets[feature] for feature in pair if feature in offsets]:
            offsets |= dict.fromkeys(map(int, pair), known[0])
    return tuple(sorted(offsets.items()))


def _check_wrappers(simulator: Simulator) -> None:
    """Refuses a wrapper whose output depends on the data of earlier episodes, unless it declares that."""
    found = [each.layer for each in simulator.normalizers.all]
    for layer in all_layers(simulator.adapter.env)[1:]:
        is_declared = layer in found or getattr(type(layer), "running_statistics", None) is not None
        if not (is_known(layer) or is_declared) and _attributes(layer) and _learns(simulator, layer):
            raise ConfigError(
                f"What {type(layer).__name__} puts out depends on what it saw in earlier episodes. If it "
                "normalises, list its attributes in the class, so that they are saved with the policy and "
                'frozen for evaluation: running_statistics = ("mean", "var", "count"). If that is a part of '
                "the task, such as a curriculum, set running_statistics = ()."
            )


def _learns(simulator: Simulator, layer: Any) -> bool:
    def outputs(seed: int) -> Iterator[Array]:
        view = simulator.reset(seed)
        actions = random_actions(
            simulator.codec.spec(), len(view.obs), view.mask, np.random.default_rng(seed)
        )
        outcome = simulator.step(actions)
        yield from (view.obs, outcome.view.obs, outcome.reward)

    def after(history: tuple[int, ...]) -> list[Array]:
        """The histories end alike and are as long, so counters and last values do not differ."""
        write_attributes(layer, before)
        simulator.normalizers.write(statistics)
        for seed in (*history, 0):
            list(outputs(seed))
        learned.append({path: np.copy(value) for path, value in _attributes(layer).items()})
        simulator.normalizers.write(statistics)
        return list(outputs(0))

    before = {path: np.copy(x) if isinstance(x, np.ndarray) else x for path, x in _attributes(layer).items()}
    statistics, learned = simulator.normalizers.read(), list[State]()
    first, control, other = after((1, 2)), after((1, 2)), after((3, 4))
    is_steady = all(map(np.array_equal, first, control))
    has_learned = any(
        not np.array_equal(value, learned[2].get(path, ())) for path, value in learned[0].items()
    )
    return is_steady and has_learned and not all(map(np.array_equal, first, other))
