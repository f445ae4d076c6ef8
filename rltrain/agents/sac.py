"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.agents.actor_critic import ActorCritic, ActorCriticConfig
from rltrain.base.spec import Array, Batch, Metrics, Spec
from rltrain.config.abilities import ABILITIES
from rltrain.config.fields import Amount, Number, Positive, Resumable
from rltrain.networks.adam import Adam
from rltrain.networks.distributions import squashed_gaussian
from rltrain.networks.flat import soft_update
from rltrain.networks.policy import Policy, SquashedGaussianPolicy


class SACConfig(ActorCriticConfig):
    temperature: Positive
    temperature_lr: Resumable[Amount]
    target_entropy: Resumable[Number]


class SAC(ActorCritic):
    config: SACConfig
    actions, features = ABILITIES["sac"]
    config_class = SACConfig

    def __init__(self, spec: Spec, config: SACConfig, rng: np.random.Generator) -> None:
        super().__init__(spec, config, rng, actor_outputs=2 * spec.action_size)
        self.log_temperature = nn.ParameterList([torch.tensor([math.log(config.temperature)])])
        self.temperature_optimizer = Adam(self.log_temperature, config.temperature_lr)

    def policy(self) -> Policy:
        return SquashedGaussianPolicy(self.spec, self.normalizer, self.actor)

    def draw_noise(self, *updates: int) -> Array:
        """For the next observations, then for the current ones."""
        return self.rng.standard_normal(
            (*updates, 2, self.config.batch_size, self.spec.action_size), np.float32
        )

    def sample(self, obs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities."""
        return squashed_gaussian(self.actor(obs), noise)

    def update(self, batch: Batch[Tensor]) -> tuple[Metrics, Tensor]:
        assert batch.noise is not None
        config = self.config
        obs, next_obs = self.normalizer(batch.obs), self.normalizer(batch.next_obs)
        with torch.no_grad():
            temperature = self.log_temperature[0].exp()
            next_action, log_prob = self.sample(next_obs, batch.noise[0])
            next_value = self.target_critics(next_obs, next_action).amin(dim=0) - temperature * log_prob
        metrics, td_error = self.fit_critics(obs, batch, next_value)

        if self.updates % config.actor_every == 0:
            action, log_prob = self.sample(obs, batch.noise[1])
            loss = (temperature * log_prob - self.critics(obs, action).min(dim=0).values).mean()
            self.actor_optimizer.minimize(loss)
            entropy = -log_prob.detach().mean()
            surplus = entropy - config.target_entropy * self.spec.action_size
            self.temperature_optimizer.minimize(self.log_temperature[0].sum() * surplus)
            metrics |= {
                "loss/actor": loss.detach(),
                "train/entropy": entropy,
                "train/temperature": temperature[0],
            }
        soft_update(self.target_critics, self.critics, config.tau)
        return metrics, td_error
