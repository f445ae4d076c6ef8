"""A policy plays whole episodes: for evaluation, scores, videos and demonstrations alike."""

import math
from collections.abc import Callable, Sequence
from itertools import count, takewhile
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rltrain.base import waits
from rltrain.base.loading import extend_path
from rltrain.base.spec import Array
from rltrain.base.state import State, derive_seed, globals_preserved
from rltrain.config.constraints import Constraint
from rltrain.config.schema import Config, EvalConfig
from rltrain.networks.own import eval_mode
from rltrain.networks.policy import MemoryState, Policy, random_actions
from rltrain.vecenv.contract import Outcome, View
from rltrain.vecenv.costs import combined
from rltrain.vecenv.factory import Factory, with_paths
from rltrain.vecenv.failures import Failures
from rltrain.vecenv.hosts import ENV_ERRORS, Host
from rltrain.vecenv.opening import MakeSimulator, OpenEnvs, open_evaluation
from rltrain.vecenv.simulator import Simulator

Stopping = Callable[[], object]
# An env that declares no time limit may still have one, so an episode gets this long to show it.
LONGEST_EPISODE = 200_000


class Episode(NamedTuple):
    score: float
    length: int
    cut: bool  # stopped before it ended
    info: dict[str, float]  # of its last step
    costs: Sequence[float] = ()  # for each constraint: its total, or the farthest that a step lay outside


class Unfinished(waits.Abandoned):
    """Play was stopped. `episodes` are those of the first seeds, as far as all of them had ended."""

    def __init__(self, episodes: list[Episode]) -> None:
        self.episodes = episodes


class EpisodePlayer:
    """One episode, a step at a time. Its actions follow from nothing but its seed and what it sees.

    An episode that has not ended after `longest` steps counts only its first `counted`.
    """

    outcome: Outcome | None = None  # of the latest step
    episode: Episode | None = None  # once it is over

    def __init__(
        self,
        host: Host,
        policy: Policy,
        seed: int,
        epsilon: float,
        counted: float,
        longest: float,
        constraints: dict[str, Constraint],
    ) -> None:
        self.host, self.policy, self.seed, self.epsilon = host, policy, seed, epsilon
        self.counted, self.longest, self.length = counted, longest, -1
        self.rng = np.random.default_rng([seed, 1])  # the env's own generator has the plain seed
        self.recall = MemoryState(policy, policy.spec.members)
        self.action: Array | None = None
        self.constraints = constraints
        self.costs: Array | None = None  # so far
        self.pending: Callable[[], Outcome | View] = host.submit(_reset, seed)

    def advance(self) -> None:
        """Take the result of the reset or the latest step, and send the env its next action."""
        result = self.pending()
        self.length += 1
        if isinstance(result, Outcome):
            self.outcome, view = result, result.view
            if result.costs is not None:
                self.costs = combined(self.constraints, self.costs, result.costs)
            if ending := result.ending:
                self.episode = self._episode(ending.score, False, ending.info)
                return
            if self.length == self.counted:
                self.cut = self._episode(self.host.run(attrgetter("score")), True, result.info)
            if self.length == self.longest:
                self.episode = self.cut
                return
        else:
            view = result
        self.pending = self.host.submit(_step, self.act(view))

    def breaks(self) -> Array | None:
        """Its costs so far under each max or min that it has broken. The others are as before any step."""
        if self.costs is None:
            return None
        are_totals = [each.total is not None for each in self.constraints.values()]
        return np.where(are_totals, 0.0, np.where(self.costs > 0, self.costs, -np.inf))

    def _episode(self, score: float, is_cut: bool, info: dict[str, float]) -> Episode:
        return Episode(score, self.length, is_cut, info, () if self.costs is None else self.costs[0].tolist())

    def act(self, view: View) -> Array:
        if self.action is None or view.active is None or view.active.any():
            self.seen = self.recall.see(self.policy, view.obs)
            self.action = action = self.policy.act(self.seen, view.mask)
            if self.epsilon:
                rows = self.rng.random(len(action)) < self.epsilon
                action[rows] = random_actions(self.policy.spec, len(action), view.mask, self.rng)[rows]
            self.recall.advance(self.seen, action, view.present)
        return self.action


def _reset(simulator: Simulator, seed: int) -> View:
    return simulator.reset(seed)  # which a subclass may extend


def _step(simulator: Simulator, actions: Array) -> Outcome:
    return simulator.step(actions)


