"""DQN (Mnih et al., 2015), with double Q (van Hasselt et al., 2016) and dueling (Wang et al., 2016).

An action of many parts is worth the sum of its parts' outputs, so the best one is found part by part.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rltrain.agents.base import Agent
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array, Batch, Metrics, Progress, Spec
from rltrain.buffers import Buffer
from rltrain.config.abilities import ABILITIES
from rltrain.config.fields import Amount, Fraction, Resumable, Shaping, Size
from rltrain.config.schema import AgentConfig, Config
from rltrain.networks import heads, make_network
from rltrain.networks.adam import Adam
from rltrain.networks.flat import frozen_copy, soft_update
from rltrain.networks.policy import Policy

PROBES = 64


class DQNConfig(AgentConfig):
    lr: Resumable[Amount]
    loss: Literal["huber", "squared"]
    double: bool
    dueling: Shaping[bool]
    target_network: bool
    target_every: Resumable[Size]
    tau: Resumable[Fraction]


class DQN(Agent):
    config: DQNConfig
    config_class = DQNConfig
    actions, features = ABILITIES["dqn"]

    def __init__(self, spec: Spec, config: DQNConfig, rng: np.random.Generator) -> None:
        super().__init__(spec, config, rng)
        # A dueling head gives the advantages, then the state's value.
        outputs = spec.action_size + 1 if config.dueling else spec.action_size
        self.network = make_network(spec, config, outputs, choices_at=0, he=True)
        self.target = frozen_copy(self.network)
        self.optimizer = Adam(self.network, config.lr, config.max_grad_norm)
        self.probes: Array = np.zeros((0, *spec.obs_shape), spec.obs_dtype)  # fixed states, to log max Q on
        self.probe_mask = np.ones((PROBES, spec.action_size), bool)

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        super().check(spec, config)
        if config.agent.critic_hidden is not None:
            raise ConfigError(
                f"agent={config.agent.name} has one network. Set agent.hidden, not critic_hidden."
            )

    def policy(self) -> Policy:
        return Policy(self.spec, self.normalizer, self.network)

    def q(self, network: nn.Module, obs: Tensor) -> Tensor:
        """[B, action_size]: each choice's share of Q, which with one part is all of it."""
        outputs = network(obs)
        if not self.config.dueling:
            return outputs
        advantage, value = outputs[:, :-1], outputs[:, -1:]
        return value / len(self.spec.choices) + advantage - heads.means(self.spec, advantage)

    def update(self, batch: Batch[Tensor]) -> tuple[Metrics, Tensor]:
        config, spec = self.config, self.spec
        with torch.no_grad():
            next_obs = self.normalizer(batch.next_obs)
            next_q = self.q(self.target if config.target_network else self.network, next_obs)
            choice = self.q(self.network, next_obs) if config.double and config.target_network else next_q
            next_value = heads.total(spec, next_q, heads.best(spec, choice, batch.next_mask))
            target = batch.reward + batch.discount * next_value

        q = heads.total(spec, self.q(self.network, self.normalizer(batch.obs)), batch.action)
        error = functional.huber_loss if config.loss == "huber" else functional.mse_loss
        loss = (batch.weight * error(q, target, reduction="none")).mean()
        self.optimizer.minimize(loss)
        if config.target_network and self.updates % config.target_every == 0:
            soft_update(self.target, self.network, config.tau)
        return {"loss/critic": loss.detach(), "train/q": q.detach().mean()}, target - q.detach()

    def q_value(self, obs: Tensor, action: Tensor) -> Tensor:
        return heads.total(self.spec, self.q(self.network, self.normalizer(obs)), action)

    def on_cycle(self, buffer: Buffer, progress: Progress) -> None:
        super().on_cycle(buffer, progress)
        if self.updates and not len(self.probes) and len(buffer):
            self.probes, mask = buffer.observations(PROBES, self.rng)
            if mask is not None:
                # An episode's last state may allow nothing.
                self.probe_mask = mask | ~mask.any(axis=1, keepdims=True)

    @torch.no_grad()
    def epoch_metrics(self) -> Metrics:
        if not len(self.probes):
            return {}
        q = self.q(self.network, self.normalizer(self.tensor(self.probes)))
        best = heads.best(self.spec, q, self.tensor(self.probe_mask))
        return {"train/max_q": heads.total(self.spec, q, best).mean().item() * self.reward_unit}
