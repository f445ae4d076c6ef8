"""Scoring a policy on the env's true reward, and keeping the best one."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean, pstdev

from rltrain.agents import Agent
from rltrain.base.notices import notify
from rltrain.base.spec import Metrics
from rltrain.base.state import State, derive_seed
from rltrain.config.schema import Config
from rltrain.networks.policy import Policy
from rltrain.training.constraints import Violation, final_test_size, results, standings, violation_of
from rltrain.training.episodes import Arena, Episode, Stopping

TEST_SEED = 2_000_000  # `rltrain eval` has seeds of its own, since a search picks by these
TARGET_GROUP = 10  # episodes between two looks at whether a policy still scores the target
MOST_TEST_EPISODES = 1_000_000
TEST_BUDGET = 2  # times training's steps: the most that the final test takes to show a constraint met


def summarize(episodes: list[Episode]) -> Metrics:
    metrics = {
        "eval/return": fmean(episode.score for episode in episodes),
        "eval/episode_length": fmean(episode.length for episode in episodes),
    }
    if any("is_success" in episode.info for episode in episodes):
        metrics["eval/success_rate"] = fmean(episode.info.get("is_success", 0) for episode in episodes)
    return metrics


@dataclass(frozen=True, eq=False)
class Candidate:
    """A copy of the policy at one step, and what it has scored. Its fields are keys of best.pt."""

    policy: State
    weights: State  # of the whole agent
    wrappers: State | None  # the statistics of training's normalising wrappers
    env_steps: int
    returns: list[float] = field(default_factory=list)  # on the fixed seeds, which every candidate plays
    fresh_returns: list[float] = field(default_factory=list)  # on seeds of its own, to earn the target
    costs: list[list[float]] = field(default_factory=list)  # `Episode.costs` of those, then of these

    def after(self, episodes: list[Episode], are_fresh: bool = False) -> "Candidate":
        returns, costs = (
            [each.score for each in episodes],
            [list(each.costs) for each in episodes if each.costs],
        )
        if are_fresh:
            return replace(self, fresh_returns=self.fresh_returns + returns, costs=self.costs + costs)
        return replace(self, returns=self.returns + returns, costs=self.costs + costs)

    @property
    def episodes(self) -> int:
        return len(self.returns) + len(self.fresh_returns)

    @property
    def score(self) -> float:
        return fmean(self.returns + self.fresh_returns)

    def state_dict(self) -> State:
        return dict(vars(self))


class Evaluator:
    """Each epoch's candidate plays the fixed seeds for as long as it keeps up with the best.

    One that keeps the constraints beats one that does not, and of two that do not, the clearly closer wins.
    """

    def __init__(self, config: Config, agent: Agent, policy: Policy, arena: Arena | None) -> None:
        self.config, self.agent, self.arena = config, agent, arena
        # Takes each candidate's weights in turn, so that the engine compiles it only once.
        self.player = policy.clone() if arena else None
        self.best: Candidate | None = None
        self.best_max_steps = config.eval.max_steps  # under which the best was scored
        self.last_return: float | None = None
        self.was_cut = False
        self.latest: Candidate | None = None  # with all that it played, even if it fell behind

    @property
    def best_return(self) -> float | None:
        return self.best.score if self.best else None

    @property
    def reached_target(self) -> bool:
        return self.best is not None and self._has_earned(self.best)

    def violation(self, candidate: Candidate) -> Violation:
        return violation_of(self.config.constraints, candidate.costs)

    def evaluate(
        self, policy: Policy, env_steps: int, stopping: Stopping, wrappers: State | None = None
    ) -> Metrics:
        if self.best and self.best_max_steps != self.config.eval.max_steps:  # a resume has changed it
            self.best = self._rescored(self.best, stopping)
        self.best_max_steps = self.config.eval.max_steps
        if self.best and self._may_earn(self.best):  # a resume has set or lowered the target
            self._load(self.best, stopping)
            self.best = self._try_for_target(self.best, stopping)
        candidate = self._candidate(policy, env_steps, wrappers)
        self._load(candidate, stopping)
        seeds = itertools.count(self.config.eval.seed)
        episodes = self._first_group(seeds, stopping)
        metrics = summarize(episodes)
        candidate, is_confirmed = self._confirm(candidate.after(episodes), seeds, stopping)
        if is_confirmed:
            if self._may_earn(candidate):
                candidate = self._try_for_target(candidate, stopping)
                metrics["eval/fresh_return"] = fmean(candidate.fresh_returns)
            if self._displaces_best(candidate):
                self.best = candidate
        self.latest, self.last_return = candidate, metrics["eval/return"]
        if self.config.constraints and self.best:
            metrics["eval/violation"] = self.violation(candidate).size
            metrics["eval/best_violation"] = self.violation(self.best).size
            for each in standings(self.config.constraints, candidate.costs):
                metrics[f"constraints/{each.name}/eval"] = each.estimate
        self.was_cut = any(episode.cut for episode in episodes)
        return metrics | {"eval/best_return": self.best_return}

    def test(self, policy: Policy, stopping: Stopping, wrappers: State | None, env_steps: int = 0) -> Metrics:
        """The best candidate's score on held-out seeds. Without a best, that of `policy`.

        `env_steps` are the run's, which bound the further episodes that constraints ask for.
        """
        candidate = self.best or self._candidate(policy, 0, wrappers)
        count, picking = self.config.eval.held_out_episodes, self._picking_seeds(candidate)
        may_grow = self.config.test_may_grow
        overlap = (
            picking.start < TEST_SEED + (MOST_TEST_EPISODES if may_grow else count)
            and picking.stop > TEST_SEED
        )
        first = picking.stop if overlap else TEST_SEED
        self._load(candidate, stopping)
        seeds = itertools.count(first)
        episodes = self._play(seeds, count, stopping)
        if may_grow:
            # Not by the test's own costs, if it can be helped: going on until a bound holds would flatter it.
            costs = candidate.costs or [each.costs for each in episodes]
            budget = int(TEST_BUDGET * env_steps / fmean(each.length for each in episodes))
            wanted = final_test_size(self.config.constraints, costs, min(budget, MOST_TEST_EPISODES))
            episodes += self._play(seeds, max(0, wanted - count), stopping)
        result = {name.replace("eval/", "test_"): value for name, value in summarize(episodes).items()}
        spread = pstdev(episode.score for episode in episodes)
        if self.config.constraints:
            result["constraints"] = results(self.config.constraints, [each.costs for each in episodes])
        return result | {"test_std": spread, "test_episodes": len(episodes), "test_seed": first}

    def state_dict(self) -> State:
        return {
            "best": self.best and self.best.state_dict(),
            "best_max_steps": self.best_max_steps,
            "last_return": self.last_return,
            "is_endless": bool(self.arena and self.arena.is_endless),
        }

    def load_state_dict(self, state: State) -> None:
        self.best = Candidate(**state["best"]) if state["best"] else None
        self.best_max_steps = state["best_max_steps"]
        self.last_return = state["last_return"]
        if self.arena:
            self.arena.is_endless = state["is_endless"]

    def _candidate(self, policy: Policy, env_steps: int, wrappers: State | None) -> Candidate:
        return copy.deepcopy(Candidate(policy.state_dict(), self.agent.weights(), wrappers, env_steps))

    def _rescored(self, candidate: Candidate, stopping: Stopping) -> Candidate:
        blank = replace(candidate, returns=[], fresh_returns=[], costs=[])
        self._load(blank, stopping)
        episodes = self._play(itertools.count(self.config.eval.seed), len(candidate.returns), stopping)
        return blank.after(episodes)

    def _load(self, candidate: Candidate, stopping: Stopping) -> None:
        """Readies the player and the envs for episodes that `candidate` has not played yet."""
        assert self.arena is not None and self.player is not None
        self.player.load_state_dict(candidate.policy)
        self.arena.prepare(candidate.wrappers)
        if candidate.returns and not self.arena.envs.config.reseed:  # it is back at its first episode
            picking = self._picking_seeds(candidate)
            self._play(itertools.count(picking.start), len(picking) + len(candidate.fresh_returns), stopping)

    def _play(self, seeds: Iterator[int], count: int, stopping: Stopping) -> list[Episode]:
        assert self.arena is not None and self.player is not None
        if not count:
            return []
        return self.arena.play(self.player, list(itertools.islice(seeds, count)), stopping)

    def _picking_seeds(self, candidate: Candidate) -> range:
        config = self.config.eval
        count = max(config.episodes + config.confirm_episodes, len(candidate.returns))
        return range(config.seed, config.seed + count)

    def _first_group(self, seeds: Iterator[int], stopping: Stopping) -> list[Episode]:
        """`eval.episodes`, or the multiple of them that fills `eval.steps`."""
        config = self.config.eval
        episodes = self._play(seeds, config.episodes, stopping)
        while True:  # a few at a time, since the first may have been far shorter than most
            groups = len(episodes) // config.episodes
            filling = groups * config.steps // sum(episode.length for episode in episodes)
            if filling <= groups:
                return episodes
            episodes += self._play(seeds, min(filling - groups, 2 * groups) * config.episodes, stopping)

    def _confirm(
        self, candidate: Candidate, seeds: Iterator[int], stopping: Stopping
    ) -> tuple[Candidate, bool]:
        """Adds groups as large as the first. Gives false as soon as the candidate falls behind the best."""
        config, group = self.config.eval, candidate.episodes
        wanted = group
        if self._needs_confirming(candidate.returns):
            wanted += config.confirm_episodes * (group // config.episodes)
        while candidate.episodes < wanted:
            if not self._keeps_up(candidate):
                return candidate, False
            candidate = candidate.after(self._play(seeds, min(group, wanted - candidate.episodes), stopping))
        return candidate, True

    def _needs_confirming(self, returns: list[float]) -> bool:
        if self.best and len(self.best.returns) > len(returns):
            return True  # or a few lucky episodes would displace a confirmed best
        floor = self.config.eval.confirm_above
        return floor is None or fmean(returns) >= floor or self._on_target(returns)

    def _keeps_up(self, candidate: Candidate) -> bool:
        """With the best's whole score, or with its score on the same seeds, which may be hard ones."""
        best, returns = self.best, candidate.returns
        if best is None:
            return True
        if lead := self._early_lead_in_constraints(candidate, best):
            return lead > 0
        return self._on_target(returns) or fmean(returns) >= min(
            best.score, fmean(best.returns[: len(returns)])
        )

    def _early_lead_in_constraints(self, candidate: Candidate, best: Candidate) -> int:
        """As `Violation.lead_over`. A few episodes have wide bounds, so here their means count."""
        constraints = self.config.constraints
        may_keep = all(
            each.estimate <= each.constraint.allowed for each in standings(constraints, candidate.costs)
        )
        if not self.violation(best).size:
            return 0 if may_keep else -1
        if may_keep:
            return 1
        return self.violation(candidate).lead_over(
            violation_of(constraints, best.costs[: candidate.episodes])
        )

    def _displaces_best(self, candidate: Candidate) -> bool:
        """A tie goes to the later policy, which has trained longer."""
        best = self.best
        if best is None:
            return True
        if lead := self.violation(candidate).lead_over(self.violation(best)):
            return lead > 0
        if self._has_earned(candidate) != self._has_earned(best):
            return self._has_earned(candidate)
        if candidate.fresh_returns and best.fresh_returns:
            return candidate.score >= best.score
        return fmean(candidate.returns) >= fmean(best.returns)  # so that both have their luck in it

    def _on_target(self, returns: list[float]) -> bool:
        target = self.config.train.target_return
        return target is not None and fmean(returns) >= target

    def _holds_target(self, candidate: Candidate) -> bool:
        fresh = candidate.fresh_returns
        scores_it = self._on_target(candidate.returns) and (not fresh or self._on_target(fresh))
        return scores_it and not self.violation(candidate).size

    def _has_earned(self, candidate: Candidate) -> bool:
        has_played = len(candidate.fresh_returns) >= self.config.eval.target_episodes
        return has_played and self._holds_target(candidate)

    def _may_earn(self, candidate: Candidate) -> bool:
        return self._holds_target(candidate) and not self._has_earned(candidate)

    def _try_for_target(self, candidate: Candidate, stopping: Stopping) -> Candidate:
        """Adds returns on seeds that no other policy plays, for as long as their mean holds the target."""
        config = self.config.eval
        notify(
            "A policy has scored train.target_return. The run stops once one holds it over "
            f"eval.target_episodes={config.target_episodes} fresh episodes."
        )
        path = (config.seed, self.config.seed, candidate.env_steps)
        seeds = (derive_seed(*path, number) for number in itertools.count(len(candidate.fresh_returns)))
        while self._may_earn(candidate):
            count = min(TARGET_GROUP, config.target_episodes - len(candidate.fresh_returns))
            candidate = candidate.after(self._play(seeds, count, stopping), are_fresh=True)
        return candidate
