"""A run's training envs as one batch, whether they are in this process or in workers."""

from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import notify
from rltrain.base.spec import Array
from rltrain.base.state import State, derive_seed, global_state, load_global_state
from rltrain.vecenv import calls, resume
from rltrain.vecenv.contract import Outcome, View
from rltrain.vecenv.failures import Failures
from rltrain.vecenv.hosts import ENV_ERRORS, Args, Host, HostLost, Pending, T, result_of, run_all
from rltrain.vecenv.opening import OpenEnvs
from rltrain.vecenv.simulator import ResetError, Simulator

SOUND_STEPS = 100  # without a failure, these end a row of failures, as a whole episode does


class VecEnv:
    """`obs` and `mask` have a row for each stream of each env. `step` takes an action for each row."""

    obs: Array
    mask: Array | None = None
    restarted: Array | None = None  # the rows whose next step begins an episode
    has_decisions = True  # false while every member of every team is inactive

    def __init__(
        self, envs: OpenEnvs, seed: int, failures: Failures, statistics: State | None = None
    ) -> None:
        self.hosts, self.facts, self.config = envs
        self.codec, self.seed, self.failures = envs.codec, seed, failures
        self.latest_statistics = statistics  # of normalising wrappers, for an env that replaces a failed one
        self.log = calls.CallLog()
        self.steps, self.episodes = 0, run_all(self.hosts, attrgetter("episode"))
        self.failed: set[int] = set()  # envs whose failure stops the run
        self.replaced: set[int] = set()  # by `ask`, until the collector has noted it
        self.streaks: dict[int, tuple[int, int]] = {}  # by env: failures in a row, and the last one's step
        self._show(run_all(self.hosts, Simulator.configure, self.config))
        self.rows = np.arange(len(self.obs)).reshape(len(self.hosts), -1)  # by env
        self.may_lack_rows = self.config.vector or bool(self.facts.description.get("by_name"))
        self.places = [
            (host, slice(rows[0], rows[-1] + 1))
            for host, rows in zip(self.hosts, self.rows.tolist(), strict=True)
        ]
        self.in_workers = self.config.in_workers

    @property
    def swaps_torch(self) -> bool:
        """If so, no other thread may draw from torch's generator while the envs step."""
        return not self.config.in_workers and self.hosts[0].simulator.surroundings.torch_state is not None

    def step(self, actions: Array, env_steps: int) -> list[Outcome]:
        """Each env's outcome. `env_steps` is the run's count, for messages."""
        pending = None
        if self.in_workers:  # they all step at the same time
            pending = [host.submit(Simulator.step, actions[span], True) for host, span in self.places]
        outcomes: list[Any] = []
        views: list[Any] = []
        errors, is_usual = {}, not self.may_lack_rows
        for host, span in self.places:
            try:
                outcome = pending[len(outcomes)]() if pending else host.simulator.step(actions[span], True)
                views.append(outcome.view)
                is_usual = is_usual and outcome.ending is None
            except ENV_ERRORS as error:
                outcome, errors[len(outcomes)], is_usual = None, error, False
            outcomes.append(outcome)
        self.steps += 1
        self.restarted = None
        if not is_usual:
            self._follow_up(outcomes, errors, env_steps)
            views = [outcome.view for outcome in outcomes]
        self._show(views)
        return outcomes

    def send(self, index: int, actions: Array) -> Pending[Outcome]:
        """With `receive`, a step of one env alone. Its host takes no other job in between."""
        return self.hosts[index].submit(Simulator.step, actions, True)

    def receive(self, index: int, pending: Pending[Outcome], steps: int) -> tuple[Outcome, Array]:
        """Also gives those of the env's own rows that begin an episode. It took `steps` before this one."""
        before, self.steps = self.views[index], steps + 1
        restarted = np.zeros(len(before.obs), bool) if before.present is None else ~before.present
        try:
            outcome = pending()
        except ENV_ERRORS as error:
            self.failed.add(index)
            outcome = self._take_over(index, error, f"at step {steps * self.config.num_envs + 1:,}")
            restarted[:] = True
        else:
            if outcome.ending:
                self._count(index)
                restarted |= True if outcome.ending.copies is None else outcome.ending.copies
        self.views[index] = outcome.view
        return outcome, np.flatnonzero(restarted)

    def _follow_up(self, outcomes: list[Any], errors: dict[int, Any], env_steps: int) -> None:
        """Counts the episodes that ended, replaces the envs that failed, and sets `restarted`."""
        self.failed.update(errors)
        restarted = [self.rows[index] for index in errors]
        for index, outcome in enumerate(outcomes):
            if outcome and outcome.ending:
                self._count(index)
                rows, copies = self.rows[index], outcome.ending.copies
                restarted.append(rows if copies is None else rows[copies])
        for index, error in errors.items():
            outcomes[index] = self._take_over(index, error, f"at step {env_steps + 1:,}")
        if self.may_lack_rows:
            pairs = zip(self.rows, self.views, strict=True)
            restarted += [rows[~view.present] for rows, view in pairs if view.present is not None]
        if restarted:
            self.restarted = restarted[0] if len(restarted) == 1 else np.concatenate(restarted)

    def _show(self, views: list[View]) -> None:
        self.views = views
        if len(views) == 1:
            self.obs, self.mask = views[0].obs, views[0].mask
        else:
            self.obs = np.concatenate([view.obs for view in views])
            self.mask = None if views[0].mask is None else np.concatenate([view.mask for view in views])
        if self.facts.is_turn_based:
            self.has_decisions = any(view.active is None or True in view.active.tolist() for view in views)

    def _count(self, index: int) -> None:
        self.streaks.pop(index, None)
        if not self.config.vector:  # to a resume, a vector env's whole run is one episode
            self.episodes[index] += 1

    def _take_over(self, index: int, error: BaseException, when: str) -> Outcome:
        """A new env does. If the step itself failed, its outcome has no score, and its rows are absent."""
        if isinstance(error, ResetError):
            self._count(index)
            return error.outcome._replace(view=self._replace(index, error, when))
        return Outcome(self._replace(index, error, when), 0.0, False, False, None, {})

    def _replace(self, index: int, error: BaseException, when: str) -> View:
        host, statistics = self.hosts[index], self.latest_statistics
        if self.facts.normalizes and host.is_open:
            with suppress(RunError):
                statistics = host.run(Simulator.statistics)

        def start() -> View:
            self.episodes[index] += 1
            host.run(Simulator.start, self.episodes[index], statistics)
            view = host.run(Simulator.configure, self.config)
            if earlier := self.log.calls():
                return host.run(calls.repeat_calls, earlier, calls=len(earlier) + 1)
            return view

        in_a_row, last = self.streaks.get(index, (0, 0))
        if self.steps - last > SOUND_STEPS:
            in_a_row = 0
        view, in_a_row = self.failures.replace(host, error, f"The env failed {when}", in_a_row, start)
        self.streaks[index] = (in_a_row, self.steps)
        self.failed.discard(index)
        return view

    def ask(self, index: int, job: Callable[[Simulator, *Args], T], *args: *Args, calls: int = 1) -> T:
        """Runs a job between two steps. If that env's machine is lost, a new env answers."""
        while True:
            try:
                return self.hosts[index].run(job, *args, calls=calls)
            except HostLost as error:
                self.failed.add(index)
                self.replaced.add(index)
                self.views[index] = self._replace(index, error, "between two steps")
                self._show(self.views)

    def call(self, method: str, args: tuple[Any, ...]) -> list[Any]:
        """A method of each env, for a callback. If one raises, the others have still made the call."""
        if self.config.vary:
            raise ConfigError(
                f"env.vary makes a new env for each episode, which would undo call_envs({method!r}). "
                "Draw the values in the env's reset instead."
            )
        if not all(self.ask(index, calls.has_method, method) for index in range(len(self.hosts))):
            raise RunError(f"the env has no method {method}")
        call = calls.EnvCall(method, args, derive_seed(self.seed, len(self.log.entries), 2**33))
        results, errors, views = [], [], list(self.views)
        for index, pending in enumerate([host.submit(calls.make_call, call) for host in self.hosts]):
            try:
                result, views[index] = result_of(pending)
                results.append(result)
            except (ConfigError, RunError) as error:
                errors.append(error)
        self.log.add(call._replace(raised=bool(errors)))
        self._show(views)
        if errors:
            raise errors[0]
        return results

    def restart(self) -> list[Any]:
        """Begin new episodes, for a callback. Gives what each env's `reset` did."""
        for index in range(len(self.hosts)):
            self.ask(index, attrgetter("episode"))  # which replaces one that is lost
        results, views = zip(*run_all(self.hosts, calls.restart), strict=True)
        self.episodes = [episode + 1 for episode in self.episodes]
        self._show(list(views))
        return list(results)

    def statistics(self) -> State | None:
        """Those of the first env's normalising wrappers, if it has any."""
        if (self.facts.normalizes or self.latest_statistics) and self.hosts[0].is_open:
            with suppress(RunError):
                self.latest_statistics = self.hosts[0].run(Simulator.statistics)
        return self.latest_statistics

    def state_dict(self) -> State:
        snapshots = []
        for index, host in enumerate(self.hosts):
            saved: State = {"state": None, "globals": None}
            has_failed = not host.is_open or index in self.failed or index in self.replaced
            # What a failed env can still tell may outlast the episode, as a curriculum does.
            if host.is_open:
                with suppress(RunError if has_failed else HostLost):
                    saved = host.run(resume.snapshot)
            if has_failed or saved["state"] is None:
                saved |= {"episode": self.episodes[index], "failed": True}
            snapshots.append(saved)
        state = {"snapshots": snapshots, "calls": list(self.log.entries), "errors": self.failures.count}
        return state | {"wrappers": self.statistics()}

    def restore(self, state: State) -> dict[int, str]:
        """Gives the envs that had to begin a new episode, and why."""
        self.log.entries, self.failures.count = list(state["calls"]), state["errors"]
        self.latest_statistics, snapshots = state["wrappers"], state["snapshots"]
        run_all(self.hosts, Simulator.adopt, state["wrappers"])  # for an env that died, and left none
        earlier, pending = self.log.calls() if self.config.replay else [], []
        for host, saved in zip(self.hosts, snapshots, strict=True):
            count = saved["state"]["length"] + saved["state"]["resets"] if saved["state"] else 1
            pending.append(host.submit(resume.restore, saved, earlier, calls=count + len(earlier) + 1))
        views, reasons = [], {}
        for index, result in enumerate(pending):
            self.episodes[index] = snapshots[index]["episode"]
            try:
                view, reason = result()
                if reason and self.config.replay and resume.has_earlier_steps(snapshots[index]):
                    view, reason = self._replay_all(self.hosts[index], snapshots[index], earlier)
                self.episodes[index] += reason is not None
            except ENV_ERRORS as error:
                view = self._replace(index, error, "while it was being restored")
                reason = "it failed while it was being restored"
            views.append(view)
            if reason:
                reasons[index] = reason
        self._show(views)
        return reasons

    def _replay_all(self, host: Host, saved: State, earlier: list[calls.EnvCall]) -> tuple[View, str | None]:
        """For an env whose place in its data moves as it steps. It may take long, so it is the second try."""
        result_of(host.open())
        host.run(Simulator.start, 1, self.latest_statistics)
        host.run(Simulator.configure, self.config)
        state = saved["state"]
        count = len(state["log"]["earlier"]) + state["length"] + state["resets"] + len(earlier) + 1
        return host.run(resume.restore, saved, earlier, True, calls=count)

    def hand_over_globals(self, state: State) -> None:
        """After the trainer's global generators are restored, in case the envs have changed process since."""
        theirs = [saved["globals"] for saved in state["snapshots"] if saved["globals"]]
        have_failed = all(saved["failed"] for saved in state["snapshots"])
        if bool(theirs) == self.in_workers or have_failed:
            return
        if len(self.hosts) > 1:
            notify(
                "Envs share random and np.random in one process, and not in workers. If yours draw from "
                "those, the run now differs from an unbroken one."
            )
        elif theirs:
            load_global_state(theirs[0])
        else:
            self.hosts[0].run(resume.take_globals, global_state())

    def close(self) -> None:
        for host in self.hosts:
            host.close()
