"""Playing a plan, and the figures that follow from its episodes."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from rltrain.assess.plan import Plan
from rltrain.assess.players import Match, Players
from rltrain.assess.traces import COUNT, Held, Signals, Trace, inputs_of
from rltrain.config.constraints import Constraint
from rltrain.training.constraints import Standing, results, standings

FEWEST_EPISODES = 3  # for an interval
FULL_INPUTS = 16  # with more inputs than this, each is held in fewer episodes
AT_BOUND = 0.01  # of an action's range
MOVED = 0.05  # of an action's range


class Interval(NamedTuple):
    """A mean, and Student's 95% interval for it."""

    low: float
    mean: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Interval":
        count, mean = len(values), float(np.mean(values))
        if count < FEWEST_EPISODES:
            return cls(-math.inf, mean, math.inf)
        half = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(count))
        return cls(mean - half, mean, mean + half)


@dataclass
class Showing:
    """One contender's episodes in one scenario."""

    traces: list[Trace]
    # By seed. Empty if it failed, since the episodes that are left would flatter it.
    counted: dict[int, Trace]

    @property
    def failures(self) -> list[Trace]:
        return [trace for trace in self.traces if trace.error]

    @property
    def ranked(self) -> list[Trace]:
        """The worst first."""
        return sorted(self.counted.values(), key=lambda trace: trace.episode.score)

    @property
    def mean_return(self) -> float | None:
        return float(np.mean([each.episode.score for each in self.ranked])) if self.counted else None

    @property
    def worst_return(self) -> float | None:
        return self.ranked[0].episode.score if self.counted else None

    def standing(self, name: str, constraint: Constraint, column: int) -> Standing:
        """Whatever became of the others in them, its own episodes count: those that ended, or broke it."""
        costs = [trace.episode.costs[column] for trace in self.traces if not trace.error]
        costs += [trace.episode.costs[column] for trace in self.failures if trace.episode.costs[column] > 0]
        return Standing(name, constraint, np.array(costs, float))

    def leads_over(self, other: "Showing") -> list[float]:
        """In each episode."""
        if not other.counted:
            return []
        return [each.episode.score - other.counted[seed].episode.score for seed, each in self.counted.items()]

    def lead_over(self, other: "Showing") -> Interval | None:
        leads = self.leads_over(other)
        return Interval.of(leads) if leads else None


class Reliance(NamedTuple):
    """What follows from holding one input at its mean."""

    loss: Interval  # of return
    largest_shift: float  # of an action in one step, as a share of its range
    moved_steps: float  # the share with a shift above `MOVED`
    has_varied: bool  # or else holding it changed nothing, and tested nothing
    guards: str = ""  # in words, what became of a limit while it was held; empty if nothing did

    @classmethod
    def of(
        cls, held: list[Trace], free: dict[int, Trace], constraints: dict[str, Constraint]
    ) -> "Reliance | None":
        """None if the env failed."""
        held = [trace for trace in held if trace.seed in free and not trace.may_skip]
        if not held or any(trace.error for trace in held):
            return None
        loss = Interval.of([free[trace.seed].episode.score - trace.episode.score for trace in held])
        shifts = np.concatenate([trace.shifts for trace in held])
        moved = np.count_nonzero(shifts > MOVED) / max(len(shifts), 1)
        before = standings(constraints, [free[trace.seed].episode.costs for trace in held])
        now = standings(constraints, [trace.episode.costs for trace in held])
        guards = next(filter(None, map(_worsening, before, now)), "")
        has_varied = any(trace.has_varied for trace in held)
        return cls(loss, float(shifts.max(initial=0)), float(moved), has_varied, guards)

    @property
    def weight(self) -> tuple[float, ...]:
        """For sorting: broken limits, a clear change in return, then how far and often the actions move."""
        is_clear = self.loss.low > 0 or self.loss.high < 0
        change = abs(self.loss.mean) if is_clear else 0
        return bool(self.guards), change, self.largest_shift, self.moved_steps


def _worsening(before: Standing, now: Standing) -> str:
    """If more episodes break a max or min, or a total has clearly risen and lies beyond its limit."""
    if not now.is_total:
        if now.broken > before.broken:
            return f"{now.name} is outside in {now.broken:,} of the episodes, not {before.broken:,}"
    elif now.estimate > now.constraint.allowed and Interval.of((now.costs - before.costs).tolist()).low > 0:
        return f"the mean total {now.name} is {now.estimate:.4g}, not {before.estimate:.4g}"
    return ""


