"""Proximal policy optimisation (Schulman et al., 2017)."""

import math
from typing import Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Normal

from rltrain.agents.base import TINY, Agent
from rltrain.agents.returns import ReturnScale, gae
from rltrain.base.spec import Array, Column, Metrics, Rows, Spec, Step
from rltrain.buffers import Rollout
from rltrain.config.fields import Amount, Fraction, Number, Positive, Resumable
from rltrain.config.schema import AgentConfig
from rltrain.networks import make_network
from rltrain.networks.adam import Adam
from rltrain.networks.policy import CategoricalPolicy, Forward, GaussianPolicy, Policy


class PPOConfig(AgentConfig):
    lr: Resumable[Amount]
    gae_lambda: Fraction
    clip: Resumable[Positive]
    value_weight: Resumable[Amount]
    entropy_weight: Resumable[Amount]
    log_std: Number
    scale_rewards: bool
    reward_clip: Resumable[Positive | None] = 10


class Experience(NamedTuple, Generic[Column]):
    """B rows of a rollout: arrays out of `prepare`, tensors by the time `improve` sees them."""

    obs: Column  # [B, *obs_shape], not yet normalised
    action: Column  # int64 [B] if discrete, else float32 [B, action_size]
    mask: Column  # bool [B, action_size]: the allowed actions
    log_prob: Column  # [B], under the policy that acted
    advantage: Column  # [B]
    value_target: Column  # [B]


class PPO(Agent):
    config: PPOConfig
    config_class = PPOConfig
    on_policy = True

    def __init__(self, spec: Spec, config: PPOConfig, rng: np.random.Generator) -> None:
        super().__init__(spec, config, rng)
        network = make_network(spec, config, spec.action_size, he=True)
        self.actor = (
            CategoricalPolicy(spec, self.normalizer, network)
            if spec.discrete
            else GaussianPolicy(spec, self.normalizer, network, config.log_std)
        )
        self.critic = make_network(spec, config, 1, he=True, last_bound=0.1)
        self.optimizer = Adam(nn.ModuleList([self.actor, self.critic]), config.lr, config.max_grad_norm)
        self.return_scale = ReturnScale(spec.streams, config.gamma, config.reward_clip)

    def policy(self) -> Policy:
        return self.actor

    def learn(self, buffer: Rollout, train_steps: int) -> Metrics:
        assert buffer.step is not None
        experience = self.prepare(buffer.step, self.policy().outputs, self.values)
        improve = self.updater(self.improve)
        for rows in buffer.minibatches(train_steps, self.config.batch_size):
            self.updates += 1
            improve(Rows(experience, rows))
        return improve.metrics()

    @torch.no_grad()
    def values(self, obs: Array) -> Array:
        return self.critic(self.normalizer(self.tensor(obs))).numpy(force=True)

    @torch.no_grad()
    def prepare(self, step: Step, outputs: Forward, values: Forward) -> Experience[Array]:
        """A rollout with its advantages. `outputs` and `values` run the two networks on arrays."""
        config = self.config
        mask = step.extras.get("mask", np.ones((len(step.obs), self.spec.action_size), bool))
        if not (choosable := mask.any(axis=1)).all():
            mask = mask.copy()
            mask[~choosable, step.action[~choosable]] = True  # where nothing was allowed, there was no choice
        log_prob, _ = self.evaluate_actions(*map(self.tensor, (outputs(step.obs), step.action, mask)))
        done = step.terminated | step.truncated
        reward = self.return_scale(step.reward, done) if config.scale_rewards else step.reward
        value = values(step.obs)[:, 0]
        # Only where an episode or the rollout ends does the next row not hold the next observation.
        next_value = np.roll(value, -self.spec.streams)
        ends = done | (np.arange(len(done)) >= len(done) - self.spec.streams)
        next_value[ends] = values(step.next_obs[ends])[:, 0]
        td_error = reward + config.gamma * next_value * ~step.terminated - value
        advantage = gae(td_error, done, config.gamma * config.gae_lambda, self.spec.streams)
        return Experience(
            step.obs, step.action, mask, log_prob.numpy(force=True), advantage, advantage + value
        )

    def evaluate_actions(self, outputs: Tensor, action: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log-probability, and the entropy of its distribution."""
        if isinstance(self.actor, GaussianPolicy):
            normal = Normal(outputs, self.actor.log_std.exp(), validate_args=False)
            return normal.log_prob(action).sum(dim=1), normal.entropy().sum(dim=1)
        choice = Categorical(logits=outputs.masked_fill(~mask, -math.inf), validate_args=False)
        return choice.log_prob(action), choice.entropy()

    def improve(self, batch: Experience[Tensor]) -> Metrics:
        """One update on a minibatch."""
        config, obs = self.config, self.normalizer(batch.obs)
        advantage = batch.advantage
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
        self.optimizer.minimize(
            actor_loss + config.value_weight * critic_loss - config.entropy_weight * entropy
        )
        return {
            "loss/critic": critic_loss.detach(),
            "loss/actor": actor_loss.detach(),
            "train/entropy": entropy.detach(),
            "train/kl": (ratio - 1 - log_ratio).detach().mean(),
        }
