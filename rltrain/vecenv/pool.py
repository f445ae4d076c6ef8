"""The training envs, in this process or in workers."""

import copy
import random
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import notify
from rltrain.base.spec import Array
from rltrain.base.state import State, global_state, globals_preserved, load_global_state, seed_globals
from rltrain.config.env import MOST_COPIES, EnvConfig
from rltrain.vecenv.agreement import difference
from rltrain.vecenv.codec import Codec
from rltrain.vecenv.factory import Factory
from rltrain.vecenv.failures import Failures
from rltrain.vecenv.hosts import Host, as_reply, ask_all, checked, make_host
from rltrain.vecenv.masks import JointMask
from rltrain.vecenv.members import make_codec
from rltrain.vecenv.runner import Outcome, View
from rltrain.vecenv.seeding import PROBE_SEEDS
from rltrain.vecenv.steering import Call
from rltrain.vecenv.training import Ending, TrainingRunner
from rltrain.vecenv.vector import VectorRunner

SOUND_STEPS = 100  # without a failure, these end a row of failures, as a whole episode does

# An env's step. One that failed and was replaced has no outcome, and an ending of length 0.
Result = tuple[Outcome | None, Ending | None]


def check_rewinding(host: Host) -> None:
    with globals_preserved():
        host.ask("check_rewinding", calls=2 * len(PROBE_SEEDS))


def open_hosts(hosts: list[Host], config: EnvConfig, known: Codec | None = None) -> Codec:
    """Make their envs, which must agree with each other and with `known`. Gives the first one's codec."""
    with ExitStack() as on_failure:
        for host in hosts:
            on_failure.callback(host.close)
        for reply in ask_all([host for host in hosts if host.is_gone], "open"):
            checked(reply)
        codecs = [make_codec(checked(reply), config) for reply in ask_all(hosts, "describe")]
        for codec in codecs:
            if found := difference(known or codecs[0], codec):
                raise ConfigError(f"Each copy of {config.id} must have the same spaces, but in one {found}.")
        on_failure.pop_all()
    return codecs[0]


def _training_hosts(config: EnvConfig, factory: Factory | None, seed: int) -> list[Host]:
    """One for each env. If the first turns out to be a vector env, one for all, which `config` records."""
    if not config.vector:
        runners = [partial(TrainingRunner, config, factory, seed, index) for index in range(config.num_envs)]
        hosts = [make_host(runner, config) for runner in runners]
        open_hosts(hosts if config.in_workers else hosts[:1], config)  # workers make theirs at the same time
        if not hosts[0].ask("copies_made"):
            return hosts
        for host in hosts:
            host.close()
        config.vector = True
    return [make_host(partial(VectorRunner, config, factory, seed, 0), config)]


