"""A Gymnasium `VectorEnv`, in any autoreset mode: all its copies to train on, or the first to evaluate on."""

import copy
import os
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Sequence
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Array
from rltrain.config.env import EnvConfig
from rltrain.networks.policy import random_actions
from rltrain.vecenv.adapters.base import Adapter, wrapped
from rltrain.vecenv.codecs.masks import MASK
from rltrain.vecenv.codecs.spaces import assemble, leaves, pick
from rltrain.vecenv.contract import Ending, Outcome, View
from rltrain.vecenv.costs import costs_of_copies
from rltrain.vecenv.infos import means_in

NAME_THE_MODE = (
    'The vector env names no autoreset mode, and {}. Set metadata["autoreset_mode"] to "SameStep" if a copy '
    'is reset as it ends, to "NextStep" if the next step does that, or to "Disabled" if only '
    'reset(options={{"reset_mask": ...}}) does.'
)


class AutoresetError(ConfigError):
    """Learning from such an env would join one episode to the next."""


class VectorAdapter(Adapter):
    priority, serves = 2, ("wrappers",)

    @classmethod
    def accepts(cls, env: Any, config: EnvConfig) -> bool:
        return isinstance(env, VectorEnv) and config.vector

    def __init__(self, env: VectorEnv, config: EnvConfig) -> None:
        for wrapper in config.wrappers:
            env = wrapped(env, wrapper, VectorEnv)
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            if not hasattr(env, name):
                raise ConfigError(f"The vector env has no {name}. Set self.{name} in its __init__.")
        super().__init__(env, config)
        self.count = self.copies = int(env.num_envs)
        self.everyone = np.ones(self.count, bool)
        inner: Any = env.unwrapped
        mode = getattr(inner, "autoreset_mode", None) or (env.metadata or {}).get("autoreset_mode")
        try:
            self.mode = mode and AutoresetMode(mode)
        except ValueError:
            raise ConfigError(
                f"The vector env's autoreset_mode must be an AutoresetMode, not {mode!r}."
            ) from None
        has_envs = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        if self.mask_method is None and has_envs and all(inner.call("has_wrapper_attr", "action_masks")):
            self.mask_method = lambda: list(inner.call("action_masks"))
        if isinstance(inner, AsyncVectorEnv):
            _shield(inner)
        self.has_spared = False  # whether a reset of only some copies has been seen to leave the others alone
        self.pays_at_first = False  # whether the first step after a reset has ever paid a reward

    def spaces(self) -> tuple[Space, Space]:
        return self.env.single_observation_space, self.env.single_action_space

    def reset(self, seed: int | None) -> None:
        self.obs, self.info = self.env.reset(seed=seed)
        self.waiting: Array | None = None  # copies that the next step only resets
        self.is_first = True

    def view(self, is_last: bool = False) -> View:
        return self._of_all_copies(is_last)

    def _of_all_copies(self, is_last: bool = False) -> View:
        present = None if self.waiting is None else ~self.waiting
        frames = self.frames(self.obs, self.count)
        return View(frames, self.codec.only_present(self.mask(is_last), frames), None, present)

    def read_mask(self, given: Any) -> Array:
        if given is None:
            return np.ones((self.count, self.codec.masks.shape[1]), bool)
        flags = self.codec.masks.read_batch(given, self.count)
        if (has_one := self.info.get(f"_{MASK}")) is not None:
            return flags | ~has_one[:, None]
        return flags

    def step(self, actions: Array) -> Outcome:
        reward, terminated, truncated = self._step(actions)
        acted = self.everyone if self.waiting is None else ~self.waiting
        if not self.mode:
            self._check_default_mode(reward, terminated | truncated)
        if self.waiting is not None:
            reward, terminated, truncated = np.where(acted, reward, 0), terminated & acted, truncated & acted
        ended, self.waiting = terminated | truncated, None
        if self.config.constraints:  # now, since a reset may follow
            self.step_costs = costs_of_copies(self.config.constraints, self.info, acted, ended)
        info = means_in(self.info, acted) if self.info else {}
        if not ended.any():
            return Outcome(self._of_all_copies(), reward, terminated, truncated, reward, info)
        view, ending = self._end(ended, terminated)
        return Outcome(view, reward, terminated, truncated, reward, info, ending)

    def costs(self) -> Array:
        return self.step_costs

    def state_dict(self) -> dict[str, Any]:
        return {"waiting": self.waiting, "is_first": self.is_first, "pays_at_first": self.pays_at_first}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def render(self) -> Any:
        frames = self.env.render()
        is_batch = isinstance(frames, list | tuple) or np.ndim(frames) == 4
        return frames[0] if is_batch else frames

    def rows(self, obs: Any, index: Any) -> Any:
        """Of a batch of the env's own observations."""
        space = self.codec.observation_space
        return assemble(space, (_of_copies(pick(obs, path), leaf, index) for path, leaf in leaves(space)))

    def _step(self, actions: Array) -> list[Array]:
        codec = self.codec.actions
        try:
            result = self.env.step(assemble(codec.space, iter(codec.columns(actions))))
        except KeyboardInterrupt as error:
            if type(error) is KeyboardInterrupt and isinstance(self.env.unwrapped, AsyncVectorEnv):
                raise RunError("one of its processes was interrupted") from None  # so the run is saved
            raise
        if len(result) != 5:
            raise ConfigError("A vector env's step must return (obs, rewards, terminated, truncated, info).")
        self.obs, reward, terminated, truncated, self.info = result
        if not isinstance(self.info, dict):
            raise ConfigError("A vector env's info must be one dict. Leave out the DictInfoToList wrapper.")
        # Copied, since the env may write to its own at a reset or the next step.
        return [
            self._column(np.array(reward, float), "rewards"),
            self._column(np.array(terminated, bool), "terminated"),
            self._column(np.array(truncated, bool), "truncated"),
        ]

    def _column(self, values: Array, name: str) -> Array:
        if values.size == self.count:
            return values.reshape(self.count)
        if values.dtype == bool and not values.ndim:  # as for a time limit that all copies share
            return np.full(self.count, values)
        raise RunError(f"its {name} have shape {values.shape}, and it has {self.count} copies")

    def _check_default_mode(self, reward: Array, ended: Array) -> None:
        """A step that only resets pays nothing. That proves the mode only if a real first step does pay."""
        self.pays_at_first |= self.is_first and bool(reward.any())
        self.is_first = False
        if self.waiting is None:
            return
        if (ended | (reward != 0))[self.waiting].any():
            raise AutoresetError(
                NAME_THE_MODE.format("the step after an ending did more than reset that copy")
            )
        if not self.pays_at_first:
            raise AutoresetError(NAME_THE_MODE.format("its rewards do not show which it follows"))

    def _end(self, ended: Array, terminated: Array) -> tuple[View, Ending]:
        self.last_obs, self.last_info = self.obs, self.info  # of the episodes that ended
        gives_final = "final_obs" in self.info or "final_observation" in self.info
        if self.mode is AutoresetMode.DISABLED:
            self.last_obs, self.last_info = copy.deepcopy((self.obs, self.info))
            final = self._of_all_copies(is_last=True)
            view = self._reset_only(ended, final)
        elif self.mode is AutoresetMode.SAME_STEP or (not self.mode and gives_final):
            view = self._of_all_copies()
            final = self._final_view(view, ended, terminated)
        else:
            self.waiting, final = ended, None
            view = self._of_all_copies(is_last=bool(ended.all()))
        return view, Ending(self._last_numbers(ended), ended, final)

    def _last_numbers(self, ended: Array) -> dict[str, float]:
        numbers, info = means_in(self.last_info, ended), self.last_info
        if "is_success" in numbers and np.ndim(info["is_success"]):  # an episode without it is a failure
            given = np.where(info.get("_is_success", True), info["is_success"], 0).astype(float)
            numbers["is_success"] = float(given[ended].mean())
        return numbers

    def _reset_only(self, ended: Array, final: View) -> View:
        self.obs, self.info = self.env.reset(options={"reset_mask": ended.copy()})
        if not self.has_spared and not ended.all():
            self.has_spared = True
            if not data_equivalence(self.rows(self.last_obs, ~ended), self.rows(self.obs, ~ended)):
                raise AutoresetError(
                    "The vector env's reset changed the observations of copies that had not ended. It must "
                    'reset only those in options["reset_mask"].'
                )
        view = self._of_all_copies()
        if view.mask is None or final.mask is None:
            return view
        return view._replace(mask=np.where(ended[:, None], view.mask, final.mask))

    def _final_view(self, view: View, ended: Array, terminated: Array) -> View:
        """`view`, with each copy that ended as it was before its reset."""
        final = self.info.get("final_obs", self.info.get("final_observation"))
        self.last_info = self.info.get("final_info", self.info)
        if final is None and (ended & ~terminated).any():
            raise ConfigError(
                'A vector env that resets in the same step must give info["final_obs"], or an episode '
                "that is truncated has no last observation to bootstrap from."
            )
        if final is None:  # nothing follows a termination, so it is never looked at
            self.last_obs = self.rows(self.obs, ended)
        elif isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):
            space, items = self.codec.observation_space, [final[index] for index in np.flatnonzero(ended)]
            empty: Any = create_empty_array(space, len(items))
            self.last_obs = concatenate(space, items, empty)
        else:
            self.last_obs = self.rows(final, ended)
        obs = view.obs.copy()
        obs[ended] = self.frames(self.last_obs, int(ended.sum()))
        if view.mask is None:
            return View(obs)
        mask = view.mask | ended[:, None]
        if not self.config.action_mask:
            return View(obs, self.codec.only_present(mask, obs))
        if self.last_info is not self.info and (given := self.last_info.get(MASK)) is not None:
            has_one = ended & self.last_info.get(f"_{MASK}", True)
            mask[has_one] = self.codec.masks.read_batch(given, self.count)[has_one]
        elif final is not None and isinstance(self.last_obs, dict) and MASK in self.last_obs:
            mask[ended] = self.codec.masks.read_batch(self.last_obs[MASK], int(ended.sum()))
        return View(obs, self.codec.only_present(mask, obs))


