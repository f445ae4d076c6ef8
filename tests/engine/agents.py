"""Agents as researchers write them, careless ones included."""

import copy
import itertools
import math
import random
import time
from collections import deque

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from rltrain.agents import Agent
from rltrain.base.spec import Progress, Spec
from rltrain.networks import make_network
from rltrain.networks.adam import Adam
from rltrain.networks.policy import Policy
from tests.rigs import Rig, buffer_of, changed, defaults, learner_of, random_steps

SPEC = Spec((5,), 3, True)
CALLS = 0
SETTINGS = {"bonus": 0.0}


class Plain(Agent):
    """Q-learning. The others change how it gets from values to a loss, or how it steps."""

    def __init__(self, spec, config, rng):
        super().__init__(spec, config, rng)
        self.q = self.network()
        self.optimizer = Adam(self.q, 0.01)
        self.prepare()

    def network(self):
        return make_network(self.spec, self.config, self.spec.action_size, last_bound=0.3)

    def prepare(self):
        pass

    def policy(self):
        return Policy(self.spec, self.normalizer, self.q)

    def update(self, batch):
        with torch.no_grad():
            target = batch.reward + batch.discount * self.value(batch.next_obs)
        error = target - self.q(batch.obs).gather(1, batch.action[:, None]).squeeze(1)
        loss = self.loss(error)
        self.step(loss)
        return {"loss": loss.item(), "error": float(error.detach().abs().max()), "one": 1}, error

    def value(self, obs):
        return self.q(obs).amax(dim=1)

    def loss(self, error):
        return error.square().mean()

    def step(self, loss):
        self.optimizer.minimize(loss)


class Annealed(Plain):
    """Schedules on the count of updates."""

    def value(self, obs):
        temperature = (
            max(0.5, 1 - self.updates / 10) * math.exp(-0.01 * self.updates) + np.cos(self.updates) ** 2
        )
        return temperature * torch.logsumexp(self.q(obs) / temperature, dim=1)


class Counting(Plain):
    """Numbers that it changes itself: in attributes, in a class, in a dict, and in its module."""

    seen = 0

    def prepare(self):
        global CALLS
        CALLS = 0
        self.weight, self.stats = 1.0, {"mean": 0}

    def loss(self, error):
        global CALLS
        CALLS += 1
        self.seen += len(error)
        self.weight *= 0.9
        self.stats["mean"] = 0.5 * self.stats["mean"] + 0.5 * error.mean().item()
        return (error - self.stats["mean"] * self.weight + self.seen / 100 - CALLS % 3).square().mean()


class Scheduled(Plain):
    """State that changes between cycles."""

    def on_cycle(self, buffer, progress):
        SETTINGS["bonus"] = progress.env_steps / 50
        self.shifts = np.array([0.0, 1.0, 2.0], np.float32) * progress.env_steps / 50
        self.floor = torch.tensor(-progress.env_steps / 100)
        self.mode = "max" if progress.env_steps < 40 else "mean"

    def value(self, obs):
        q = torch.maximum(self.q(obs) + torch.from_numpy(self.shifts * 2), self.floor) + SETTINGS["bonus"]
        return q.amax(1) if self.mode == "max" else q.mean(1)


class Branching(Plain):
    """Branches on data, before and after its step."""

    def prepare(self):
        self.skipped = 0

    def step(self, loss):
        if loss > 1:
            loss = loss / 2
        super().step(loss)
        if next(self.q.parameters()).grad.sum().item() > 0:
            self.skipped += 1


class OwnNoise(Plain):
    """Draws from its own generator, and branches on a draw."""

    def value(self, obs):
        noise = self.rng.normal(size=obs.shape).astype(np.float32).clip(-1, 1)
        q = self.q(obs + self.tensor(0.1 * noise))
        return q[:, self.rng.integers(2)] if self.rng.random() < 0.5 else q.amax(1)


class Sampling(Plain):
    def value(self, obs):
        q = self.q(obs + 0.1 * torch.randn_like(obs))
        choice = torch.distributions.Categorical(logits=q)
        return (q * F.one_hot(choice.sample(), 3)).sum(1) + 0.1 * choice.entropy()


class Running(Plain):
    """Replaces tensors, of which one is made at the first update."""

    def prepare(self):
        self.scale = torch.ones((), device=self.device)

    def loss(self, error):
        self.scale = 0.8 * self.scale + 0.2 * error.detach().std()
        change = error.detach() - getattr(self, "last", 0)
        self.last = error.detach()
        return ((error + 0.1 * change) / self.scale).square().mean()


class WithTorchOptim(Plain):
    def prepare(self):
        self.q, self.target = self.network(), self.network()
        self.optimizer = torch.optim.AdamW(self.q.parameters(), 0.01, weight_decay=0.1)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)

    def value(self, obs):
        return self.target(obs).max(1)[0]

    def step(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.q.parameters(), 0.5)
        self.optimizer.step()
        self.scheduler.step()
        for old, new in zip(self.target.parameters(), self.q.parameters(), strict=True):
            old.data = 0.9 * old.data + 0.1 * new.data


