"""Scoring a policy on the env's true reward, and keeping the best one."""

import copy
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rltrain.agents import Agent
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Metrics
from rltrain.base.state import State, Stateful, globals_preserved
from rltrain.config.schema import Config, EvalConfig
from rltrain.envs.runner import Outcome, Runner
from rltrain.networks.own import eval_mode
from rltrain.networks.policy import Policy, random_actions


class Episode(NamedTuple):
    score: float
    length: int
    cut: bool  # stopped at eval.max_steps
    info: dict[str, float]  # of its last step


class Abandoned(Exception):
    """An evaluation that gave way to a stop."""


def steps(policy: Policy, runner: Runner, seed: int, config: EvalConfig) -> Iterator[Outcome]:
    """One episode, a step at a time."""
    spec, view = policy.spec, runner.reset(seed)
    rng = np.random.default_rng([seed, 1])  # the env's own generator has the plain seed
    action = None
    with eval_mode(policy):
        for _ in range(config.max_steps):
            if action is None or view.active is None or view.active.any():
                action = policy.act(view.obs.reshape(-1, *spec.obs_shape), view.mask)
                if config.epsilon:
                    rows = rng.random(len(action)) < config.epsilon
                    action[rows] = random_actions(spec, len(action), view.mask, rng)[rows]
            outcome = runner.step(action)
            yield outcome
            if outcome.terminated or outcome.truncated:
                return
            view = outcome.view


def play(
    policy: Policy,
    runner: Runner,
    seed: int,
    config: EvalConfig,
    stopping: Callable[[], object] = lambda: False,
) -> Episode:
    try:
        for outcome in steps(policy, runner, seed, config):  # noqa: B007 (the last one is wanted)
            if stopping():
                raise Abandoned
    except (Abandoned, ConfigError):
        raise
    except (Exception, SystemExit) as cause:
        raise RunError.of(cause).within(
            f"The env failed in the evaluation episode with seed {seed}"
        ) from None
    return Episode(runner.score, runner.length, not (outcome.terminated or outcome.truncated), outcome.info)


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

    def __init__(self, config: Config, agent: Agent, runner: Runner | None) -> None:
        self.config, self.agent, self.runner = config, agent, runner
        self.best: State | None = None
        self.last_return: float | None = None
        self.was_cut = False

    @property
    def best_return(self) -> float | None:
        return self.best["return"] if self.best else None

    def evaluate(self, policy: Policy, env_steps: int, stopping: Callable[[], object]) -> Metrics:
        config, runner = self.config.eval, self.runner
        assert runner is not None
        episodes: list[Episode] = []

        def extend_to(count: int) -> list[float]:
            with globals_preserved():
                for i in range(len(episodes), count):
                    episodes.append(play(policy, runner, config.seed + i, config, stopping))
            return [episode.score for episode in episodes]

        scores = extend_to(config.episodes)
        metrics = summarize(episodes)
        wanted = config.episodes + (config.confirm_episodes if self._worth_confirming(scores) else 0)
        while self._leads(scores) and len(scores) < wanted:
            scores = extend_to(min(wanted, len(scores) + config.episodes))
        if len(scores) == wanted and (self.best is None or statistics.fmean(scores) > self.best["return"]):
            record = {"return": statistics.fmean(scores), "returns": scores, "env_steps": env_steps}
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
