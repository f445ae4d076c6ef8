"""DDPG (Lillicrap et al., 2015). Twin critics, target smoothing and a delayed actor make it TD3."""

import numpy as np
import torch
from torch import Tensor

from rltrain.agents.actor_critic import ActorCritic, ActorCriticConfig
from rltrain.base.spec import Array, Batch, Metrics, Spec
from rltrain.config.abilities import ABILITIES
from rltrain.config.fields import Amount, Resumable
from rltrain.networks.flat import frozen_copy, soft_update
from rltrain.networks.policy import Policy


class DDPGConfig(ActorCriticConfig):
    target_noise: Resumable[Amount]
    target_noise_clip: Resumable[Amount]
    action_penalty: Resumable[Amount]


class DDPG(ActorCritic):
    config: DDPGConfig
    actions, features = ABILITIES["ddpg"]
    config_class = DDPGConfig

    def __init__(self, spec: Spec, config: DDPGConfig, rng: np.random.Generator) -> None:
        super().__init__(spec, config, rng, actor_outputs=spec.action_size)
        self.target_actor = frozen_copy(self.actor)

    def policy(self) -> Policy:
        return Policy(self.spec, self.normalizer, self.actor)

    def draw_noise(self, *updates: int) -> Array | None:
        if self.config.target_noise == 0:
            return None
        return self.rng.standard_normal((*updates, self.config.batch_size, self.spec.action_size), np.float32)

    def update(self, batch: Batch[Tensor]) -> tuple[Metrics, Tensor]:
        config = self.config
        obs, next_obs = self.normalizer(batch.obs), self.normalizer(batch.next_obs)
        with torch.no_grad():
            next_action = self.target_actor(next_obs).tanh()
            if batch.noise is not None:
                noise = (config.target_noise * batch.noise).clamp(
                    -config.target_noise_clip, config.target_noise_clip
                )
                next_action = (next_action + noise).clamp(-1, 1)
            next_value = self.target_critics(next_obs, next_action).amin(dim=0)
        metrics, td_error = self.fit_critics(obs, batch, next_value)

        if self.updates % config.actor_every == 0:
            output = self.actor(obs)
            # The penalty keeps tanh out of saturation, where the actor has no gradient.
            loss = config.action_penalty * output.square().mean() - self.critics[0](obs, output.tanh()).mean()
            self.actor_optimizer.minimize(loss)
            soft_update(self.target_actor, self.actor, config.tau)
            soft_update(self.target_critics, self.critics, config.tau)
            metrics["loss/actor"] = loss.detach()
        return metrics, td_error
