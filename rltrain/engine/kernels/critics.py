"""The Q-critics of DDPG, TD3 and SAC."""

from typing import NamedTuple

import numpy as np

from rltrain.agents.actor_critic import ActorCritic
from rltrain.base.spec import Array
from rltrain.engine.kernels import kernel, mlp, sampling, tally, views
from rltrain.engine.kernels.adam import adam, soft_update
from rltrain.engine.kernels.rowwise import total
from rltrain.engine.kernels.sampling import Memory, Sample
from rltrain.engine.kernels.views import Net, Optimizer


class Critics(NamedTuple):
    online: tuple[Net, ...]
    targets: tuple[Net, ...]
    optimizer: Optimizer
    action: Array  # [dimensions, padded batch], what the critics are asked about
    least: Array  # their lowest value for it
    tau: float


def view(agent: ActorCritic) -> Critics:
    size = agent.config.batch_size
    return Critics(
        views.nets(agent.critics, size, agent.critic_optimizer),
        views.nets(agent.target_critics, size),
        views.optimizer(agent.critic_optimizer),
        views.rows(agent.spec.action_size, size),
        np.zeros(size, np.float32),
        agent.config.tau,
    )


@kernel
def ask(net: Net, obs: Array, action: Array) -> None:
    mlp.copy_rows(net.values[len(obs) :], action)
    mlp.run(net, obs)


@kernel
def ask_all(nets: tuple[Net, ...], obs: Array, action: Array, least: Array) -> None:
    for b in range(len(least)):
        least[b] = np.inf
    for net in nets:
        ask(net, obs, action)
        q = net.values[net.out]
        for b in range(len(least)):
            least[b] = least[b] if least[b] < q[b] else q[b]


@kernel
def fit(critics: Critics, memory: Memory, sample: Sample, metrics: Array) -> None:
    """Regress on the reward plus the discounted `critics.least`, and set the new priorities."""
    size, loss = len(sample.slots), 0.0
    sampling.transpose(critics.action, memory.action, sample.slots)
    for b in range(size):
        sample.td_error[b] = 0
    for net in critics.online:
        ask(net, sample.obs, critics.action)
        q, delta = net.values[net.out], net.deltas[net.out]
        for b in range(size):
            error = sample.reward[b] + sample.discount[b] * critics.least[b] - q[b]
            delta[b] = np.float32(-2 / size) * sample.weight[b] * error
            sample.td_error[b] += abs(error) * np.float32(1 / len(critics.online))
            loss += sample.weight[b] * error * error
        mlp.backward(net, net.inputs)
    adam(critics.optimizer)
    sampling.reprioritize(memory, sample)
    first = critics.online[0]
    tally.add(metrics, tally.CRITIC_LOSS, loss / size)
    tally.add(metrics, tally.Q, total(first.values[first.out][:size]) / size)


@kernel
def follow(critics: Critics) -> None:
    for i in range(len(critics.online)):
        soft_update(critics.targets[i], critics.online[i], critics.tau)
