"""What runs the traces on an agent's device, and the replay buffers that it holds there."""

from typing import Any

import torch

from rltrain.buffers import Buffer
from rltrain.config.schema import DeviceConfig
from rltrain.engine.compiler.runtime import KernelThreads
from rltrain.engine.cpu import CpuBackend
from rltrain.engine.cuda import CudaBackend
from rltrain.engine.function import Backend
from rltrain.engine.tables import DeviceReplay, mirror_if_it_fits


class Backends:
    """On a CPU traces become machine code, and on CUDA graphs, if they are asked for."""

    def __init__(self, device: torch.device, config: DeviceConfig) -> None:
        self.device, self.config, self.threads = device, config, KernelThreads(1)
        self.is_compiled = device.type == "cpu"
        self.mirrors: dict[Buffer, DeviceReplay | None] = {}

    def new(self) -> Backend | None:
        if self.is_compiled:
            return CpuBackend(self.threads, self.config.precision == "bfloat16")
        return CudaBackend(self.device) if self.config.cuda_graphs else None

    def mirror(self, buffer: Any) -> DeviceReplay | None:
        if buffer not in self.mirrors:
            self.mirrors[buffer] = mirror_if_it_fits(buffer, self.device)
        return self.mirrors[buffer]

    def can_hold(self, source: Any) -> bool:
        return isinstance(source, tuple) or self.mirror(source) is not None
