"""Resets and steps one env of any kind: its seeds, frame stacks, checks and episode totals."""

import math
import sys
from contextlib import nullcontext
from typing import Any

import numpy as np

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.loading import folder_chosen_by, ignoring_edits
from rltrain.base.spec import Array
from rltrain.base.state import State, derive_seed, seed_globals
from rltrain.config.env import EnvConfig
from rltrain.config.vary import draw
from rltrain.vecenv import action_log
from rltrain.vecenv.codecs.agreement import difference
from rltrain.vecenv.codecs.members import make_codec
from rltrain.vecenv.codecs.observations import push_rows
from rltrain.vecenv.codecs.rate import with_last
from rltrain.vecenv.codecs.spaces import first_not_finite
from rltrain.vecenv.contract import Ending, Outcome, View
from rltrain.vecenv.factory import Factory, make_adapter
from rltrain.vecenv.facts import Facts, facts_of
from rltrain.vecenv.fmu.env import FmuEnv
from rltrain.vecenv.surroundings import Surroundings, holds_torch
from rltrain.vecenv.wrappers.layers import SavedLayers, all_layers, layers_of
from rltrain.vecenv.wrappers.normalizers import Normalizers

LARGEST = 3e38  # what float32 holds
OVERFLOW = 1e270  # takes any larger number to infinity


class ResetError(RunError):
    """The reset after an episode failed. That episode's last `outcome` still counts."""

    outcome: Outcome


