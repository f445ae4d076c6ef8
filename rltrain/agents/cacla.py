"""CACLA (van Hasselt and Wiering, 2007), with replay and a pool of critics."""

from itertools import islice
from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor

from rltrain.agents.actor_critic import Critics
from rltrain.agents.base import TINY, Agent
from rltrain.base.errors import ConfigError
from rltrain.base.loading import locate
from rltrain.base.spec import Batch, Metrics, Spec
from rltrain.buffers import Replay, exploratory
from rltrain.config.abilities import ABILITIES
from rltrain.config.checks import is_shipped
from rltrain.config.fields import Amount, Count, Resumable, Shaping, Size, at_most
from rltrain.config.options import options_where
from rltrain.config.schema import AgentConfig, Config
from rltrain.networks import make_network
from rltrain.networks.adam import Adam
from rltrain.networks.flat import frozen_copy, soft_update
from rltrain.networks.policy import Policy


class CACLAConfig(AgentConfig):
    actor_lr: Resumable[Amount]
    critic_lr: Resumable[Amount]
    mode: Literal["cacla", "td", "ptd"]
    critics: Shaping[Annotated[Size, at_most(1000)]]
    target_every: Resumable[Count]
    scale_by: Literal["returns", "horizon"]
    td_scale: Amount
    standardize_td: bool

    @property
    def measures_rewards(self) -> bool:
        return self.scale_rewards and self.scale_by == "returns"


class CACLA(Agent):
    """The actor moves towards exploratory actions that turned out better than the critics expected."""

    config: CACLAConfig
    config_class = CACLAConfig
    actions, features = ABILITIES["cacla"]
    value_range = 10.0

    def __init__(self, spec: Spec, config: CACLAConfig, rng: np.random.Generator) -> None:
        super().__init__(spec, config, rng)
        self.actor = make_network(spec, config, spec.action_size)
        self.critics = Critics(
            make_network(spec, config, 1, hidden=config.critic_hidden) for _ in range(config.critics)
        )
        self.frozen = frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor, config.actor_lr, config.max_grad_norm)
        self.critic_optimizer = Adam(self.critics, config.critic_lr, config.max_grad_norm)
        self.index = exploratory.ExploratoryIndex(config.batch_size)

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        name = f"agent={config.agent.name}"
        if not issubclass(locate(config.buffer.target), Replay):
            replays = options_where("buffer", lambda buffer: issubclass(buffer, Replay))
            raise ConfigError(f"{name} cannot learn from buffer={config.buffer.name}. Use {replays}.")
        if config.noise.name == "none" and is_shipped(config.noise):
            raise ConfigError(f"{name} learns only from actions that got noise. Use noise=gaussian.")
        if config.buffer.capacity and config.buffer.capacity < config.agent.batch_size:
            raise ConfigError(f"{name} needs a buffer.capacity of agent.batch_size or more.")

    def policy(self) -> Policy:
        return Policy(self.spec, self.normalizer, self.actor)

    @property
    def target_critics(self) -> Critics:
        """The critics that give targets and the actor's TD errors."""
        return self.frozen if self.config.target_every else self.critics

    @property
    def reward_factor(self) -> float:
        return 1 - self.config.gamma if self.config.scale_rewards and not self.reward_scale else 1.0

    def learn(self, buffer: Replay, train_steps: int) -> Metrics:
        self.fit_reward_unit()
        pool, size = self.index.sync(buffer), self.config.batch_size
        critics, actor = self.updater(self.update_and_screen), self.updater(self.update_actor)
        samples = buffer.samples(train_steps * len(self.critics), size)
        numbers, slots = np.zeros((2, size), np.int64)
        deltas = np.empty(size, np.float32)
        for uniforms in self.rng.random((train_steps, size)):
            self.updates += 1
            batches = list(islice(samples, len(self.critics)))
            count = exploratory.draw(pool, uniforms, numbers)  # any further ones are screened for nothing
            td_errors, delta, passes = critics.arrays(buffer.rows(numbers % buffer.ring.capacity), *batches)
            for i, batch in enumerate(batches):
                buffer.update_priorities(batch.index, td_errors[i])
            exploratory.admit(pool, numbers, delta, passes, count)
            if exploratory.pop(pool, slots, deltas):
                actor(buffer.rows(slots), deltas)
        return critics.metrics() | actor.metrics()

    def update_and_screen(self, candidates: Batch[Tensor], *batches: Batch[Tensor]) -> tuple[Any, ...]:
        return *self.update_critics(list(batches)), *self.screen(candidates)

    def update_critics(self, batches: list[Batch[Tensor]]) -> tuple[Metrics, Tensor]:
        """Each critic regresses on a batch of its own."""
        errors = []
        for critic, target_critic, batch in zip(self.critics, self.target_critics, batches, strict=True):
            with torch.no_grad():
                target = self.target(batch, target_critic(self.normalizer(batch.next_obs)).squeeze(1))
            errors.append(target - critic(self.normalizer(batch.obs)).squeeze(1))
        td_errors = torch.stack(errors)
        loss = (torch.stack([batch.weight for batch in batches]) * td_errors**2).mean(dim=1).sum()
        self.critic_optimizer.minimize(loss)
        if self.config.target_every and self.updates % self.config.target_every == 0:
            soft_update(self.frozen, self.critics, 1.0)
        return {"loss/critic": loss.detach()}, td_errors.detach()

    def target(self, batch: Batch[Tensor], next_value: Tensor) -> Tensor:
        return self.reward_factor * self.scaled(batch.reward) + batch.discount * next_value

    @torch.no_grad()
    def screen(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        """Each transition's TD error, averaged over the pool, and whether the actor may learn from it."""
        next_values = self.target_critics(self.normalizer(batch.next_obs))
        td_errors = self.target(batch, next_values) - self.target_critics(self.normalizer(batch.obs))
        passes = (td_errors > 0).all(dim=0) | (self.config.mode == "td")
        return td_errors.mean(dim=0), passes

    def actor_target(self, mean: Tensor, action: Tensor, delta: Tensor) -> Tensor:
        if self.config.mode == "cacla":
            return action
        if self.config.standardize_td:
            delta = delta / (delta.square().mean().sqrt() + TINY)
        return (mean + self.config.td_scale * delta[:, None] * (action - mean)).clamp(-1, 1)

    def update_actor(self, batch: Batch[Tensor], delta: Tensor) -> Metrics:
        mean = self.actor(self.normalizer(batch.obs)).tanh()
        loss = (mean - self.actor_target(mean.detach(), batch.action, delta)).square().mean()
        self.actor_optimizer.minimize(loss)
        return {"loss/actor": loss.detach()}
