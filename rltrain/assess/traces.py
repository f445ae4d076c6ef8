"""An episode step by step, in the env's own names and units."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from rltrain.base.sets import SetLayout
from rltrain.base.spec import Array, Spec
from rltrain.networks.policy import MemoryState
from rltrain.runs.policy import LoadedPolicy
from rltrain.training.episodes import Episode, EpisodePlayer
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.masks import MASK
from rltrain.vecenv.codecs.members import MembersCodec
from rltrain.vecenv.codecs.observations import Vector, is_image
from rltrain.vecenv.codecs.spaces import Path, item_columns, leaves, pick
from rltrain.vecenv.contract import Outcome, View
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.wrappers.layers import layers_of

LONGEST_PART = 400  # numbers; a longer part of a space counts as one input, and its values are not kept
COUNT, PICKED = ".count", ".picked"  # end the names of a set's length, and of the numbers of the item taken


class Held(NamedTuple):
    """An input that the policy sees at one value."""

    name: str
    features: Array  # of a frame, as `SetLayout` numbers them
    values: Array


@dataclass
class Trace:
    """Each array has a row for each step: what the policy saw, what it did, and what followed."""

    seed: int
    error: str = ""  # if there is one, `episode` has at most the costs of the limits that it had broken
    may_skip: bool = False  # the env failed, and `env.on_error=skip` allows for that
    episode: Episode = field(default_factory=lambda: Episode(math.nan, 0, False, {}))
    obs: Array = field(default_factory=lambda: np.zeros((0, 0)))
    actions: Array = field(default_factory=lambda: np.zeros((0, 0)))
    rewards: Array = field(default_factory=lambda: np.zeros(0))
    info: dict[str, Array] = field(default_factory=dict)  # NaN where a step lacks the name
    costs: Array = field(default_factory=lambda: np.zeros((0, 0)))  # by constraint
    # Only for the run itself.
    names: dict[str, str] = field(default_factory=dict)  # the env's own, for obs[0] and the like
    units: dict[str, str] = field(default_factory=dict)  # by the env's own names
    feature_sum: Array = field(default_factory=lambda: np.zeros(0))
    feature_count: Array = field(default_factory=lambda: np.zeros(0))
    # Of training's range: for each input, and then for each set's number of items.
    outside: Array = field(default_factory=lambda: np.zeros((0, 0), bool))
    # Only with an input held.
    shifts: Array = field(default_factory=lambda: np.zeros(0))  # how far that moved the action
    has_varied: bool = False  # its true value was at some step another


class Pick(NamedTuple):
    """A set that one row of the actions takes an item from."""

    path: Path
    space: Any
    row: int
    member: tuple[int, ...] = ()  # its place in a team's Box

    def names(self) -> list[str]:
        if isinstance(self.space, spaces.Sequence):
            parts = [(path, leaf.shape) for path, leaf in leaves(self.space.feature_space)]
        else:
            parts = [(self.member, self.space.shape[len(self.member) + 1 :])]
        return [f"{x}{PICKED}" for path, shape in parts for x in _names((*self.path, *path), shape, "obs")]

    def read(self, obs: Any, actions: Array) -> list[float]:
        """Empty if the choice was no item."""
        items, choice = pick(obs, self.path), int(np.ravel(actions[self.row])[-1])
        if isinstance(self.space, spaces.Sequence):
            rows = [column[choice : choice + 1] for column in item_columns(items, self.space)]
            return [x for row in rows for x in np.ravel(row).tolist()]
        row = np.asarray(items)[self.member][choice : choice + 1]
        return row.ravel().tolist() if row.any() else []


def _picks_of(codec: Codec) -> list[Pick]:
    if codec.shared.picks is None:
        return []
    parts = dict(leaves(codec.observation_space))
    if isinstance(codec, MembersCodec):
        path = codec.each[0].codec.observations.sets[codec.shared.picks].path
        return [Pick((x.name, *path), parts[x.name, *path], row) for row, x in enumerate(codec.each)]
    path = codec.observations.sets[codec.shared.picks].path
    return [Pick(path, parts[path], row, (row,) if codec.team else ()) for row in range(codec.members)]


class Signals:
    """The numbers of a space, side by side. If it `is_blank`, each reads as NaN.

    With the `codec` of an observation, a set gives only its count and the item that was picked, since its
    rows have no lasting meaning.
    """

    def __init__(self, space: Space, root: str, is_blank: bool = False, codec: Codec | None = None) -> None:
        sets, picks = (codec.lengths, _picks_of(codec)) if codec else ({}, [])
        self.parts = [
            (path, leaf)
            for path, leaf in leaves(space)
            if path not in sets and not is_image(leaf) and math.prod(leaf.shape) <= LONGEST_PART
            if not (picks and MASK in path)  # whose size follows the list's room
        ]
        self.sets = [(path, leaf) for path, leaf in leaves(space) if path in sets]
        self.picks = [(each, size) for each in picks if (size := len(each.names())) <= LONGEST_PART]
        self.names = [name for path, leaf in self.parts for name in _names(path, leaf.shape, root)]
        self.names += [f"{name}{COUNT}" for path, _ in self.sets for name in _names(path, (), root)]
        self.names += [name for each, _ in self.picks for name in each.names()]
        self.root, self.is_blank = root, is_blank
        self.has_team_axis = bool(codec and codec.team and not isinstance(codec, MembersCodec))

    @property
    def columns(self) -> list[str]:
        """For steps.csv, where each begins with the root."""
        return [name if re.match(rf"{self.root}\b", name) else f"{self.root}.{name}" for name in self.names]

    def rename(self, names: dict[str, str]) -> None:
        self.names = [names.get(name, name) for name in self.names]

    def read(self, value: Any, actions: Array) -> list[float]:
        """`actions` are the policy's rows."""
        row: list[float] = []
        for path, leaf in self.parts:
            is_known = self._is_known(value, path)
            row += np.ravel(pick(value, path)).tolist() if is_known else [math.nan] * math.prod(leaf.shape)
        for path, leaf in self.sets:
            row.append(self._count(pick(value, path), leaf) if self._is_known(value, path) else math.nan)
        for each, size in self.picks:
            item = each.read(value, actions) if self._is_known(value, each.path) else []
            row += item or [math.nan] * size
        return row

    def _count(self, items: Any, space: Any) -> int:
        """For a team's padded Box, over all members."""
        if isinstance(space, spaces.Sequence):
            return len(item_columns(items, space)[0])
        width = math.prod(space.shape[2 if self.has_team_axis else 1 :])
        return int(np.reshape(items, (-1, width)).any(axis=1).sum())

    def _is_known(self, value: Any, path: Path) -> bool:
        is_away = isinstance(value, Mapping) and bool(path) and path[0] not in value  # as a member can be
        return not (self.is_blank or is_away)

    def bounds(self, within: tuple[float, float] | None) -> list[tuple[float, float] | None]:
        """None for a choice."""
        lowest, highest = within or (-math.inf, math.inf)
        found: list[tuple[float, float] | None] = []
        for _, leaf in self.parts:
            if isinstance(leaf, spaces.Box):
                pairs = zip(leaf.low.ravel().tolist(), leaf.high.ravel().tolist(), strict=True)
                found += [(max(low, lowest), min(high, highest)) for low, high in pairs]
            else:
                found += [None] * math.prod(leaf.shape)
        return found


