"""Scoring a policy on the env's true reward, and keeping the best one."""

import copy
import statistics

from rltrain.agents import Agent
from rltrain.base.spec import Metrics
from rltrain.base.state import State, Stateful
from rltrain.config.schema import Config
from rltrain.networks.policy import Policy
from rltrain.training.episodes import Arena, Episode, Stopping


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
            episodes.extend(arena.play(policy, seeds, stopping))
            return [episode.score for episode in episodes]

        scores = extend_to(config.episodes)
        metrics = summarize(episodes)
        wanted = config.episodes + (config.confirm_episodes if self._worth_confirming(scores) else 0)
        while self._leads(scores) and len(scores) < wanted:
            scores = extend_to(min(wanted, len(scores) + config.episodes))
        if len(scores) == wanted and (self.best is None or statistics.fmean(scores) > self.best["return"]):
            record: State = {"return": statistics.fmean(scores), "returns": scores, "env_steps": env_steps}
            record |= {"wrappers": wrappers} if wrappers else {}
            self.best = record | copy.deepcopy(
                {"policy": policy.state_dict(), "weights": self.agent.weights()}
            )
        self.last_return = metrics["eval/return"]
        self.was_cut = any(episode.cut for episode in episodes)
        return metrics | {"eval/best_return": self.best_return}

    def _worth_confirming(self, scores: list[float]) -> bool:
        if self.best and len(self.best["returns"]) > len(scores):
            return True  # or a few lucky episodes would displace a confirmed best
        floor, target = self.config.eval.confirm_above, self.config.train.target_return
        return floor is None or statistics.fmean(scores) >= (floor if target is None else min(floor, target))

    def _leads(self, scores: list[float]) -> bool:
        """Over the best's whole score, or over its score on the same seeds, which may be hard ones."""
        if self.best is None:
            return True
        same_seeds = statistics.fmean(self.best["returns"][: len(scores)])
        bar, target = min(self.best["return"], same_seeds), self.config.train.target_return
        raised = bar + self.config.eval.confirm_margin
        return statistics.fmean(scores) > (raised if target is None else min(raised, target))
