"""Random actions that are held for a while (after Dabney et al., 2021)."""

import math

import numpy as np

from rltrain.base.spec import Array, Metrics, Progress, Spec, linear
from rltrain.buffers import Buffer
from rltrain.config.fields import Count, Fraction, Resumable, Size
from rltrain.config.schema import NoiseConfig
from rltrain.networks.policy import Policy, random_actions
from rltrain.noise.base import Extras, Noise


class BurstsConfig(NoiseConfig):
    epsilon_start: Resumable[Fraction]
    epsilon_end: Resumable[Fraction]
    epsilon_steps: Resumable[Count]
    after: Resumable[Count]
    fade_steps: Resumable[Count]
    longest: Resumable[Size]
    near_policy: Resumable[bool]
    ends_returns: Resumable[bool]


class Bursts(Noise):
    """Draws from the policy's distribution, with the share epsilon of its choices random.

    Bursts reach far states, which finds a rare reward. Where rewards guide, they only lead into poor habits.
    """

    config: BurstsConfig
    config_class = BurstsConfig
    saved = (*Noise.saved, "epsilon", "share", "greedy", "held", "left")

    def __init__(self, spec: Spec, config: BurstsConfig, policy: Policy, rng: np.random.Generator) -> None:
        super().__init__(spec, config, policy, rng)
        self.epsilon = config.epsilon_start
        self.share = 0.0  # of steps in bursts
        self.greedy = False
        self.marks_random = spec.discrete and config.ends_returns
        self.held = random_actions(spec, spec.streams, None, rng)
        self.left = np.zeros(spec.streams, np.int64)  # steps of each stream's burst

    def act(self, policy: Policy, obs: Array, mask: Array | None) -> tuple[Array, Extras]:
        action = policy.act(obs, mask) if self.greedy else policy.sample(obs, mask, self.rng)
        is_random = np.zeros(len(obs), bool)
        if self.spec.choices:
            chosen = self.indices(action)
            # Many random parts at once would keep it away from the states that the policy meets.
            epsilon = self.epsilon / chosen.shape[1] if self.config.near_policy else self.epsilon
            if (slips := self.rng.random(chosen.shape) < epsilon).any():
                chosen[slips] = self.indices(random_actions(self.spec, len(obs), mask, self.rng))[slips]
                is_random |= slips.any(axis=1)
        if self.share:
            is_random |= self._burst(action, mask)
        return action, {"is_random": is_random} if self.marks_random else {}

    def _burst(self, action: Array, mask: Array | None) -> Array:
        """Puts the held actions in the rows that it returns true for."""
        if mask is not None:
            places = self.indices(self.held).astype(int) + np.cumsum([0, *self.spec.choices[:-1]])
            self.left[~np.take_along_axis(mask, places, axis=1).all(axis=1)] = 0
        longest, share = self.config.longest, self.share
        mean_length = math.log(longest + 0.5) + np.euler_gamma
        chance = share / (share + mean_length * (1 - share))
        begins = (self.left == 0) & (self.rng.random(len(action)) < chance)
        if begins.any():
            self.held[begins] = random_actions(self.spec, len(action), mask, self.rng)[begins]
            # Each doubling of the length gets as many steps, since nothing tells the env's time scale.
            self.left[begins] = 1 / np.maximum(self.rng.random(begins.sum()), 1 / (longest + 0.5))
        if (bursting := self.left > 0).any():
            action[bursting] = self.held[bursting]
            self.left -= bursting
        return bursting

    def indices(self, action: Array) -> Array:
        """A view of the discrete parts: [rows, parts]."""
        return action.reshape(len(action), -1)[:, self.spec.continuous_size :]

    def on_reset(self, rows: Array) -> None:
        self.left[rows] = 0

    def on_cycle(self, policy: Policy, buffer: Buffer, progress: Progress) -> None:
        config = self.config
        self.epsilon = linear(
            config.epsilon_start, config.epsilon_end, progress.env_steps, config.epsilon_steps
        )
        # Drawn choices wander where the critic is indifferent; greedy ones finish what needs exact steps.
        # Many parts go on drawing, since their shared luck takes many tries of each near-best choice.
        keeps_drawing = config.near_policy and bool(self.spec.parts)
        self.greedy = self.spec.discrete and not keeps_drawing and progress.env_steps >= config.epsilon_steps
        if progress.paid_at is None:
            self.share = float(progress.env_steps >= config.after)
        elif self.share:
            # What took long to find takes long to find again.
            duration = max(config.fade_steps, progress.paid_at)
            self.share = linear(1.0, 0.0, progress.env_steps - progress.paid_at, duration)

    def metrics(self) -> Metrics:
        return {"bursts": self.share} | ({"epsilon": self.epsilon} if self.spec.choices else {})
