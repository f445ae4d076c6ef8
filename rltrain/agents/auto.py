"""One configuration for any task: soft actor-critic with categorical critics, in units that it measures."""

import dataclasses
import math
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rltrain.agents import deadline
from rltrain.agents.autocorrelation import Autocorrelation
from rltrain.agents.base import Agent
from rltrain.agents.returns import RewardOffset
from rltrain.agents.tail import ORDINARY, Tail, TypicalReward
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array, Batch, Metrics, Progress, Spec, Step
from rltrain.base.state import State
from rltrain.buffers import Buffer
from rltrain.buffers.demonstrations import hindsight_of
from rltrain.config.abilities import ABILITIES
from rltrain.config.fields import (
    Amount,
    Fraction,
    Number,
    Positive,
    Resumable,
    Shaping,
    Size,
    at_most,
    must_be,
)
from rltrain.config.schema import Config, Widths
from rltrain.networks import make_network
from rltrain.networks.adam import Adam
from rltrain.networks.categorical import LARGEST_VALUE, CategoricalCritic, Situation, Support
from rltrain.networks.distributions import Actions, ActorOutput
from rltrain.networks.features import START_STEPS, FeatureMoments
from rltrain.networks.flat import flatten, frozen_copy, soft_update
from rltrain.networks.memory import MemoryConfig, make_memory
from rltrain.networks.normalizer import Moments
from rltrain.networks.policy import Policy

FIRST_HORIZON = 4  # steps
TAIL_LR = 3e-3
TAIL_SCALE = 3.0  # a cost from the tail above it pulls the actor no harder
BY_ACTION_KIND = {  # each key's usual value, and that for many-part actions
    "n_step": (2, 1),
    "critic_lr": (1e-3, 5e-4),
    "weight_decay": (0.03, 0.4),
    "choice_entropy": (0.2, 0.35),
    "centre_on_best": (False, True),
    "choice_smoothing": (0, 0.25),
}


class AutoConfig(MemoryConfig):
    needs_masks: ClassVar[bool] = True

    scale_rewards: Literal[True]  # the atoms need it
    critics: Shaping[Annotated[Size, at_most(1000)]]
    atoms: Shaping[Annotated[int, Field(ge=2, le=10_000), must_be("a whole number from 2 to 10,000")]]
    curvature: Shaping[Annotated[Positive, at_most(20)]]
    actor_lr: Resumable[Amount]
    critic_lr: Resumable[Amount | None]
    temperature_lr: Resumable[Amount]
    weight_decay: Resumable[Fraction | None]
    temperature: Positive
    goal_temperature: Resumable[Amount]
    most_temperature: Resumable[Positive | None]
    target_entropy: Resumable[Number]
    choice_entropy: Resumable[Fraction | None]
    longest_horizon: Size | None
    fast_horizon: Size
    horizon_doubling: Size | None
    robust_features: Shaping[bool]
    critic_clock: Shaping[bool]
    tail_hidden: Shaping[Widths | None]
    pessimism: Resumable[Fraction]
    tau: Resumable[Fraction]
    actor_every: Resumable[Size]
    centre_on_best: bool | None
    choice_smoothing: Fraction | None

    @property
    def needs_ages(self) -> bool:
        return self.critic_clock

    def defaults_for(self, spec: Spec) -> dict[str, Any]:
        """Each of many parts changes little beside the luck that they share, so noise must be kept down."""
        column = int(spec.action_kind == "many-part")
        return {key: values[column] for key, values in BY_ACTION_KIND.items()}


