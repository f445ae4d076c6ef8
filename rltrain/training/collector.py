"""Runs the training envs, and turns what happens into a `Step`."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from rltrain.base.notices import notify
from rltrain.base.spec import Array, Metrics, Progress, Spec, Step
from rltrain.base.state import State, Stateful
from rltrain.config.schema import Config
from rltrain.networks.policy import Policy, Recall, random_actions
from rltrain.noise import Noise
from rltrain.noise.base import Extras
from rltrain.training.stats import Means
from rltrain.vecenv.failures import EnvFailure
from rltrain.vecenv.pool import EnvPool
from rltrain.vecenv.runner import View
from rltrain.vecenv.streams import Change, Episodes, Streams

MOST_INFO_NAMES = 500  # each is a column of metrics.csv, and a curve


class Collector(Stateful):
    saved = ("rng", "stats")
    keeps_infos = False  # whether a `Step` holds the numbers of each row's info

    def __init__(
        self,
        config: Config,
        spec: Spec,
        envs: EnvPool,
        views: list[View],
        noise: Noise,
        recall: Recall,
        rng: np.random.Generator,
    ) -> None:
        self.config, self.spec, self.rng = config, spec, rng
        self.envs, self.streams, self.noise = envs, Streams(envs, spec, views), noise
        self.stats, self.recall = Means(), recall
        self.idle: Array = np.zeros((spec.streams, *spec.action_shape), spec.action_dtype)
        self.broken: dict[int, str] = {}  # envs that a resume could not restore, and why
        self.info_names: set[str] = set()

    def collect(self, policy: Policy, progress: Progress) -> Step:
        """One cycle's steps."""
        began = progress.env_steps
        try:
            return self._collect(policy, progress)
        except EnvFailure:
            progress.env_steps = began  # the buffer never sees this cycle
            self.streams.cut_off.update(range(len(self.envs.hosts)))
            self._count(self.streams.episodes, progress)
            self.streams.forget()
            raise

    def take_cut_off(self) -> list[Array]:
        """The streams of envs whose next rows do not continue those that the buffer has."""
        hosts, self.streams.cut_off = sorted(self.streams.cut_off), set()
        return list(self.streams.rows[hosts])

    def _collect(self, policy: Policy, progress: Progress) -> Step:
        streams, count = self.streams, self.spec.num_envs
        act, dtype, random_steps = self.noise.act, self.idle.dtype, self.config.train.random_steps
        actions, extras, is_plain = [], [], not self.recall.memory
        for _ in range(self.config.cycle_steps // count):
            # `_act`, without its calls.
            if is_plain and streams.has_decisions and progress.env_steps >= random_steps:
                action, extra = act(policy, streams.obs, streams.mask)
                action = np.asarray(action, dtype)
            else:
                action, extra = self._act(policy, progress)
            if change := streams.step(action, progress.env_steps):
                action, extra = self._follow(change, policy, progress, action, extra)
            progress.env_steps += count
            actions.append(action)
            extras.append(extra)
        step, episodes, infos = streams.take(np.concatenate(actions))
        self._count(episodes, progress)
        self._note(filter(None, infos))
        if self.keeps_infos and not self.config.env.vector:
            step.extras["info"] = np.array(infos)
        return self._for_learning(step, extras)

    def _follow(
        self, change: Change | None, policy: Policy, progress: Progress, action: Array, extra: Extras
    ) -> tuple[Array, Extras]:
        """Begin the new episodes, and act again for the envs that took over from failed ones."""
        while change:
            self.restart(change.restarted)
            if not len(rows := change.failed):
                break
            state = self.recall.state.copy()
            new_action, new_extra = self._act(policy, progress)
            state[rows], self.recall.state = self.recall.state[rows], state
            action, extra = action.copy(), {name: column.copy() for name, column in extra.items()}
            action[rows] = new_action[rows]
            for name, column in new_extra.items():
                extra.setdefault(name, np.ones_like(column))[rows] = column[rows]
            change = self.streams.retry(action, progress.env_steps)
        return action, extra

    def restart(self, rows: Array) -> None:
        """These streams begin an episode."""
        self.noise.on_reset(rows)
        self.recall.state[rows] = 0

    def take_metrics(self) -> Metrics:
        """The means since the last call."""
        counts = self.stats.counts
        if "train/success_rate" in counts:  # an env may give `is_success` only when it is true
            counts["train/success_rate"] = counts["train/return"]
        failures = self.envs.failures
        return self.stats.take() | ({"train/env_errors": failures.count} if failures.skips else {})

    def _act(self, policy: Policy, progress: Progress) -> tuple[Array, Extras]:
        recall, obs = self.recall, self.streams.obs
        if not recall.memory:
            return self._choose(policy, obs, progress)
        state, seen = recall.state, recall.see(policy, obs)
        action, extras = self._choose(policy, seen, progress)
        recall.advance(seen, action)
        return action, extras | {"state": state}

    def _choose(self, policy: Policy, obs: Array, progress: Progress) -> tuple[Array, Extras]:
        streams = self.streams
        if not streams.has_decisions:
            return self.idle, {}
        if progress.env_steps < self.config.train.random_steps:
            return random_actions(self.spec, self.spec.streams, streams.mask, self.rng), {}
        action, extras = self.noise.act(policy, obs, streams.mask)
        return np.asarray(action, self.idle.dtype), extras

    def _count(self, ended: list[Episodes], progress: Progress) -> None:
        for count, score, length, info in ended:
            progress.episodes += count
            self.stats.add({"train/return": score, "train/episode_length": length}, count=count)
            self.stats.add({name: info[name] for name in self._logged(info)}, "info/final/", count)
            if "is_success" in info:
                self.stats.add({"train/success_rate": info["is_success"]}, count=count)

    def _note(self, infos: Iterable[dict[str, float]]) -> None:
        values = defaultdict(list)
        for info in infos:
            for name, value in info.items():
                values[name].append(value)
        for name in self._logged(values):
            self.stats.add({name: sum(values[name]) / len(values[name])}, "info/", len(values[name]))

    def _logged(self, names: Collection[str]) -> Collection[str]:
        if self.info_names.issuperset(names):
            return names
        for name in names:
            if len(self.info_names) < MOST_INFO_NAMES:
                self.info_names.add(name)
        kept = [name for name in names if name in self.info_names]
        if len(kept) < len(names):
            notify(
                f"The env's info has had more than {MOST_INFO_NAMES} names, and further ones are not logged. "
                "Keep what varies, such as a number or an id, out of its keys."
            )
        return kept

    def _for_learning(self, step: Step, extras: list[Extras]) -> Step:
        env, reward = self.config.env, step.reward
        rows = step.extras["present"].sum() if "present" in step.extras else len(reward)
        self.stats.add({"train/reward": reward.sum() / max(rows, 1)})
        step.reward = env.to_learn_from(reward) * step.extras.get("present", True)
        # Steps on which the noise recorded nothing, such as random ones, get ones.
        for name, example in {
            name: value for extra in filter(None, extras) for name, value in extra.items()
        }.items():
            ones = np.ones_like(example)
            step.extras[name] = np.concatenate([extra.get(name, ones) for extra in extras])
        return step

    def state_dict(self) -> State:
        own = {"info_names": sorted(self.info_names), "env_errors": self.envs.failures.count}
        own |= {"memory": self.recall.state} if self.recall.memory else {}
        return (
            super().state_dict() | own | {"envs": self.envs.snapshots(), "wrappers": self.envs.statistics()}
        )

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.info_names = set(state.get("info_names", ()))
        self.envs.failures.count = state.get("env_errors", 0)
        self.recall.state[...] = state.get("memory", 0)
        results = self.envs.restore(state["envs"], state.get("wrappers"))
        self.streams.show([view for view, _ in results])
        self.broken = {index: reason for index, (_, reason) in enumerate(results) if reason}
        self.streams.cut_off = set(self.broken)
