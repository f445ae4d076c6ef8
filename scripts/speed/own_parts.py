"""Agents, a network and a buffer as users write them, for updates.py."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rltrain.agents import DDPG, Agent
from rltrain.buffers import Replay
from rltrain.networks import make_network
from rltrain.networks.policy import Policy, SquashedGaussianPolicy


class Measured(DDPG):
    def update(self, batch: Any) -> Any:
        metrics, td_error = super().update(batch)
        return metrics | {"train/largest_error": td_error.max().item()}, td_error


class Residual(nn.Module):
    def __init__(self, spec: Any, action_size: int, outputs: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(spec.obs_size + action_size, 64), nn.Linear(64, outputs)
        self.block = nn.Sequential(nn.RMSNorm(64), nn.Linear(64, 64), nn.SiLU())

    def forward(self, *inputs: Tensor) -> Tensor:
        x = self.first(torch.cat(inputs, dim=1))
        return self.last(x + self.block(x))


class Recent(Replay):
    def sample(self, batch_size: int) -> Any:
        age = self.rng.integers(min(len(self), 1000), size=batch_size)
        return self.batch((self.ring.written - 1 - age) % self.ring.capacity)


class Mean(nn.Module):
    def forward(self, quantiles: Tensor) -> Tensor:
        return quantiles.mean(dim=2)


class Quantiles(Agent):
    actions = ("discrete",)

    def __init__(self, spec: Any, config: Any, rng: np.random.Generator) -> None:
        super().__init__(spec, config, rng)
        self.net = nn.Sequential(make_network(spec, config, 16 * spec.action_size), nn.Unflatten(1, (-1, 16)))
        self.target = copy.deepcopy(self.net)
        self.optimizer = torch.optim.AdamW(self.net.parameters(), config.lr)

    def policy(self) -> Policy:
        return Policy(self.spec, self.normalizer, nn.Sequential(self.net, Mean()))

    def update(self, batch: Any) -> Any:
        rows, levels = torch.arange(len(batch.obs)), (torch.arange(16) + 0.5) / 16
        with torch.no_grad():
            ahead = self.target(self.normalizer(batch.next_obs))
            best = ahead[rows, ahead.mean(2).argmax(1)].sort(1).values
            target = batch.reward[:, None] + batch.discount[:, None] * best
        error = target[:, None, :] - self.net(self.normalizer(batch.obs))[rows, batch.action][:, :, None]
        huber = functional.huber_loss(error, torch.zeros_like(error), reduction="none")
        loss = ((levels[:, None] - (error.detach() < 0).float()).abs() * huber).mean()
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.net.parameters(), 10)
        self.optimizer.step()
        if self.updates % 250 == 0:
            self.target.load_state_dict(self.net.state_dict())
        return {"loss/critic": loss.item()}, error.detach().mean((1, 2))


class Textbook(Agent):
    actions = ("continuous",)

    def __init__(self, spec: Any, config: Any, rng: np.random.Generator) -> None:
        super().__init__(spec, config, rng)
        self.actor = make_network(spec, config, 2 * spec.action_size)
        self.critics = nn.ModuleList(
            make_network(spec, config, 1, action_size=spec.action_size) for _ in range(2)
        )
        self.targets = copy.deepcopy(self.critics)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), config.actor_lr)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), config.critic_lr)

    def policy(self) -> Policy:
        return SquashedGaussianPolicy(self.spec, self.normalizer, self.actor)

    def soft_value(self, critics: nn.ModuleList, obs: Tensor) -> Tensor:
        mean, log_std = self.actor(obs).chunk(2, dim=1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())
        raw = normal.rsample()
        log_prob = (normal.log_prob(raw) - torch.log(1 - raw.tanh() ** 2 + 1e-6)).sum(1)
        return torch.min(*(critic(obs, raw.tanh()) for critic in critics)).squeeze(1) - 0.1 * log_prob

    def update(self, batch: Any) -> Any:
        obs = self.normalizer(batch.obs)
        with torch.no_grad():
            target = batch.reward + batch.discount * self.soft_value(
                self.targets, self.normalizer(batch.next_obs)
            )
        values = [critic(obs, batch.action).squeeze(1) for critic in self.critics]
        critic_loss = functional.mse_loss(values[0], target) + functional.mse_loss(values[1], target)
        self.critic_optimizer.zero_grad()
        critic_loss.backward()
        self.critic_optimizer.step()
        actor_loss = -self.soft_value(self.critics, obs).mean()
        self.actor_optimizer.zero_grad()
        actor_loss.backward()
        self.actor_optimizer.step()
        for old, new in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            old.data.copy_(0.01 * new.data + 0.99 * old.data)
        return {"loss/critic": critic_loss.item(), "loss/actor": float(actor_loss.detach())}, target - values[
            0
        ]
