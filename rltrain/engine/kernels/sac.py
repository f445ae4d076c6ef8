"""SAC, as in `agents/sac.py`."""

from typing import NamedTuple

import numpy as np

from rltrain.agents import SAC
from rltrain.base.spec import Array, Metrics
from rltrain.buffers import Replay
from rltrain.engine.kernels import critics as q_critics
from rltrain.engine.kernels import cycle, kernel, mlp, sampling, tally, views
from rltrain.engine.kernels.adam import adam
from rltrain.engine.kernels.critics import Critics
from rltrain.engine.kernels.rowwise import ONE, tanh, total
from rltrain.engine.kernels.sampling import Memory, Sample
from rltrain.engine.kernels.views import Net, Optimizer
from rltrain.networks.policy import LOG_SQRT_2PI, LOG_STD_MAX, LOG_STD_MIN


class Actor(NamedTuple):
    net: Net
    optimizer: Optimizer
    spread: Array  # each sample's offset from the mean, before tanh
    log_prob: Array
    every: int
    target_entropy: float


class FusedSAC:
    def __init__(self, agent: SAC) -> None:
        self.agent, size, dimensions = agent, agent.config.batch_size, agent.spec.action_size
        self.parts = (
            Actor(
                views.net(agent.actor, size, agent.actor_optimizer),
                views.optimizer(agent.actor_optimizer),
                views.rows(dimensions, size),
                np.zeros(size, np.float32),
                agent.config.actor_every,
                agent.config.target_entropy * dimensions,
            ),
            q_critics.view(agent),
            views.optimizer(agent.temperature_optimizer),
            sampling.empty_sample(agent.normalizer, size),
        )

    def learn(self, buffer: Replay, train_steps: int) -> Metrics:
        agent, metrics = self.agent, tally.empty()
        uniforms, noise = (
            buffer.rng.random((train_steps, agent.config.batch_size)),
            agent.draw_noise(train_steps),
        )
        _learn(*self.parts, sampling.memory(buffer), uniforms, noise, agent.updates, metrics)
        agent.updates += train_steps
        return tally.means(metrics)


@cycle
def _learn(
    actor: Actor,
    critics: Critics,
    log_temperature: Optimizer,
    sample: Sample,
    memory: Memory,
    uniforms: Array,
    noise: Array,
    updates: int,
    metrics: Array,
) -> None:
    size = len(sample.slots)
    for step in range(len(uniforms)):
        temperature = np.exp(log_temperature.params[0])
        sampling.draw(memory, uniforms[step], sample)
        _sample(actor, sample.next_obs, noise[step, 0], critics.action)
        q_critics.ask_all(critics.targets, sample.next_obs, critics.action, critics.least)
        for b in range(size):
            critics.least[b] -= temperature * actor.log_prob[b]
        q_critics.fit(critics, memory, sample, metrics)

        if (updates + step + 1) % actor.every == 0:
            _sample(actor, sample.obs, noise[step, 1], critics.action)
            q_critics.ask_all(critics.online, sample.obs, critics.action, critics.least)
            entropy = -total(actor.log_prob) / size
            tally.add(metrics, tally.ACTOR_LOSS, -temperature * entropy - total(critics.least) / size)
            tally.add(metrics, tally.ENTROPY, entropy)
            tally.add(metrics, tally.TEMPERATURE, np.float64(temperature))
            _improve(actor, critics, np.float32(temperature / size))
            log_temperature.grad[0] = entropy - actor.target_entropy
            adam(log_temperature)
        q_critics.follow(critics)


@kernel
def _sample(actor: Actor, obs: Array, noise: Array, action: Array) -> None:
    net, log_prob, dimensions = actor.net, actor.log_prob, len(action)
    mlp.run(net, obs)
    for b in range(len(log_prob)):
        log_prob[b] = -dimensions * LOG_SQRT_2PI
    for i in range(dimensions):
        mean, raw_log_std = net.values[net.out + i], net.values[net.out + dimensions + i]
        spread, row = actor.spread[i], action[i]
        for b in range(len(log_prob)):
            log_std = min(max(raw_log_std[b], np.float32(LOG_STD_MIN)), np.float32(LOG_STD_MAX))
            spread[b] = np.exp(log_std) * noise[b, i]
            log_prob[b] -= np.float32(0.5) * noise[b, i] * noise[b, i] + log_std
        for b in range(len(log_prob)):
            row[b] = tanh(mean[b] + spread[b])
        for b in range(len(log_prob)):
            # log(1 - tanh² x) = 2 log(1 + |tanh x|) - 2 |x|
            log_prob[b] -= np.float32(2) * (np.log(ONE + abs(row[b])) - abs(mean[b] + spread[b]))


@kernel
def _improve(actor: Actor, critics: Critics, temperature: np.float32) -> None:
    """One step down the mean of temperature * log_prob - least. `temperature` is over the batch size."""
    net, least, dimensions = actor.net, critics.least, len(critics.action)
    for critic in critics.online:
        q, delta = critic.values[critic.out], critic.deltas[critic.out]
        for b in range(len(least)):
            lowest = q[b] == least[b]
            delta[b] = np.float32(-1 / len(least)) * lowest
            least[b] = np.nan if lowest else least[b]  # a tie counts once
        mlp.backward(critic, net.inputs)
    for i in range(dimensions):
        mean, log_std = net.deltas[net.out + i], net.deltas[net.out + dimensions + i]
        action, spread, raw_log_std = critics.action[i], actor.spread[i], net.values[net.out + dimensions + i]
        for b in range(len(least)):
            mean[b] = 0
        for critic in critics.online:
            slope = critic.deltas[net.inputs + i]
            for b in range(len(least)):
                mean[b] += slope[b]
        for b in range(len(least)):
            mean[b] = mean[b] * (ONE - action[b] * action[b]) + (temperature + temperature) * action[b]
            unclipped = (raw_log_std[b] >= LOG_STD_MIN) & (raw_log_std[b] <= LOG_STD_MAX)
            log_std[b] = (mean[b] * spread[b] - temperature) * unclipped
    mlp.backward(net, net.inputs)
    adam(actor.optimizer)
