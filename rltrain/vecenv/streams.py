"""The training envs as arrays with a row for each stream: an env, a team's member or a vector's copy."""

from typing import Any, NamedTuple

import numpy as np

from rltrain.base.spec import Array, Spec, Step
from rltrain.vecenv.pool import EnvPool
from rltrain.vecenv.runner import Outcome, View
from rltrain.vecenv.training import Ending


class Episodes(NamedTuple):
    """Means over those that ended together."""

    count: int  # type: ignore[assignment]
    score: float
    length: float
    info: dict[str, float]  # of their last steps


class Change(NamedTuple):
    """What a step broke off."""

    restarted: Array  # streams whose next row begins an episode
    failed: Array  # those of them whose env failed, and took no step


class Streams:
    """Shows `obs` and `mask` to act on, takes the actions, and keeps the transitions until `take`.

    Any loop in here is over the pool's hosts, of which a vector env needs one.
    """

    obs: Array
    mask: Array | None = None
    has_decisions = True  # false while every member of every team is inactive

    def __init__(self, pool: EnvPool, spec: Spec, views: list[View]) -> None:
        self.pool, self.spec = pool, spec
        self.rows = np.arange(spec.streams).reshape(len(views), -1)  # by host
        self.shape = (spec.streams, *spec.obs_shape)
        self.may_lack_rows = pool.config.vector or bool(pool.description.get("by_name"))
        self.is_single = spec.streams == 1 and not (pool.codec.team or pool.config.vector)
        self.cut_off: set[int] = set()  # hosts whose last rows in the buffer have no sequel
        self.show(views)
        self.forget()

    def show(self, views: list[View]) -> None:
        self.views, spec = views, self.spec
        self.obs = (views[0].obs if len(views) == 1 else np.array([view.obs for view in views])).reshape(
            self.shape
        )
        if spec.masked:
            self.mask = views[0].mask if len(views) == 1 else np.concatenate([view.mask for view in views])
        if spec.turn_based:
            self.has_decisions = any(view.active is None or True in view.active.tolist() for view in views)

    def forget(self) -> None:
        self.seen: list[View] = []
        self.outcomes: list[Outcome] = []
        self.episodes: list[Episodes] = []

    def step(self, actions: Array, env_steps: int) -> Change | None:
        """After a change with failed streams, `retry` must follow."""
        results: Any = self.pool.step(actions, env_steps)
        if self.is_single and results[0][1] is None and not self.spec.masked:  # the same, in less time
            outcome = results[0][0]
            self.seen.append(self.views[0])
            self.outcomes.append(outcome)
            self.views[0] = view = outcome[0]
            self.obs = view[0][None]
            return None
        return self._record(results)

    def retry(self, actions: Array, env_steps: int) -> Change | None:
        """The envs that took over from failed ones take their step, so that a failure leaves no gap."""
        failed = [index for index, (outcome, _) in enumerate(self.pending) if outcome is None]
        for index, result in zip(failed, self.pool.step(actions, env_steps, failed), strict=True):
            self.pending[index] = result
        return self._record(self.pending)

    def _record(self, results: list[Any]) -> Change | None:
        outcomes, endings = zip(*results, strict=True)
        if self.pool.failures.skips and not all(outcomes):
            return self._break_off(results)
        before, views = self.views, [outcome.view for outcome in outcomes]
        self.seen += before
        self.outcomes += outcomes
        restarted = []
        for index, ending in enumerate(endings) if any(endings) else ():
            if ending:
                views[index] = ending.view
                restarted.append(self._end(index, ending, outcomes[index]))
        if self.may_lack_rows:
            restarted += [
                rows[~view.present]
                for rows, view in zip(self.rows, before, strict=True)
                if view.present is not None
            ]
        self.show(views)
        return Change(np.concatenate(restarted), self.rows[0, :0]) if restarted else None

    def _end(self, index: int, ending: Ending, outcome: Outcome) -> Array:
        if ending.copies is None:
            self.episodes.append(Episodes(1, ending.score, ending.length, outcome.info))
            return self.rows[index]
        self.episodes.append(Episodes(len(ending.copies), ending.score, ending.length, ending.info or {}))
        return self.rows[index, ending.copies]

    def _break_off(self, results: list[Any]) -> Change:
        self.pending, failed = (
            results,
            [index for index, (outcome, _) in enumerate(results) if outcome is None],
        )
        for index in failed:
            self.views[index] = results[index][1].view
            if self.outcomes:
                last = self.outcomes[index - len(results)]
                self.outcomes[index - len(results)] = last._replace(truncated=last.truncated | True)
            else:
                self.cut_off.add(index)
        self.show(self.views)
        return Change(self.rows[failed].ravel(), self.rows[failed].ravel())

    def take(self, actions: Array) -> tuple[Step, list[Episodes], list[dict[str, float]]]:
        """The steps since the last call, with the envs' own rewards; their episodes; and their infos."""
        spec, views, episodes = self.spec, self.seen, self.episodes
        next_views, rewards, terminated, truncated, infos = zip(*self.outcomes, strict=True)
        self.forget()
        extras, everyone = {}, np.ones(self.rows.shape[1], bool)
        for prefix, seen in (("", views), ("next_", next_views)):
            if spec.masked:
                extras[f"{prefix}mask"] = np.concatenate([view.mask for view in seen])
            if spec.turn_based:
                extras[f"{prefix}active"] = np.concatenate(
                    [everyone if view.active is None else view.active for view in seen]
                )
        step = Step(
            stream=np.arange(len(actions)) % spec.streams,
            obs=np.array([view.obs for view in views]).reshape(-1, *spec.obs_shape),
            action=actions,
            reward=np.array(rewards).ravel(),
            next_obs=np.array([view.obs for view in next_views]).reshape(-1, *spec.obs_shape),
            terminated=_by_row(terminated, len(actions)),
            truncated=_by_row(truncated, len(actions)),
            extras=extras,
        )
        if self.may_lack_rows and any(view.present is not None for view in views):
            present = np.concatenate([everyone if view.present is None else view.present for view in views])
            step.reward, step.truncated = np.where(present, step.reward, 0), step.truncated | ~present
            extras["present"] = present
        return step, episodes, list(infos)


def _by_row(flags: tuple[Any, ...], rows: int) -> Array:
    """From a flag for each host, or an array for each."""
    array = np.array(flags).ravel()
    return array if len(array) == rows else array.repeat(rows // len(array))
