"""PPO's minibatch updates, as in `agents/ppo.py`."""

from typing import NamedTuple

import numpy as np

from rltrain.agents import PPO
from rltrain.agents.ppo import Experience
from rltrain.base.spec import Array, Metrics
from rltrain.buffers import Rollout
from rltrain.engine.kernels import cycle, kernel, mlp, sampling, tally, views
from rltrain.engine.kernels.acting import FusedForward
from rltrain.engine.kernels.adam import adam
from rltrain.engine.kernels.views import Net, Optimizer, Scaler
from rltrain.networks.policy import LOG_SQRT_2PI


class Options(NamedTuple):
    discrete: bool
    clip: float
    value_weight: float
    entropy_weight: float


class FusedPPO:
    def __init__(self, agent: PPO) -> None:
        self.agent, config = agent, agent.config
        self.values = FusedForward(agent.critic, agent.normalizer)
        self.parts = (
            views.net(agent.actor.network, config.batch_size, agent.optimizer),
            views.net(agent.critic, config.batch_size, agent.optimizer),
            views.optimizer(agent.optimizer),
            views.scaler(agent.normalizer),
            Options(agent.spec.discrete, config.clip, config.value_weight, config.entropy_weight),
            np.zeros((2, config.batch_size)),
        )

    def learn(self, buffer: Rollout, train_steps: int) -> Metrics:
        assert buffer.step is not None
        agent, metrics = self.agent, tally.empty()
        experience = agent.prepare(buffer.step, agent.policy().outputs, self.values)
        # One type for both kinds of action, so that one compiled kernel serves them.
        action = experience.action.reshape(len(buffer), -1).astype(np.float32)
        minibatches = buffer.minibatches(train_steps, agent.config.batch_size)
        _learn(*self.parts, experience._replace(action=action), minibatches, metrics)
        agent.updates += train_steps
        return tally.means(metrics)


@cycle
def _learn(
    actor: Net,
    critic: Net,
    optimizer: Optimizer,
    scaler: Scaler,
    options: Options,
    scratch: Array,
    experience: Experience,
    minibatches: Array,
    metrics: Array,
) -> None:
    size = minibatches.shape[1]
    log_prob, entropy = scratch[0][:size], scratch[1][:size]
    for step in range(len(minibatches)):
        rows = minibatches[step]
        sampling.gather(actor.values, experience.obs, rows, scaler)
        mlp.forward(actor)
        mlp.run(critic, actor.values[: actor.inputs])
        if options.discrete:
            _assess_choices(actor, experience, rows, log_prob, entropy)
        else:
            _assess_gaussian(actor, optimizer, experience, rows, log_prob, entropy)

        mean, scale = _standardizer(experience.advantage, rows)
        actor_loss = critic_loss = kl = mean_entropy = 0.0
        slope = log_prob  # from here on: the loss's gradient for each log-probability
        for b, row in enumerate(rows):
            advantage, log_ratio = (
                (experience.advantage[row] - mean) * scale,
                log_prob[b] - experience.log_prob[row],
            )
            ratio = np.exp(log_ratio)
            clipped = min(max(ratio, 1 - options.clip), 1 + options.clip)
            slope[b] = -ratio * advantage / size if ratio * advantage <= clipped * advantage else 0.0
            error = critic.values[critic.out, b] - experience.value_target[row]
            critic.deltas[critic.out, b] = 2 * options.value_weight / size * error
            actor_loss -= min(ratio * advantage, clipped * advantage)
            critic_loss += error * error
            kl += ratio - 1 - log_ratio
            mean_entropy += entropy[b]
        if options.discrete:
            _choice_gradient(actor, experience, rows, slope, entropy, options.entropy_weight / size)
        else:
            _gaussian_gradient(actor, optimizer, slope, experience.action.shape[1], options.entropy_weight)
        mlp.backward(actor, actor.inputs)
        mlp.backward(critic, critic.inputs)
        adam(optimizer)
        tally.add(metrics, tally.CRITIC_LOSS, critic_loss / size)
        tally.add(metrics, tally.ACTOR_LOSS, actor_loss / size)
        tally.add(metrics, tally.ENTROPY, mean_entropy / size)
        tally.add(metrics, tally.KL, kl / size)


@kernel
def _standardizer(advantage: Array, rows: Array) -> tuple[float, float]:
    if len(rows) == 1:
        return 0.0, 1.0
    mean = variance = 0.0
    for row in rows:
        mean += advantage[row] / len(rows)
    for row in rows:
        variance += (advantage[row] - mean) ** 2 / (len(rows) - 1)
    return mean, 1 / (max(np.sqrt(variance), 1e-6 * abs(mean)) + 1e-18)


@kernel
def _assess_choices(actor: Net, experience: Experience, rows: Array, log_prob: Array, entropy: Array) -> None:
    """Leaves log-probabilities in the actor's outputs, and probabilities in their deltas."""
    logits, probs, actions = actor.values[actor.out :], actor.deltas[actor.out :], experience.mask.shape[1]
    for b, row in enumerate(rows):
        highest, total = np.float32(-np.inf), np.float32(0)
        for i in range(actions):
            highest = max(highest, logits[i, b]) if experience.mask[row, i] else highest
        for i in range(actions):
            probs[i, b] = np.exp(logits[i, b] - highest) if experience.mask[row, i] else np.float32(0)
            total += probs[i, b]
        shift, entropy[b] = highest + np.log(total), 0.0
        for i in range(actions):
            logits[i, b] -= shift
            probs[i, b] /= total
            entropy[b] -= probs[i, b] * logits[i, b]
        log_prob[b] = logits[int(experience.action[row, 0]), b]


@kernel
def _choice_gradient(
    actor: Net, experience: Experience, rows: Array, slope: Array, entropy: Array, entropy_weight: float
) -> None:
    log_probs, deltas = actor.values[actor.out :], actor.deltas[actor.out :]
    for b, row in enumerate(rows):
        for i in range(experience.mask.shape[1]):
            deltas[i, b] *= entropy_weight * (log_probs[i, b] + entropy[b]) - slope[b]
        deltas[int(experience.action[row, 0]), b] += slope[b]


@kernel
def _assess_gaussian(
    actor: Net, optimizer: Optimizer, experience: Experience, rows: Array, log_prob: Array, entropy: Array
) -> None:
    """Leaves each action's distance from the mean, in deviations, in the actor's outputs."""
    for b in range(len(rows)):
        log_prob[b] = entropy[b] = 0.0
    for i in range(experience.action.shape[1]):
        log_std, output = optimizer.params[i], actor.values[actor.out + i]  # the log deviations come first
        inverse = np.exp(-log_std)
        for b, row in enumerate(rows):
            output[b] = (experience.action[row, i] - output[b]) * inverse
            log_prob[b] -= 0.5 * output[b] ** 2 + log_std + LOG_SQRT_2PI
            entropy[b] += 0.5 + log_std + LOG_SQRT_2PI


@kernel
def _gaussian_gradient(
    actor: Net, optimizer: Optimizer, slope: Array, dimensions: int, entropy_weight: float
) -> None:
    for i in range(dimensions):
        distance, inverse, log_std_gradient = (
            actor.values[actor.out + i],
            np.exp(-optimizer.params[i]),
            -entropy_weight,
        )
        for b in range(len(slope)):
            actor.deltas[actor.out + i, b] = slope[b] * distance[b] * inverse
            log_std_gradient += slope[b] * (distance[b] ** 2 - 1)
        optimizer.grad[i] = log_std_gradient
