"""DQN, as in `agents/dqn.py`."""

from typing import NamedTuple

import numpy as np

from rltrain.agents import DQN
from rltrain.base.spec import Array, Metrics
from rltrain.buffers import Replay
from rltrain.engine.kernels import cycle, kernel, mlp, sampling, tally, views
from rltrain.engine.kernels.adam import adam, soft_update
from rltrain.engine.kernels.rowwise import ONE, ZERO, clip
from rltrain.engine.kernels.sampling import Memory, Sample
from rltrain.engine.kernels.views import Net, Optimizer


class Options(NamedTuple):
    actions: int
    dueling: bool
    double: bool
    huber: bool
    target_every: int  # 0 without a target network
    tau: float


class FusedDQN:
    def __init__(self, agent: DQN) -> None:
        self.agent, config = agent, agent.config
        self.parts = (
            views.net(agent.network, config.batch_size, agent.optimizer),
            views.net(agent.target if config.target_network else agent.network, config.batch_size),
            views.optimizer(agent.optimizer),
            sampling.empty_sample(agent.normalizer, config.batch_size),
            Options(
                agent.spec.action_size,
                config.dueling,
                config.double and config.target_network,
                config.loss == "huber",
                config.target_every if config.target_network else 0,
                config.tau,
            ),
        )

    def learn(self, buffer: Replay, train_steps: int) -> Metrics:
        agent, metrics = self.agent, tally.empty()
        uniforms = buffer.rng.random((train_steps, agent.config.batch_size))
        _learn(*self.parts, sampling.memory(buffer), uniforms, agent.updates, metrics)
        agent.updates += train_steps
        return tally.means(metrics)


@cycle
def _learn(
    online: Net,
    target: Net,
    optimizer: Optimizer,
    sample: Sample,
    options: Options,
    memory: Memory,
    uniforms: Array,
    updates: int,
    metrics: Array,
) -> None:
    size, actions, td_error = len(sample.slots), options.actions, sample.td_error
    q, deltas, next_q = online.values[online.out :], online.deltas[online.out :], target.values[target.out :]
    choice = q if options.double else next_q
    for step in range(len(uniforms)):
        sampling.draw(memory, uniforms[step], sample)
        _q(target, sample.next_obs, options)
        if options.double:
            _q(online, sample.next_obs, options)
        for b, slot in enumerate(sample.slots):
            best, highest = 0, np.float32(-np.inf)
            for action in range(actions):
                if choice[action, b] > highest and (
                    len(memory.next_mask) == 0 or memory.next_mask[slot, action]
                ):
                    best, highest = action, choice[action, b]
            td_error[b] = sample.reward[b] + sample.discount[b] * next_q[best, b]

        _q(online, sample.obs, options)
        loss = mean_q = 0.0
        for b, slot in enumerate(sample.slots):
            taken = memory.choice[slot]
            td_error[b] = error = td_error[b] - q[taken, b]
            slope = clip(error, ONE) if options.huber else error + error
            loss += sample.weight[b] * (slope * (error - slope / 2) if options.huber else error * error)
            mean_q += q[taken, b]
            delta = -sample.weight[b] * slope / np.float32(size)
            shared = delta / np.float32(actions) if options.dueling else ZERO
            for action in range(actions):
                deltas[action, b] = -shared
            deltas[taken, b] += delta
            if options.dueling:
                deltas[actions, b] = delta
        mlp.backward(online, online.inputs)
        adam(optimizer)
        sampling.reprioritize(memory, sample)
        if options.target_every and (updates + step + 1) % options.target_every == 0:
            soft_update(target, online, options.tau)
        tally.add(metrics, tally.CRITIC_LOSS, loss / size)
        tally.add(metrics, tally.Q, mean_q / size)


@kernel
def _q(net: Net, obs: Array, options: Options) -> None:
    """Leaves the Q-values in the output rows."""
    mlp.run(net, obs)
    q = net.values[net.out :]
    if options.dueling:
        value, share = q[options.actions], np.float32(1 / options.actions)
        for action in range(options.actions):
            for b in range(len(value)):
                value[b] -= share * q[action, b]
        for action in range(options.actions):
            for b in range(len(value)):
                q[action, b] += value[b]