class Arena:
    """The evaluation envs. Episodes depend only on their seeds, so it doesn't matter which env plays one."""

    def __init__(self, envs: OpenEnvs, config: EvalConfig, failures: Failures) -> None:
        self.envs, self.hosts, self.config, self.failures = envs, envs.hosts, config, failures
        self.statistics: State | None = None
        self.is_endless = False  # an episode has outlasted `LONGEST_EPISODE`

    def prepare(self, statistics: State | None) -> None:
        """Before a policy's first episode, with the statistics of the wrappers that it was trained behind."""
        self.statistics = statistics
        for host in self.hosts:
            try:
                host.run(Simulator.prepare, statistics)
            except ENV_ERRORS as error:  # its worker has died since
                self._replace(host, error, "The env failed before an evaluation", 0)

    def player(self, policy: Policy, seed: int, host: Host | None = None) -> EpisodePlayer:
        counted = longest = float(self.config.step_limit)
        if self.config.max_steps is None and self.envs.facts.time_limit:
            counted = longest = math.inf
        elif self.config.max_steps is None and not self.is_endless:
            longest = LONGEST_EPISODE
        host, constraints = host or self.hosts[0], self.envs.config.constraints
        return EpisodePlayer(host, policy, seed, self.config.epsilon, counted, longest, constraints)

    def play(self, policy: Policy, seeds: Sequence[int], stopping: Stopping = lambda: False) -> list[Episode]:
        """The policy stays here, and acts for one env at a time, so that it rounds the same with workers."""
        waiting, episodes = list(enumerate(seeds))[::-1], {}
        failures = dict.fromkeys(range(len(seeds)), 0)  # in a row, for each of the episodes

        def next_on(host: Host) -> list[tuple[int, EpisodePlayer]]:
            if not waiting:
                return []
            place, seed = waiting.pop()
            return [(place, self.player(policy, seed, host))]

        with globals_preserved(), eval_mode(policy):
            playing = [entry for host in self.hosts for entry in next_on(host)]
            while playing:
                place, player = playing.pop(0)
                try:
                    player.advance()
                except ENV_ERRORS as error:
                    context = f"The env failed in the evaluation episode with seed {player.seed}"
                    failures[place] = self._replace(player.host, error, context, failures[place])
                    # Another seed, so that every score has as many episodes.
                    failed, player = player, self.player(policy, derive_seed(player.seed), player.host)
                    player.costs = failed.breaks()  # a runaway often ends in the solver's failure
                if player.episode:
                    episodes[place] = player.episode
                    self.note_length(player)
                    waits.count_episode(player.length)
                    playing += next_on(player.host)
                else:
                    playing.append((place, player))
                waits.tick(int(player.length > 0))  # a reset is no step
                if stopping() and playing:
                    raise Unfinished([episodes[place] for place in takewhile(episodes.__contains__, count())])
        return [episodes[place] for place in range(len(seeds))]

    def waiting(self, label: str, episodes: int, deadline: float = math.inf) -> waits.Wait:
        """Shows the progress of so many, over any number of calls of `play`."""
        limit = self.config.max_steps or self.envs.facts.time_limit
        return waits.Wait(label, limit and episodes * limit, episodes, deadline)

    def note_length(self, player: EpisodePlayer) -> None:
        """Once an episode has outlasted `LONGEST_EPISODE`, later ones stop at the steps that count."""
        assert player.episode
        self.is_endless |= player.length == LONGEST_EPISODE and player.episode.cut

    def close(self) -> None:
        self.envs.close()

    def _replace(self, host: Host, error: BaseException, context: str, in_a_row: int) -> int:
        def start() -> None:
            host.run(Simulator.start)
            host.run(Simulator.configure, self.envs.config)
            host.run(Simulator.prepare, self.statistics)

        return self.failures.replace(host, error, context, in_a_row, start)[1]


def open_arena(config: Config, factory: Factory | None, make: MakeSimulator | None = None) -> Arena:
    """Outside training. A simulator from `make` lives in this process, where its caller can look at it."""
    extend_path(config.code_paths)
    env, failures = with_paths(config.env, factory), Failures(config.env.on_error)
    if make:
        env = env.model_copy(update={"workers": False, "cluster": None, "timeout_seconds": None})
    envs = open_evaluation(env, factory, config.seed, failures, env.num_envs, make or Simulator)
    return Arena(envs, config.eval, failures)
