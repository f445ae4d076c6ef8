"""CACLA, as in `agents/cacla.py`."""

from typing import NamedTuple

import numpy as np

from rltrain.agents import CACLA
from rltrain.base.spec import Array, Metrics
from rltrain.buffers import Replay, exploratory
from rltrain.buffers.exploratory import Pool
from rltrain.engine.kernels import cycle, kernel, mlp, sampling, tally, views
from rltrain.engine.kernels.adam import adam, soft_update
from rltrain.engine.kernels.rowwise import ONE, clip, dot, tanh
from rltrain.engine.kernels.sampling import Memory, Sample
from rltrain.engine.kernels.views import Net, Optimizer


class Options(NamedTuple):
    reward_factor: np.float32
    target_every: int
    gated: bool
    weighted: bool
    td_scale: float
    standardize_td: bool


class FusedCACLA:
    def __init__(self, agent: CACLA) -> None:
        self.agent, config, size = agent, agent.config, agent.config.batch_size
        self.parts = (
            views.net(agent.actor, size, agent.actor_optimizer),
            views.optimizer(agent.actor_optimizer),
            views.nets(agent.critics, size, agent.critic_optimizer),
            views.nets(agent.target_critics, size),
            views.optimizer(agent.critic_optimizer),
            tuple(sampling.empty_sample(agent.normalizer, size) for _ in agent.critics),
            np.zeros(size, np.int64),
            np.zeros(size, bool),
            Options(
                np.float32(agent.reward_factor),
                config.target_every,
                config.mode != "td",
                config.mode != "cacla",
                config.td_scale,
                config.standardize_td,
            ),
        )

    def learn(self, buffer: Replay, train_steps: int) -> Metrics:
        agent, metrics, size = self.agent, tally.empty(), self.agent.config.batch_size
        draws = (
            buffer.rng.random((train_steps, len(agent.critics), size)),
            agent.rng.random((train_steps, size)),
        )
        _learn(*self.parts, agent.index.sync(buffer), sampling.memory(buffer), *draws, agent.updates, metrics)
        agent.updates += train_steps
        return tally.means(metrics)


@cycle
def _learn(
    actor: Net,
    actor_optimizer: Optimizer,
    critics: tuple[Net, ...],
    judges: tuple[Net, ...],
    critic_optimizer: Optimizer,
    samples: tuple[Sample, ...],
    numbers: Array,
    passes: Array,
    options: Options,
    pool: Pool,
    memory: Memory,
    critic_uniforms: Array,
    actor_uniforms: Array,
    updates: int,
    metrics: Array,
) -> None:
    size = len(numbers)
    for step in range(len(actor_uniforms)):
        loss = 0.0
        for i in range(len(critics)):
            critic, sample = critics[i], samples[i]
            sampling.draw(memory, critic_uniforms[step, i], sample)
            _td_errors(critic, judges[i], sample, options, sample.td_error)
            for b in range(size):
                critic.deltas[critic.out, b] = np.float32(-2 / size) * sample.weight[b] * sample.td_error[b]
                loss += sample.weight[b] * sample.td_error[b] ** 2
            mlp.backward(critic, critic.inputs)
        adam(critic_optimizer)
        tally.add(metrics, tally.CRITIC_LOSS, loss / size)
        for i in range(len(critics)):
            sampling.reprioritize(memory, samples[i])
            if options.target_every and (updates + step + 1) % options.target_every == 0:
                soft_update(judges[i], critics[i], 1.0)

        sample = samples[0]
        count = exploratory.draw(pool, actor_uniforms[step], numbers)
        _judge(judges, memory, sample, numbers, passes, options)
        exploratory.admit(pool, numbers, sample.td_error, passes, count)
        if exploratory.pop(pool, sample.slots, sample.td_error):
            tally.add(metrics, tally.ACTOR_LOSS, _actor_gradient(actor, memory, sample, options))
            adam(actor_optimizer)


@kernel
def _td_errors(critic: Net, judge: Net, sample: Sample, options: Options, errors: Array) -> None:
    mlp.run(judge, sample.next_obs)
    for b in range(len(errors)):
        errors[b] = options.reward_factor * sample.reward[b] + sample.discount[b] * judge.values[judge.out, b]
    mlp.run(critic, sample.obs)
    for b in range(len(errors)):
        errors[b] -= critic.values[critic.out, b]


@kernel
def _judge(
    judges: tuple[Net, ...], memory: Memory, sample: Sample, numbers: Array, passes: Array, options: Options
) -> None:
    errors = sample.weight  # free, since the actor's batches are unweighted
    for b in range(len(numbers)):
        sample.slots[b], sample.td_error[b], passes[b] = numbers[b] % len(memory.reward), 0, True
    sampling.load(memory, sample)
    for judge in judges:
        _td_errors(judge, judge, sample, options, errors)
        for b in range(len(numbers)):
            sample.td_error[b] += errors[b] / np.float32(len(judges))
            passes[b] &= errors[b] > 0 or not options.gated


@kernel
def _actor_gradient(actor: Net, memory: Memory, sample: Sample, options: Options) -> float:
    size, dimensions, delta = len(sample.slots), memory.action.shape[1], sample.td_error
    sampling.gather(actor.values, memory.obs, sample.slots, sample.scaler)
    mlp.forward(actor)
    scale = np.float32(
        options.td_scale / (np.sqrt(dot(delta, delta) / size) + 1e-18 if options.standardize_td else 1)
    )
    loss = 0.0
    for i in range(dimensions):
        for b, slot in enumerate(sample.slots):
            mean, target = tanh(actor.values[actor.out + i, b]), memory.action[slot, i]
            if options.weighted:
                target = clip(mean + scale * delta[b] * (target - mean), ONE)
            actor.deltas[actor.out + i, b] = (
                np.float32(2 / (size * dimensions)) * (mean - target) * (ONE - mean * mean)
            )
            loss += (mean - target) ** 2
    mlp.backward(actor, actor.inputs)
    return loss / (size * dimensions)
