"""A GRU that reads an episode's observations and actions, in front of networks that have no memory."""

import dataclasses
import math
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import BeforeValidator
from torch import Tensor, nn
from torch.nn.functional import linear

from rltrain.base.spec import Array, Spec
from rltrain.config.fields import Shaping, Size, at_most
from rltrain.config.schema import AgentConfig
from rltrain.networks import heads
from rltrain.networks.cnn import CNN


class MemoryConfig(AgentConfig):
    """The keys of an agent that can have a memory."""

    memory: Shaping[Annotated[Literal["none", "gru"], BeforeValidator(lambda name: name or "none")]]
    memory_size: Shaping[Annotated[Size, at_most(4096)]]
    memory_steps: Annotated[Size, at_most(512)]


def has_memory(config: AgentConfig) -> bool:
    return isinstance(config, MemoryConfig) and config.memory != "none"


def state_size(spec: Spec, config: MemoryConfig) -> int:
    return config.memory_size + math.prod(spec.action_shape) + 1


class Memory(nn.Module):
    """From a normalised observation and a state to features: that observation, and the GRU's output.

    A state holds the GRU's last output, the action that followed it, and a 1. An episode starts from zeros.
    """

    def __init__(self, spec: Spec, config: MemoryConfig) -> None:
        super().__init__()
        self.spec, self.size, self.state_size = spec, config.memory_size, state_size(spec, config)
        self.cnn = CNN(spec, config) if spec.image_shape else None
        seen = self.cnn.features if self.cnn else spec.obs_size
        self.cell = nn.GRUCell(seen + spec.action_size, self.size)
        # What the networks behind it take for an observation.
        self.features = dataclasses.replace(
            spec, obs_shape=(seen + self.size,), image_shape=None, frame_stack=1
        )
        with torch.no_grad():
            # Units forget over every time scale up to a sequence's length (after Tallec and Ollivier, 2018).
            # Otherwise each step halves what they hold, and no gradient reaches a distant cause.
            spans = torch.linspace(-1, math.log(config.memory_steps), self.size)
            self.cell.bias_hh.view(3, -1)[1] = spans
            self.cell.weight_ih.normal_(0, self.cell.input_size**-0.5)

    def forward(self, obs: Tensor, state: Tensor) -> Tensor:
        """One step for each row."""
        return self.unroll(obs, state, 1)

    def unroll(self, obs: Tensor, states: Tensor, steps: int) -> Tensor:
        """The features of sequences side by side, whose rows are [steps x sequences], oldest first.

        `states` are those that the policy acted from. Only the first step takes the GRU's output from them.
        """
        cell, size, spec = self.cell, self.size, self.spec
        seen, begun = self.cnn(obs) if self.cnn else obs, states[:, -1:]
        numbers = states[:, size : size + spec.continuous_size].clamp(-1, 1)
        choices = (
            [begun * heads.one_hot(spec, states[:, size + spec.continuous_size : -1])] if spec.choices else []
        )
        # One product serves all steps. The loop is traced step by step, so it holds as little as it can.
        inputs = linear(torch.cat([seen, numbers, *choices], dim=1), cell.weight_ih, cell.bias_ih)
        output, outputs = states.unflatten(0, (steps, -1))[0, :, :size], []
        for given, keep in zip(*(x.unflatten(0, (steps, -1)).unbind() for x in (inputs, begun)), strict=True):
            output = keep * output
            given_gates, given_new = given.split([2 * size, size], dim=1)
            gates, new = linear(output, cell.weight_hh, cell.bias_hh).split([2 * size, size], dim=1)
            reset, update = (given_gates + gates).sigmoid().chunk(2, dim=1)
            new = (given_new + reset * new).tanh()
            outputs.append(output := new + update * (output - new))
        return torch.cat([seen, torch.cat(outputs)], dim=1)

    def state_after(self, features: Tensor, action: Tensor) -> Tensor:
        action = action.reshape(features.shape[0], -1).float()
        return torch.cat([features[:, -self.size :], action, torch.ones_like(action[:, :1])], dim=1)

    def state_after_in_numpy(self, features: Array, action: Array) -> Array:
        state = np.ones((len(features), self.state_size), np.float32)
        state[:, : self.size] = features[:, -self.size :]
        state[:, self.size : -1] = action.reshape(len(state), -1)
        return state


def make_memory(spec: Spec, config: MemoryConfig) -> tuple[Memory | None, Spec]:
    """The memory, if the config asks for one, and the spec for the agent's networks."""
    memory = Memory(spec, config) if has_memory(config) else None
    return memory, memory.features if memory else spec