class ByHand(Plain):
    """Gradient descent of its own, and a hard target."""

    def prepare(self):
        self.target = copy.deepcopy(self.q)

    def value(self, obs):
        return self.target(obs).amax(1)

    def step(self, loss):
        for param, grad in zip(
            self.q.parameters(), torch.autograd.grad(loss, self.q.parameters()), strict=True
        ):
            param.data -= 0.1 / self.updates**0.5 * grad
        if self.updates % 5 == 0:
            self.target.load_state_dict(self.q.state_dict())


class Categorical(Plain):
    """C51's projection, with flat indices."""

    def network(self):
        return nn.Sequential(nn.Linear(5, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 3 * 7))

    def update(self, batch):
        atoms, rows = torch.linspace(-3, 3, 7), torch.arange(len(batch.obs))
        with torch.no_grad():
            ahead = self.q(batch.next_obs).view(-1, 3, 7).softmax(2)
            ahead = ahead[rows, (ahead * atoms).sum(2).argmax(1)]
            place = (batch.reward[:, None] + batch.discount[:, None] * atoms).clamp(-3, 3) + 3
            low, high = place.floor().long(), place.ceil().long()
            target = torch.zeros_like(ahead)
            target.view(-1).index_add_(
                0, (low + 7 * rows[:, None]).view(-1), (ahead * (high - place)).view(-1)
            )
            target.view(-1).index_add_(
                0, (high + 7 * rows[:, None]).view(-1), (ahead * (place - low)).view(-1)
            )
        losses = -(target * self.q(batch.obs).view(-1, 3, 7).log_softmax(2)[rows, batch.action]).sum(1)
        self.optimizer.minimize(losses.mean())
        return {"loss": losses.mean()}, losses


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(1, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, obs):
        return self.head(self.gru(obs[:, :, None])[0][:, -1])


class WithGRU(Plain):
    def network(self):
        return Recurrent()


class WithBatchNorm(Plain):
    def prepare(self):
        self.norm = nn.BatchNorm1d(5)

    def value(self, obs):
        return self.q(F.dropout(self.norm(obs), 0.2)).amax(1)


class InLists(Plain):
    """Changing values in places where PyTorch reads them without an operation."""

    def prepare(self):
        self.shift, self.sums = torch.zeros(()), np.zeros(16, np.float32)

    def on_cycle(self, buffer, progress):
        self.bonus, self.column = progress.env_steps / 50, progress.env_steps // 20 % 3
        self.shift.fill_(-progress.env_steps / 70).scale = 1 + progress.env_steps / 30

    def value(self, obs):
        q = self.q(obs)[:, [self.column, 1]] + torch.tensor([self.bonus, self.shift]) * self.shift.scale
        torch.from_numpy(self.sums).add_(q[:, 0], alpha=0.1)
        with torch.inference_mode():
            best = torch.max(q[:, 0], q[:, 1]) + q.var(False)
        noise = torch.normal(0, self.bonus + 0.1, size=(16,)) + self.tensor(self.rng.random((4, 4)).ravel())
        return (best + noise + torch.from_numpy(self.sums)).float()


class Accumulating(Plain):
    """Gradients that come and go, a flag, spectral norm, and PyTorch's own arithmetic on schedules."""

    def prepare(self):
        self.q = nn.utils.spectral_norm(nn.Linear(5, 3))
        self.optimizer = torch.optim.SGD(self.q.parameters(), 0.1)
        self.scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 50)
        self.waits = False

    def step(self, loss):
        loss.backward()
        self.waits = not self.waits
        if self.waits is False:
            nn.utils.clip_grad_value_(self.q.parameters(), 2 / self.updates)
            self.optimizer.step(), self.scheduler.step(), self.optimizer.zero_grad()


class WithVmap(Plain):
    def prepare(self):
        self._members = torch.func.stack_module_state([nn.Linear(5, 3) for _ in range(2)])[0]
        self._shape = nn.Linear(5, 3, device="meta")

    def value(self, obs):
        members = copy.deepcopy({name: x.detach() for name, x in self._members.items()})
        return torch.vmap(lambda x: torch.func.functional_call(self._shape, x, obs))(members).amax((0, 2))


class Reseeding(Plain):
    def loss(self, error):
        torch.manual_seed(3)  # here
        return (error + torch.randn(16)).square().mean()


class Uncloned(Plain):
    def prepare(self):
        self.old = torch.zeros(3)

    def loss(self, error):
        bias = list(self.q.parameters())[-1].detach()
        change, self.old = (bias - self.old).sum(), bias  # here
        return (error + change).square().mean()


class WithFloatTensor(Plain):
    def loss(self, error):
        return (error + torch.FloatTensor([error.detach().mean()])).square().mean()  # here


class WithNumPy(Plain):
    def loss(self, error):
        return (error - np.median(error.detach().cpu().numpy())).square().mean()  # here


class WithMask(Plain):
    def loss(self, error):
        return error[error > -1].square().mean()  # here


class WithHistory(Plain):
    def prepare(self):
        self.history = deque([1.0], maxlen=100)

    def loss(self, error):
        self.history.append(error.abs().mean().item())  # here
        return (error / (sum(self.history) / len(self.history))).square().mean()


