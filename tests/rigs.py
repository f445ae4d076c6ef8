"""Agents, buffers and noises without an env, for numbers that can be worked by hand."""

import functools
import pkgutil
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

from rltrain.base.spec import Spec, Step
from rltrain.engine import choice
from rltrain.training import registry
from tests.support import config_of

both_engines = pytest.mark.parametrize("engine", ["torch", "fused"])


@functools.cache
def defaults(*groups):
    return config_of("preset=none", *groups)


def changed(section, **keys):
    assert keys.keys() <= type(section).model_fields.keys()
    return type(section).model_validate(section.model_dump(by_alias=True) | keys)


def buffer_of(spec, kind="uniform", n_step=1, gamma=0.5, **keys):
    config = defaults("agent=ddpg", f"buffer={kind}")
    agent = changed(config.agent, n_step=n_step, gamma=gamma, scale_rewards=False)
    make = pkgutil.resolve_name(config.buffer.target)
    return make(spec, changed(config.buffer, **keys), agent, np.random.default_rng(0))


def agent_of(name, spec, device="cpu", **keys):
    config = defaults(f"agent={name}")
    config = config.model_copy(update={"agent": changed(config.agent, **keys)})
    return registry.build_agent(config, spec, torch.device(device), np.random.default_rng(0))


def noise_of(kind, spec, policy=None, **keys):
    config = defaults("agent=ddpg", f"noise={kind}").noise
    make = pkgutil.resolve_name(config.target)
    return make(spec, changed(config, **keys), policy, np.random.default_rng(0))


def learner_of(agent, buffer, engine="auto", cuda_graphs=False):
    config = defaults("agent=ddpg")
    device = changed(config.device, engine=engine, cuda_graphs=cuda_graphs)
    config = config.model_copy(update={"agent": agent.config, "device": device})
    return choice.choose_engine(config, agent, agent.policy(), buffer)[0]


class Rig(NamedTuple):
    agent: Any
    buffer: Any
    learner: Any

    def learn(self, updates=1):
        return self.learner.learn(self.buffer, updates)

    @property
    def td_error(self):
        """The size of the first transition's last TD error."""
        return self.buffer.priorities[0]


def tabular(name, engine, actions, states=2, masked=False, capacity=64, **keys):
    """An agent whose networks are single layers on one-hot states, so that their weights are tables."""
    spec = Spec((states,), actions, discrete=name == "dqn", masked=masked)
    keys = {"hidden": [], "normalize": "none", "batch_size": 1, "gamma": 0.5, "n_step": 1} | keys
    agent = agent_of(name, spec, **keys)
    buffer = buffer_of(
        spec, "prioritized", keys["n_step"], keys["gamma"], capacity=capacity, alpha=1, epsilon=0
    )
    return Rig(agent, buffer, learner_of(agent, buffer, engine))


def set_table(network, rows):
    """A row of outputs for each input: each state, then for a Q-critic each action dimension."""
    weight, bias = network.parameters()
    weight.data.copy_(torch.tensor(rows, dtype=torch.float32).reshape(weight.shape[1], -1).T)
    bias.data.zero_()


def gradient_table(network):
    return next(network.parameters()).grad.T.squeeze(1).numpy()


def transition(state=0, action=0, reward=0.0, next_state=1, states=2, end=None, **extras):
    """One step between one-hot states. `end` names how its episode ended, if it did."""
    one_hot = np.eye(states, dtype=np.float32)
    return Step(
        stream=np.zeros(1, np.int64),
        obs=one_hot[[state]],
        action=np.array([action], np.int64 if isinstance(action, int) else np.float32),
        reward=np.array([reward], np.float32),
        next_obs=one_hot[[next_state]],
        terminated=np.array([end in ("terminated", "both")]),
        truncated=np.array([end in ("truncated", "both")]),
        extras={name: np.array([value]) for name, value in extras.items()},
    )


def random_steps(spec, rows, rng):
    """Unrelated observations, so it suits whatever does not follow an episode."""
    shape = (2, rows, *spec.obs_shape)
    obs = rng.integers(256, size=shape, dtype=np.uint8) if spec.only_pixels else rng.normal(size=shape)
    obs = obs.astype(spec.obs_dtype)
    extras = {}
    if spec.discrete:
        action = rng.integers(spec.action_size, size=rows)
    else:
        action = rng.uniform(-1, 1, (rows, spec.action_size)).astype(np.float32)
    for name in ("mask", "next_mask") if spec.masked else ():
        extras[name] = rng.random((rows, spec.action_size)) < 0.5
        extras[name][np.arange(rows), action] = True
    reward, ends = rng.standard_normal(rows, np.float32), rng.random((2, rows)) < 0.1
    return Step(np.arange(rows) % spec.streams, obs[0], action, reward, obs[1], *ends, extras)
