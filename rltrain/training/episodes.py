"""A policy plays whole episodes, on one env or on several workers at once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Array
from rltrain.base.state import State, derive_seed, globals_preserved
from rltrain.config.schema import EvalConfig
from rltrain.networks.own import eval_mode
from rltrain.networks.policy import Policy, Recall, random_actions
from rltrain.vecenv.failures import Failures
from rltrain.vecenv.hosts import Host, Worker, ask_all, checked
from rltrain.vecenv.runner import Outcome, Runner, View

Stopping = Callable[[], object]


class Episode(NamedTuple):
    score: float
    length: int
    cut: bool  # stopped at eval.max_steps
    info: dict[str, float]  # of its last step


class Abandoned(Exception):
    """An evaluation that gave way to a stop."""


class Actor:
    """Chooses one episode's actions, from nothing but its seed and what it sees."""

    def __init__(self, policy: Policy, seed: int, config: EvalConfig) -> None:
        self.policy, self.epsilon = policy, config.epsilon
        self.rng = np.random.default_rng([seed, 1])  # the env's own generator has the plain seed
        self.action: Array | None = None
        self.recall = Recall(policy, policy.spec.members)

    def __call__(self, view: View) -> Array:
        if self.action is None or view.active is None or view.active.any():
            spec = self.policy.spec
            self.seen = self.recall.see(self.policy, view.obs.reshape(-1, *spec.obs_shape))
            self.action = action = self.policy.act(self.seen, view.mask)
            if self.epsilon:
                rows = self.rng.random(len(action)) < self.epsilon
                action[rows] = random_actions(spec, len(action), view.mask, self.rng)[rows]
            self.recall.advance(self.seen, action, view.present)
        return self.action


def steps(policy: Policy, runner: Runner, seed: int, config: EvalConfig) -> Iterator[Outcome]:
    """One episode in this process, a step at a time."""
    view, act = runner.reset(seed), Actor(policy, seed, config)
    with eval_mode(policy):
        for _ in range(config.max_steps):
            outcome = runner.step(act(view))
            yield outcome
            if outcome.terminated or outcome.truncated:
                return
            view = outcome.view


def play(
    policy: Policy, runner: Runner, seed: int, config: EvalConfig, stopping: Stopping = lambda: False
) -> Episode:
    for outcome in steps(policy, runner, seed, config):  # noqa: B007 (the last one is wanted)
        if stopping():
            raise Abandoned
    return _episode(runner.score, runner.length, outcome)


class Arena:
    """The evaluation envs. Episodes depend only on their seeds, so it doesn't matter which env plays one."""

    def __init__(self, hosts: list[Host], config: EvalConfig, failures: Failures) -> None:
        self.hosts, self.config, self.failures = hosts, config, failures
        self.statistics: State | None = None

    def prepare(self, statistics: State | None) -> None:
        """Before a policy's first episode, with the statistics of the wrappers that it was trained behind."""
        self.statistics = statistics
        for reply in ask_all(self.hosts, "prepare", statistics):
            if not isinstance(reply, RunError):  # a dead worker fails again at its reset
                checked(reply)

    def play(self, policy: Policy, seeds: Sequence[int], stopping: Stopping = lambda: False) -> list[Episode]:
        with globals_preserved(), eval_mode(policy):
            if isinstance(self.hosts[0], Worker):
                return self._on_workers(policy, seeds, stopping)
            return [self._here(policy, seed, stopping) for seed in seeds]

    def close(self) -> None:
        for host in self.hosts:
            host.close()

    def _here(self, policy: Policy, seed: int, stopping: Stopping) -> Episode:
        host, in_a_row = self.hosts[0], 0
        while True:
            try:
                return play(policy, host.runner, seed, self.config, stopping)
            except (Abandoned, ConfigError):
                raise
            except (Exception, SystemExit) as cause:
                seed, in_a_row = self._replace(host, RunError.of(cause), seed, in_a_row)

    def _on_workers(self, policy: Policy, seeds: Sequence[int], stopping: Stopping) -> list[Episode]:
        """The policy stays here, and acts for one env at a time, so that it rounds as without workers."""
        waiting, episodes = iter(enumerate(seeds)), {}

        def work(host: Host) -> Iterator[None]:
            for place, seed in waiting:
                in_a_row = 0
                while isinstance(result := (yield from self._remotely(host, policy, seed)), Exception):
                    seed, in_a_row = self._replace(host, result, seed, in_a_row)
                episodes[place] = result

        busy = [work(host) for host in self.hosts]
        try:
            while busy := [job for job in busy if next(job, True) is None]:
                if stopping():
                    raise Abandoned
        except (Abandoned, RunError):
            for host in self.hosts:
                host.settle()
            raise
        return [episodes[place] for place in range(len(seeds))]

    def _remotely(self, host: Host, policy: Policy, seed: int) -> Any:
        """An episode or an error. Pauses whenever the worker has something to do."""
        host.send("reset", seed)
        yield
        reply, act = host.receive(), Actor(policy, seed, self.config)
        for length in range(self.config.max_steps):
            if isinstance(reply, Exception) or (length and (reply.terminated or reply.truncated)):
                break
            host.send("step", act(reply.view if length else reply))
            yield
            reply = host.receive()
        tally = reply if isinstance(reply, Exception) else host.ask("tally")
        return tally if isinstance(tally, Exception) else _episode(tally[0], tally[1], reply)

    def _replace(self, host: Host, error: Exception, seed: int, in_a_row: int) -> tuple[int, int]:
        """A new env, and a seed in place of the one that failed, so that every score has as many episodes."""
        context = f"The env failed in the evaluation episode with seed {seed}"
        _, in_a_row = self.failures.replace(
            host, error, context, in_a_row, lambda: host.ask("prepare", self.statistics)
        )
        return derive_seed(seed), in_a_row


def _episode(score: float, length: int, last: Outcome) -> Episode:
    return Episode(score, length, not (last.terminated or last.truncated), last.info)