class EnvPool:
    """The hosts of a run's training envs. `Streams` makes arrays of their steps."""

    def __init__(self, config: EnvConfig, factory: Factory | None, seed: int) -> None:
        self.config, self.failures = config, Failures(config.on_error)
        self.hosts = _training_hosts(config, factory, seed)
        self.codec = open_hosts(self.hosts, config)
        if config.vector:
            self._count_copies()
        self.description = self.codec.description
        self.normalizes, uses_torch = checked(self.hosts[0].ask("traits"))
        self.swaps_torch = uses_torch and not config.in_workers  # so no other thread may draw from it
        self.latest_statistics: State | None = None
        self.episodes = [0 for _ in self.hosts]
        self.failed: set[int] = set()  # envs whose failure stops the run
        self.in_workers, self.steps = config.in_workers, 0
        self.streaks: dict[int, tuple[int, int]] = {}  # by env: failures in a row, and the last one's step
        self.calls: list[Call] = []

    def _count_copies(self) -> None:
        config, count = self.config, checked(self.hosts[0].ask("copies_made"))
        if count > MOST_COPIES:
            self.close()
            raise ConfigError(f"The vector env has {count:,} copies, and the limit is {MOST_COPIES:,}.")
        if count != config.num_envs and not config.keep_copies:
            notify(f"The vector env makes {count:,} copies, so env.num_envs={config.num_envs} is ignored.")
        config.num_envs = count

    def join_actions(self, reason: str) -> None:
        """Make one choice of all the action's parts. The run's config records it."""
        self.config.joint_actions = True
        self.codec = make_codec(self.description, self.config)
        ask_all(self.hosts, "configure", self.config)
        notify(f"The action's parts form {self.codec.spec().action_size:,} joint actions, since {reason}.")

    def begin(self, statistics: State | None = None) -> list[View]:
        """The first episodes. `statistics` are another run's, for normalising wrappers to start from."""
        if statistics:
            self.latest_statistics = statistics
            ask_all(self.hosts, "adopt", statistics)
        self.episodes = [1 for _ in self.hosts]
        replies = ask_all(self.hosts, "begin", 1)
        if any(isinstance(reply, JointMask) for reply in replies):
            self.join_actions("the env's mask has an entry for each combination")
            replies = ask_all(self.hosts, "begin", 1)
        views = [
            self._replace(index, reply, "at its first reset") if isinstance(reply, Exception) else reply
            for index, reply in enumerate(replies)
        ]
        self.hosts[0].ask("check_first_reset")
        self.hosts[0].ask("watch_precision")
        if self.description.get("by_name") and self.hosts[0].ask("offers_masks") is True:
            self.config.action_mask = True  # they are obeyed anyway, and so an exported file takes them
        return views

    def step(self, actions: Array, env_steps: int, only: list[int] | None = None) -> list[Result]:
        """Step all envs, or `only` some. `env_steps` is the run's count, for messages."""
        hosts = self.hosts if only is None else [self.hosts[index] for index in only]
        if self.in_workers:
            results = ask_all(hosts, "advance", actions)
        else:  # the same, without the microsecond that its generality would cost each step
            results = []
            for host in hosts:
                try:
                    results.append(host.runner.advance(actions))
                except (Exception, SystemExit) as error:
                    results.append(as_reply(error))
        self.steps += 1
        for result in results:
            if type(result) is not tuple or result[1]:
                return self._settle(results, only or list(range(len(hosts))), env_steps)
        return results

    def _settle(self, replies: list[Any], indexes: list[int], env_steps: int) -> list[Result]:
        """Count the episodes that ended, and replace the envs that failed."""
        results: list[Any] = [(None, Ending(0.0, 0, r)) if isinstance(r, Exception) else r for r in replies]
        endings = [(place, indexes[place], ending) for place, (_, ending) in enumerate(results) if ending]
        for _, index, ending in endings:
            if ending.length:
                self.episodes[index] += ending.copies is None
                self.streaks.pop(index, None)
            if isinstance(ending.view, Exception):
                self.failed.add(index)
        for place, index, ending in endings:
            if index in self.failed:
                view = self._replace(index, ending.view, f"at step {env_steps + 1:,}")
                results[place] = (results[place][0], ending._replace(view=view))
        return results

    def _replace(self, index: int, error: Exception, when: str) -> View:
        host = self.hosts[index]
        statistics = host.ask("statistics") if self.normalizes else None
        if not isinstance(statistics, dict):
            statistics = self.latest_statistics

        def begin() -> Any:
            self.episodes[index] += 1
            if self.calls and not isinstance(host.ask("begin", self.episodes[index]), Exception):
                host.ask("repeat", self.calls, calls=len(self.calls))  # after a reset, as they came at first
            return host.ask("adopt", statistics) or host.ask("begin", self.episodes[index])

        in_a_row, last = self.streaks.get(index, (0, 0))
        in_a_row *= self.steps - last <= SOUND_STEPS
        view, in_a_row = self.failures.replace(host, error, f"The env failed {when}", in_a_row, begin)
        self.streaks[index] = (in_a_row, self.steps)
        self.failed.discard(index)
        return view

    def call(self, method: str, args: tuple[Any, ...]) -> list[Any]:
        """A method of each env, for a callback."""
        replies = ask_all(self.hosts, "call", method, args)
        if not all(isinstance(reply, Exception) for reply in replies):
            self.calls.append((method, copy.deepcopy(args)))
        return [checked(reply) for reply in replies]

    def statistics(self) -> State | None:
        """Those of the first env's normalising wrappers, if it has any."""
        if self.normalizes and not isinstance(reply := self.hosts[0].ask("statistics"), Exception):
            self.latest_statistics = reply
        return self.latest_statistics

    def snapshots(self) -> list[State]:
        replies = ask_all(self.hosts, "snapshot")
        # What a failed env can still tell may outlast the episode, as a curriculum does.
        for index in self.failed | {index for index, host in enumerate(self.hosts) if host.is_gone}:
            told = (
                {"runner": None, "globals": None} if isinstance(replies[index], Exception) else replies[index]
            )
            replies[index] = told | {"episode": self.episodes[index], "failed": True}
        snapshots = [checked(reply) for reply in replies]
        snapshots[0] |= {"calls": list(self.calls)} if self.calls else {}
        return snapshots

    def restore(self, snapshots: list[State], statistics: State | None) -> list[tuple[View, str | None]]:
        """Each env's view, and the reason if it had to begin a new episode."""
        self.latest_statistics, self.calls = statistics, list(snapshots[0].get("calls", ()))
        ask_all(self.hosts, "adopt", statistics)  # for an env that died, and left none of its own
        for host, snapshot in zip(self.hosts, snapshots, strict=True):
            state = snapshot["runner"] or {}
            count = state.get("length", 0) + state.get("resets", 1) + len(self.calls) + 1
            host.send("restore", snapshot, self.calls if self.config.replay else [], calls=count)
        results = [host.receive() for host in self.hosts]
        for index, (snapshot, result) in enumerate(zip(snapshots, results, strict=True)):
            self.episodes[index] = snapshot["episode"]
            if isinstance(result, RunError):
                view = self._replace(index, result, "while it was being restored")
                results[index] = (view, "it failed while it was being restored")
            else:
                self.episodes[index] += bool(checked(result)[1])
        return results

    def hand_over_globals(self, snapshots: list[State]) -> None:
        """After the trainer's global generators are restored, in case the envs have changed process since."""
        theirs = [snapshot["globals"] for snapshot in snapshots if snapshot["globals"]]
        sound = [snapshot["runner"] for snapshot in snapshots if not snapshot.get("failed")]
        if bool(theirs) == self.config.in_workers or not sound:
            return
        if len(snapshots) > 1:
            if not all(
                _is_unused(state, [each["seed"] for each in sound]) for state in theirs or [global_state()]
            ):
                notify(
                    "The envs draw from random or np.random, which they share in one process and not in "
                    "workers. With env.workers changed, the run goes on, but differs from an unbroken one."
                )
        elif theirs:
            load_global_state(theirs[0])
        else:
            self.hosts[0].ask("load_globals", global_state())

    def close(self) -> None:
        for host in self.hosts:
            host.close()


def _is_unused(state: State, seeds: list[int]) -> bool:
    """Whether the global generators are as one of these seeds left them."""

    def next_draws() -> tuple[float, float]:
        return random.random(), np.random.random()

    with globals_preserved():
        load_global_state(state)
        drawn = next_draws()
        for seed in seeds:
            seed_globals(seed)
            if next_draws() == drawn:
                return True
    return False