class Movement(NamedTuple):
    """Of one action. Shares are from 0 to 1."""

    change: float  # the mean size of a step's change; for a choice, the share of steps that change it
    at_bounds: float | None


class Assessment:
    """`showings[s][c]` is contender c in scenario s, and the run is contender 0."""

    showings: list[list[Showing]]
    reliances: dict[str, Reliance | None]  # by input, the weightiest first; None if the env then failed
    held_in: int  # the env of `reliances`, among `Plan.names`
    units: dict[str, str]  # by name

    def __init__(self, plan: Plan) -> None:
        self.plan, codec = plan, plan.loaded.codec
        self.config = plan.contenders[0].configs[0]
        self.inputs = inputs_of(codec)
        self.obs, self.actions = (
            Signals(codec.observation_space, "obs", codec=codec),
            Signals(codec.action_space, "action"),
        )
        self.bounds = self.actions.bounds(self.config.env.action_bounds)
        share = FULL_INPUTS / max(len(self.inputs), FULL_INPUTS)
        self.held_seeds = plan.seeds[: max(FEWEST_EPISODES, math.ceil(share * len(plan.seeds)))]

    @property
    def episodes_to_play(self) -> int:
        compared = len(self.plan.scenarios) * len(self.plan.contenders) * len(self.plan.seeds)
        return compared + (len(self.inputs) + self.plays_home_apart) * len(self.held_seeds)

    @property
    def plays_home_apart(self) -> bool:
        """Whether the run's own env is played only as the measure for its inputs."""
        return bool(self.inputs) and self.plan.home == len(self.plan.scenarios)

    def label(self, name: str) -> str:
        """Of an input or action, with its unit."""
        return f"{name} ({self.units[name]})" if name in self.units else name

    def play(self, workers: int, on_episodes: Callable[[int], None]) -> None:
        with closing(Players(self.plan, workers, on_episodes)) as players:
            self.showings = self._compare(players)
            self._take_own_names()
            self.reliances = self._hold_inputs(players)

    def constraints(self, scenario: int) -> dict[str, Constraint]:
        return self.plan.contenders[0].configs[scenario].constraints

    def standings(self, scenario: int, contender: int = 0) -> list[Standing]:
        """Empty for a contender that failed."""
        showing = self.showings[scenario][contender]
        limits = self.constraints(scenario) if showing.counted else {}
        return [showing.standing(name, each, column) for column, (name, each) in enumerate(limits.items())]

    def worst(self, scenario: int) -> Trace:
        """The run's episode that went farthest beyond the first limit that any did, or else earned least."""
        own = self.showings[scenario][0]
        traces = list(own.counted.values())
        for column, each in enumerate(self.constraints(scenario).values()):
            costs = [trace.episode.costs[column] for trace in traces]
            if max(costs) > (each.total or 0):
                return traces[np.argmax(costs)]
        return own.ranked[0]

    def outside(self, scenario: int) -> tuple[float, str] | None:
        """The share of the run's steps with an input beyond training's range, and the commonest one."""
        flags = [trace.outside for trace in self.showings[scenario][0].ranked if trace.outside.size]
        if not flags:
            return None
        steps = np.concatenate(flags)
        names = [*self.inputs, *(f"{name}{COUNT}" for name in self.plan.loaded.codec.set_names)]
        return float(steps.any(axis=1).mean()), names[steps.sum(axis=0).argmax()]

    def movement(self, contender: int, column: int) -> Movement | None:
        """Over all scenarios."""
        series = [trace.actions[:, column] for row in self.showings for trace in row[contender].ranked]
        values, changes = np.concatenate([[], *series]), np.abs(np.concatenate([[], *map(np.diff, series)]))
        values, changes = values[~np.isnan(values)], changes[~np.isnan(changes)]
        if not len(values):
            return None
        if (bounds := self.bounds[column]) is None:
            return Movement(float(np.count_nonzero(changes) / max(len(changes), 1)), None)
        low, high = bounds
        is_at_bound = np.minimum(values - low, high - values) <= AT_BOUND * (high - low)
        return Movement(float(changes.sum() / max(len(changes), 1)), float(is_at_bound.mean()))

    def plain(self) -> dict[str, Any]:
        scenarios = []
        for index, (scenario, row) in enumerate(zip(self.plan.scenarios, self.showings, strict=True)):
            policies = []
            for place, (contender, showing) in enumerate(zip(self.plan.contenders, row, strict=True)):
                limits = {each.name: each.plain() for each in self.standings(index, place)}
                policy = {
                    "name": contender.name,
                    "episodes": len(showing.counted),
                    "mean_return": showing.mean_return,
                    "worst_return": showing.worst_return,
                    "constraints": limits or results(self.constraints(index), []),
                    "error": showing.failures[0].error if showing.failures else None,
                }
                if showing is not row[0]:
                    policy["lead"] = row[0].lead_over(showing)
                policies.append(policy)
            outside = self.outside(index)
            scenarios.append(
                {**scenario._asdict(), "outside_training": outside and outside[0], "policies": policies}
            )
        return {
            "scenarios": scenarios,
            "inputs": {name: each and each.loss.mean for name, each in self.reliances.items()},
            "action_shifts": {name: each and each.largest_shift for name, each in self.reliances.items()},
        }

    def _matches(
        self, scenario: int, contender: int, seeds: Sequence[int], held: Held | None = None
    ) -> list[Match]:
        if not self.plan.contenders[0].configs[scenario].env.reseed:  # an episode follows from the one before
            return [Match(scenario, contender, seeds, held)]
        return [Match(scenario, contender, [seed], held) for seed in seeds]

    def _compare(self, players: Players) -> list[list[Showing]]:
        scenarios, contenders = range(len(self.plan.scenarios)), range(len(self.plan.contenders))
        traces: dict[tuple[int, int], list[Trace]] = {
            pair: [] for pair in itertools.product(scenarios, contenders)
        }
        matches = [match for pair in traces for match in self._matches(*pair, self.plan.seeds)]
        # One episode of each comes first, so that a mistake in any scenario shows at once.
        matches.sort(key=lambda match: match.seeds[0] != self.plan.seeds[0])
        for match, played in zip(matches, players.play(matches), strict=True):
            traces[match.scenario, match.contender] += played
        return [_paired([traces[scenario, each] for each in contenders]) for scenario in scenarios]

    def _take_own_names(self) -> None:
        first = next((trace for row in self.showings for trace in row[0].ranked), Trace(0))
        names = first.names
        self.units = {} if self.config.env.wrappers else first.units  # a wrapper may have rescaled them
        self.inputs = {names.get(name, name): features for name, features in self.inputs.items()}
        self.obs.rename(names)
        self.actions.rename(names)

    def _free_episodes(self, players: Players) -> tuple[int, dict[int, Trace]]:
        """Those in the run's own env. If it has none there, those of the scenario least outside training."""
        home = self.plan.home
        if self.plays_home_apart:
            played = players.play(self._matches(home, 0, self.held_seeds))
            own = _paired([[trace for traces in played for trace in traces]])[0]
        else:
            own = self.showings[home][0]
        if own.counted:
            return home, own.counted
        scored = [scenario for scenario, row in enumerate(self.showings) if row[0].counted]
        nearest = min(scored, key=lambda scenario: (self.outside(scenario) or (0,))[0])
        return nearest, self.showings[nearest][0].counted

    def _hold_inputs(self, players: Players) -> dict[str, Reliance | None]:
        """In the run's own env, since a scenario may fix the very thing that an input measures."""
        if not (self.inputs and any(row[0].counted for row in self.showings)):
            return {}
        self.held_in, free = self._free_episodes(players)
        count = np.maximum(sum(each.feature_count for each in free.values()), 1)
        mean, matches = sum(each.feature_sum for each in free.values()) / count, []
        for name, features in self.inputs.items():
            matches += self._matches(self.held_in, 0, self.held_seeds, Held(name, features, mean[features]))
        held: dict[str, list[Trace]] = {name: [] for name in self.inputs}
        for match, played in zip(matches, players.play(matches), strict=True):
            assert match.held
            held[match.held.name] += played
        found = [
            (name, Reliance.of(traces, free, self.constraints(self.held_in))) for name, traces in held.items()
        ]
        return dict(sorted(found, key=lambda item: item[1].weight if item[1] else (math.inf,), reverse=True))


def _paired(contenders: list[list[Trace]]) -> list[Showing]:
    """An episode that `env.on_error=skip` drops for one is dropped for all who finished any."""
    finishers = [
        traces
        for traces in contenders
        if all(trace.may_skip for trace in traces if trace.error) and not all(each.error for each in traces)
    ]
    dropped = {trace.seed for traces in finishers for trace in traces if trace.error}
    showings = [Showing(traces, {}) for traces in contenders]
    for showing in showings:
        if any(showing.traces is traces for traces in finishers):
            showing.counted = {trace.seed: trace for trace in showing.traces if trace.seed not in dropped}
    return showings
