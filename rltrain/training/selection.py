"""Which episodes a policy plays, and whether it becomes the best. docs/runs.md states the rule."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, pstdev

import numpy as np

from rltrain.base.notices import notify
from rltrain.base.spec import Metrics
from rltrain.base.state import derive_seed
from rltrain.base.waits import Wait
from rltrain.config.schema import Config
from rltrain.training.candidate import Candidate, History
from rltrain.training.constraints import final_test_size, results, screening_size, standings, violation_of
from rltrain.training.episodes import Episode
from rltrain.training.schedule import is_slow
from rltrain.training.scorers import Scorers
from rltrain.training.target import Attempt

SLOW_SHARE = 0.25  # of a slow simulator's steps, the most that evaluation and the final test take
TEST_SEED = 2_000_000  # `rltrain eval` has seeds of its own, since a search picks by these
MOST_TEST_EPISODES = 1_000_000
TEST_BUDGET = 2  # times training's steps: the most that the final test takes to show a constraint met
MANY_EPISODES = 20  # in a group: enough to show how much of a lead is luck
MOST_SCREENING_STEPS = 20_000  # of a would-be best; it also takes no more than the final test might


def summarize(episodes: list[Episode]) -> Metrics:
    metrics = {
        "eval/return": fmean(episode.score for episode in episodes),
        "eval/episode_length": fmean(episode.length for episode in episodes),
    }
    if any("is_success" in episode.info for episode in episodes):
        metrics["eval/success_rate"] = fmean(episode.info.get("is_success", 0) for episode in episodes)
    return metrics


def allowance_after(config: Config, env_steps: int) -> float:
    """The steps that all evaluations together may take, after so many of training."""
    return env_steps * SLOW_SHARE / (1 - SLOW_SHARE) if is_slow(config.env) else math.inf


def has_earned_target(config: Config, candidate: Candidate) -> bool:
    target, fewest = config.train.target_return, config.eval.target_episodes
    if target is None or len(candidate.fresh_returns) < fewest:
        return False
    shown = candidate.bound if fewest else fmean(candidate.returns)
    return shown >= target and not violation_of(config.constraints, candidate.costs).size


class Evaluation:
    """One policy's turn, on a copy of the run's history. It may play until that has `allowance` steps."""

    def __init__(
        self, config: Config, history: History, scorers: Scorers, allowance: float, length: float, wait: Wait
    ) -> None:
        """`length` is a guess at an episode's."""
        self.config, self.history, self.scorers = config, replace(history), scorers
        self.allowance, self.length, self.wait = allowance, length, wait
        self.target_allowance = math.inf  # in its place for fresh episodes, which may end the run
        self.played: list[Episode] = []
        self.judged: Candidate | None = None  # with all that it played, even if it fell behind
        self.was_halted = False
        self.is_short = False  # of episodes, for want of time or of steps

    def judge(self, candidate: Candidate) -> Metrics:
        """It plays the fixed seeds while it keeps up with the best. On target, it plays fresh ones."""
        if self.config.is_usual("eval.target_episodes"):
            for_test = self.config.eval.held_out_episodes * (self.history.longest or self.length)
            self.target_allowance = allowance_after(self.config, candidate.env_steps) - for_test
        self._update_best()
        self._load(candidate)
        history, seeds = self.history, itertools.count(self.config.eval.seed)
        if not (episodes := self._first_group(seeds)):
            return {}
        metrics, candidate, keeps_up = summarize(episodes), candidate.after(episodes), True
        if self.config.constraints or not self._may_earn(candidate):  # else fresh episodes confirm it
            candidate, keeps_up = self._confirm(candidate, seeds)
        if keeps_up and self.config.constraints and self.config.eval.confirm_episodes:
            candidate, keeps_up = self._screen(candidate, seeds, group=len(episodes))
        if keeps_up and self._may_earn(candidate):
            candidate = self._try_for_target(candidate)
        if keeps_up and self._displaces_best(candidate):
            history.best = candidate
        assert history.best
        self.judged = candidate
        history.last_return, history.scored_at = metrics["eval/return"], candidate.env_steps
        history.last_episodes = len(episodes)
        if candidate.fresh_returns:
            metrics["eval/fresh_return"] = fmean(candidate.fresh_returns)
        if constraints := self.config.constraints:
            metrics["eval/violation"] = violation_of(constraints, candidate.costs).size
            metrics["eval/best_violation"] = violation_of(constraints, history.best.costs).size
            for each in standings(constraints, candidate.costs):
                metrics[f"constraints/{each.name}/eval"] = each.estimate
        if any(episode.cut for episode in episodes):
            notify(f"An evaluation episode was stopped at eval.max_steps={self.config.eval.step_limit}.")
        return metrics | {"eval/best_return": history.best.score}

    def test(self, candidate: Candidate, env_steps: int) -> Metrics:
        """Its score on held-out seeds. The run's `env_steps` bound the further episodes for constraints."""
        config, picking = self.config, self._picking_seeds(candidate)
        count = config.eval.held_out_episodes
        most = MOST_TEST_EPISODES if config.test_may_grow else count
        overlap = picking.start < TEST_SEED + most and picking.stop > TEST_SEED
        first = picking.stop if overlap else TEST_SEED
        is_asked_for = not config.is_usual("eval.test_episodes")
        if not is_asked_for and self._fitting(self.allowance) < self._to_replay(candidate) + 1:
            return {}
        self._load(candidate)
        seeds = itertools.count(first)
        self._expect(count)
        episodes = self._play(seeds, count, is_asked_for)
        if not episodes:
            return {}
        if config.test_may_grow:
            # Not by the test's own costs, if it can be helped: going on until a bound holds would flatter it.
            costs = candidate.costs or [list(each.costs) for each in episodes]
            budget = TEST_BUDGET * env_steps / fmean(each.length for each in episodes)
            budget = min(budget, len(episodes) + self._fitting(self.allowance), MOST_TEST_EPISODES)
            more = final_test_size(config.constraints, costs, int(budget)) - count
            self._expect(more)
            episodes += self._play(seeds, more)
        result = {name.replace("eval/", "test_"): value for name, value in summarize(episodes).items()}
        if config.constraints:
            result["constraints"] = results(config.constraints, [each.costs for each in episodes])
        spread = pstdev(episode.score for episode in episodes)
        return result | {"test_std": spread, "test_episodes": len(episodes), "test_seed": first}

    def _load(self, candidate: Candidate) -> None:
        """Readies the policy and the envs for episodes that `candidate` has not played yet."""
        self.scorers.load(candidate.policy, candidate.wrappers, self.history.is_endless)
        self._play(itertools.count(self.config.eval.seed), self._to_replay(candidate), is_asked_for=True)

    def _to_replay(self, candidate: Candidate) -> int:
        """With `env.reseed=false`, loading a policy takes the env back to its first episode."""
        if self.scorers.local.arena.envs.config.reseed or not candidate.returns:
            return 0
        return len(self._picking_seeds(candidate)) + len(candidate.fresh_returns)

    def _play(self, seeds: Iterator[int], count: int, is_asked_for: bool = False) -> list[Episode]:
        """Fewer once it is halted, or if they don't fit the allowance and the user has not asked for them."""
        history, episodes = self.history, list[Episode]()
        while size := self._next_size(count - len(episodes), is_asked_for):
            more, errors, history.is_endless = self.scorers.play(list(itertools.islice(seeds, size)))
            self.was_halted = len(more) < size
            history.errors += errors
            for episode in more:
                history.steps += episode.length
                history.longest = max(history.longest, episode.length)
                history.lowest = min(history.lowest, episode.score)
            episodes += more
        self.played += episodes
        self.is_short |= len(episodes) < count
        return episodes

    def _next_size(self, wanted: int, is_asked_for: bool) -> int:
        if self.was_halted:
            return 0
        return max(0, wanted if is_asked_for else int(min(wanted, self._fitting(self.allowance))))

    def _fitting(self, allowance: float) -> float:
        """The further episodes that do."""
        return (allowance - self.history.steps) / (self.history.longest or self.length)

    def _expect(self, count: int) -> None:
        """Tells the wait that up to so many more episodes follow."""
        lengths = [episode.length for episode in self.played]
        self.wait.steps = sum(lengths) + count * fmean(lengths or [self.history.longest or self.length])

    def _picking_seeds(self, candidate: Candidate) -> range:
        config = self.config.eval
        count = len(candidate.returns)
        if not is_slow(self.config.env):  # where few of them can have been played
            count = max(count, config.episodes + config.confirm_episodes)
        return range(config.seed, config.seed + count)

    def _update_best(self) -> None:
        """After a resume that has changed `eval.max_steps` or the target, or once its attempt fits."""
        history, config = self.history, self.config.eval
        if (best := history.best) and history.best_max_steps != config.max_steps:
            self._load(best.unscored())
            if episodes := self._play(itertools.count(config.seed), len(best.returns), is_asked_for=True):
                history.best = best.unscored().after(episodes)
        history.best_max_steps = config.max_steps
        if history.best and self._may_earn(history.best, self._to_replay(history.best)):
            self._load(history.best)
            history.best = self._try_for_target(history.best)

    def _first_group(self, seeds: Iterator[int]) -> list[Episode]:
        """`eval.episodes`, or the multiple of them that fills `eval.steps`."""
        config = self.config.eval
        expected = min(config.steps / (self.history.longest or self.length), self._fitting(self.allowance))
        self._expect(max(config.episodes, int(expected)))
        episodes = self._play(seeds, config.episodes, not self.config.is_usual("eval.episodes"))
        while not self.is_short:  # a few at a time, since the first may have been far shorter than most
            groups = len(episodes) // config.episodes
            filling = groups * config.steps // sum(episode.length for episode in episodes)
            if filling <= groups:
                break
            self._expect((filling - groups) * config.episodes)
            episodes += self._play(seeds, min(filling - groups, 2 * groups) * config.episodes)
        return episodes

    def _confirm(self, candidate: Candidate, seeds: Iterator[int]) -> tuple[Candidate, bool]:
        """Adds groups as large as the first. Gives false as soon as the candidate falls behind the best."""
        config, group = self.config.eval, candidate.episodes
        wanted = group
        if self._needs_confirming(candidate):
            wanted += config.confirm_episodes * (group // config.episodes)
        while candidate.episodes < wanted and not self.is_short:
            if not self._keeps_up(candidate, allows_for_luck=group >= MANY_EPISODES):
                return candidate, False
            self._expect(wanted - candidate.episodes)
            candidate = candidate.after(self._play(seeds, min(group, wanted - candidate.episodes)))
        return candidate, True

    def _screen(self, candidate: Candidate, seeds: Iterator[int], group: int) -> tuple[Candidate, bool]:
        """A would-be best plays on until it breaks a limit, or would probably have if it were too risky."""
        constraints = self.config.constraints
        steps = min(TEST_BUDGET * candidate.env_steps, MOST_SCREENING_STEPS)
        wanted = screening_size(constraints, int(steps / fmean(each.length for each in self.played)))
        while candidate.episodes < wanted and not self.is_short:
            if violation_of(constraints, candidate.costs).size:
                break
            if not self._keeps_up(candidate):
                return candidate, False
            self._expect(wanted - candidate.episodes)
            candidate = candidate.after(self._play(seeds, min(group, wanted - candidate.episodes)))
        return candidate, True

    def _needs_confirming(self, candidate: Candidate) -> bool:
        best, floor = self.history.best, self.config.eval.confirm_above
        if best and best.episodes > candidate.episodes:
            return True  # or a few lucky episodes would displace a confirmed best
        return floor is None or candidate.score >= floor or self._on_target(candidate)

    def _keeps_up(self, candidate: Candidate, allows_for_luck: bool = False) -> bool:
        """With the best's whole score, or with its score on the same seeds, which may be hard ones."""
        best = self.history.best
        if best is None:
            return True
        if lead := self._early_lead_in_constraints(candidate, best):
            return lead > 0
        on_same_seeds = fmean(best.returns[: candidate.episodes])
        luck = 0.0
        if allows_for_luck:  # one standard error
            leads = [own - theirs for own, theirs in zip(candidate.returns, best.returns, strict=False)]
            luck = float(np.std(leads)) / math.sqrt(len(leads))
        return self._on_target(candidate) or candidate.score + luck >= min(best.score, on_same_seeds)

    def _early_lead_in_constraints(self, candidate: Candidate, best: Candidate) -> int:
        """As `Violation.lead_over`. A few episodes have wide bounds, so here their means count."""
        constraints = self.config.constraints
        may_keep = all(
            each.estimate <= each.constraint.allowed for each in standings(constraints, candidate.costs)
        )
        if not violation_of(constraints, best.costs).size:
            return 0 if may_keep else -1
        if may_keep:
            return 1
        on_same_seeds = violation_of(constraints, best.costs[: candidate.episodes])
        return violation_of(constraints, candidate.costs).lead_over(on_same_seeds)

    def _displaces_best(self, candidate: Candidate) -> bool:
        """Constraints count first, then the target, then the score. A tie goes to the later policy."""
        config, best = self.config, self.history.best
        if best is None:
            return True
        own, theirs = (violation_of(config.constraints, each.costs) for each in (candidate, best))
        if lead := own.lead_over(theirs):
            return lead > 0
        if lead := has_earned_target(config, candidate) - has_earned_target(config, best):
            return lead > 0
        if (self.is_short or is_slow(config.env)) and not (candidate.fresh_returns or best.fresh_returns):
            pairs = zip(candidate.returns, best.returns, strict=False)  # the seeds that both could play
            return sum(own - theirs for own, theirs in pairs) >= 0
        return candidate.score >= best.score

    def _on_target(self, candidate: Candidate) -> bool:
        target = self.config.train.target_return
        return target is not None and fmean(candidate.returns) >= target

    def _may_earn(self, candidate: Candidate, replayed: int = 0) -> bool:
        """Whether it has fresh episodes to play, and they fit after so many others."""
        if not (self.config.eval.target_episodes and self._on_target(candidate)):
            return False
        if violation_of(self.config.constraints, candidate.costs).size:
            return False
        if has_earned_target(self.config, candidate):
            return False
        count = self.config.eval.target_episodes
        if candidate.attempt:
            count = self._attempt(candidate).next_group(candidate.fresh_returns)
        if count and replayed + count > self._fitting(self.target_allowance):
            notify(
                "A policy has scored train.target_return, but the fresh episodes that could show it do not "
                "fit into a quarter of the env's steps yet. Set eval.target_episodes to play them anyway."
            )
            return False
        return count > 0

    def _attempt(self, candidate: Candidate) -> Attempt:
        target = self.config.train.target_return
        assert target is not None
        return Attempt(target, self.config.eval.target_episodes, candidate.attempt, self.history.lowest)

    def _try_for_target(self, candidate: Candidate) -> Candidate:
        """Adds returns on seeds that no other policy plays, until they earn the target or cannot."""
        notify(
            "A policy has scored train.target_return. The run stops once one shows that on "
            f"eval.target_episodes={self.config.eval.target_episodes} or more fresh episodes."
        )
        if not candidate.attempt:
            self.history.attempts += 1
            candidate = replace(candidate, attempt=self.history.attempts)
        path = (self.config.eval.seed, self.config.seed, candidate.env_steps)
        seeds = (derive_seed(*path, number) for number in itertools.count(len(candidate.fresh_returns)))
        while self._may_earn(candidate) and not self.was_halted:
            attempt, fresh = self._attempt(candidate), candidate.fresh_returns
            self._expect((attempt.fewest if len(fresh) < attempt.fewest else attempt.most) - len(fresh))
            if episodes := self._play(seeds, attempt.next_group(fresh), is_asked_for=True):
                candidate = candidate.after(episodes, are_fresh=True)
                candidate = replace(candidate, bound=self._attempt(candidate).bound(candidate.fresh_returns))
        return candidate
