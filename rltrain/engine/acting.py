"""A policy's outputs from a trace of its network."""

import numpy as np
import torch

from rltrain.base.jit import IS_DISABLED
from rltrain.base.notices import notify
from rltrain.base.spec import Array
from rltrain.engine.compiler.runtime import KernelThreads
from rltrain.engine.cpu import CpuBackend
from rltrain.engine.function import TracedFunction
from rltrain.engine.tracing.record import Untraceable
from rltrain.networks.policy import Policy

MOST_SHAPES = 16
RECHECK_EVERY = 1 << 18  # calls; a trace costs as much as thousands of them


class TracedOutputs:
    """A `Policy.accelerator`. `is_guarded` is for a policy whose parts the user's code may replace."""

    def __init__(self, policy: Policy, method: str, is_guarded: bool = False) -> None:
        policy.tensors  # noqa: B018 (settles the weights in their flat array before it is traced)
        self.policy, self.is_guarded, self.gave_up = policy, is_guarded, IS_DISABLED
        self.method, self.threads = method, KernelThreads(1)
        self.stages: dict[tuple[int, ...], tuple[Array, TracedFunction, Array]] = {}

    def __call__(self, obs: Array) -> Array:
        try:
            if stage := self.stages.get(obs.shape):
                place, function, outputs = stage
                place[...] = obs
                if self.is_guarded or function.has_users_code:
                    function.check_guards()
                function()
                return outputs.copy()
            if not self.gave_up and len(obs) and len(self.stages) < MOST_SHAPES:
                return self._first_call(obs)
        except Untraceable as reason:
            self.gave_up, self.stages = True, {}
            notify(f"The policy acts in plain PyTorch, since {reason}.")
        return self.policy.outputs_in_torch(obs, self.method)

    def _first_call(self, obs: Array) -> Array:
        policy, place = self.policy, np.array(obs, np.float32, order="C")
        tensor, method = torch.from_numpy(place), getattr(policy, self.method)

        @torch.no_grad()
        def outputs() -> tuple[dict[str, float], torch.Tensor]:
            return {}, method(torch.ops.aten.lift_fresh_copy(tensor))

        function = TracedFunction(outputs, policy, CpuBackend(self.threads))
        function.recheck_every = RECHECK_EVERY
        function()
        self.stages[obs.shape] = (place, function, function.results[0].numpy())
        return function.results[0].numpy().copy()
