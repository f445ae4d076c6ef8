"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Iterable
from typing import Annotated, Any, Generic, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.distributions import Normal

from rltrain.agents.base import TINY, Agent
from rltrain.agents.returns import ReturnScale, gae
from rltrain.base.spec import Array, Column, Metrics, Rows, Spec, Step
from rltrain.buffers import Rollout
from rltrain.config.abilities import ABILITIES
from rltrain.config.fields import Amount, Fraction, Number, Positive, Resumable, at_most
from rltrain.networks import heads, make_network
from rltrain.networks.adam import Adam
from rltrain.networks.memory import MemoryConfig, make_memory
from rltrain.networks.policy import CategoricalPolicy, GaussianPolicy, Policy


class PPOConfig(MemoryConfig):
    lr: Resumable[Amount]
    gae_lambda: Fraction
    clip: Resumable[Positive]
    value_weight: Resumable[Amount]
    entropy_weight: Resumable[Amount]
    kl_weight: Resumable[Amount | None]
    log_std: Annotated[Number, Field(ge=-20), at_most(20)]
    reward_clip: Resumable[Positive | None]

    def defaults_for(self, spec: Spec) -> dict[str, Any]:
        # A memory gives an episode's steps similar features, so a change at one drags the others along.
        # The clip does not pull those back, and they can flip, or become certain before they were tried.
        return super().defaults_for(spec) | {"kl_weight": 0.0 if self.memory == "none" else 1.0}


class Experience(NamedTuple, Generic[Column]):
    """B rows of a rollout: arrays out of `prepare`, tensors by the time `improve` sees them."""

    obs: Column  # [B, *obs_shape], not yet normalised
    action: Column  # [B, *action_shape]
    mask: Column  # bool [B, mask_size]: the allowed choices
    log_prob: Column  # [B], under the policy that acted
    advantage: Column  # [B]
    value_target: Column  # [B]


class History(NamedTuple, Generic[Column]):
    """Rows of a rollout, as `Memory.unroll` takes them."""

    obs: Column
    states: Column


