"""What agent=auto measures of an env, and the units, horizon and temperature that follow from it."""

import dataclasses
import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.agents.auto.autocorrelation import Autocorrelation
from rltrain.agents.auto.config import AutoConfig
from rltrain.agents.auto.deadline import Deadline
from rltrain.agents.auto.ramp import HorizonRamp
from rltrain.agents.auto.tail import BLURRING, Tail, TypicalReward
from rltrain.agents.base import Agent
from rltrain.agents.returns import RewardOffset
from rltrain.base.spec import Metrics, Progress, Spec, Step
from rltrain.base.state import State
from rltrain.buffers import Buffer
from rltrain.buffers.demonstrations import hindsight_of
from rltrain.networks.categorical import LARGEST_VALUE
from rltrain.networks.features import START_STEPS, FeatureMoments
from rltrain.networks.normalizer import Moments, make_moments

TAIL_COOLING = 30  # with a tail, the temperature's ceiling is this much lower


class Calibrated(Agent):
    """All that happens between updates. `Auto` adds the networks and the update."""

    config: AutoConfig
    value_range = LARGEST_VALUE / 2  # leaves room for returns that it has not met yet

    def __init__(self, spec: Spec, config: AutoConfig, rng: np.random.Generator) -> None:
        super().__init__(spec, config, rng)
        if config.robust_features and not spec.image_shape:
            self.moments = make_moments(spec, partial(FeatureMoments, streams=spec.streams))
        has_clock = config.critic_clock and config.network is None  # a user's expects no further input
        self.deadline = Deadline(spec.members) if has_clock else None
        # One for the continuous actions, and one for the choices.
        self.log_temperature = nn.ParameterList([torch.full((2,), math.log(config.temperature))])
        self.terminates = torch.zeros(())  # 1 once an episode has, other than at a deadline
        self.early_rewards, self.reward_offset = Moments(()), RewardOffset()
        self.episode_length, self.relabelled = math.inf, False
        self.discount_power = torch.ones(())  # takes replay's discounts to `current_gamma`
        self.autocorrelation = Autocorrelation(spec)
        self.ramp = HorizonRamp(config.horizon_doubling) if config.horizon_doubling else None
        self.tail: Tail | None = None
        self.typical = TypicalReward(spec.streams) if config.tail_hidden is not None else None
        self._has_penalties = False  # `has_penalties` for the update, which cannot branch on a tensor

    def adopt(self, weights: State) -> None:
        super().adopt({"tail": self.tail.state_dict()} | weights if self.tail else weights)
        if self.ramp:
            self.ramp.is_trained = True
        if self.typical:
            self.typical.least_return = self.reward_unit * self.value_range

    def before_store(self, buffer: Buffer, step: Step) -> Step:
        transitions = step.transitions()
        self.note_endings(transitions)
        self.moments.add_with_ages(transitions.obs, transitions.ages)
        if self.typical:
            self.typical.add(transitions.reward, transitions.ages < START_STEPS)
            self.set_n_step(buffer)
        if self.ends_by_the_clock:
            # A random choice ends nothing here, and one-step returns on mostly random steps inflate values.
            return step.without_random_marks()
        return step

    def set_n_step(self, buffer: Buffer) -> None:
        """With several steps, the action before a rare penalty would share the blame."""
        assert self.typical
        has_met_one = self.typical.lowest - self.reward_offset.offset.item() < -self.ordinary_return(BLURRING)
        buffer.set_n_step(1 if has_met_one else self.config.n_step or 1)

    def note_endings(self, step: Step) -> None:
        if self.ramp:
            self.ramp.add(step)
        if self.deadline:
            self.deadline.add(step)
            self.terminates.fill_(self.deadline.ends_early)
        elif step.terminated.any():
            self.terminates.fill_(1)
        if self.terminates:
            self.reward_offset.offset.zero_()

    def on_store(self, buffer: Buffer, step: Step) -> None:
        super().on_store(buffer, step)
        if self.typical and (hindsight := hindsight_of(buffer)) is not None:
            self.typical.least_return = max(self.typical.least_return, hindsight.largest_return)

    def observe_rewards(self, step: Step) -> None:
        transitions = step.transitions()
        if not self.updates and len(transitions.reward):
            self.early_rewards.add(transitions.reward.astype(float))
        step = dataclasses.replace(step, reward=step.reward - self.reward_offset.offset.item())
        super().observe_rewards(step)
        if self.typical:
            self.typical.add_returns(self.typical.sums, step, self.full_gamma, self.typical_size)
        self.autocorrelation.add(transitions)

    def observe_demonstration(self, buffer: Buffer, episode: Step) -> None:
        super().observe_demonstration(buffer, episode)
        self.note_endings(episode)
        if self.typical:
            self.typical.widen(episode.reward)
            self.typical.add_returns(np.zeros(1), episode, self.full_gamma, self.typical_size)

    def learn(self, buffer: Buffer, train_steps: int) -> Metrics:
        # The first endings at a deadline pass for early ones.
        if not self.updates or (self.deadline_steps and not (self.terminates or self.reward_offset.offset)):
            self.fit_offset()
        self.reward_offset.look_ahead(self.current_gamma, self.deadline_steps)
        return super().learn(buffer, train_steps)

    def fit_offset(self) -> None:
        if not self.reward_scale or self.relabelled:
            return
        self.reward_offset.fit(self.early_rewards, not self.terminates and self.config.gamma < 1)
        if self.reward_offset.offset:  # the sums so far were mostly the offset
            self.reward_sums[:] = 0
            self.reward_scale.largest.fill_(float(self.early_rewards.deviation))
            if self.typical:
                self.typical.sums[:], self.typical.met = 0, 0.0

    def fit_reward_unit(self) -> None:
        """Returns beyond the ordinary ones are left to the tail, and do not set the unit."""
        super().fit_reward_unit()
        if self.tail and self.reward_scale:
            largest = self.reward_scale.largest.item()
            self._has_penalties = self.ordinary_return(BLURRING) < largest < math.inf
            if self._has_penalties:
                ordinary = self.ordinary_return()
                self.tail.worst.fill_(LARGEST_VALUE * (largest / ordinary - 1))
                self.reward_scale.unit.fill_(ordinary / self.value_range)
            else:
                self.tail.worst.zero_()

    @property
    def typical_size(self) -> float:
        assert self.typical
        return self.typical.size(self.reward_offset.offset.item(), bool(self.moments.runs_away().any()))

    def ordinary_return(self, margin: float = 1) -> float:
        assert self.typical
        horizon = 1 / (1 - self.full_gamma) if self.full_gamma < 1 else math.inf
        return self.typical.largest_return(
            self.typical_size, min(horizon, self.deadline_steps or horizon), margin
        )

    @property
    def has_penalties(self) -> bool:
        return bool(self.tail and self.tail.worst)

    @property
    def ends_by_the_clock(self) -> bool:
        return self.episode_length < math.inf and not self.terminates

    @property
    def deadline_steps(self) -> int | None:
        return self.deadline.longest if self.deadline and self.deadline.pace else None

    @property
    def base_value(self) -> Tensor:
        """What the critics leave out of every value, in their unit."""
        return self.scaled(self.reward_offset.worth)

    @property
    def full_gamma(self) -> float:
        """As far ahead as episodes last where only the clock ends them, and else within the time limit."""
        gamma, longest = self.config.gamma, self.config.longest_horizon
        if longest is None or not 0 < gamma < 1:
            return gamma
        if self.ends_by_the_clock:
            lasting = 1 - 1 / max(2, min(self.episode_length, longest))
            # A deadline bounds the return by itself.
            gamma = max(gamma, lasting) if self.deadline_steps else lasting
        elif self.deadline:
            gamma = min(gamma, 1 - 1 / max(2, self.deadline.time_limit))
        return min(gamma, 1 - 1 / max(2, self.config.fast_horizon)) if self.autocorrelation.is_fast else gamma

    @property
    def current_gamma(self) -> float:
        gamma = self.full_gamma
        if self.ramp is None or self.config.longest_horizon is None or not 0 < self.config.gamma < 1:
            return gamma
        if (self.terminates and self.ramp.has_failed) or self.has_penalties:
            return min(gamma, self.ramp.gamma(self.updates))
        return gamma

    def on_cycle(self, buffer: Buffer, progress: Progress) -> None:
        super().on_cycle(buffer, progress)
        if progress.episodes:  # the ratio is lowest just as episodes end
            self.episode_length = min(self.episode_length, progress.env_steps / progress.episodes)
        self.relabelled = hindsight_of(buffer) is not None
        if self.tail:
            self.tail.evidence.fill_(max(1, len(buffer)))
            self.set_n_step(buffer)
        gamma, stored = self.current_gamma, self.config.gamma
        self.discount_power.fill_(1 if gamma == stored else math.log(gamma, stored))
        self.bound_temperature(steady_reward=self.value_range * (1 - gamma))

    def epoch_metrics(self) -> Metrics:
        metrics: Metrics = {"train/gamma": self.current_gamma}
        if self.deadline_steps:
            metrics["train/deadline"] = self.deadline_steps
        if self.has_penalties:
            metrics["train/ordinary_return"] = self.reward_unit * self.value_range
        return metrics

    def bound_temperature(self, steady_reward: float) -> None:
        """`steady_reward` is the one that, paid at every step, gives the largest return."""
        log_temperature = self.log_temperature[0].detach()[0]
        most = (self.config.most_temperature or 0) * steady_reward
        if most and self.has_penalties:
            # Or ordinary states would make up for the entropy that dangerous ones lack.
            log_temperature.clamp_(max=math.log(most / TAIL_COOLING))
        elif most and self.terminates:
            # What exploring costs must not make an early end seem better than going on.
            log_temperature.clamp_(max=math.log(most))
        if self.relabelled and (least := self.config.goal_temperature * steady_reward):
            # Most actions bring no goal nearer, so a colder actor would only chase the critics' noise.
            log_temperature.clamp_(min=math.log(least))
