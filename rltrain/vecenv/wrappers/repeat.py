"""`env.action_repeat`."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.base.spec import Array
from rltrain.config.constraints import Constraint
from rltrain.vecenv.costs import combined, costs_of
from rltrain.vecenv.wrappers.layers import Stateless


class ActionRepeat(gym.Wrapper, Stateless):
    """Takes each action several times, and sums the rewards. Constraints hold at each of those steps.

    It stops early unless `allows(obs, info, action)`, since a mask may forbid the action by then.
    """

    costs: Array  # of the latest action, if there are constraints

    def __init__(
        self,
        env: gym.Env,
        repeats: int,
        allows: Callable[[Any, Any, Any], bool],
        constraints: dict[str, Constraint],
    ) -> None:
        super().__init__(env)
        self._repeats, self._allows, self._constraints = repeats, allows, constraints

    def step(self, action: Any) -> Any:
        total: Any = 0.0
        shares: Any = 0.0
        costs = None
        for left in reversed(range(self._repeats)):
            # A copy each time, since an env may scale its action in place.
            own = action.copy() if isinstance(action, np.ndarray) else copy.deepcopy(action)
            obs, reward, terminated, truncated, info = self.env.step(own)
            total = total + reward
            if self._constraints:
                self.costs = costs = combined(self._constraints, costs, costs_of(self._constraints, info))
            if isinstance(info.get("reward"), np.ndarray):  # a team's, by member
                shares = shares + info["reward"]
                info = info | {"reward": shares}
            if terminated or truncated or (left and not self._allows(obs, info, action)):
                break
        return obs, total, terminated, truncated, info