class PPO(Agent):
    config: PPOConfig
    config_class = PPOConfig
    actions, features = ABILITIES["ppo"]
    on_policy = True

    def __init__(self, spec: Spec, config: PPOConfig, rng: np.random.Generator) -> None:
        super().__init__(spec, config, rng)
        memory, seen = make_memory(spec, config)
        network = make_network(seen, config, spec.action_size, choices_at=spec.continuous_size, he=True)
        self.actor = (
            CategoricalPolicy(spec, self.normalizer, network)
            if spec.discrete
            else GaussianPolicy(spec, self.normalizer, network, config.log_std)
        )
        self.actor.memory = memory  # which the critic shares
        self.critic = make_network(seen, config, 1, hidden=config.critic_hidden, he=True, last_bound=0.1)
        self.optimizer = Adam(nn.ModuleList([self.actor, self.critic]), config.lr, config.max_grad_norm)
        self.return_scale = ReturnScale(spec.streams, config.gamma, config.reward_clip)

    def policy(self) -> Policy:
        return self.actor

    def learn(self, buffer: Rollout, train_steps: int) -> Metrics:
        assert buffer.step is not None
        experience = self.prepare(buffer.step)
        improve = self.updater(self.improve)
        for batches in self.minibatches(buffer, experience, train_steps):
            self.updates += 1
            improve(*batches)
        return improve.metrics()

    def minibatches(self, buffer: Rollout, experience: Experience[Array], count: int) -> Iterable[Any]:
        """The arguments of each `improve`."""
        step, size = buffer.step, self.config.batch_size
        if not self.actor.memory:
            return [[Rows(experience, rows)] for rows in buffer.minibatches(count, size)]
        assert step is not None
        history = History(step.obs, step.extras["state"])
        self._steps = min(self.config.memory_steps, len(step.obs) // self.spec.streams)
        return [
            [Rows(experience, rows[places]), Rows(history, rows), places]
            for rows, places in buffer.sequences(count, size, self._steps)
        ]

    def seen(self, obs: Tensor, states: Tensor | None = None, steps: int = 1) -> Tensor:
        """What the networks take. Only a memory has `states`."""
        obs, memory = self.normalizer(obs), self.actor.memory
        return memory.unroll(obs, states, steps) if memory and states is not None else obs

    @torch.no_grad()
    def value(self, obs: Tensor, states: Tensor | None = None) -> Tensor:
        return self.critic(self.seen(obs, states)).squeeze(1)

    @torch.no_grad()
    def assess(
        self, obs: Tensor, action: Tensor, mask: Tensor, states: Tensor | None = None
    ) -> tuple[Any, ...]:
        """Each row's log-probability and value, and with a memory the state that follows it."""
        seen, memory = self.seen(obs, states), self.actor.memory
        log_prob, _ = self.evaluate_actions(self.actor.network(seen), action, mask)
        after = [memory.state_after(seen, action)] if memory else []
        return {}, log_prob, self.critic(seen).squeeze(1), *after

    def prepare(self, step: Step) -> Experience[Array]:
        """A rollout with its advantages."""
        config = self.config
        mask = step.extras.get("mask", np.ones((len(step.obs), self.spec.mask_size or 1), bool))
        if "mask" in step.extras and not self.spec.parts and not (choosable := mask.any(axis=1)).all():
            mask = mask.copy()
            mask[~choosable, step.action[~choosable]] = True  # where nothing was allowed, there was no choice
        states = [step.extras["state"]] if self.actor.memory else []
        log_prob, value, *after = self.updater(self.assess).arrays(step.obs, step.action, mask, *states)
        done = step.terminated | step.truncated
        reward = step.reward
        if self.penalty:
            reward = reward - self.penalty(self.tensor(step.extras["costs"])).numpy(force=True)
        if config.scale_rewards:
            reward = self.return_scale(reward, done)
        # Only where an episode or the rollout ends does the next row not hold the next observation.
        next_value = np.roll(value, -self.spec.streams)
        ends = done | (np.arange(len(done)) >= len(done) - self.spec.streams)
        next_value[ends] = self.value(*(self.tensor(x[ends]) for x in (step.next_obs, *after))).numpy(
            force=True
        )
        td_error = reward + config.gamma * next_value * ~step.terminated - value
        advantage = gae(td_error, done, config.gamma * config.gae_lambda, self.spec.streams)
        return Experience(step.obs, step.action, mask, log_prob.copy(), advantage, advantage + value)

    def evaluate_actions(self, outputs: Tensor, action: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log-probability, and the entropy of its distribution."""
        spec, size = self.spec, self.spec.continuous_size
        numbers, indices = heads.separate(spec, action)
        terms = []
        if isinstance(self.actor, GaussianPolicy):
            normal = Normal(outputs[:, :size], self.actor.log_std.exp(), validate_args=False)
            terms.append((normal.log_prob(numbers).sum(dim=1), normal.entropy().sum(dim=1)))
        if spec.choices:
            log_chances = heads.log_softmax(spec, outputs[:, size:], mask)
            terms.append(
                (heads.total(spec, log_chances, indices), -(log_chances.exp() * log_chances).sum(dim=1))
            )
        return terms[0] if len(terms) == 1 else (terms[0][0] + terms[1][0], terms[0][1] + terms[1][1])

    def improve(
        self, batch: Experience[Tensor], history: History[Tensor] | None = None, places: Tensor | None = None
    ) -> Metrics:
        """One update on a minibatch. With a memory, its rows have these places in sequences of `history`."""
        obs = self.seen(*history, self._steps)[places] if history else self.normalizer(batch.obs)
        config, advantage = self.config, batch.advantage
        if len(advantage) > 1:
            mean = advantage.mean()
            # A spread within the mean's rounding error is no signal, in whatever unit.
            advantage = (advantage - mean) / (torch.maximum(advantage.std(), 1e-6 * mean.abs()) + TINY)
        log_prob, entropy = self.evaluate_actions(self.actor.network(obs), batch.action, batch.mask)
        log_ratio = log_prob - batch.log_prob
        ratio = log_ratio.exp()
        actor_loss = -torch.min(
            ratio * advantage, ratio.clamp(1 - config.clip, 1 + config.clip) * advantage
        ).mean()
        critic_loss = (self.critic(obs).squeeze(1) - batch.value_target).square().mean()
        entropy = entropy.mean()
        kl = (ratio - 1 - log_ratio).mean()
        loss = actor_loss + config.value_weight * critic_loss - config.entropy_weight * entropy
        if config.kl_weight:
            loss = loss + config.kl_weight * kl
        self.optimizer.minimize(loss)
        return {
            "loss/critic": critic_loss.detach(),
            "loss/actor": actor_loss.detach(),
            "train/entropy": entropy.detach(),
            "train/kl": kl.detach(),
        }
