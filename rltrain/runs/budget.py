"""`train.max_seconds`, shared out among the parts of a run. Deadlines are readings of `perf_counter`."""

import math
import time

from rltrain.runs.clock import Clock
from rltrain.training.loop import Loop

PROBE_SHARE, LEAST_FOR_PROBE = 0.1, 2.0  # of the budget; seconds
DEMOS_SHARE = 0.5  # of what is left of it
CLOSING_SHARE = 0.2  # of the budget, the most that is kept for the last evaluation and the test
EXIT_SHARE, EXIT_SECONDS = 0.1, 1.0  # the less of the two is kept for closing files, envs and Python
MARGIN = 1.25  # on the time that episodes are expected to take
DIAGNOSIS_EPISODES = 8  # about
CONSTRAINTS_EPISODES = 600  # about, in a test that grows


class Budget:
    def __init__(self, clock: Clock, seconds: float | None) -> None:
        self.clock, self.seconds = clock, seconds or math.inf
        self.kept = 0.0  # seconds, for what follows training
        self.kept_for_test = 0.0  # of those
        self.is_spent = False  # as far as training goes

    @property
    def end(self) -> float:
        """Of the last episode."""
        return self.clock.began + self.seconds - min(EXIT_SHARE * self.seconds, EXIT_SECONDS)

    @property
    def evaluation_end(self) -> float:
        return self.end - self.kept_for_test

    def is_over(self) -> bool:
        return time.perf_counter() >= self.end

    def ends_training(self) -> bool:
        self.is_spent = self.is_spent or time.perf_counter() >= self.end - self.kept
        return self.is_spent

    def ends_evaluation(self) -> bool:
        return self.ends_training() and time.perf_counter() >= self.evaluation_end

    def allow_only_the_test(self) -> None:
        """A resume with nothing left to train gives the last evaluation and the test the time they need."""
        self.is_spent, self.seconds = True, math.inf

    def for_probe(self) -> float:
        return time.perf_counter() + max(PROBE_SHARE * self.seconds, LEAST_FOR_PROBE)

    def for_demos(self) -> float:
        now = time.perf_counter()
        return now + DEMOS_SHARE * (self.end - now)

    def plan(self, loop: Loop, step_seconds: float, other_seconds: float) -> None:
        """Keeps time for as many of the closing episodes as fit, and `other_seconds` beside."""
        self.kept, evaluator, config = other_seconds, loop.evaluator, loop.config
        if math.isinf(self.seconds) or not (scorers := evaluator.scorers):
            return
        length = evaluator.history.longest or evaluator.guess_length(loop.progress)
        judged = config.eval.episodes + config.eval.confirm_episodes if config.eval.episodes else 0
        if evaluator.best:
            judged = max(judged, len(evaluator.best.returns))
        # Twice the larger, since the last evaluation gets half.
        episodes = max(2 * judged, judged + config.eval.held_out_episodes + DIAGNOSIS_EPISODES)
        if config.test_may_grow:
            episodes += CONSTRAINTS_EPISODES
        if config.is_usual("eval.test_episodes"):
            left = evaluator.allowance(loop.progress.env_steps) - evaluator.history.steps
            episodes = int(min(episodes, max(0, left) / length))
        turn = MARGIN * length * (scorers.step_seconds or step_seconds)  # seconds for an episode in each env
        turns = min(math.ceil(episodes / scorers.side_by_side), int(CLOSING_SHARE * self.seconds / turn))
        self.kept += turns * turn
        self.kept_for_test = turns // 2 * turn
