"""Whole episodes in the env's own terms: recording them, and turning them into steps to learn from."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array, Step
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.spaces import choices, in_shape, pick
from rltrain.vecenv.contract import Outcome, View
from rltrain.vecenv.simulator import Simulator

ONE_AGENT = "Demonstrations and datasets are for an env with one agent, not a team or a PettingZoo env."


@dataclass
class Tape:
    """It has one observation, and one mask if any, more than it has actions."""

    seed: int | None = None
    observations: list[Any] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    infos: list[dict[str, float]] = field(default_factory=list)  # each step's numbers, if they are known
    terminated: bool = False


class TapedSimulator(Simulator):
    """Keeps its current episode."""

    def reset(self, seed: int, passes_seed: bool = True) -> View:
        if self.codec.team:
            raise ConfigError(ONE_AGENT)
        self.tape = Tape(seed)
        self._keep(super().reset(seed, passes_seed))
        return self.view

    def step(self, actions: Array, goes_on: bool = False) -> Outcome:
        taken = self.codec.taken(actions, self.view.obs)
        outcome = super().step(actions, goes_on)
        self._keep(outcome.view)
        self.tape.actions.append(self.codec.decode(taken))
        self.tape.rewards.append(outcome.score)
        self.tape.infos.append(outcome.info)
        self.tape.terminated = bool(outcome.terminated)
        return outcome

    def _keep(self, view: View) -> None:
        self.tape.observations.append(copy.deepcopy(self.adapter.own_obs()))
        if view.mask is not None:
            self.tape.masks.append(view.mask[0].copy())


def encode_action(codec: Codec, action: Any) -> Array:
    """A row. Numbers beyond their bounds are clipped; anything else that does not fit is a `ValueError`."""
    try:
        for path, leaf in codec.action_leaves:
            values = in_shape(np.asarray(pick(action, path), float), leaf.shape).ravel()
            if isinstance(leaf, spaces.Box):
                fits = ~np.isnan(values)
            else:
                counts, starts = choices(leaf)
                fits = (values % 1 == 0) & (starts <= values) & (values < starts + counts)
            if not fits.all():
                raise ValueError
    except (ValueError, TypeError, LookupError):
        raise ValueError(f"{action!r} is no action of {codec.action_space}") from None
    row, size = codec.encode_action(action), codec.spec().continuous_size
    if size:
        row[:, :size] = row[:, :size].clip(-1, 1)
    return row


def steps_of(tape: Tape, codec: Codec, keeps_infos: bool = False) -> Step:
    """As training would have collected them."""
    config, count, stack, stacks = codec.config, len(tape.actions), None, []
    seen, reward = len(tape.observations), np.array(tape.rewards, float)
    if seen != count + 1 or len(reward) != count:
        raise ValueError(f"it has {seen} observations and {len(reward)} rewards for {count} actions")
    taken = np.concatenate([encode_action(codec, action) for action in tape.actions])
    lasts = codec.limit.history(taken)[:, None] if codec.limit else [None] * (count + 1)
    for raw, last in zip(tape.observations, lasts, strict=True):
        stacks.append(stack := codec.encode(raw, stack, last))
    obs = np.concatenate(stacks)
    if not (np.isfinite(obs).all() and np.isfinite(reward).all()):
        raise ValueError("it holds NaN or infinity")
    is_last, extras = np.arange(count) == count - 1, {}
    terminated = is_last & tape.terminated
    if config.failure_reward is not None:
        terminated |= reward <= config.failure_reward
    if codec.shared.masked:
        known = [codec.masks.read(mask) for mask in tape.masks]
        masks: Any = np.concatenate(known) if known else np.ones((count + 1, codec.spec().mask_size), bool)
        masks = codec.only_present(masks, obs[: len(masks), -codec.shared.obs_size :])
        extras = {"mask": masks[:count], "next_mask": masks[np.minimum(np.arange(count) + 1, len(masks) - 1)]}
    extras["age"] = np.arange(count)
    if keeps_infos and tape.infos:
        extras["info"] = np.array(tape.infos, object)
    action = codec.chosen(taken, obs[:-1])
    return Step(
        *(np.zeros(count, np.int64), obs[:-1], action, config.to_learn_from(reward), obs[1:]),
        *(terminated, is_last & ~terminated, extras),
    )
