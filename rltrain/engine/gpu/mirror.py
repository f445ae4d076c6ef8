"""A copy of a replay buffer on the device, so that a batch needs only its slots sent there."""

from contextlib import suppress

import torch
from torch import Tensor

from rltrain.base.spec import Batch
from rltrain.buffers import Replay

LARGEST_SHARE = 0.7  # of the GPU's free memory; the rest is for the updates


class Mirror:
    """The buffer stays the original: it takes new steps, draws the slots and goes into checkpoints."""

    def __init__(self, buffer: Replay, device: torch.device) -> None:
        self.buffer, self.rings = buffer, buffer.rings()
        self.copied = dict.fromkeys(self.rings, 0)
        self.columns = {
            name: torch.zeros_like(torch.from_numpy(column), device=device)
            for ring in self.rings.values()
            for name, column in ring.columns.items()
        }

    def sync(self) -> None:
        """Upload the rows that are new since the last call."""
        for key, ring in self.rings.items():
            for span in ring.spans(max(self.copied[key], ring.oldest), ring.written):
                for name, column in ring.columns.items():
                    self.columns[name][span].copy_(torch.from_numpy(column[span]))
            self.copied[key] = ring.written

    def batch(self, slots: Tensor, weight: Tensor) -> Batch:
        """What `Replay.batch` gives."""
        rows = {name: column[slots] for name, column in self.columns.items() if name in Batch._fields}
        for name in ("obs", "next_obs"):
            if self.buffer.frames:
                frames = self.columns["frame"]
                rows[name] = frames[rows[name] % len(frames)].reshape(-1, *self.buffer.frames.shape)
            if self.buffer.packing:
                rows[name] = self.buffer.packing.unpack(rows[name])
        return Batch(**rows, weight=weight, index=slots)


def mirror_if_it_fits(buffer: Replay, device: torch.device) -> Mirror | None:
    free, _ = torch.cuda.mem_get_info(device)
    if buffer.bytes_needed(buffer.spec, buffer.config) <= LARGEST_SHARE * free:
        with suppress(torch.OutOfMemoryError):  # another job took the room just now
            return Mirror(buffer, device)
    return None
