"""Adam on a module's flat parameters."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rltrain.base.state import Stateful
from rltrain.networks.flat import flatten, views

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
# A dead unit's moments decay into denormal numbers, on which a CPU is many times slower.
NEGLIGIBLE = 1e-25


class Adam(Stateful):
    """Its state is a few flat tensors, which the fused engine and CUDA graphs update in place."""

    saved = ("mean", "square", "steps")

    def __init__(
        self, module: nn.Module, lr: float, max_grad_norm: float | None = None, weight_decay: float = 0
    ) -> None:
        self.flat = flatten(module)
        self.params = list(module.parameters())
        self.grad, self.mean, self.square = (torch.zeros_like(self.flat) for _ in range(3))
        for param, grad in zip(self.params, views(self.grad, self.params), strict=True):
            param.grad = grad
        self.steps = self.flat.new_zeros(())
        self.base_lr = lr
        self.lr = self.flat.new_full((), lr)
        self.max_grad_norm, self.weight_decay = max_grad_norm, weight_decay
        self.matrices = [param for param in self.params if param.ndim > 1]

    def minimize(self, loss: Tensor) -> None:
        """One step down `loss`. Other modules in its graph get no gradient."""
        self.grad.zero_()
        loss.backward(inputs=[param for param in self.params if param.requires_grad])
        if self.max_grad_norm is not None:
            self.grad.mul_((self.max_grad_norm / (self.grad.norm() + 1e-6)).clamp(max=1))
        if self.weight_decay:  # decoupled, as in AdamW
            for matrix in self.matrices:
                matrix.detach().mul_(1 - self.lr * self.weight_decay)
        adam(
            *([self.flat], [self.grad], [self.mean], [self.square], [], [self.steps]),
            fused=True,
            lr=self.lr,
            beta1=BETA1,
            beta2=BETA2,
            eps=EPSILON,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )

    def on_cycle(self, lr_factor: float) -> None:
        self.lr.fill_(lr_factor * self.base_lr)
        for moment in (self.mean, self.square):
            torch.hardshrink(moment, NEGLIGIBLE, out=moment)
