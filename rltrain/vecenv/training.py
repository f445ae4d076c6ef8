"""A runner that goes from episode to episode, and can be restored in the middle of one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import notify
from rltrain.base.spec import Array
from rltrain.base.state import State, derive_seed, global_state, load_global_state
from rltrain.config.env import EnvConfig
from rltrain.vecenv import seeding, steering
from rltrain.vecenv.copies import is_vector
from rltrain.vecenv.factory import Factory
from rltrain.vecenv.runner import Outcome, Runner, View

LONGEST_REPLAY = 100_000  # steps of one episode whose actions are kept


class Ending(NamedTuple):
    score: float
    length: float
    view: Any  # of the episode that follows; on its way to the pool, maybe the error of that reset
    copies: Array | None = None  # those of a vector env that ended; the other fields are their means
    info: dict[str, float] | None = None  # of their last steps


class TrainingRunner(Runner):
    def __init__(self, config: EnvConfig, factory: Factory | None, seed: int, index: int) -> None:
        super().__init__(config, factory, seed)
        self.run_seed, self.index, self.episode = seed, index, 0
        self.streams = self.codec.members
        self.rows = slice(index * self.streams, (index + 1) * self.streams)
        self.actions: bytearray | None = None
        self.lives: int | None = None
        self.floor = config.failure_reward
        self.called_at: list[int] = []  # this episode's length at each `call`

    def begin(self, episode: int) -> View:
        """Each episode's seed follows from its number."""
        self.episode, self.statistics_at_start = episode, self.normalizers.read()
        self.actions = bytearray() if self.config.replay and not self.layers.complete else None
        self.called_at = []
        view = self.reset(derive_seed(self.run_seed, self.index, episode))
        self.lives = int(self.info.get("lives", 0)) if self.config.terminal_on_life_loss else None
        return view

    def advance(self, actions: Array) -> tuple[Outcome, Ending | None]:
        """`actions` has the rows of all envs."""
        action, floor = actions if len(actions) == self.streams else actions[self.rows], self.floor
        outcome = self.step(action)
        if self.actions is not None:
            self.actions += action.tobytes()
            if self.length > LONGEST_REPLAY:
                self.actions = None
        if floor is not None and self.reward <= floor:
            outcome = outcome._replace(terminated=True)
        if self.has_names:
            return self._by_member(outcome)
        if outcome.terminated or outcome.truncated:
            return outcome, self._end()
        if self.lives is not None:
            before, self.lives = self.lives, int(self.info.get("lives", self.lives))
            outcome = outcome._replace(terminated=self.lives < before)
        return outcome, None

    def _by_member(self, outcome: Outcome) -> tuple[Outcome, Ending | None]:
        """What ends the whole episode, as a time limit does, also ends it for those who would have stayed."""
        terminated, truncated, staying = self.info["roster"]
        own = outcome._replace(
            terminated=terminated | (staying & outcome.terminated),
            truncated=truncated | (staying & outcome.truncated),
        )
        return own, self._end() if outcome.terminated or outcome.truncated else None

    def _end(self) -> Ending:
        score, length = self.score, self.length
        self.check_masks()
        try:
            return Ending(score, length, self.begin(self.episode + 1))
        except ConfigError:
            raise
        except (Exception, SystemExit) as error:  # the episode that ended still counts
            return Ending(score, length, RunError.of(error))

    def offers_masks(self) -> bool:
        offered = self.mask_method is not None or (self.info and self.info.get("action_mask") is not None)
        return bool(offered and self.codec.has_choices)

    def check_masks(self) -> None:
        if not (self.config.action_mask or self.has_names) and self.offers_masks():
            notify("The env gives action masks, which are ignored. To obey them, set env.action_mask=true.")

    def check_first_reset(self) -> None:
        self.check_masks()
        seeding.check_generators(self.env)

    def check_rewinding(self) -> None:
        seeding.check_rewinding(self)

    def traits(self) -> tuple[bool, bool]:
        """Whether it has normalising wrappers, and whether it may draw from torch."""
        return bool(self.normalizers.all), self.surroundings.torch_state is not None

    def copies_made(self) -> int | None:
        """None unless it is a vector env."""
        return self.streams if is_vector(self.env) else None

    def statistics(self) -> State | None:
        return self.normalizers.statistics()

    def adopt(self, statistics: State | None) -> None:
        """Go on from another env's statistics."""
        if statistics and self.normalizers.fit(statistics):
            self.normalizers.write(statistics["values"])

    def call(self, method: str, args: tuple[Any, ...]) -> Any:
        result = steering.call(self, method, args)
        self.called_at.append(self.length)
        return result

    def apply(self, function: Callable[..., Any], *args: Any) -> Any:
        """Where the env lives. Unlike a `call`, it must leave the env as it is."""
        return function(self, *args)

    def repeat(self, calls: list[steering.Call]) -> None:
        steering.Backlog(self, calls).repeat()

    def snapshot(self) -> State:
        state: State = {"seed": self.seed, "length": self.length, "score": self.score, "lives": self.lives}
        actions = None if self.actions is None else np.frombuffer(bytes(self.actions), np.uint8)
        with self.surroundings:
            state |= {"view": tuple(self.view), "actions": actions, "layers": self.layers.state_dict()}
        if self.normalizers.all:
            state["normalizers"] = {"at_start": self.statistics_at_start, "now": self.normalizers.read()}
        if self.surroundings.torch_state is not None:
            state["torch"] = self.surroundings.torch_state.numpy()
        if not self.config.reseed:
            state["resets"] = self.resets
        if self.called_at:
            state["called_at"] = list(self.called_at)
        # A worker has global generators of its own.
        return {
            "episode": self.episode,
            "runner": state,
            "globals": global_state() if self.config.in_workers else None,
        }

    def load_globals(self, state: State) -> None:
        load_global_state(state)

    def restore(self, snapshot: State, calls: Sequence[steering.Call] = ()) -> tuple[View, str | None]:
        """Return to mid-episode. Where that fails, begin a new episode and say why."""
        episode, state = snapshot["episode"], snapshot["runner"]
        backlog = steering.Backlog(self, calls, (state or {}).get("called_at", ()))
        backlog.repeat(-1)
        if snapshot.get("failed"):
            reason = "it failed in the last one"
        elif self.layers.complete and self.layers.fit(state["layers"]):
            reason = None
            self.rewind()
            self.begin(episode)
        else:
            reason = self._replay(episode, state, backlog)
        backlog.repeat()
        if state:  # also after a replay, or before a new episode: it may hold what outlasts an episode
            self._load(state)
        if snapshot["globals"]:
            load_global_state(snapshot["globals"])
        return self.begin(episode + 1) if reason else self.view, reason

    def _load(self, state: State) -> None:
        with self.surroundings:
            self.layers.load_state_dict(state["layers"])
        self.view, self.length, self.score = View(*state["view"]), state["length"], state["score"]
        self.lives, self.resets = state["lives"], state.get("resets", 1)
        self.called_at = list(state.get("called_at", ()))
        if "normalizers" in state:
            self.statistics_at_start = state["normalizers"]["at_start"]
            self.normalizers.write(state["normalizers"]["now"])
        if "torch" in state and self.surroundings.torch_state is not None:
            self.surroundings.torch_state.numpy()[:] = state["torch"]

    def _replay(self, episode: int, state: State, backlog: steering.Backlog) -> str | None:
        if not self.config.replay:
            return "env.replay is off"
        if state["actions"] is None:
            return self._why_not_kept()
        self.rewind()
        for earlier in range(episode + 1 - state.get("resets", 1), episode):  # with env.reseed=false
            self.begin(earlier)
        self.normalizers.write(state.get("normalizers", {}).get("at_start", []))
        self.begin(episode)
        spec = self.codec.spec()
        actions = state["actions"].view(spec.action_dtype).reshape(-1, self.streams, *spec.action_shape)
        ended = False
        for action in actions:
            backlog.repeat(self.length)
            if ended := self._step_again(action):
                break
        if ended or self.score != state["score"] or not np.array_equal(self.view.obs, state["view"][0]):
            return (
                "the same seed and actions led somewhere else "
                f"(state_dict and load_state_dict methods on {self.layers.lacking} would mend this)"
            )
        self.actions = None if self.actions is None else bytearray(state["actions"].tobytes())
        return None

    def _step_again(self, action: Array) -> bool:
        """Whether that ended the episode."""
        outcome = self.step(action)
        return bool(outcome.terminated or outcome.truncated)

    def _why_not_kept(self) -> str:
        return f"its actions were not kept (episodes are replayed up to {LONGEST_REPLAY:,} steps)"