class Auto(Agent):
    actions, features = ABILITIES["auto"]
    config: AutoConfig
    config_class = AutoConfig
    value_range = LARGEST_VALUE / 2  # leaves room for returns that it has not met yet

    def __init__(self, spec: Spec, config: AutoConfig, rng: np.random.Generator) -> None:
        super().__init__(spec, config := config.for_spec(spec), rng)
        if config.robust_features and not spec.image_shape:
            self.moments = FeatureMoments(spec.obs_shape)
        self.space = Actions(spec)
        self.support = Support(config.atoms, config.curvature)
        self.memory, seen = make_memory(spec, config)
        self.actor = make_network(seen, config, self.space.outputs)
        # For choices one will do: the actor picks and the critic values, as in double Q-learning.
        critics = config.critics if self.space.continuous else 1
        has_clock = config.critic_clock and config.network is None  # a user's expects no further input
        self.deadline = deadline.Deadline() if has_clock else None
        self._time_columns = deadline.COLUMNS if self.deadline else 0
        inputs = self.space.continuous + self._time_columns
        self.critics = nn.ModuleList(
            CategoricalCritic(seen, config, inputs, self.support, config.choice_smoothing)
            for _ in range(critics)
        )
        self.target_critics = frozen_copy(self.critics)
        # One for the continuous actions, and one for the choices.
        self.log_temperature = nn.ParameterList([torch.full((2,), math.log(config.temperature))])
        # The critics' loss trains the memory, and the actor only reads it. It belongs to the policy too.
        valuing = nn.ModuleList([self.memory, self.critics]) if self.memory else self.critics
        flatten(nn.ModuleList([self.actor, valuing]))
        decay = config.weight_decay or 0
        self.actor_optimizer = Adam(self.actor, config.actor_lr, config.max_grad_norm, decay)
        self.critic_optimizer = Adam(valuing, config.critic_lr or 0, config.max_grad_norm, decay)
        self.temperature_optimizer = Adam(self.log_temperature, config.temperature_lr)
        self.terminates = torch.zeros(())  # 1 once an episode has, other than at a deadline
        self.early_rewards, self.reward_offset = Moments(()), RewardOffset()
        self.episode_length, self.relabelled = math.inf, False
        self.discount_power = torch.ones(())  # takes replay's discounts to `current_gamma`
        self.autocorrelation = Autocorrelation(spec)
        self.tail, self._has_penalties = None, False
        if config.tail_hidden is not None:
            self.tail, self.typical = Tail(seen, config, config.tail_hidden, inputs), TypicalReward()
            self.tail_optimizer = Adam(self.tail.network, TAIL_LR)

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        super().check(spec, config)
        if getattr(config.agent, "centre_on_best", None) and not spec.discrete:
            raise ConfigError("agent.centre_on_best=true needs actions that have no continuous part.")

    def policy(self) -> Policy:
        policy = self.space.policy(self.normalizer, self.actor)
        policy.memory = self.memory
        return policy

    def adopt(self, weights: State) -> None:
        super().adopt({"tail": self.tail.state_dict()} | weights if self.tail else weights)

    def before_store(self, buffer: Buffer, step: Step) -> None:
        transitions = step.transitions()
        self.note_endings(transitions)
        is_start = transitions.ages < START_STEPS
        if isinstance(self.moments, FeatureMoments) and is_start.any():
            self.moments.starts.add(transitions.obs[is_start])
        if self.tail:
            self.typical.add(transitions.reward, is_start)
            self.set_n_step(buffer)

    def set_n_step(self, buffer: Buffer) -> None:
        """With several steps, the action before a rare penalty would share the blame."""
        has_met_one = self.typical.lowest - self.reward_offset.offset.item() < -self.ordinary_return
        buffer.set_n_step(1 if has_met_one else self.config.n_step or 1)

    def note_endings(self, step: Step) -> None:
        if step.terminated.any():
            self.terminates.fill_(1)
            self.reward_offset.offset.zero_()
        if self.deadline:
            self.deadline.add(step)
            self.terminates.fill_(self.deadline.ends_early)

    def observe_rewards(self, step: Step) -> None:
        transitions = step.transitions()
        if not self.updates and len(transitions.reward):
            self.early_rewards.add(transitions.reward.astype(float))
        super().observe_rewards(
            dataclasses.replace(step, reward=step.reward - self.reward_offset.offset.item())
        )
        self.autocorrelation.add(transitions)

    def observe_demonstration(self, buffer: Buffer, episode: Step) -> None:
        super().observe_demonstration(buffer, episode)
        self.note_endings(episode)

    def learn(self, buffer: Buffer, train_steps: int) -> Metrics:
        if not self.updates and self.reward_scale and not self.relabelled:
            never_ends = not (self.terminates or self.has_deadline)
            self.reward_offset.fit(self.early_rewards, never_ends and self.config.gamma < 1)
            if self.reward_offset.offset:  # the sums so far were mostly the offset
                self.reward_sums[:] = 0
                self.reward_scale.largest.fill_(float(self.early_rewards.deviation))
        self.reward_offset.worth.copy_(self.reward_offset.offset / ((1 - self.current_gamma) or 1))
        return super().learn(buffer, train_steps)

    def fit_reward_unit(self) -> None:
        """Returns beyond the ordinary ones are left to the tail, and do not set the unit."""
        super().fit_reward_unit()
        if self.tail and self.reward_scale:
            largest, ordinary = self.reward_scale.largest.item(), self.ordinary_return
            self._has_penalties = ordinary < largest < math.inf
            self.tail.worst.fill_(LARGEST_VALUE * (largest / ordinary - 1) if self._has_penalties else 0)
            if self._has_penalties:
                self.reward_scale.unit.fill_(ordinary / self.value_range)

    @property
    def ordinary_return(self) -> float:
        horizon = 1 / (1 - self.full_gamma) if self.full_gamma < 1 else math.inf
        if self.deadline and self.has_deadline:
            horizon = min(horizon, self.deadline.longest)
        return self.typical.largest_return(horizon, self.reward_offset.offset.item())

    @property
    def has_deadline(self) -> bool:
        return bool(self.deadline and self.deadline.pace)

    @property
    def base_value(self) -> Tensor:
        """What the critics leave out of every value, in their unit."""
        return self.scaled(self.reward_offset.worth)

    @property
    def full_gamma(self) -> float:
        """Where only the clock ends episodes, it looks as far ahead as they last."""
        gamma, longest = self.config.gamma, self.config.longest_horizon
        if longest is None or not 0 < gamma < 1:
            return gamma
        if self.episode_length < math.inf and not self.terminates:
            lasting = 1 - 1 / max(2, min(self.episode_length, longest))
            gamma = max(gamma, lasting) if self.has_deadline else lasting  # which bounds the return by itself
        return min(gamma, 1 - 1 / max(2, self.config.fast_horizon)) if self.autocorrelation.is_fast else gamma

    @property
    def current_gamma(self) -> float:
        """It is low at first, or ending an episode would seem better than a long life of poor play."""
        gamma, doubling = self.full_gamma, self.config.horizon_doubling
        if doubling is None or self.config.longest_horizon is None or not 0 < self.config.gamma < 1:
            return gamma
        if self.terminates or (self.tail and self.tail.worst):
            return min(gamma, 1 - 0.5 ** (self.updates / doubling) / FIRST_HORIZON)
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
        log_temperature, steady_reward = self.log_temperature[0].detach()[0], self.value_range * (1 - gamma)
        most = (self.config.most_temperature or 0) * steady_reward
        if most and self.tail and self.tail.worst:
            # Or ordinary states would make up for the entropy that dangerous ones lack.
            log_temperature.clamp_(max=math.log(most / ORDINARY))
        elif most and self.terminates:
            # What exploring costs must not make an early end seem better than going on.
            log_temperature.clamp_(max=math.log(most))
        if self.relabelled and (least := self.config.goal_temperature * steady_reward):
            # Most actions bring no goal nearer, so a colder actor would only chase the critics' noise.
            log_temperature.clamp_(min=math.log(least))

    def draw_noise(self, *updates: int) -> Array:
        """For the next observations, then for the current ones."""
        shape = (*updates, 2, self.config.batch_size, max(self.space.continuous, 1))
        return self.rng.standard_normal(shape, np.float32)

    def update(self, batch: Batch[Tensor]) -> tuple[Metrics, Tensor]:
        assert batch.noise is not None
        state, next_state = self.situations(batch)
        with torch.no_grad():
            next_value = self.value_of(next_state, batch.noise[0], batch.next_mask)
            reward = batch.reward - self.scaled(self.reward_offset.within(batch.discount, self.config.gamma))
            target = reward + batch.discount**self.discount_power * next_value
        detached = state._replace(obs=state.obs.detach())  # only the critics train a memory
        if self.tail and self._has_penalties:
            loss = self.tail.loss(detached, *self.space.split(batch.action), target, batch.weight)
            self.tail_optimizer.minimize(loss)
            soft_update(self.tail.target, self.tail.network, self.config.tau)
            target = target.clamp(min=-LARGEST_VALUE)
        metrics, td_error = self.fit_critics(state, batch.action, target, batch.weight)
        if self.updates % self.config.actor_every == 0:
            metrics |= self.fit_actor(detached, batch.noise[1], batch.mask)
        soft_update(self.target_critics, self.critics, self.config.tau)
        return metrics, td_error

    def value_of(self, state: Situation, noise: Tensor, mask: Tensor | None) -> Tensor:
        """What the target networks expect of the actor from here."""
        action = self.space.sample(self.actor(state.obs), noise, mask)
        values = self.values(self.target_critics, state, action) + self.entropy_bonus(action)
        # Where an episode can end, overrating an action is fatal. Elsewhere caution only slows learning.
        value = values.mean(dim=0).lerp(values.amin(dim=0), self.config.pessimism * self.terminates)
        if self.space.choices:  # beyond the last atom only the unbounded advantages could follow
            value = value.clamp(-LARGEST_VALUE, LARGEST_VALUE)
        if self.tail and self._has_penalties:
            value = value - self.tail.cost(self.tail.target, state, action.continuous, action.chosen)
        return value

    def situations(self, batch: Batch[Tensor]) -> tuple[Situation, Situation]:
        obs, next_obs = self.seen(batch)
        if self.deadline is None or batch.age is None or batch.next_age is None:
            return self.untimed(obs), self.untimed(next_obs)
        return (
            Situation(obs, self.deadline.time_to_learn_from(batch.age)),
            Situation(next_obs, self.deadline.time(batch.next_age)),
        )

    def untimed(self, obs: Tensor) -> Situation:
        return Situation(obs, obs.new_zeros(len(obs), self._time_columns))

    def seen(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        """What the networks take for `obs` and for `next_obs`."""
        if not self.memory:
            return self.normalizer(batch.obs), self.normalizer(batch.next_obs)
        assert batch.states is not None and batch.places is not None and batch.last_action is not None
        features = self.memory.unroll(self.normalizer(batch.history), batch.states, self.config.memory_steps)
        with torch.no_grad():
            state = self.memory.state_after(features[batch.places[1]], batch.last_action)
            next_features = self.memory(self.normalizer(batch.next_obs), state)
        return features[batch.places[0]], next_features

    def values(self, critics: nn.ModuleList, state: Situation, action: ActorOutput) -> Tensor:
        """Each critic's value [critics, B] of the actor's action."""
        outputs, chosen = [critic(state, action.continuous) for critic in critics], action.chosen
        if self.config.centre_on_best:  # then there is one critic, and only targets call this
            chosen = chosen - self.space.best(outputs[0].advantages)
        return torch.stack([output.q(chosen) for output in outputs])

    def entropy_bonus(self, action: ActorOutput) -> Tensor:
        """For its continuous part."""
        return -self.log_temperature[0][0].detach().exp() * action.log_density

    def split(self, state: Situation, action: Tensor) -> tuple[Tensor, Tensor]:
        """Actions as the critics take them: the continuous part, and a weight for each choice."""
        continuous, chosen = self.space.split(action)
        if self.config.centre_on_best:
            # So the atoms hold the best action's value. The target picks it: the online critic's maximum
            # would add its jitter to every value.
            with torch.no_grad():
                chosen = chosen - self.space.best(self.target_critics[0](state, continuous).advantages)
        return continuous, chosen

    def fit_critics(
        self, state: Situation, action: Tensor, target: Tensor, weight: Tensor
    ) -> tuple[Metrics, Tensor]:
        continuous, chosen = self.split(state, action)
        outputs = [critic(state, continuous) for critic in self.critics]
        loss = torch.stack([output.loss(self.support, chosen, target, weight) for output in outputs]).sum()
        self.critic_optimizer.minimize(loss)
        q = torch.stack([output.q(chosen) for output in outputs]).detach().mean(dim=0)
        return {"loss/critic": loss.detach(), "train/q": q.mean() + self.base_value}, target - q

    def fit_actor(self, state: Situation, noise: Tensor, mask: Tensor | None) -> Metrics:
        config, space, log_temperature = self.config, self.space, self.log_temperature[0]
        action = space.sample(self.actor(state.obs), noise, mask)
        loss = surplus = torch.zeros((), device=noise.device)
        metrics: Metrics = {}
        if space.continuous:
            entropy = -action.log_density.detach().mean()
            value = self.values(self.critics, state, action).mean(dim=0)
            if self.tail and self._has_penalties:
                cost = self.tail.cost(self.tail.network, state, action.continuous, action.chosen)
                value = (value - cost) / (1 + cost.detach() / TAIL_SCALE)  # the best action stays the best
            loss = loss - (value + self.entropy_bonus(action)).mean()
            surplus = surplus + log_temperature[0] * (entropy - config.target_entropy * space.continuous)
            metrics |= {"train/entropy": entropy, "train/temperature": log_temperature[0].detach().exp()}
        if space.choices:
            # Imitating the critics' softmax keeps its gradient even where the actor is sure and wrong.
            with torch.no_grad():  # the targets' advantages jitter less
                each = [critic(state, action.continuous).advantages for critic in self.target_critics]
                advantages = torch.stack(each).mean(dim=0)
                if self.tail and self._has_penalties:
                    advantages = advantages - self.tail.cost_of_each(state, action.continuous, action.chosen)
                goal = space.log_softmax(advantages / log_temperature[1].exp(), mask)
            entropy = space.cross_entropy(goal, goal).mean()
            loss = loss + space.cross_entropy(goal, action.log_chances).mean()
            wanted = (config.choice_entropy or 0) * space.most_entropy(mask)
            surplus = surplus + log_temperature[1] * (entropy - wanted)
            metrics |= {"train/choice_entropy": entropy}
        self.actor_optimizer.minimize(loss)
        self.temperature_optimizer.minimize(surplus)
        return metrics | {"loss/actor": loss.detach()}

    def q_value(self, obs: Tensor, action: Tensor) -> Tensor:
        state = self.untimed(obs if self.memory else self.normalizer(obs))
        continuous, chosen = self.split(state, action)
        value = torch.stack([critic(state, continuous).q(chosen) for critic in self.critics]).mean(dim=0)
        if self.tail:
            value = value - self.tail.cost(self.tail.network, state, *self.space.split(action))
        return value + self.base_value