class Simulator:
    """Call `start`, then `configure`. One that trains has an `index` among the run's envs."""

    score: Any  # of the episode so far: a float, or one for each copy of a vector env

    def __init__(
        self,
        config: EnvConfig,
        factory: Factory | None,
        run_seed: int,
        index: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.config, self.run_seed, self.index, self.trains = config, run_seed, index or 0, index is not None
        self.surroundings = Surroundings(folder_chosen_by(config.id) or config.folder, derive_seed(run_seed))
        self.factory, self.render_mode = factory, render_mode
        self._make(config.for_episode(run_seed))
        self.is_configured = self.is_frozen = False
        self.resets = 0  # since the env was last given a seed, that one included
        self.log, self.is_logged = action_log.ActionLog(), self.trains

    def start(self, episode: int = 1, statistics: State | None = None) -> Facts:
        """The first reset, after which an env's spaces and masks are known."""
        self._vary(derive_seed(self.run_seed, self.index, episode))
        adapter = self.first_adapter = self.adapter  # kept, so that no other env takes its `Facts.identity`
        self.rewind()
        self.normalizers.forget()
        self.adopt(statistics)
        inner, *wrappers = all_layers(adapter.env)
        before = _action_space(inner), _action_space(adapter.env)
        self._reset(self._open_episode(episode))
        if wrappers and _action_space(inner) != before[0] and _action_space(adapter.env) == before[1]:
            raise ConfigError(
                "The env replaced its action space at its first reset, and a wrapper still has the old one. "
                "Set the space in the env's __init__."
            )
        self.spaces = adapter.spaces()
        uses_torch = self.surroundings.has_drawn or holds_torch(adapter.env)
        with self.surroundings:
            self.facts = facts_of(adapter, self.config, bool(self.normalizers.all), uses_torch)
        return self.facts

    def configure(self, config: EnvConfig) -> View:
        """With the keys resolved that depend on the env. Gives the view of the latest reset."""
        self.config, self.codec = config, make_codec(self.facts.description, config)
        if self.codec.shared.sets and self.normalizers.of_observations:
            raise ConfigError(
                "A normalising wrapper would scale each position of a set by itself, and fill its padding. "
                "Remove it: agent.normalize does that work."
            )
        self.adapter.use(self.codec)
        self.is_configured, self.is_frozen = True, False
        if not (self.facts.uses_torch if config.uses_torch is None else config.uses_torch):
            self.surroundings.torch_state = None
        spec, self.depth = self.codec.spec(), config.frame_stack
        self.is_short = self.rows == 1 and spec.obs_size <= 32 and not spec.only_pixels
        self.most_logged = action_log.LONGEST_REPLAY_BYTES
        if not self.adapter.copies:
            step_bytes = np.zeros((self.rows, *spec.action_shape), spec.action_dtype).nbytes
            self.most_logged = min(self.most_logged, action_log.LONGEST_REPLAY * step_bytes)
        return self._first_view()

    @property
    def rows(self) -> int:
        return self.adapter.copies or self.codec.members

    def begin(self, episode: int) -> View:
        """In training, each episode's seed follows from its number."""
        return self.reset(self._open_episode(episode))

    def reset(self, seed: int, passes_seed: bool = True) -> View:
        """Without `passes_seed`, only the global generators get it."""
        self._vary(seed)
        self._reset(seed, passes_seed)
        self.check_spaces()
        return self._first_view()

    def step(self, actions: Array, goes_on: bool = False) -> Outcome:
        """With `goes_on`, an episode's last step also begins the next episode."""
        outcome = self.adapter.step(actions) if self.is_bare else self._step_with_extras(actions)
        view, reward, _, _, score, _, ending, _ = outcome
        # The quickest test for a few numbers. It may overflow, so a failure only asks for a closer look.
        is_quick = self.is_short and type(reward) is float
        if not (is_quick and math.isfinite(sum(view.obs.tolist()[0], reward * OVERFLOW))):
            self._check(view, reward)
        if self.depth > 1:
            outcome = self._stacked(outcome)
            view, ending = outcome.view, outcome.ending
        self.view, self.score = view, self.score + score
        self.length += 1
        if (logged := self.log.current) is not None:
            logged += actions.tobytes()
            if len(logged) > self.most_logged:
                self.log.current = None
        return self._end(outcome, ending, goes_on) if ending else outcome

    def rewind(self) -> None:
        """Give the next reset its seed, even with `env.reseed=false`."""
        self.resets = 0

    def statistics(self) -> State | None:
        """Those of its normalising wrappers."""
        return self.normalizers.statistics(self.codec.observation_space.shape or ())

    def adopt(self, statistics: State | None) -> None:
        """Go on from another env's statistics."""
        self._find_normalizers(statistics)
        self.normalizers.adopt(statistics)

    def prepare(self, statistics: State | None) -> None:
        """For scoring a policy: normalising wrappers get the statistics of training, and stop learning."""
        self.rewind()
        self._find_normalizers(statistics)
        self.is_frozen, self.frozen_at = True, statistics
        self.codec.scaling = self.normalizers.freeze(statistics)
        self.adapter.use(self.codec)

    def check_spaces(self) -> None:
        spaces = self.adapter.spaces()
        if spaces[0] is self.spaces[0] and spaces[1] is self.spaces[1]:
            return
        if spaces != self.spaces and (
            found := difference(self.codec, make_codec(self.adapter.describe(), self.config))
        ):
            when = "with what env.vary drew" if self.config.vary else "after its first reset"
            raise ConfigError(f"The env changed its spaces {when}: {found}. They must stay the same.")
        self.spaces = spaces

    def render(self) -> Any:
        with self.surroundings:
            return self.adapter.render()

    def close(self) -> None:
        try:
            with self.surroundings:
                self.adapter.close()
        except Exception as error:  # the work is done by now, and this must not hide how it ended
            print(f"The env raised {error!r} as it was closed.", file=sys.stderr)

    def _make(self, config: EnvConfig) -> None:
        with self.surroundings:
            all_copies = config.vector and self.trains
            self.adapter = make_adapter(config, self.factory, self.run_seed, all_copies, self.render_mode)
        self.normalizers, self.layers = Normalizers(self.adapter.env), SavedLayers(self.adapter.env)

    def _vary(self, seed: int) -> None:
        """A new env with the episode's kwargs, since only its `__init__` knows what follows from them."""
        if not self.config.vary:
            return
        if isinstance(inner := layers_of(self.adapter.env)[0], FmuEnv):  # which starts a new model itself
            inner.set_parameters(draw(self.config.vary, seed))
            return
        statistics = self.normalizers.read()
        self.close()
        self.surroundings.seed_torch(derive_seed(self.run_seed))
        with ignoring_edits():
            self._make(self.config.for_episode(seed))
        self.normalizers.write(statistics)
        if self.is_frozen:
            self.prepare(self.frozen_at)
        elif self.is_configured:
            self.adapter.use(self.codec)

    def _open_episode(self, episode: int) -> int:
        """Gives its seed."""
        self.episode, self.statistics_at_start = episode, self.normalizers.read()
        self.called_at: list[int] = []  # the episode's length at each of a callback's calls
        if self.config.replay and not self.layers.is_complete and self.is_logged:
            self.log.begin(is_seeded=self.config.reseed is not False or not self.resets)
        return derive_seed(self.run_seed, self.index, episode)

    def _reset(self, seed: int, passes_seed: bool = True) -> None:
        self.seed, self.length, self.score = seed, 0, 0.0
        self.began = np.zeros(self.adapter.copies or 1, np.int64)  # the `length` at which each episode did
        seed_globals(seed)
        self.surroundings.seed_torch(seed)
        if self.config.reseed is False:
            self.resets += 1
            self.adapter.seed_generator(seed)
        else:
            self.resets = 1
        self.normalizers.hold()
        with self.surroundings:
            self.adapter.reset(seed if self.resets == 1 and passes_seed else None)
        for tap in self.normalizers.taps:  # a wrapper may take steps within a reset
            tap.take()

    def _first_view(self) -> View:
        config = self.config
        self.lives = None
        self.floor = config.failure_reward if self.trains else None
        if self.trains and config.terminal_on_life_loss:
            self.lives = int(self.adapter.info.get("lives", 0))
        has_rules = self.floor is not None or self.lives is not None or self.codec.limit or config.constraints
        self.is_bare = not (self.surroundings.differ or self.normalizers.all or has_rules)
        with nullcontext() if self.is_bare else self.surroundings:  # which asks the system for the folder
            view = self.adapter.view()
        self._check(view)
        if limit := self.codec.limit:
            view = view._replace(obs=with_last(view.obs, limit.start(self.rows)))
        self.view = View(push_rows(None, view.obs, self.depth), *view[1:])
        return self.view

    def _step_with_extras(self, actions: Array) -> Outcome:
        self.normalizers.hold()
        actions = self.codec.taken(actions, self.view.obs)
        with self.surroundings:
            outcome = self.adapter.step(actions)
        if self.config.constraints:
            outcome = outcome._replace(costs=self.adapter.costs())
        if limit := self.codec.limit:
            outcome = self._with_last(outcome, limit.after(actions))
        if self.normalizers.taps:
            true = self.normalizers.true_rewards()
            if not self.adapter.copies:
                outcome = outcome._replace(score=float(true[0]))
            else:
                outcome = outcome._replace(
                    score=true if self.view.present is None else true * self.view.present
                )
        if self.floor is not None and outcome.score <= self.floor:
            return outcome._replace(terminated=True, ending=Ending(outcome.info))
        if self.lives is not None and not outcome.ending:
            before, self.lives = self.lives, int(self.adapter.info.get("lives", self.lives))
            return outcome._replace(terminated=self.lives < before)
        return outcome

    def _check(self, view: View, reward: Any = 0.0) -> None:
        if type(reward) is float:
            if not -LARGEST < reward < LARGEST:
                raise RunError(f"the reward is {reward}")
        elif not np.vdot(reward, reward) < LARGEST:
            for row in np.flatnonzero(~(np.abs(reward) < LARGEST))[:1]:
                whose = "copy" if self.adapter.copies else "member"
                raise RunError(f"the reward of {whose} {row} is {np.ravel(reward)[row]}")
        obs = view.obs
        if obs.dtype.kind == "f" and not math.isfinite(np.vdot(obs, obs)) and not np.isfinite(obs).all():
            raise RunError(first_not_finite(self.adapter.obs, self.codec.observation_space))

    def _with_last(self, outcome: Outcome, last: Array) -> Outcome:
        """A vector env's copy has no last action once it has been reset."""
        if self.view.present is not None:
            last[~self.view.present] = 0
        if (ending := outcome.ending) and ending.final:
            final = ending.final._replace(obs=with_last(ending.final.obs, last))
            outcome = outcome._replace(ending=ending._replace(final=final))
            last[ending.copies] = 0
        return outcome._replace(view=outcome.view._replace(obs=with_last(outcome.view.obs, last)))

    def _stacked(self, outcome: Outcome) -> Outcome:
        """A row begins a new stack after its reset, and after a step that it was away for."""
        before, depth, ending = self.view, self.depth, outcome.ending
        fresh = None if before.present is None else ~before.present
        if ending and ending.final:
            final = ending.final._replace(obs=push_rows(before.obs, ending.final.obs, depth))
            fresh, ending = ending.copies, ending._replace(final=final)
        view = outcome.view._replace(obs=push_rows(before.obs, outcome.view.obs, depth, fresh))
        return outcome._replace(view=view, ending=ending)

    def _end(self, outcome: Outcome, ending: Ending, goes_on: bool) -> Outcome:
        if ending.final:
            self._check(ending.final)
        if ending.copies is not None:
            ended = np.flatnonzero(ending.copies)
            score, began = (sum(each[ended].tolist()) / len(ended) for each in (self.score, self.began))
            # A copy that has not been reset yet spends the next step on that.
            self.score[ended], self.began[ended] = 0, self.length + (ending.final is None)
            return outcome._replace(ending=ending._replace(score=score, length=self.length - began))
        if not math.isfinite(self.score):  # a team's own reward is not among its members'
            raise RunError(f"the reward is {self.score}")
        if not goes_on:
            return outcome._replace(ending=ending._replace(score=self.score, length=self.length))
        ending = Ending(ending.info, None, outcome.view, self.score, self.length)
        try:
            view = self.begin(self.episode + 1)
        except ConfigError:
            raise
        except (Exception, SystemExit) as cause:
            reason = RunError.of(cause)
            error = ResetError(str(reason))
            error.__notes__, error.outcome = getattr(reason, "__notes__", []), outcome._replace(ending=ending)
            raise error from None
        return Outcome(view, *outcome[1:6], ending, outcome.costs)

    def _find_normalizers(self, statistics: State | None) -> None:
        """Again, if the statistics name a wrapper that does not declare any itself."""
        names = {type(layer).__name__ for layer in all_layers(self.adapter.env)}
        if statistics and (names & set(statistics["names"])) - {each.name for each in self.normalizers.all}:
            self.normalizers = Normalizers(self.adapter.env, statistics)


def _action_space(layer: Any) -> Any:
    return getattr(layer, "action_space", None)
