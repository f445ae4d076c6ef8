"""A PettingZoo `ParallelEnv`: a team whose members come and go."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array
from rltrain.base.state import State
from rltrain.config.env import EnvConfig
from rltrain.vecenv.adapters.base import Adapter, wrapped
from rltrain.vecenv.codecs.masks import MASK
from rltrain.vecenv.codecs.members import MembersCodec
from rltrain.vecenv.codecs.spaces import Description
from rltrain.vecenv.contract import Ending, Outcome, View
from rltrain.vecenv.infos import numbers_in
from rltrain.vecenv.wrappers.layers import takes

TURN_BASED = (
    "{} is a turn-based (AEC) PettingZoo env. If its members can act at once, give its parallel_env, "
    "or wrap it in pettingzoo.utils.aec_to_parallel. For a game of turns, write a Gymnasium env for one "
    "player, in whose step the others move."
)


class PettingZooAdapter(Adapter):
    """An episode's score is the mean return of the members that took part in it."""

    priority, serves = 2, ("wrappers", "max_episode_steps", "team")

    @classmethod
    def accepts(cls, env: Any, config: EnvConfig) -> bool:
        return callable(getattr(env, "action_space", None)) and callable(
            getattr(env, "observation_space", None)
        )

    def __init__(self, env: Any, config: EnvConfig) -> None:
        if hasattr(env, "agent_iter"):
            raise ConfigError(TURN_BASED.format(config.id))
        if config.constraints:
            raise ConfigError(
                "constraints need one info, and a PettingZoo env has one for each member. "
                "Write a Gymnasium env that takes all members' actions at once."
            )
        for wrapper in config.wrappers:
            env = wrapped(env, wrapper)
        super().__init__(env, config)
        self.rows: dict[Any, int] = {}

    def spaces(self) -> tuple[Space, Space]:
        return (
            Dict([(name, self.env.observation_space(name)) for name in self.rows]),
            Dict([(name, self.env.action_space(name)) for name in self.rows]),
        )

    def describe(self) -> Description:
        return MembersCodec.describe_members(*self.spaces(), self.config.ignore)

    def reset(self, seed: int | None) -> None:
        result = self.env.reset(seed=seed) if takes(self.env.reset, "seed") else self.env.reset()
        obs, self.info = result if isinstance(result, tuple) else (result, {})
        if not self.rows:
            names = getattr(self.env, "possible_agents", None) or self.env.agents
            self.rows = {name: row for row, name in enumerate(names)}
        self.present = self.seen = self._flags(dict.fromkeys(self.env.agents, True))
        self.total, self.steps = 0.0, 0  # of all members' rewards, and of the episode
        self.obs = self._shown(obs, self.present)

    def step(self, actions: Array) -> Outcome:
        chosen = self.codec.decode(actions)
        obs, rewards, terminations, truncations, self.info = self.env.step(
            {name: chosen[name] for name in self.env.agents}
        )
        acted, terminated, truncated = self.present, self._flags(terminations), self._flags(truncations)
        self.present = self._flags(dict.fromkeys(self.env.agents, True)) & ~(terminated | truncated)
        # A member that left without a word, or without a last observation, has nothing to bootstrap from.
        truncated &= acted & self._flags(dict.fromkeys(obs, True))
        terminated = acted & (terminated | ~(self.present | truncated))
        self.obs, self.steps = self._shown(obs, acted), self.steps + 1

        shares = np.array([np.asarray(rewards.get(name, 0.0), float).item() for name in self.rows])
        before, paid = self.total / self.seen.sum(), float(shares.sum())
        if abs(paid) <= 1e-6 * np.abs(shares).max():  # between rivals, rounding must not pick the best policy
            paid = 0.0
        self.seen, self.total = self.seen | self.present, self.total + paid
        score, info, ending = float(self.total / self.seen.sum() - before), self._numbers(), None
        if self.steps == self.config.max_episode_steps or not self.present.any():
            truncated, ending = truncated | self.present, Ending(info)
        return Outcome(self.view(), shares, terminated, truncated, score, info, ending)

    def view(self, is_last: bool = False) -> View:
        frames, mask = self.frames(self.obs), self.flags_of(self.given_mask())
        return View(frames, self.codec.only_present(mask, frames), None, self.present)

    def read_mask(self, given: Any) -> Any:
        return self.codec.allowed(given, self.obs)

    def given_mask(self, is_last: bool = False) -> Any:
        """Those in the members' infos. The codec finds those in their observations."""
        return {
            name: info[MASK] for name, info in self._infos().items() if info.get(MASK) is not None
        } or None

    def state_dict(self) -> State:
        return {"present": self.present, "seen": self.seen, "total": self.total, "steps": self.steps}

    def load_state_dict(self, state: State) -> None:
        vars(self).update(state)

    def _flags(self, by_name: dict[Any, Any]) -> Array:
        flags = np.zeros(len(self.rows), bool)
        for name in filter(by_name.get, by_name):
            if name in self.rows:
                flags[self.rows[name]] = True
            elif name in self.env.agents:
                raise ConfigError(f"{name!r} joined the env. List every member in its possible_agents.")
        return flags

    def _shown(self, obs: dict[Any, Any], acted: Array) -> dict[Any, Any]:
        wanted = zip(self.rows, self.present, acted, strict=True)
        return {name: obs[name] for name, stays, did in wanted if stays or (did and name in obs)}

    def _infos(self) -> dict[Any, dict[str, Any]]:
        return {name: self.info[name] for name in self.rows if isinstance(self.info.get(name), dict)}

    def _numbers(self) -> dict[str, float]:
        """The members' mean of each."""
        numbers = defaultdict(list)
        for info in self._infos().values():
            for key, value in numbers_in(info).items():
                numbers[key].append(value)
        return {key: fmean(values) for key, values in numbers.items()}
