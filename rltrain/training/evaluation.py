"""Scoring a policy on the env's true reward, and keeping the best one."""

import copy
import statistics
from collections.abc import Iterator
from contextlib import contextmanager

from rltrain.agents import Agent
from rltrain.base.notices import notify
from rltrain.base.spec import Metrics
from rltrain.base.state import State, Stateful, derive_seed
from rltrain.config.schema import Config
from rltrain.networks.policy import Policy
from rltrain.training.episodes import Arena, Episode, Stopping

TEST_SEED = 2_000_000  # `rltrain eval` has seeds of its own, since a search picks by these
MOST_REPEATS = 20  # of `eval.episodes`, to fill `eval.steps`
TARGET_GROUP = 10  # episodes between two looks at whether a policy still scores the target


def summarize(episodes: list[Episode]) -> Metrics:
    metrics = {
        "eval/return": statistics.fmean(episode.score for episode in episodes),
        "eval/episode_length": statistics.fmean(episode.length for episode in episodes),
    }
    if any("is_success" in episode.info for episode in episodes):
        metrics["eval/success_rate"] = statistics.fmean(
            episode.info.get("is_success", 0) for episode in episodes
        )
    return metrics


class Evaluator(Stateful):
    """Screens each epoch's policy on a few fixed seeds, and confirms a would-be best on more."""

    saved = ("best", "last_return")

    def __init__(self, config: Config, agent: Agent, arena: Arena | None) -> None:
        self.config, self.agent, self.arena = config, agent, arena
        self.best: State | None = None
        self.last_return: float | None = None
        self.was_cut = False

    @property
    def best_return(self) -> float | None:
        return self.best["return"] if self.best else None

    @property
    def reached_target(self) -> bool:
        return self.best is not None and self._has_earned(self.best)

    def evaluate(
        self, policy: Policy, env_steps: int, stopping: Stopping, wrappers: State | None = None
    ) -> Metrics:
        """`wrappers` holds the statistics of training's normalising wrappers."""
        config, arena = self.config.eval, self.arena
        assert arena is not None
        if self.best and self._may_try(self.best):  # a resume has set or lowered the target
            with self._as_best(policy, stopping, wrappers):
                self.best = self._try_for_target(policy, self.best, stopping)
        arena.prepare(wrappers)
        episodes: list[Episode] = []

        def extend_to(count: int) -> list[float]:
            seeds = range(config.seed + len(episodes), config.seed + count)
            episodes.extend(arena.play(policy, seeds, stopping) if seeds else [])
            return [episode.score for episode in episodes]

        extend_to(config.episodes)
        repeats = min(max(1, config.steps // sum(episode.length for episode in episodes)), MOST_REPEATS)
        group, scores = repeats * config.episodes, extend_to(repeats * config.episodes)
        metrics = summarize(episodes)
        wanted = group + (repeats * config.confirm_episodes if self._worth_confirming(scores) else 0)
        while self._leads(scores) and len(scores) < wanted:
            scores = extend_to(min(wanted, len(scores) + group))
        if len(scores) == wanted:
            record: State = {"return": statistics.fmean(scores), "returns": scores, "env_steps": env_steps}
            record |= {"wrappers": wrappers} if wrappers else {}
            if self._may_try(record):
                record = self._try_for_target(policy, record, stopping)
                metrics["eval/fresh_return"] = statistics.fmean(record["fresh_returns"])
            if self._displaces_best(record):
                self.best = record | copy.deepcopy(
                    {"policy": policy.state_dict(), "weights": self.agent.weights()}
                )
        self.last_return = metrics["eval/return"]
        self.was_cut = any(episode.cut for episode in episodes)
        return metrics | {"eval/best_return": self.best_return}

    def test(self, policy: Policy, stopping: Stopping, wrappers: State | None) -> Metrics:
        """The best weights' score on seeds that picked nothing. Without a best, that of `policy`."""
        config, arena = self.config.eval, self.arena
        assert arena is not None
        picked = self._picking_seeds()
        overlap = picked.start < TEST_SEED + config.test_episodes and picked.stop > TEST_SEED
        first = picked.stop if overlap else TEST_SEED
        with self._as_best(policy, stopping, wrappers):
            episodes = arena.play(policy, range(first, first + config.test_episodes), stopping)
        result = {name.replace("eval/", "test_"): value for name, value in summarize(episodes).items()}
        spread = statistics.pstdev(episode.score for episode in episodes)
        return result | {"test_std": spread, "test_episodes": len(episodes), "test_seed": first}

    def _picking_seeds(self) -> range:
        config = self.config.eval
        count = max(config.episodes + config.confirm_episodes, len(self.best["returns"]) if self.best else 0)
        return range(config.seed, config.seed + count)

    @contextmanager
    def _as_best(self, policy: Policy, stopping: Stopping, wrappers: State | None) -> Iterator[None]:
        """Lends `policy` the best weights, if there are any, and readies the arena for new episodes."""
        arena, best, latest = self.arena, self.best, copy.deepcopy(policy.state_dict())
        assert arena is not None
        arena.prepare(best.get("wrappers") if best else wrappers)
        policy.load_state_dict(best["policy"] if best else latest)
        try:
            if best and not self.config.env.reseed:  # the env has rewound to the episodes that picked it
                picked, fresh = self._picking_seeds(), len(best.get("fresh_returns", ()))
                arena.play(policy, range(picked.start, picked.stop + fresh), stopping)
            yield
        finally:
            policy.load_state_dict(latest)

    def _on_target(self, scores: list[float]) -> bool:
        target = self.config.train.target_return
        return bool(scores) and target is not None and statistics.fmean(scores) >= target

    def _has_earned(self, record: State) -> bool:
        key = "earned" if self.config.eval.target_episodes else "return"
        return key in record and self._on_target([record[key]])

    def _may_try(self, record: State) -> bool:
        """It scores the target, and has neither earned nor missed it on fresh episodes."""
        scored = [record[key] for key in ("returns", "fresh_returns") if key in record]
        is_open = bool(self.config.eval.target_episodes) and not self._has_earned(record)
        return is_open and all(map(self._on_target, scored))

    def _try_for_target(self, policy: Policy, record: State, stopping: Stopping) -> State:
        """Adds scores on seeds that no other policy plays, for as long as their mean holds the target."""
        config, fresh = self.config.eval, list[float]()
        assert self.arena is not None
        notify(
            "A policy has scored train.target_return. The run stops once one holds it over "
            f"eval.target_episodes={config.target_episodes} fresh episodes."
        )
        while len(fresh) < config.target_episodes and (not fresh or self._on_target(fresh)):
            numbers = range(len(fresh), min(len(fresh) + TARGET_GROUP, config.target_episodes))
            seeds = [
                derive_seed(config.seed, self.config.seed, record["env_steps"], each) for each in numbers
            ]
            fresh += [episode.score for episode in self.arena.play(policy, seeds, stopping)]
        record = record | {"return": statistics.fmean(record["returns"] + fresh), "fresh_returns": fresh}
        if self._on_target(fresh):
            record["earned"] = min(statistics.fmean(record["returns"]), statistics.fmean(fresh))
        return record

    def _displaces_best(self, record: State) -> bool:
        best = self.best
        if best is None or self._has_earned(record) != self._has_earned(best):
            return best is None or self._has_earned(record)
        if ("fresh_returns" in record) == ("fresh_returns" in best):
            return self._beats(record["return"], best["return"])
        # Fresh episodes have averaged away the luck of only one of the two.
        return self._beats(statistics.fmean(record["returns"]), statistics.fmean(best["returns"]))

    def _worth_confirming(self, scores: list[float]) -> bool:
        if self.best and len(self.best["returns"]) > len(scores):
            return True  # or a few lucky episodes would displace a confirmed best
        floor, target = self.config.eval.confirm_above, self.config.train.target_return
        return floor is None or statistics.fmean(scores) >= (floor if target is None else min(floor, target))

    def _leads(self, scores: list[float]) -> bool:
        """Over the best's whole score, or over its score on the same seeds, which may be hard ones."""
        if self.best is None or self._on_target(scores):
            return True
        same_seeds = statistics.fmean(self.best["returns"][: len(scores)])
        bar = min(self.best["return"], same_seeds)
        return self._beats(statistics.fmean(scores), bar + self.config.eval.confirm_margin)

    def _beats(self, score: float, bar: float) -> bool:
        return score >= bar if self.config.eval.later_wins_ties else score > bar
