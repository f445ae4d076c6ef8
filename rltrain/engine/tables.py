"""What batches are drawn from, as tensors on the device, so that a batch needs only its row numbers."""

from typing import Any

import torch
from torch import Tensor

from rltrain.base.spec import Batch
from rltrain.buffers import Replay

HOST = "cpu"
LARGEST_SHARE = 0.7  # of the GPU's free memory; the rest is for the updates


class DeviceReplay:
    """The buffer stays the original: it takes new steps, draws the slots and goes into checkpoints."""

    def __init__(self, buffer: Replay, device: torch.device) -> None:
        self.buffer, self.rings = buffer, buffer.rings()
        self.columns = {
            name: torch.from_numpy(column)
            for ring in self.rings.values()
            for name, column in ring.columns.items()
        }
        self.copied = {}  # on a CPU the two share their memory
        if device.type != HOST:
            self.columns = {
                name: torch.zeros_like(column, device=device) for name, column in self.columns.items()
            }
            self.copied = dict.fromkeys(self.rings, 0)

    def take(self, source: Any) -> bool:
        """Uploads the rows that are new since the last call. False for another buffer."""
        for key, copied in self.copied.items():
            ring = self.rings[key]
            for span in ring.spans(max(copied, ring.oldest), ring.written):
                for name, column in ring.columns.items():
                    self.columns[name][span].copy_(torch.from_numpy(column[span]))
            self.copied[key] = ring.written
        return source is self.buffer

    def gather(self, slots: Tensor, weight: Tensor | None, noise: Tensor | None) -> Batch:
        """What `Replay.batch` gives."""
        rows = {
            name: column.index_select(0, slots)
            for name, column in self.columns.items()
            if name in Batch._fields
        }
        for name in ("obs", "next_obs"):
            if self.buffer.frames:
                frames = self.columns["frame"]
                rows[name] = frames[rows[name] % len(frames)].reshape(-1, *self.buffer.frames.shape)
            if self.buffer.packing:
                rows[name] = self.buffer.packing.unpack(rows[name])
        weight = torch.ones_like(rows["reward"]) if weight is None else weight
        return Batch(**rows, weight=weight, index=slots, noise=noise)


class DeviceColumns:
    """A named tuple of arrays, which the next one of the same shapes overwrites."""

    def __init__(self, source: Any, device: torch.device) -> None:
        self.source = source
        self.columns = [torch.tensor(column, device=device) for column in source]

    def take(self, source: Any) -> bool:
        if source is not self.source:
            if type(source) is not type(self.source) or _forms(source) != _forms(self.source):
                return False
            self.source = source
            for place, column in zip(self.columns, source, strict=True):
                place.copy_(torch.as_tensor(column))
        return True

    def gather(self, rows: Tensor, *_: None) -> Any:
        return type(self.source)(*(column.index_select(0, rows) for column in self.columns))


def _forms(columns: Any) -> list[Any]:
    return [(column.shape, column.dtype) for column in columns]


def mirror_if_it_fits(buffer: Replay, device: torch.device) -> DeviceReplay | None:
    if device.type != HOST:
        free, _ = torch.cuda.mem_get_info(device)
        if buffer.bytes_needed(buffer.spec, buffer.config) > LARGEST_SHARE * free:
            return None
    try:
        return DeviceReplay(buffer, device)
    except torch.OutOfMemoryError:  # another job took the room just now
        return None
