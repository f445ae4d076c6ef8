"""One configuration for any task: soft actor-critic with categorical critics, in units that it measures."""

import dataclasses
import math
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rltrain.agents.autocorrelation import Autocorrelation
from rltrain.agents.base import Agent
from rltrain.agents.returns import RewardOffset
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array, Batch, Metrics, Progress, Spec, Step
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
from rltrain.config.schema import Config
from rltrain.networks import make_network
from rltrain.networks.adam import Adam
from rltrain.networks.categorical import LARGEST_VALUE, CategoricalCritic, Support
from rltrain.networks.distributions import Actions, ActorOutput
from rltrain.networks.flat import flatten, frozen_copy, soft_update
from rltrain.networks.memory import MemoryConfig, make_memory
from rltrain.networks.normalizer import Moments
from rltrain.networks.policy import Policy


class AutoConfig(MemoryConfig):
    needs_masks: ClassVar[bool] = True

    scale_rewards: Literal[True]  # the atoms need it
    critics: Shaping[Annotated[Size, at_most(1000)]]
    atoms: Shaping[Annotated[int, Field(ge=2, le=10_000), must_be("a whole number from 2 to 10,000")]]
    curvature: Shaping[Annotated[Positive, at_most(20)]]
    actor_lr: Resumable[Amount]
    critic_lr: Resumable[Amount]
    temperature_lr: Resumable[Amount]
    weight_decay: Resumable[Fraction | None]
    temperature: Positive
    goal_temperature: Resumable[Amount]
    target_entropy: Resumable[Number]
    choice_entropy: Resumable[Fraction]
    longest_horizon: Size | None
    fast_horizon: Size
    pessimism: Resumable[Fraction]
    tau: Resumable[Fraction]
    actor_every: Resumable[Size]
    centre_on_best: bool | None
    choice_smoothing: Fraction | None

    def defaults_for(self, spec: Spec) -> dict[str, Any]:
        """Each of many parts changes little beside the luck that they share, so noise must be kept down."""
        if spec.action_kind == "many-part":
            return {"n_step": 1, "weight_decay": 0.15, "centre_on_best": True, "choice_smoothing": 0.25}
        return {"n_step": 2, "weight_decay": 0.03, "centre_on_best": False, "choice_smoothing": 0}


