"""Scoring a policy on the env's true reward, and keeping the best one."""

import copy
import math
import statistics

from rltrain.agents import Agent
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
        target = self.config.train.target_return
        if target is None or self.best is None:
            return False
        return self.best.get("earned" if self.config.eval.target_episodes else "return", -math.inf) >= target

    def evaluate(
        self, policy: Policy, env_steps: int, stopping: Stopping, wrappers: State | None = None
    ) -> Metrics:
        """`wrappers` holds the statistics of training's normalising wrappers."""
        config, arena = self.config.eval, self.arena
        assert arena is not None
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
            fresh = self._try_for_target(policy, env_steps, stopping) if self._on_target(scores) else []
            record: State = {"return": statistics.fmean(scores + fresh), "returns": scores}
            record |= {"env_steps": env_steps} | ({"wrappers": wrappers} if wrappers else {})
            if fresh:
                record["fresh_returns"] = fresh
                metrics["eval/fresh_return"] = statistics.fmean(fresh)
            if self._on_target(fresh):
                record["earned"] = min(statistics.fmean(scores), statistics.fmean(fresh))
            if self.best is None or "earned" in record or self._beats(record["return"], self.best["return"]):
                self.best = record | copy.deepcopy(
                    {"policy": policy.state_dict(), "weights": self.agent.weights()}
                )
        self.last_return = metrics["eval/return"]
        self.was_cut = any(episode.cut for episode in episodes)
        return metrics | {"eval/best_return": self.best_return}

    def test(self, policy: Policy, stopping: Stopping, wrappers: State | None) -> Metrics:
        """The best weights' score on seeds that picked nothing. Without a best, that of `policy`."""
        config, arena, best = self.config.eval, self.arena, self.best
        assert arena is not None
        count = max(config.episodes + config.confirm_episodes, len(best["returns"]) if best else 0)
        picked = range(config.seed, config.seed + count)
        overlap = picked.start < TEST_SEED + config.test_episodes and picked.stop > TEST_SEED
        first, latest = picked.stop if overlap else TEST_SEED, copy.deepcopy(policy.state_dict())
        arena.prepare(best.get("wrappers") if best else wrappers)
        policy.load_state_dict(best["policy"] if best else latest)
        try:
            if best and not self.config.env.reseed:  # the env has rewound to the episodes that picked it
                fresh = len(best.get("fresh_returns", ()))
                arena.play(policy, range(picked.start, picked.stop + fresh), stopping)
            episodes = arena.play(policy, range(first, first + config.test_episodes), stopping)
        finally:
            policy.load_state_dict(latest)
        result = {name.replace("eval/", "test_"): value for name, value in summarize(episodes).items()}
        spread = statistics.pstdev(episode.score for episode in episodes)
        return result | {"test_std": spread, "test_episodes": len(episodes), "test_seed": first}

    def _on_target(self, scores: list[float]) -> bool:
        target = self.config.train.target_return
        return bool(scores) and target is not None and statistics.fmean(scores) >= target

    def _try_for_target(self, policy: Policy, env_steps: int, stopping: Stopping) -> list[float]:
        """Scores on seeds that no other policy plays, for as long as their mean holds the target."""
        config, scores = self.config.eval, list[float]()
        assert self.arena is not None
        while len(scores) < config.target_episodes and (not scores or self._on_target(scores)):
            numbers = range(len(scores), min(len(scores) + TARGET_GROUP, config.target_episodes))
            seeds = [derive_seed(config.seed, self.config.seed, env_steps, number) for number in numbers]
            scores += [episode.score for episode in self.arena.play(policy, seeds, stopping)]
        return scores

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