def _names(path: Path, shape: tuple[int, ...], root: str) -> Iterator[str]:
    if not (path and isinstance(path[0], str)):
        path = (root, *path)
    name = ".".join(map(str, path))
    for index in np.ndindex(shape):
        yield f"{name}[{','.join(map(str, index))}]" if math.prod(shape) > 1 else name


def inputs_of(codec: Codec) -> dict[str, Array]:
    """The features that hold each input, images aside. A team's members share theirs, as do a set's items."""
    members, features = [(codec, np.arange(codec.shared.obs_size))], SetLayout(codec.shared).feature
    if isinstance(codec, MembersCodec):
        members = [(member.codec, member.columns) for member in codec.each]
    inputs: dict[str, Array] = {}
    for own, places in members:
        parts = [(vector.path, vector, own.features()[vector.path]) for vector in own.observations.vectors]
        for items in own.observations.sets:
            rows = own.item_features()
            parts += [((*items.path, *x.path), x, rows[items.place(x.path)][0]) for x in items.vectors]
        for path, vector, columns in parts:
            for name, group in _inputs_in(path, vector, features[places[columns]]):
                inputs[name] = np.union1d(inputs.get(name, group), group)
    return inputs


def _inputs_in(path: Path, vector: Vector, features: Array) -> Iterator[tuple[str, Array]]:
    shape = vector.leaf.shape
    if math.prod(shape) > LONGEST_PART:
        groups, shape = [features], ()
    elif vector.ranges:
        groups = [features[vector.elements == element] for element in range(len(vector.ranges))]
    else:
        groups = list(features[:, None])
    return zip(_names(path, shape, "obs"), groups, strict=True)


class HoldingSimulator(Simulator):
    held: Held | None = None

    def reset(self, seed: int, passes_seed: bool = True) -> View:
        return self.hold(super().reset(seed, passes_seed))

    def step(self, actions: Array, goes_on: bool = False) -> Outcome:
        outcome = super().step(actions, goes_on)
        return outcome._replace(view=self.hold(outcome.view))

    @cached_property
    def layout(self) -> SetLayout:
        return SetLayout(self.codec.shared)

    def hold(self, view: View) -> View:
        if self.held is None:
            return view
        frames, layout = view.obs.reshape(len(view.obs), self.depth, -1), self.layout
        values = np.full(len(layout.first), np.nan, np.float32)
        values[self.held.features] = self.held.values
        values = values[layout.feature]
        frames = np.where(~np.isnan(values) & layout.is_real(frames), values, frames)
        return view._replace(obs=frames.reshape(view.obs.shape))


