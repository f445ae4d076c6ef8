"""A cycle of replay in compiled calls that hold no GIL: sampling, updates and priorities."""

import numpy as np

from rltrain.agents import Agent
from rltrain.base.spec import Array, Rows
from rltrain.buffers import PrioritizedReplay, Replay
from rltrain.engine.compiler import program, runtime
from rltrain.engine.cpu import CpuBackend
from rltrain.engine.stage import StagedUpdate

NO_TAPE = program.tape([])
MOST_AT_ONCE = 64  # updates in one call, which nothing can interrupt


class ReplayCycle:
    """For a shipped buffer. Its random numbers are drawn at the start."""

    def __init__(self, agent: Agent, buffer: Replay, steps: int) -> None:
        self.agent, self.buffer, size = agent, buffer, agent.config.batch_size
        self.uniforms, self.noises = buffer.uniforms(steps, size), agent.draw_noise(steps)
        self.done = 0
        self.slots, self.weight = np.zeros(size, np.int64), np.zeros(size, np.float32)

    @property
    def rows(self) -> Rows:
        """The batch at which `run` has stopped."""
        return Rows(
            self.buffer, self.slots, self.weight, None if self.noises is None else self.noises[self.done]
        )

    def run(self, stage: StagedUpdate, may_replay: bool) -> bool:
        """The next updates. False if no trace served one, which is then counted and drawn, but not done."""
        function, buffer, agent = stage.function, self.buffer, self.agent
        assert function and isinstance(function.backend, CpuBackend)
        backend, (slots, weight, noise) = function.backend, stage.inputs[0].places
        tree, exponents, td_error = np.zeros(0), (0.0, 0.0, 0.0), weight
        may_replay = may_replay and function.load()
        if isinstance(buffer, PrioritizedReplay):
            tree = buffer.tree
            exponents = float(buffer.config.alpha), float(buffer.beta), float(buffer.config.epsilon)
            results = function.results[0].numpy() if function.results else weight
            may_replay &= (results.shape, results.dtype) == (weight.shape, weight.dtype)
            td_error = results if may_replay else weight
        steps = len(self.uniforms)
        noises: Array = np.zeros((steps, 0), np.float32) if self.noises is None else self.noises
        noises = noises.reshape(steps, -1)
        counter = function.cells[id(vars(agent)), "updates"].array.reshape(1)
        counter[0] = agent.updates
        backend.threads.wake(backend.helpers)
        count, result = runtime.replay(
            backend.tape if may_replay else NO_TAPE,
            backend.threads.board,
            self.uniforms[self.done : self.done + MOST_AT_ONCE],
            noises[self.done : self.done + MOST_AT_ONCE],
            (buffer.first % buffer.ring.capacity, len(buffer), buffer.ring.capacity),
            tree,
            exponents,
            (slots, weight, noises[0] if noise is None else noise.reshape(-1), td_error, counter),
        )
        function.calls += count
        if count:
            function.store()
        agent.updates, self.done = int(counter[0]), self.done + count
        self.slots[:], self.weight[:] = slots, weight
        return backend.is_done(result)