class Auto(Agent):
    actions, features = ABILITIES["auto"]
    config: AutoConfig
    config_class = AutoConfig
    value_range = LARGEST_VALUE / 2  # leaves room for returns that it has not met yet

    def __init__(self, spec: Spec, config: AutoConfig, rng: np.random.Generator) -> None:
        super().__init__(spec, config := config.for_spec(spec), rng)
        self.space = Actions(spec)
        self.support = Support(config.atoms, config.curvature)
        self.memory, seen = make_memory(spec, config)
        self.actor = make_network(seen, config, self.space.outputs)
        # For choices one will do: the actor picks and the critic values, as in double Q-learning.
        critics = config.critics if self.space.continuous else 1
        self.critics = nn.ModuleList(
            CategoricalCritic(seen, config, self.space, self.support, config.choice_smoothing)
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
        self.critic_optimizer = Adam(valuing, config.critic_lr, config.max_grad_norm, decay)
        self.temperature_optimizer = Adam(self.log_temperature, config.temperature_lr)
        self.terminates = torch.zeros(())  # 1 once an episode has
        self.early_rewards, self.reward_offset = Moments(()), RewardOffset()
        self.episode_length, self.relabelled = math.inf, False
        self.discount_power = torch.ones(())  # takes replay's discounts to `current_gamma`
        self.autocorrelation = Autocorrelation(spec)

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        super().check(spec, config)
        if getattr(config.agent, "centre_on_best", None) and not spec.discrete:
            raise ConfigError("agent.centre_on_best=true needs actions that have no continuous part.")

    def policy(self) -> Policy:
        policy = self.space.policy(self.normalizer, self.actor)
        policy.memory = self.memory
        return policy

    def observe_rewards(self, step: Step) -> None:
        transitions = step.transitions()
        if step.terminated.any():
            self.terminates.fill_(1)
            self.reward_offset.offset.zero_()
        if not self.updates and len(transitions.reward):
            self.early_rewards.add(transitions.reward.astype(float))
        super().observe_rewards(
            dataclasses.replace(step, reward=step.reward - self.reward_offset.offset.item())
        )
        self.autocorrelation.add(transitions)

    def observe_demonstration(self, buffer: Buffer, episode: Step) -> None:
        super().observe_demonstration(buffer, episode)
        self.terminates.clamp_(min=int(episode.terminated.any()))

    def learn(self, buffer: Buffer, train_steps: int) -> Metrics:
        if not self.updates and self.reward_scale and not self.relabelled:
            self.reward_offset.fit(self.early_rewards, not self.terminates and self.config.gamma < 1)
            if self.reward_offset.offset:  # the sums so far were mostly the offset
                self.reward_sums[:] = 0
                self.reward_scale.largest.fill_(float(self.early_rewards.deviation))
        self.reward_offset.worth.copy_(self.reward_offset.offset / ((1 - self.current_gamma) or 1))
        return super().learn(buffer, train_steps)

    @property
    def base_value(self) -> Tensor:
        """What the critics leave out of every value, in their unit."""
        return self.scaled(self.reward_offset.worth)

    @property
    def current_gamma(self) -> float:
        """Where only the clock ends episodes, it looks as far ahead as they last."""
        gamma, longest = self.config.gamma, self.config.longest_horizon
        if longest is None or not 0 < gamma < 1:
            return gamma
        if self.episode_length < math.inf and not self.terminates:
            gamma = 1 - 1 / max(2, min(self.episode_length, longest))
        return min(gamma, 1 - 1 / max(2, self.config.fast_horizon)) if self.autocorrelation.is_fast else gamma

    def on_cycle(self, buffer: Buffer, progress: Progress) -> None:
        super().on_cycle(buffer, progress)
        if progress.episodes:  # the ratio is lowest just as episodes end
            self.episode_length = min(self.episode_length, progress.env_steps / progress.episodes)
        self.relabelled = hindsight_of(buffer) is not None
        gamma, stored = self.current_gamma, self.config.gamma
        self.discount_power.fill_(1 if gamma == stored else math.log(gamma, stored))
        if self.relabelled and (least := self.config.goal_temperature * self.value_range * (1 - gamma)):
            # Most actions bring no goal nearer, so a colder actor would only chase the critics' noise.
            self.log_temperature[0].detach()[0].clamp_(min=math.log(least))

    def draw_noise(self, *updates: int) -> Array:
        """For the next observations, then for the current ones."""
        shape = (*updates, 2, self.config.batch_size, max(self.space.continuous, 1))
        return self.rng.standard_normal(shape, np.float32)

    def update(self, batch: Batch[Tensor]) -> tuple[Metrics, Tensor]:
        assert batch.noise is not None
        obs, next_obs = self.seen(batch)
        with torch.no_grad():
            next_action = self.space.sample(self.actor(next_obs), batch.noise[0], batch.next_mask)
            values = self.soft_values(self.target_critics, next_obs, next_action)
            # Where an episode can end, overrating an action is fatal. Elsewhere caution only slows learning.
            next_value = values.mean(dim=0).lerp(values.amin(dim=0), self.config.pessimism * self.terminates)
            if self.space.choices:  # beyond the last atom only the unbounded advantages could follow
                next_value = next_value.clamp(-LARGEST_VALUE, LARGEST_VALUE)
            reward = batch.reward - self.scaled(self.reward_offset.within(batch.discount, self.config.gamma))
            target = reward + batch.discount**self.discount_power * next_value
        metrics, td_error = self.fit_critics(obs, batch.action, target, batch.weight)
        if self.updates % self.config.actor_every == 0:
            metrics |= self.fit_actor(obs.detach(), batch.noise[1], batch.mask)
        soft_update(self.target_critics, self.critics, self.config.tau)
        return metrics, td_error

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

    def soft_values(self, critics: nn.ModuleList, obs: Tensor, action: ActorOutput) -> Tensor:
        """Each critic's value [critics, B] of the actor's action, with the entropy of its continuous part."""
        outputs, chosen = [critic(obs, action.continuous) for critic in critics], action.chosen
        if self.config.centre_on_best:  # then there is one critic, and only targets call this
            chosen = chosen - self.space.best(outputs[0].advantages)
        values = torch.stack([output.q(chosen) for output in outputs])
        return values - self.log_temperature[0][0].detach().exp() * action.log_density

    def split(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Actions as the critics take them: the continuous part, and a weight for each choice."""
        continuous, chosen = self.space.split(action)
        if self.config.centre_on_best:
            # So the atoms hold the best action's value. The target picks it: the online critic's maximum
            # would add its jitter to every value.
            with torch.no_grad():
                chosen = chosen - self.space.best(self.target_critics[0](obs, continuous).advantages)
        return continuous, chosen

    def fit_critics(
        self, obs: Tensor, action: Tensor, target: Tensor, weight: Tensor
    ) -> tuple[Metrics, Tensor]:
        continuous, chosen = self.split(obs, action)
        outputs = [critic(obs, continuous) for critic in self.critics]
        loss = torch.stack([output.loss(self.support, chosen, target, weight) for output in outputs]).sum()
        self.critic_optimizer.minimize(loss)
        q = torch.stack([output.q(chosen) for output in outputs]).detach().mean(dim=0)
        return {"loss/critic": loss.detach(), "train/q": q.mean() + self.base_value}, target - q

    def fit_actor(self, obs: Tensor, noise: Tensor, mask: Tensor | None) -> Metrics:
        config, space, log_temperature = self.config, self.space, self.log_temperature[0]
        action = space.sample(self.actor(obs), noise, mask)
        loss = surplus = torch.zeros((), device=obs.device)
        metrics: Metrics = {}
        if space.continuous:
            entropy = -action.log_density.detach().mean()
            loss = loss - self.soft_values(self.critics, obs, action).mean()
            surplus = surplus + log_temperature[0] * (entropy - config.target_entropy * space.continuous)
            metrics |= {"train/entropy": entropy, "train/temperature": log_temperature[0].detach().exp()}
        if space.choices:
            # Imitating the critics' softmax keeps its gradient even where the actor is sure and wrong.
            with torch.no_grad():  # the targets' advantages jitter less
                each = [critic(obs, action.continuous).advantages for critic in self.target_critics]
                goal = space.log_softmax(torch.stack(each).mean(dim=0) / log_temperature[1].exp(), mask)
            entropy = space.cross_entropy(goal, goal).mean()
            loss = loss + space.cross_entropy(goal, action.log_chances).mean()
            wanted = config.choice_entropy * space.most_entropy(mask)
            surplus = surplus + log_temperature[1] * (entropy - wanted)
            metrics |= {"train/choice_entropy": entropy}
        self.actor_optimizer.minimize(loss)
        self.temperature_optimizer.minimize(surplus)
        return metrics | {"loss/actor": loss.detach()}

    def q_value(self, obs: Tensor, action: Tensor) -> Tensor:
        obs = obs if self.memory else self.normalizer(obs)
        continuous, chosen = self.split(obs, action)
        values = torch.stack([critic(obs, continuous).q(chosen) for critic in self.critics])
        return values.mean(dim=0) + self.base_value
