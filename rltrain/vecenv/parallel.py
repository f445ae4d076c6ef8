"""A PettingZoo `ParallelEnv` as a team whose members come and go."""

from collections import defaultdict
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify
from rltrain.base.spec import Array
from rltrain.base.state import State
from rltrain.vecenv.infos import numbers_in
from rltrain.vecenv.wrappers import Adapter, StepResult, layers_of, takes

TURN_BASED = (
    "{} is a turn-based (AEC) PettingZoo env. If its members can act at once, give its parallel_env, "
    "or wrap it in pettingzoo.utils.aec_to_parallel. For a game of turns, write a Gymnasium env for one "
    "player, in whose step the others move."
)
ZERO_SUM = (
    "The members' rewards cancel out, so the score, which is their mean, cannot tell a better policy from a "
    "worse one. Train with eval.episodes=0 and a train.total_steps, so that the best checkpoint is the last."
)
ZERO_SUM_STEPS = 20  # that pay something, before it is taken for the rule


class Roster(NamedTuple):
    """A flag for each member. `Parallel` gives it as info["roster"]."""

    terminated: Array
    truncated: Array
    present: Array  # for the next step


class Parallel(Adapter):
    """Observations and actions are dicts by member. Its rewards add up to the members' mean return."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if not getattr(env, "possible_agents", None):
            self._reset(0)
        self.names = list(getattr(env, "possible_agents", None) or env.agents)
        self.rows = {name: row for row, name in enumerate(self.names)}
        self.observation_space = spaces.Dict([(name, env.observation_space(name)) for name in self.names])
        self.action_space = spaces.Dict([(name, env.action_space(name)) for name in self.names])
        self.present, self.seen = np.zeros((2, len(self.names)), bool)
        self.total = 0.0  # of all members' rewards
        self.cancelled: int | None = 0  # steps whose rewards did; None after one whose didn't

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result = self._reset(seed)
        obs, infos = result if isinstance(result, tuple) else (result, {})
        self.present = self._flags(dict.fromkeys(self.env.agents, True))
        self.seen, self.total = self.present, 0.0
        nobody = np.zeros_like(self.present)
        return self._shown(obs, self.present), self._info(infos, Roster(nobody, nobody, self.present))

    def step(self, actions: dict[Any, Any]) -> StepResult:
        obs, rewards, terminations, truncations, infos = self.env.step(
            {name: actions[name] for name in self.env.agents}
        )
        acted, terminated, truncated = self.present, self._flags(terminations), self._flags(truncations)
        self.present = self._flags(dict.fromkeys(self.env.agents, True)) & ~(terminated | truncated)
        # A member that left without a word, or without a last observation, has nothing to bootstrap from.
        truncated &= acted & self._flags(dict.fromkeys(obs, True))
        terminated = acted & (terminated | ~(self.present | truncated))
        shares = np.array([np.asarray(rewards.get(name, 0.0), float).item() for name in self.names])
        if self.cancelled is not None and shares.any():
            self.cancelled = self.cancelled + 1 if abs(shares.sum()) <= 1e-6 * abs(shares).max() else None
            if self.cancelled == ZERO_SUM_STEPS:
                notify(ZERO_SUM)

        before = self.total / self.seen.sum()
        self.seen, self.total = self.seen | self.present, self.total + float(shares.sum())
        info = self._info(infos, Roster(terminated, truncated, self.present)) | {"reward": shares}
        is_over, is_cut = not self.present.any(), bool(truncated.any())
        reward = float(self.total / self.seen.sum() - before)
        return self._shown(obs, acted), reward, is_over and not is_cut, is_over and is_cut, info

    def state_dict(self) -> State:
        return {"present": self.present, "seen": self.seen, "total": self.total}

    def load_state_dict(self, state: State) -> None:
        self.present, self.seen, self.total = state["present"], state["seen"], state["total"]

    def _reset(self, seed: int | None) -> Any:
        return self.env.reset(seed=seed) if takes(self.env.reset, "seed") else self.env.reset()

    def _flags(self, by_name: dict[Any, Any]) -> Array:
        flags = np.zeros(len(self.names), bool)
        for name in filter(by_name.get, by_name):
            if name in self.rows:
                flags[self.rows[name]] = True
            elif name in self.env.agents:
                raise ConfigError(f"{name!r} joined the env. List every member in its possible_agents.")
        return flags

    def _shown(self, obs: dict[Any, Any], acted: Array) -> dict[Any, Any]:
        wanted = zip(self.names, self.present, acted, strict=True)
        return {name: obs[name] for name, stays, did in wanted if stays or (did and name in obs)}

    def _info(self, infos: dict[Any, Any], roster: Roster) -> dict[str, Any]:
        """The members' mean of each number, and their masks."""
        own = {name: infos[name] for name in self.names if isinstance(infos.get(name), dict)}
        numbers = defaultdict(list)
        for info in own.values():
            for key, value in numbers_in(info).items():
                numbers[key].append(value)
        masks = {name: info["action_mask"] for name, info in own.items() if "action_mask" in info}
        means = {key: fmean(values) for key, values in numbers.items()}
        return means | {"roster": roster, "action_mask": masks or None}


def is_pettingzoo(env: Any) -> bool:
    return callable(getattr(env, "action_space", None)) and callable(getattr(env, "observation_space", None))


def is_parallel(env: Any) -> bool:
    return any(isinstance(layer, Parallel) for layer in layers_of(env))
