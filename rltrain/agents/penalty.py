"""What constraints take from the reward."""

import torch
from torch import Tensor

from rltrain.base.spec import Spec
from rltrain.base.state import Stateful


class Penalty(Stateful):
    """Buffers keep costs apart from rewards, so old transitions are valued at today's multipliers."""

    saved = ("weights", "most")

    def __init__(self, spec: Spec, device: torch.device) -> None:
        self.weights = torch.zeros((spec.cost_columns, spec.constraints), device=device)
        self.most = torch.zeros(spec.constraints, device=device)  # that each takes from a transition

    def __call__(self, costs: Tensor) -> Tensor:
        """[B], from `Batch.costs`."""
        return torch.minimum((costs[:, :, None] * self.weights).sum(dim=1), self.most).sum(dim=1)