def held_trace_of(player: EpisodePlayer) -> Trace:
    """Plays its episode, and at each step asks what the policy would have done with the true input."""
    simulator, policy, trace, shifts = player.host.simulator, player.policy, Trace(player.seed), []
    assert isinstance(simulator, HoldingSimulator)
    recall = MemoryState(policy, policy.spec.members)
    player.advance()
    while not player.episode:
        assert player.action is not None
        view = simulator.view  # in which nothing is held
        rows = np.ones(len(view.obs), bool)
        for flags in (view.present, view.active):
            if flags is not None:
                rows &= flags
        if rows.any():
            trace.has_varied = trace.has_varied or bool((simulator.hold(view).obs != view.obs)[rows].any())
        if rows.any() and player.epsilon < 1:  # or else no action follows from an input
            seen = recall.see(policy, view.obs)
            recall.advance(seen, player.action, view.present)
            chosen = policy.act(player.seen, view.mask) if player.epsilon else player.action
            shifts.append(_shift(chosen[rows], policy.act(seen, view.mask)[rows], policy.spec))
        player.advance()
    trace.episode, trace.shifts = player.episode, np.array(shifts)
    return trace


def _shift(one: Array, other: Array, spec: Spec) -> float:
    """The largest in any part of an action, as a share of its range. Another choice counts as all of it."""
    gaps, size = np.abs(one - other).reshape(len(one), -1), spec.continuous_size
    return 1.0 if gaps[:, size:].any() else float(gaps[:, :size].max(initial=0)) / 2


def trace_of(player: EpisodePlayer, loaded: LoadedPolicy | None, signals: tuple[Signals, Signals]) -> Trace:
    """Plays its episode. With `loaded`, the inputs are also compared with those of that policy's training."""
    simulator = player.host.simulator
    codec, inputs = simulator.codec, inputs_of(loaded.codec) if loaded else {}
    obs, actions, views, outcomes = [], [], [], []
    player.advance()
    while not player.episode:
        assert player.action is not None
        obs.append(signals[0].read(simulator.adapter.own_obs(), player.action))
        actions.append(
            signals[1].read(codec.decode(codec.taken(player.action, simulator.view.obs)), player.action)
        )
        if inputs:
            views.append(simulator.view)
        player.advance()
        assert player.outcome
        outcomes.append((player.outcome.score, player.outcome.info, player.outcome.costs))
    steps = player.episode.length  # fewer than were played, if it was cut
    rewards, infos, costs = zip(*outcomes[:steps], strict=True)
    names = dict.fromkeys(name for info in infos for name in info)
    trace = Trace(
        player.seed,
        episode=player.episode,
        obs=np.array(obs[:steps], float),
        actions=np.array(actions[:steps], float),
        rewards=np.array(rewards, float),
        info={name: np.array([info.get(name, math.nan) for info in infos]) for name in names},
    )
    if player.constraints:
        trace.costs = np.concatenate(costs)
    if loaded:
        trace.names = _own_names(simulator)
        trace.units = dict(getattr(layers_of(simulator.adapter.env)[0], "variable_units", {}))
    if loaded and inputs:
        _compare_with_training(trace, views[:steps], loaded, inputs)
    return trace


def _own_names(simulator: Simulator) -> dict[str, str]:
    """An env may name the elements of its spaces, as an FMU does. A wrapper's other space has no names."""
    env, codec, names = layers_of(simulator.adapter.env)[0], simulator.codec, dict[str, str]()
    for root, kind in (("obs", "observation"), ("action", "action")):
        space, given = getattr(codec, f"{kind}_space"), list(map(str, getattr(env, f"{kind}_names", ())))
        if space.shape == (len(set(given)),) == (len(given),) and space == getattr(
            env, f"{kind}_space", None
        ):
            names.update(zip(_names((), space.shape, root), given, strict=True))
    return names


def _compare_with_training(
    trace: Trace, views: list[View], loaded: LoadedPolicy, inputs: dict[str, Array]
) -> None:
    rows, depth = len(views[0].obs), loaded.config.env.frame_stack
    frames = np.array([view.obs.reshape(rows, depth, -1)[:, -1] for view in views])
    present = np.array([np.ones(rows, bool) if view.present is None else view.present for view in views])
    layout = SetLayout(loaded.codec.shared)
    counts = layout.is_real(frames) & present[..., None]
    trace.feature_sum = np.bincount(layout.feature, (frames * counts).sum(axis=(0, 1), dtype=float))
    trace.feature_count = np.bincount(layout.feature, counts.sum(axis=(0, 1)))
    if seen := loaded.agent.training_range():
        outside = (((frames < seen.low) | (frames > seen.high)) & counts).any(axis=1)
        each = [outside[:, np.isin(layout.feature, features)].any(axis=1) for features in inputs.values()]
        if layout.sets:
            lengths = layout.lengths(frames.reshape(-1, frames.shape[-1])).reshape(*present.shape, -1)
            each.append((((lengths < seen.fewest) | (lengths > seen.most)) & present[..., None]).any(axis=1))
        trace.outside = np.column_stack(each)
