"""Cycles of updates in which the host waits for the device as rarely as it can."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rltrain.agents import DDPG, DQN, PPO, SAC, Agent
from rltrain.agents.base import means
from rltrain.agents.ppo import Experience
from rltrain.base.spec import Batch, Metrics
from rltrain.buffers import PrioritizedReplay, Replay, Rollout
from rltrain.engine.gpu.graphs import Graphed, Result, Update
from rltrain.engine.gpu.mirror import Mirror

# The key that says how often an agent's update takes its other branch. Each branch needs its own graph.
PERIODS: dict[type[Agent], str] = {DDPG: "actor_every", SAC: "actor_every", DQN: "target_every"}


class ReplayLearner:
    """`Agent.learn`, with batches out of a mirror, or updates as graphs, or both."""

    def __init__(self, agent: Agent, mirror: Mirror | None, graphs: bool) -> None:
        self.agent, self.mirror = agent, mirror
        self.period = getattr(agent.config, PERIODS[type(agent)])
        self.branches: dict[bool, Update] = defaultdict(
            lambda: Graphed(self.update) if graphs else self.update
        )

    def learn(self, buffer: Replay, train_steps: int) -> Metrics:
        agent, history = self.agent, []
        if self.mirror:
            self.mirror.sync()
        noise = agent.draw_noise(train_steps)
        noises = [None] * train_steps if noise is None else agent.tensor(noise)
        for (slots, arguments), step_noise in zip(self.draws(buffer, train_steps), noises, strict=True):
            agent.updates += 1
            metrics, td_error = self.branches[agent.updates % self.period == 0](step_noise, *arguments)
            if td_error is not None and isinstance(buffer, PrioritizedReplay):
                buffer.update_priorities(slots, td_error.numpy(force=True))
            history.append(metrics)
        return means(history)

    def draws(self, buffer: Replay, train_steps: int) -> Iterator[tuple[Any, Any]]:
        """For each update, its slots on the host and the device's share of `update`'s arguments."""
        size, tensor = self.agent.config.batch_size, self.agent.tensor
        # Priorities change with every update; without them a whole cycle is drawn and sent at once.
        at_once = 1 if isinstance(buffer, PrioritizedReplay) else train_steps
        for _ in range(train_steps // at_once):
            slots, weight = (column.reshape(at_once, size) for column in buffer.draw(at_once * size))
            if self.mirror:
                yield from zip(slots, zip(tensor(slots), tensor(weight), strict=True), strict=True)
            else:
                for row, row_weight in zip(slots, weight, strict=True):
                    yield row, self.agent.tensors(buffer.batch(row, row_weight))

    def update(self, noise: Any, *arguments: Any) -> Result:
        batch = self.mirror.batch(*arguments) if self.mirror else Batch(*arguments)
        return self.agent.update(batch._replace(noise=noise))


class RolloutLearner:
    """`PPO.learn`, with the rollout sent to the device once for all its minibatches."""

    def __init__(self, agent: PPO, graphs: bool) -> None:
        self.agent = agent
        self.experience: Experience | None = None
        self.step: Update = Graphed(self.improve) if graphs else self.improve

    def learn(self, buffer: Rollout, train_steps: int) -> Metrics:
        assert buffer.step is not None
        agent = self.agent
        fresh = map(agent.tensor, agent.prepare(buffer.step, agent.policy().outputs, agent.values))
        if self.experience is None:
            self.experience = Experience(*fresh)
        else:
            for column, rows in zip(self.experience, fresh, strict=True):
                column.copy_(rows)  # in place, since a graph reads the memory that it was captured on
        minibatches = agent.tensor(buffer.minibatches(train_steps, agent.config.batch_size))
        agent.updates += train_steps
        return means([self.step(rows)[0] for rows in minibatches])

    def improve(self, rows: Any) -> Result:
        assert self.experience is not None
        return self.agent.improve(Experience(*(column[rows] for column in self.experience))), None
