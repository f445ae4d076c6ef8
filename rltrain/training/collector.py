"""Runs the training envs, and turns what happens into a `Step`."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from rltrain.base.notices import notify
from rltrain.base.spec import Array, Metrics, Progress, Spec, Step
from rltrain.base.state import State, Stateful
from rltrain.config.schema import Config
from rltrain.envs.failures import EnvFailure
from rltrain.envs.pool import EnvPool, Result
from rltrain.envs.runner import Outcome, View
from rltrain.envs.training import Ending
from rltrain.networks.policy import Policy, random_actions
from rltrain.noise import Noise
from rltrain.noise.base import Extras
from rltrain.training.stats import Means

MOST_INFO_NAMES = 500  # each is a column of metrics.csv, and a curve


class Collector(Stateful):
    saved = ("rng", "stats")

    def __init__(
        self,
        config: Config,
        spec: Spec,
        envs: EnvPool,
        views: list[View],
        noise: Noise,
        rng: np.random.Generator,
    ) -> None:
        self.config, self.spec, self.rng = config, spec, rng
        self.envs, self.views, self.noise = envs, views, noise
        self.stats = Means()
        self.rows = np.arange(spec.streams).reshape(spec.num_envs, spec.members)
        self.idle: Array = np.zeros((spec.streams, *spec.action_shape), spec.action_dtype)
        self.broken: dict[int, str] = {}  # envs that a resume could not restore, and why
        self.cut_off: set[int] = set()  # envs whose last rows in the buffer have no sequel
        self.info_names: set[str] = set()

    def collect(self, policy: Policy, progress: Progress) -> Step:
        """One cycle's steps."""
        began = progress.env_steps
        try:
            return self._collect(policy, progress)
        except EnvFailure:
            progress.env_steps = began  # the buffer never sees this cycle
            self.cut_off.update(range(self.spec.num_envs))
            raise

    def take_cut_off(self) -> list[Array]:
        """The streams of envs whose next rows do not continue those that the buffer has."""
        streams, self.cut_off = [self.rows[index] for index in sorted(self.cut_off)], set()
        return streams

    def _collect(self, policy: Policy, progress: Progress) -> Step:
        views: list[View] = []
        outcomes: list[Outcome] = []
        actions, extras = [], []
        for _ in range(self.config.cycle_steps // self.spec.num_envs):
            views += self.views
            action, extra = self._act(policy, progress)
            results: list[Any] = self.envs.step(action, progress.env_steps)
            if self.envs.failures.skips and not all(outcome for outcome, _ in results):
                action, extra = self._redo(policy, progress, results, action, extra, outcomes)
                views[-len(results) :] = self.views
            progress.env_steps += len(results)
            actions.append(action)
            extras.append(extra)
            for index, (outcome, ending) in enumerate(results):
                outcomes.append(outcome)
                self.views[index] = outcome.view
                if ending:
                    self._end_episode(index, outcome, ending, progress)
        self._note_info(outcomes)
        return self._assemble(views, actions, extras, outcomes)

    def _redo(
        self,
        policy: Policy,
        progress: Progress,
        results: list[Result],
        action: Array,
        extra: Extras,
        outcomes: list[Outcome],
    ) -> tuple[Array, Extras]:
        """An env that failed leaves no gap: its episode is cut off, and its successor takes the step."""
        action, extra = action.copy(), {name: column.copy() for name, column in extra.items()}
        while failed := {i: ending for i, (outcome, ending) in enumerate(results) if ending and not outcome}:
            for index, ending in failed.items():
                self.views[index] = ending.view
                self.noise.on_reset(self.rows[index])
                if outcomes:
                    outcomes[index - len(results)] = outcomes[index - len(results)]._replace(truncated=True)
                else:
                    self.cut_off.add(index)
            rows, (new_action, new_extra) = self.rows[list(failed)].ravel(), self._act(policy, progress)
            action[rows] = new_action[rows]
            for name, column in new_extra.items():
                extra.setdefault(name, np.ones_like(column))[rows] = column[rows]
            for index, result in zip(
                failed, self.envs.step(action, progress.env_steps, list(failed)), strict=True
            ):
                results[index] = result
        return action, extra

    def take_metrics(self) -> Metrics:
        """The means since the last call."""
        counts = self.stats.counts
        if "train/success_rate" in counts:  # an env may give `is_success` only when it is true
            counts["train/success_rate"] = counts["train/return"]
        failures = self.envs.failures
        return self.stats.take() | ({"train/env_errors": failures.count} if failures.skips else {})

    def _act(self, policy: Policy, progress: Progress) -> tuple[Array, Extras]:
        spec, views = self.spec, self.views
        if spec.turn_based and not any(view.active is None or True in view.active.tolist() for view in views):
            return self.idle, {}
        mask = np.concatenate([view.mask for view in views]) if spec.masked else None
        if progress.env_steps < self.config.train.random_steps:
            return random_actions(spec, spec.streams, mask, self.rng), {}
        action, extras = self.noise.act(policy, self._observations(views), mask)
        return np.asarray(action, self.idle.dtype), extras

    def _observations(self, views: list[View]) -> Array:
        obs = views[0].obs if len(views) == 1 else np.array([view.obs for view in views])
        return obs.reshape(-1, *self.spec.obs_shape)

    def _end_episode(self, index: int, outcome: Outcome, ending: Ending, progress: Progress) -> None:
        self.views[index] = ending.view
        self.noise.on_reset(self.rows[index])
        progress.episodes += 1
        self.stats.add({"train/return": ending.score, "train/episode_length": ending.length})
        self.stats.add({name: outcome.info[name] for name in self._logged(outcome.info)}, "info/final/")
        if "is_success" in outcome.info:
            self.stats.add({"train/success_rate": outcome.info["is_success"]})

    def _note_info(self, outcomes: list[Outcome]) -> None:
        values = defaultdict(list)
        for info in [outcome.info for outcome in outcomes if outcome.info]:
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

    def _assemble(
        self, views: list[View], actions: list[Array], extras: list[Extras], outcomes: list[Outcome]
    ) -> Step:
        spec, env = self.spec, self.config.env
        next_views, rewards, terminated, truncated, _ = map(list, zip(*outcomes, strict=True))
        reward = np.array(rewards).ravel()
        self.stats.add({"train/reward": reward.sum() / len(reward)})
        if env.reward_min is not None or env.reward_max is not None:
            reward = np.clip(reward, env.reward_min, env.reward_max)

        columns = {}
        # Steps on which the noise recorded nothing, such as random ones, get ones.
        for name, example in {name: value for extra in extras for name, value in extra.items()}.items():
            ones = np.ones_like(example)
            columns[name] = np.concatenate([extra.get(name, ones) for extra in extras])
        for prefix, seen in (("", views), ("next_", next_views)):
            if spec.masked:
                columns[f"{prefix}mask"] = np.concatenate([view.mask for view in seen])
            if spec.turn_based:
                everyone = np.ones(spec.members, bool)
                columns[f"{prefix}active"] = np.concatenate(
                    [everyone if view.active is None else view.active for view in seen]
                )
        return Step(
            stream=np.arange(len(reward)) % spec.streams,
            obs=self._observations(views),
            action=np.concatenate(actions),
            reward=(env.reward_scale * reward).astype(np.float32),
            next_obs=self._observations(next_views),
            terminated=np.array(terminated).repeat(spec.members),
            truncated=np.array(truncated).repeat(spec.members),
            extras=columns,
        )

    def state_dict(self) -> State:
        own = {"info_names": sorted(self.info_names), "env_errors": self.envs.failures.count}
        return (
            super().state_dict() | own | {"envs": self.envs.snapshots(), "wrappers": self.envs.statistics()}
        )

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.info_names = set(state.get("info_names", ()))
        self.envs.failures.count = state.get("env_errors", 0)
        results = self.envs.restore(state["envs"], state.get("wrappers"))
        self.views = [view for view, _ in results]
        self.broken = {index: reason for index, (_, reason) in enumerate(results) if reason}
        self.cut_off = set(self.broken)