class FirstCopyAdapter(VectorAdapter):
    """One row. Any further copies get the same actions, or allowed ones, and nobody watches them."""

    @classmethod
    def accepts(cls, env: Any, config: EnvConfig) -> bool:
        return isinstance(env, VectorEnv) and not config.vector

    def __init__(self, env: VectorEnv, config: EnvConfig) -> None:
        if type(env) is SyncVectorEnv and env.num_envs > 1:  # whose every copy costs as much
            first, *others = env.envs
            for other in others:
                other.close()
            env = SyncVectorEnv([lambda: first])
        super().__init__(env, config)
        self.copies, self.first = None, np.arange(self.count) == 0

    def own_obs(self) -> Any:
        return self.rows(self.last_obs if self.has_ended else self.obs, 0)

    def reset(self, seed: int | None) -> None:
        super().reset(seed)
        self.has_ended, self.rng = False, np.random.default_rng(0)

    def view(self, is_last: bool = False) -> View:
        return self._first_row(super().view(is_last))

    def step(self, actions: Array) -> Outcome:
        rows = actions.repeat(self.count, axis=0)
        if self.masks is not None and self.count > 1:
            rows[1:] = random_actions(self.codec.spec(), self.count - 1, self.masks[1:], self.rng)
        view, rewards, terminated, truncated, _, _, ending, _ = super().step(rows)
        reward, flags = float(rewards[0]), (bool(terminated[0]), bool(truncated[0]))
        self.has_ended = any(flags)
        if not (ending and self.has_ended):
            return Outcome(self._first_row(view), reward, *flags, reward, means_in(self.info, self.first))
        info = self._last_numbers(self.first)
        return Outcome(self._first_row(ending.final or view), reward, *flags, reward, info, Ending(info))

    def costs(self) -> Array:
        return self.step_costs[:1]

    def _first_row(self, view: View) -> View:
        self.masks = view.mask
        return View(view.obs[:1], None if view.mask is None else view.mask[:1])


def _of_copies(batch: Any, leaf: Space, index: Any) -> Any:
    """`index` is one copy's number, or a flag for each."""
    if not isinstance(leaf, Sequence):
        return np.asarray(batch)[index]
    return batch[index] if isinstance(index, int) else tuple(compress(batch, index))


def _shield(env: Any) -> None:
    """Ctrl-C signals the terminal's whole process group, and the copies must last until the run is saved."""
    if hasattr(os, "setpgid"):
        for process in env.processes:
            with suppress(OSError):  # only a forked process can be moved
                os.setpgid(process.pid, process.pid)
