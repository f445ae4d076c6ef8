"""DDPG and TD3, as in `agents/ddpg.py`."""

from typing import NamedTuple

import numpy as np

from rltrain.agents import DDPG
from rltrain.base.spec import Array, Metrics
from rltrain.buffers import Replay
from rltrain.engine.kernels import critics as q_critics
from rltrain.engine.kernels import cycle, kernel, mlp, sampling, tally, views
from rltrain.engine.kernels.adam import adam, soft_update
from rltrain.engine.kernels.critics import Critics
from rltrain.engine.kernels.rowwise import ONE, clip, dot, tanh, total
from rltrain.engine.kernels.sampling import Memory, Sample
from rltrain.engine.kernels.views import Net, Optimizer


class Options(NamedTuple):
    actor_every: int
    target_noise: np.float32
    target_noise_clip: np.float32
    action_penalty: float


class FusedDDPG:
    def __init__(self, agent: DDPG) -> None:
        self.agent, config = agent, agent.config
        self.parts = (
            views.net(agent.actor, config.batch_size, agent.actor_optimizer),
            views.net(agent.target_actor, config.batch_size),
            views.optimizer(agent.actor_optimizer),
            q_critics.view(agent),
            sampling.empty_sample(agent.normalizer, config.batch_size),
            Options(
                config.actor_every,
                np.float32(config.target_noise),
                np.float32(config.target_noise_clip),
                config.action_penalty,
            ),
        )

    def learn(self, buffer: Replay, train_steps: int) -> Metrics:
        agent, metrics = self.agent, tally.empty()
        uniforms = buffer.rng.random((train_steps, agent.config.batch_size))
        noise = agent.draw_noise(train_steps)
        noise = np.zeros((0, 0, 0), np.float32) if noise is None else noise
        _learn(*self.parts, sampling.memory(buffer), uniforms, noise, agent.updates, metrics)
        agent.updates += train_steps
        return tally.means(metrics)


@cycle
def _learn(
    actor: Net,
    target_actor: Net,
    optimizer: Optimizer,
    critics: Critics,
    sample: Sample,
    options: Options,
    memory: Memory,
    uniforms: Array,
    noise: Array,
    updates: int,
    metrics: Array,
) -> None:
    action, size, critic = critics.action, len(sample.slots), critics.online[0]
    dimensions, obs_size = len(action), len(sample.obs)
    for step in range(len(uniforms)):
        sampling.draw(memory, uniforms[step], sample)
        mlp.run(target_actor, sample.next_obs)
        _squash(action, target_actor)
        for i in range(dimensions if len(noise) else 0):
            for b in range(size):
                shift = clip(options.target_noise * noise[step, b, i], options.target_noise_clip)
                action[i, b] = clip(action[i, b] + shift, ONE)
        q_critics.ask_all(critics.targets, sample.next_obs, action, critics.least)
        q_critics.fit(critics, memory, sample, metrics)
        if (updates + step + 1) % options.actor_every:
            continue

        mlp.run(actor, sample.obs)
        _squash(action, actor)
        q_critics.ask(critic, sample.obs, action)
        loss = -total(critic.values[critic.out][:size]) / size
        for b in range(size):
            critic.deltas[critic.out, b] = -1 / size
        mlp.backward(critic, obs_size)
        penalty = np.float32(options.action_penalty / (size * dimensions))
        for i in range(dimensions):
            output, delta, slope = (
                actor.values[actor.out + i],
                actor.deltas[actor.out + i],
                critic.deltas[obs_size + i],
            )
            for b in range(size):
                delta[b] = slope[b] * (ONE - action[i, b] * action[i, b]) + (penalty + penalty) * output[b]
            loss += penalty * dot(output[:size], output)
        mlp.backward(actor, actor.inputs)
        adam(optimizer)
        soft_update(target_actor, actor, critics.tau)
        q_critics.follow(critics)
        tally.add(metrics, tally.ACTOR_LOSS, loss)


@kernel
def _squash(action: Array, actor: Net) -> None:
    for i in range(len(action)):
        row, output = action[i], actor.values[actor.out + i]
        for b in range(len(row)):
            row[b] = tanh(output[b])
