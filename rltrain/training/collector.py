"""Runs the training envs, and turns what happens into a `Step`."""

from collections import defaultdict
from typing import Any

import numpy as np

from rltrain.base.errors import RunError
from rltrain.base.spec import Array, Metrics, Progress, Spec, Step
from rltrain.base.state import State, Stateful
from rltrain.config.schema import Config
from rltrain.envs.pool import Ending, EnvPool
from rltrain.envs.runner import Outcome, View
from rltrain.networks.policy import Policy, random_actions
from rltrain.noise import Noise
from rltrain.noise.base import Extras
from rltrain.training.stats import Means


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
        self.idle = (
            np.zeros(spec.streams, np.int64)
            if spec.discrete
            else np.zeros((spec.streams, spec.action_size), np.float32)
        )
        self.broken: dict[int, str] = {}  # envs that a resume could not restore, and why

    def collect(self, policy: Policy, progress: Progress) -> Step:
        """One cycle's steps."""
        views, actions, extras, outcomes = [], [], [], []
        for _ in range(self.config.cycle_steps // self.spec.num_envs):
            views += self.views
            action, extra = self._act(policy, progress)
            try:
                results = self.envs.call("advance", action)
            except RunError as error:
                raise error.within(f"The env failed at step {progress.env_steps + 1:,}") from None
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

    def take_metrics(self) -> Metrics:
        """The means since the last call."""
        counts = self.stats.counts
        if "train/success_rate" in counts:  # an env may give `is_success` only when it is true
            counts["train/success_rate"] = counts["train/return"]
        return self.stats.take()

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
        self.stats.add(outcome.info, "info/final/")
        if "is_success" in outcome.info:
            self.stats.add({"train/success_rate": outcome.info["is_success"]})

    def _note_info(self, outcomes: list[Outcome]) -> None:
        values = defaultdict(list)
        for outcome in outcomes:
            for name, value in outcome.info.items():
                values[name].append(value)
        for name, column in values.items():
            self.stats.add({name: sum(column) / len(column)}, "info/", len(column))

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
        return super().state_dict() | {"envs": self.envs.call("snapshot")}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        try:
            results: list[Any] = self.envs.call("restore", state["envs"])
        except RunError as error:
            raise error.within("The env failed while it was being restored") from None
        self.views = [view for view, _ in results]
        self.broken = {index: reason for index, (_, reason) in enumerate(results) if reason}
