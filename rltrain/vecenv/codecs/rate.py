"""`env.action_rate`: an agent's [-1, 1] spans only the actions that lie within reach of the last one."""

from typing import Any

import numpy as np

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array
from rltrain.vecenv.codecs.actions import ActionCodec, ScaledActions

ROUNDING = 5e-7  # of the largest bound: kept in reserve, so that float32 cannot carry a change over the limit


class RateLimit:
    """A frame ends with `last`: the last action's continuous part, in [-1, 1], and a 1. At first it is zeros.

    No part of an agent's range is clipped away, so every change of its output has an effect to learn from.
    """

    def __init__(self, actions: ActionCodec, rate: float | list[float]) -> None:
        scaled = getattr(actions, "scaled", actions)
        if not isinstance(scaled, ScaledActions):
            raise ConfigError(f"env.action_rate needs continuous actions, and these are {actions.space}.")
        if isinstance(rate, list) and len(rate) != scaled.size:
            raise ConfigError(
                f"env.action_rate has {len(rate)} numbers for {scaled.size} continuous dimensions. "
                "Give one number, or one for each."
            )
        rates, reach = np.broadcast_to(rate, scaled.size), scaled.reach.astype(float)
        is_free = rates >= 2 * reach
        reserve = ROUNDING * (np.maximum(np.abs(scaled.low), np.abs(scaled.high)) + reach)
        for dimension in np.flatnonzero(~is_free & (scaled.whole | (rates < 10 * reserve))):
            reason = "it takes whole numbers" if scaled.whole[dimension] else "float32 is too coarse for that"
            raise ConfigError(
                f"env.action_rate cannot hold dimension {dimension} to {rates[dimension]:g}, since {reason}. "
                f"A rate of {2 * reach[dimension]:g} leaves it free."
            )
        self.size, self.width = scaled.size, scaled.size + 1
        # In the units of [-1, 1], where 2 reaches everything.
        self.step = np.divide(rates - reserve, reach, np.full(self.size, 2.0), where=~is_free).astype(
            "float32"
        )
        self.slack = np.divide(2 * reserve, reach, np.zeros(self.size), where=~is_free)

    def start(self, rows: int) -> Array:
        return np.zeros((rows, self.width), np.float32)

    def after(self, taken: Array) -> Array:
        """The `last` that follows these actions."""
        return np.column_stack([taken[:, : self.size], np.ones(len(taken), np.float32)])

    def window(self, last: Any, step: Any) -> tuple[Any, Any]:
        """The lowest and highest next action. An export gives tensors."""
        action, reach = last[:, : self.size], step + 2 * (1 - last[:, self.size :])
        return (action - reach).clip(-1, 1), (action + reach).clip(-1, 1)

    def taken(self, chosen: Array, last: Array) -> Array:
        """From an agent's rows to those that `Codec.decode` takes."""
        (low, high), rows = self.window(last, self.step), chosen.astype(np.float32)
        rows[:, : self.size] = low + (high - low) * (rows[:, : self.size].clip(-1, 1) + 1) / 2
        return rows

    def chosen(self, taken: Array, last: Array) -> Array:
        """The reverse. An action beyond reach gives the nearest one."""
        (low, high), rows = self.window(last, self.step), taken.copy()
        rows[:, : self.size] = (2 * (rows[:, : self.size] - low) / (high - low) - 1).clip(-1, 1)
        return rows

    def history(self, taken: Array) -> Array:
        """`last` before and after each of an episode's actions. `ValueError` if they break the limit."""
        changes = np.abs(np.diff(taken[:, : self.size], axis=0))
        for step, dimension in np.argwhere(changes > self.step + self.slack)[:1]:
            raise ValueError(
                f"dimension {dimension} of action {step + 1} changes by more than env.action_rate"
            )
        return np.concatenate([self.start(1), self.after(taken)])


def with_last(frames: Array, last: Array) -> Array:
    return np.concatenate([frames.reshape(len(frames), -1), last], axis=1, dtype=np.float32)
