"""Runs the training envs, and turns what happens into a `Step`."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from rltrain.base import waits
from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify
from rltrain.base.spec import Array, Metrics, Progress, Spec, Step
from rltrain.base.state import State, Stateful
from rltrain.config.schema import Config
from rltrain.networks.policy import MemoryState, Policy
from rltrain.noise import Noise
from rltrain.noise.base import Extras
from rltrain.training.explorer import Explorer
from rltrain.training.stats import Means
from rltrain.vecenv.codecs.masks import forbidden_rows
from rltrain.vecenv.contract import Outcome, View
from rltrain.vecenv.failures import EnvFailure
from rltrain.vecenv.training import VecEnv
from rltrain.vecenv.transitions import as_step

MOST_INFO_NAMES = 500  # each is a column of metrics.csv, and a curve


class Played(NamedTuple):
    """A cycle's steps, oldest first, and within a step by env."""

    views: list[View]
    actions: list[Array]
    extras: list[Extras]  # what was recorded beside each entry of `actions`
    outcomes: list[Outcome]


class Collector(Stateful):
    """Steps all envs together. `LookaheadCollector` lets each go at its own pace."""

    saved = ("stats",)
    keeps_infos = False  # whether a `Step` holds the numbers of each row's info
    runs_ahead = False  # whether the envs may take steps of later cycles

    def __init__(
        self,
        config: Config,
        spec: Spec,
        envs: VecEnv,
        noise: Noise,
        recall: MemoryState,
        rng: np.random.Generator,
    ) -> None:
        self.config, self.spec, self.envs, self.stats = config, spec, envs, Means()
        self.explorer = Explorer(config, spec, noise, recall, rng)
        self.broken: dict[int, str] = {}  # envs that a resume could not restore, and why
        self.cut_off: set[int] = set()  # envs whose next rows do not continue those that the buffer has
        self.info_names: set[str] = set()
        self.env_seconds = 0.0  # since this start

    def collect(self, policy: Policy, progress: Progress) -> Step:
        """One cycle's steps."""
        self._note_replaced()
        views, actions, extras, outcomes = self._play(policy, progress)
        self.cut_off.update(index for index in range(len(self.envs.hosts)) if outcomes[index].score is None)
        step = as_step(self.spec, views, np.concatenate(actions), outcomes)
        if self.spec.masked:
            self._check_allowed(step)
        infos = [outcome.info for outcome in outcomes]
        self._note(filter(None, infos))
        if self.keeps_infos and not self.config.env.vector:
            step.extras["info"] = np.array(infos)
        return self._for_learning(step, extras)

    def on_cycle(self, policy: Policy, progress: Progress) -> None:
        """Called before each cycle, while nothing else uses the buffer."""

    def play_on(self) -> bool:
        """Keeps the envs busy for a moment, while the learner works. False if they have nothing to do."""
        return False

    def take_cut_off(self) -> list[Array]:
        """The streams of the envs that are `cut_off`."""
        indices, self.cut_off = sorted(self.cut_off), set()
        return list(self.envs.rows[indices])

    def call_envs(self, method: str, args: tuple[Any, ...]) -> list[Any]:
        """For a callback. The episodes that a `reset` breaks off are not counted."""
        if method != "reset" or args:
            return self.envs.call(method, args)
        results = self.envs.restart()
        self.break_off(range(len(self.envs.hosts)))
        return results

    def break_off(self, indices: Collection[int]) -> None:
        """These envs have begun new episodes between two steps."""
        self.cut_off.update(indices)
        for index in indices:
            self.explorer.restart(self.envs.rows[index])

    def take_metrics(self) -> Metrics:
        """The means since the last call."""
        counts = self.stats.counts
        if "train/success_rate" in counts:  # an env may give `is_success` only when it is true
            counts["train/success_rate"] = counts["train/return"]
        failures = self.envs.failures
        may_fail = failures.skips or failures.count  # a lost machine counts too
        return self.stats.take() | ({"train/env_errors": failures.count} if may_fail else {})

    def _note_replaced(self) -> None:
        if self.envs.replaced:
            self.break_off(sorted(self.envs.replaced))
            self.envs.replaced.clear()

    def _play(self, policy: Policy, progress: Progress) -> Played:
        envs, explorer, count, began = self.envs, self.explorer, self.spec.num_envs, progress.env_steps
        views, actions, extras, outcomes = played = Played([], [], [], [])
        try:
            for _ in range(self.config.cycle_steps // count):
                action, extra = explorer.act(
                    policy, envs.obs, envs.mask, envs.has_decisions, progress.env_steps
                )
                views += envs.views
                started = time.perf_counter()
                outcomes += envs.step(action, progress.env_steps)
                self.env_seconds += time.perf_counter() - started
                if envs.restarted is not None:
                    explorer.restart(envs.restarted)
                progress.env_steps += count
                waits.tick(count)
                actions.append(action)
                extras.append(extra)
        except EnvFailure:
            progress.env_steps = began  # the buffer never sees this cycle
            self.cut_off.update(range(len(envs.hosts)))
            raise
        finally:
            self._count(outcomes, progress)
        return played

    def _check_allowed(self, step: Step) -> None:
        """A user's own agent or noise may never look at the mask."""
        decides = step.extras.get("active", True) & step.extras.get("present", True)
        if (decides & forbidden_rows(self.spec, step.action, step.extras["mask"])).any():
            raise ConfigError(
                f"agent={self.config.agent.name} with noise={self.config.noise.name} chose an action that "
                "the env's mask forbids. Make their `act` obey its `mask`, or set env.action_mask=false."
            )

    def _count(self, outcomes: list[Outcome], progress: Progress) -> None:
        for info, copies, _, score, length in (outcome.ending for outcome in outcomes if outcome.ending):
            count = 1 if copies is None else int(np.count_nonzero(copies))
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
        examples = {name: value for extra in filter(None, extras) for name, value in extra.items()}
        for name, example in examples.items():
            ones = np.ones_like(example)
            step.extras[name] = np.concatenate([extra.get(name, ones) for extra in extras])
        return step

    def state_dict(self) -> State:
        own = {"info_names": sorted(self.info_names), "envs": self.envs.state_dict()}
        return super().state_dict() | self.explorer.state_dict() | own

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.info_names = set(state["info_names"])
        self.explorer.load_state_dict(state)
        self.broken = self.envs.restore(state["envs"])
        self.break_off(self.broken)
