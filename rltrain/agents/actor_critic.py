"""What DDPG, TD3 and SAC share: an actor, and Q-critics with soft targets."""

from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.agents.base import Agent
from rltrain.base.spec import Batch, Metrics, Spec
from rltrain.config.fields import Amount, Fraction, Resumable, Shaping, Size, at_most
from rltrain.config.schema import AgentConfig
from rltrain.networks import make_network
from rltrain.networks.adam import Adam
from rltrain.networks.flat import frozen_copy


class ActorCriticConfig(AgentConfig):
    actor_lr: Resumable[Amount]
    critic_lr: Resumable[Amount]
    tau: Resumable[Fraction]
    actor_every: Resumable[Size]
    critics: Shaping[Annotated[Size, at_most(1000)]]
    critic_input: Shaping[Literal["joined", "split"]]
    weight_decay: Resumable[Fraction]


class Critics(nn.ModuleList):
    def forward(self, *inputs: Tensor) -> Tensor:
        """Values [critics, batch]."""
        return torch.stack([critic(*inputs).squeeze(1) for critic in self])


class ActorCritic(Agent):
    config_class: type[ActorCriticConfig] = ActorCriticConfig
    actions: tuple[str, ...] = ("continuous",)

    def __init__(
        self, spec: Spec, config: ActorCriticConfig, rng: np.random.Generator, actor_outputs: int
    ) -> None:
        super().__init__(spec, config, rng)
        self.actor = make_network(spec, config, actor_outputs)
        split = config.critic_input == "split"
        self.critics = Critics(
            make_network(
                spec, config, 1, action_size=spec.action_size, hidden=config.critic_hidden, split=split
            )
            for _ in range(config.critics)
        )
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor, config.actor_lr, config.max_grad_norm, config.weight_decay)
        self.critic_optimizer = Adam(
            self.critics, config.critic_lr, config.max_grad_norm, config.weight_decay
        )

    def fit_critics(self, obs: Tensor, batch: Batch[Tensor], next_value: Tensor) -> tuple[Metrics, Tensor]:
        q = self.critics(obs, batch.action)
        td_error = batch.reward + batch.discount * next_value - q
        loss = (batch.weight * td_error**2).mean(dim=1).sum()
        self.critic_optimizer.minimize(loss)
        metrics = {"loss/critic": loss.detach(), "train/q": q[0].detach().mean()}
        return metrics, td_error.detach().abs().mean(dim=0)

    def q_value(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.critics(self.normalizer(obs), action).amin(dim=0)
