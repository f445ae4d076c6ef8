"""When and where a run's policies are evaluated, and how many steps that may take."""

import copy
import math
from collections.abc import Callable
from concurrent import futures
from functools import partial

from rltrain.agents import Agent
from rltrain.base import waits
from rltrain.base.spec import Metrics, Progress
from rltrain.base.state import State
from rltrain.config.checks import has_shipped_agent
from rltrain.config.schema import Config
from rltrain.networks.policy import Policy
from rltrain.training.candidate import Candidate, History
from rltrain.training.episodes import Arena, Stopping
from rltrain.training.scorers import Scorers
from rltrain.training.selection import Evaluation, allowance_after, has_earned_target

WORTH_HELPERS = 0.2  # seconds of evaluation, which is about what they cost to start
MOST_HELPERS = 5
POLL_SECONDS = 0.05


class Evaluator:
    """`begin` copies a policy, `wait` sees its evaluation through, and `take` makes the result count."""

    def __init__(self, config: Config, agent: Agent, scorers: Scorers | None, cores: int = 1) -> None:
        self.config, self.agent, self.scorers, self.cores = config, agent, scorers, cores
        self.history = History(config.eval.max_steps)
        self.pending: Candidate | None = None
        self.latest: Candidate | None = None  # of the last result, if it played
        self.length = 1.0  # of an episode, as training suggests
        self.evaluation: Evaluation | None = None  # under way
        self.future: futures.Future[Metrics] | None = None  # of its result
        self.thread = futures.ThreadPoolExecutor(1, "evaluation")  # it only passes messages to helpers

    @property
    def best(self) -> Candidate | None:
        return self.history.best

    @property
    def best_return(self) -> float | None:
        return self.best.score if self.best else None

    @property
    def reached_target(self) -> bool:
        return self.best is not None and has_earned_target(self.config, self.best)

    @property
    def arena(self) -> Arena | None:
        """In this process, so not while an evaluation is under way."""
        return self.scorers.take_back() if self.scorers else None

    def begin(
        self, policy: Policy, progress: Progress, wrappers: State | None, is_last: bool = False
    ) -> None:
        self.pending = self._candidate(policy, progress.env_steps, wrappers)
        self.length = self.guess_length(progress)
        self._judge(self.pending, is_last)

    def is_beside(self) -> bool:
        """Whether helpers are still at the pending evaluation. After a resume, it starts that again."""
        if self.pending and not self.evaluation:
            self._judge(self.pending)
        return self.future is not None and not self.future.done()

    def wait(self, halting: Stopping) -> bool:
        """False if it was halted, so that its result has fewer episodes than an unhurried one."""
        self.is_beside()
        assert self.evaluation and self.scorers
        with self.evaluation.wait as wait:
            if self.future is None:
                self.scorers.local.halting, self.future = halting, futures.Future()
                self.future.set_result(self.job())
            while not self.future.done():
                if halting():
                    self.scorers.halt_helpers(True)
                futures.wait([self.future], timeout=POLL_SECONDS)
                waits.tick(self.scorers.helpers_steps - self.steps_before - wait.done)
        self.future.result()  # raises the env's failure
        return not self.evaluation.was_halted

    def take(self) -> Metrics:
        assert self.evaluation and self.future
        self.history, self.latest = self.evaluation.history, self.evaluation.judged
        self.pending = self.evaluation = None
        return self.future.result()

    def begin_test(self, policy: Policy, progress: Progress, wrappers: State | None) -> None:
        """Of the best candidate, on held-out seeds. Without a best, of `policy`."""
        candidate, env_steps = self.best or self._candidate(policy, 0, wrappers), progress.env_steps
        self.length = self.guess_length(progress)
        job = partial(Evaluation.test, candidate=candidate, env_steps=env_steps)
        self._start("Final test", job, self.allowance(env_steps))

    def allowance(self, env_steps: int) -> float:
        return allowance_after(self.config, env_steps)

    def guess_length(self, progress: Progress) -> float:
        assert self.scorers
        limit = self.config.eval.max_steps or self.scorers.local.arena.envs.facts.time_limit or math.inf
        return max(1, min(limit, progress.env_steps / max(1, progress.episodes)))

    def close(self) -> None:
        if self.scorers:
            if self.scorers.helpers:
                self.scorers.halt_helpers(True)
            self.thread.shutdown()
            self.scorers.close()

    def state_dict(self) -> State:
        pending = self.pending and self.pending.state_dict()
        return self.history.state_dict() | {"pending": pending, "length": self.length}

    def load_state_dict(self, state: State) -> None:
        state = dict(state)
        pending, self.length = state.pop("pending"), state.pop("length")
        self.pending = Candidate(**pending) if pending and self.config.eval.episodes else None
        self.history.load_state_dict(state)

    def _candidate(self, policy: Policy, env_steps: int, wrappers: State | None) -> Candidate:
        return copy.deepcopy(Candidate(policy.state_dict(), self.agent.weights(), wrappers, env_steps))

    def _judge(self, candidate: Candidate, is_last: bool = False) -> None:
        """Epochs may take half of the allowance. The last policy and the test share the rest."""
        allowance = self.allowance(candidate.env_steps)
        if is_last:
            one_more = self.history.steps + (self.history.longest or self.length)
            allowance = min(allowance, max(one_more, (self.history.steps + allowance) / 2))
        else:
            allowance /= 2
        self._start("Evaluating", partial(Evaluation.judge, candidate=candidate), allowance)

    def _start(self, label: str, job: Callable[[Evaluation], Metrics], allowance: float) -> None:
        scorers = self.scorers
        assert scorers
        is_costly = max(scorers.seconds, 100 * (self.config.env.step_seconds or 0)) >= WORTH_HELPERS
        if is_costly and not scorers.helpers and (count := self._helpers(scorers.local.arena)):
            scorers.hand_over(count)
        wait = waits.Wait(label)
        self.evaluation = Evaluation(self.config, self.history, scorers, allowance, self.length, wait)
        self.job = partial(job, self.evaluation)
        self.future = None
        if scorers.helpers:
            scorers.halt_helpers(False)
            self.steps_before, self.future = scorers.helpers_steps, self.thread.submit(self.job)

    def _helpers(self, arena: Arena) -> int:
        """Only code that is known to do the same in another process goes there."""
        config, env, facts = self.config, arena.envs.config, arena.envs.facts
        rounds_alike = self.agent.device.type == "cpu" and (config.device.threads or 1) == 1
        may_move = (facts.is_known or env.in_workers) and not env.cluster  # whose client has threads
        if self.cores < 2 or not (has_shipped_agent(config) and rounds_alike and may_move):
            return 0
        # Without a limit, an episode may show the next one that the env never ends.
        are_independent = env.reseed and (facts.time_limit or config.eval.max_steps)
        return min(self.cores, MOST_HELPERS) if are_independent and not env.in_workers else 1