class WithGlobalNumPy(Plain):
    def loss(self, error):
        return (error + np.random.normal()).square().mean()  # here


class WithRandom(Plain):
    def loss(self, error):
        return (error + random.gauss(0, 1)).square().mean()  # here


class WithClock(Plain):
    def loss(self, error):
        return error.square().mean() * (time.time() > 0)  # here


class Swallowing(Plain):
    def loss(self, error):
        try:
            scale = time.time() > 0
        except BaseException:
            scale = 0
        return error.square().mean() * scale


class WithCounter(Plain):
    def prepare(self):
        self._ticks = itertools.count()

    def loss(self, error):
        return (error + next(self._ticks) / 10).square().mean()  # here


class Printing(Plain):
    """Only late updates cannot be traced."""

    def loss(self, error):
        if self.updates >= 7:
            print("late")  # here
        return error.square().mean()


class Logging(WithTorchOptim):
    """Only rare updates cannot be traced, the first among them."""

    def loss(self, error):
        if self.updates % 7 == 1:
            print(self.updates)  # here
        return super().loss(error)


class ManyPaths(Plain):
    def loss(self, error):
        return error[: 1 + self.updates].square().mean()  # here


class OutOfSight(Plain):
    def loss(self, error):
        return (error + torch.initial_seed()).square().mean()  # here


class Inspecting(Plain):
    def loss(self, error):
        return (error if type(self.updates) is int else -3 * error - 1).exp().mean()


class SlightlyInspecting(Plain):
    """A single element differs, and by little."""

    def update(self, batch):
        metrics, error = super().update(batch)
        error = error.detach().clone()
        error[3] *= 1 if type(self.updates) is int else 1.01
        return metrics, error


class InspectingAMetric(Plain):
    def update(self, batch):
        metrics, error = super().update(batch)
        return metrics | {"is plain": type(self.updates) is int}, error


class Weighted(Plain):
    """`weight(self)` is the test's."""

    def network(self):
        return nn.Linear(5, 3)

    def prepare(self):
        self.total = 0.0

    def loss(self, error):
        weight = self.weight()
        self.total += weight
        return weight * error.square().mean()


class Keeping(Plain):
    def prepare(self):
        self._cycles, self.sizes, self.typical = 0, [], None

    def learn(self, buffer, train_steps):
        self._cycles += 1
        self.sizes.append(len(buffer))
        if self.typical is None:
            self.typical = float(buffer.sample(64).reward.mean())
        return super().learn(buffer, train_steps)


class Bypassing(Plain):
    def learn(self, buffer, train_steps):
        self.updates += 1
        return self.update(self.tensors(buffer.sample(16)))[0]


class WithLambda(Plain):
    def learn(self, buffer, train_steps):
        update = self.updater(lambda batch: self.update(batch))
        update.replay(buffer, train_steps)
        return update.metrics()


class Centring(nn.Linear):
    """Measures its first batch."""

    def __init__(self, spec, action_size, outputs):
        super().__init__(spec.obs_size, outputs)
        self.centre = None

    def forward(self, obs):
        if self.centre is None:
            self.centre = obs.mean(0)
        return super().forward(obs - self.centre)


def rig_of(agent_class, engine, device="cpu", buffer="prioritized", **options):
    config = changed(defaults("agent=dqn").agent, hidden=[16], batch_size=16, activation="tanh")
    torch.manual_seed(0)
    with torch.device(device):
        agent = agent_class(SPEC, config, np.random.default_rng(0))
    replay = buffer_of(SPEC, buffer, capacity=100)
    replay.add(random_steps(SPEC, 100, np.random.default_rng(0)))
    agent.on_cycle(replay, Progress())
    return Rig(agent, replay, learner_of(agent, replay, engine, **options))


def trained(rig, cycles=range(4)):
    history = []
    for cycle in cycles:
        torch.manual_seed(cycle), np.random.seed(cycle), random.seed(cycle)
        rig.agent.on_cycle(rig.buffer, Progress(env_steps=20 * cycle))
        history.append(rig.learn(4) | {"next draw": torch.rand(1, device=rig.agent.device).item()})
    return history


def assert_like_eager(rig, eager):
    global CALLS
    actual, CALLS = trained(rig), 0
    for ours, theirs in zip(actual, trained(eager), strict=True):
        assert ours == pytest.approx(theirs, rel=2e-4, abs=1e-5)
    assert_close(rig.agent.state_dict(), eager.agent.state_dict())


def assert_close(a, b, where="agent"):
    if isinstance(a, dict | list | tuple):
        assert type(a) is type(b) and len(a) == len(b), where
        for key in a if isinstance(a, dict) else range(len(a)):
            assert_close(a[key], b[key], f"{where}.{key}")
    elif isinstance(a, torch.Tensor | np.ndarray | float):
        assert type(a) is type(b), where
        torch.testing.assert_close(a, b, rtol=1e-3, atol=2e-5, msg=lambda text: f"{where}: {text}")
    else:
        assert a == b, where
