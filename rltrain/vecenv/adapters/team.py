"""A Gymnasium env whose spaces have a row for each member of a team: `env.team=true`."""

from typing import Any

import numpy as np

from rltrain.base.spec import Array
from rltrain.config.env import EnvConfig
from rltrain.vecenv.adapters.plain import PlainAdapter
from rltrain.vecenv.contract import Outcome, View


class TeamAdapter(PlainAdapter):
    """`info` may hold each member's own `reward`, and whether it is `active`. They all end together."""

    priority = 1

    @classmethod
    def accepts(cls, env: Any, config: EnvConfig) -> bool:
        return config.team and super().accepts(env, config)

    def view(self, is_last: bool = False) -> View:
        active = np.array(self.info["active"], bool) if "active" in self.info else None
        frames, mask, _, _ = super().view(is_last)
        return View(frames, mask, active)

    def step(self, actions: Array) -> Outcome:
        view, _, terminated, truncated, score, info, ending, _ = super().step(actions)
        shares = np.empty(self.codec.members)
        shares[:] = self.info.get("reward", score)
        return Outcome(view, shares, terminated, truncated, score, info, ending)
