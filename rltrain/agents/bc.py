"""Behaviour cloning: supervised learning of the demonstrations' actions."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rltrain.agents.base import Agent
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Batch, Metrics, Spec
from rltrain.config.abilities import ABILITIES
from rltrain.config.fields import Amount, Resumable
from rltrain.config.schema import AgentConfig, Config
from rltrain.networks import heads, make_network
from rltrain.networks.adam import Adam
from rltrain.networks.policy import Policy


class BCConfig(AgentConfig):
    needs_masks: ClassVar[bool] = True

    lr: Resumable[Amount]


class BC(Agent):
    config: BCConfig
    config_class = BCConfig
    actions, features = ABILITIES["bc"]
    only_imitates = True

    def __init__(self, spec: Spec, config: BCConfig, rng: np.random.Generator) -> None:
        super().__init__(spec, config, rng)
        self.actor = make_network(spec, config, spec.action_size, choices_at=spec.continuous_size)
        self.optimizer = Adam(self.actor, config.lr, config.max_grad_norm)

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        if not config.demos:
            raise ConfigError(
                "agent=bc needs demos=SOURCE: a Minari dataset, a run folder or ./file.py:function."
            )
        if config.train.demo_share != 1 and not config.asks_teacher:
            raise ConfigError(
                f"agent={config.agent.name} only imitates demos, so it needs train.demo_share=1."
            )

    def policy(self) -> Policy:
        return Policy(self.spec, self.normalizer, self.actor)

    def update(self, batch: Batch[Tensor]) -> tuple[Metrics, Tensor]:
        spec, size = self.spec, self.spec.continuous_size
        outputs = self.actor(self.normalizer(batch.obs))
        numbers, indices = heads.separate(spec, batch.action)
        errors = torch.zeros_like(batch.weight)
        if size:
            errors = errors + (outputs[:, :size].tanh() - numbers).square().sum(dim=1)
        if spec.choices:
            # What the teacher did counts as allowed, or its loss would be endless.
            mask = None if batch.mask is None else batch.mask | heads.one_hot(spec, indices).bool()
            errors = errors - heads.total(spec, heads.log_softmax(spec, outputs[:, size:], mask), indices)
        loss = (batch.weight * errors).mean()
        self.optimizer.minimize(loss)
        return {"loss/actor": loss.detach()}, errors.detach()
