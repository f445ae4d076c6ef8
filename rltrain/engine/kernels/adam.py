"""Adam and soft updates on flat arrays."""

import numpy as np

from rltrain.engine.kernels import kernel
from rltrain.engine.kernels.rowwise import ZERO, dot
from rltrain.engine.kernels.views import Net, Optimizer
from rltrain.networks.adam import BETA1, BETA2, EPSILON

# A dead unit's moments decay into denormal numbers, on which a CPU is many times slower.
NEGLIGIBLE = np.float32(1e-15)


@kernel
def adam(optimizer: Optimizer) -> None:
    params, grad, means, squares, steps, lr, max_grad_norm = optimizer
    if max_grad_norm > 0:
        shrink = np.float32(min(1.0, max_grad_norm / (np.sqrt(dot(grad, grad)) + 1e-6)))
        for i in range(len(grad)):
            grad[i] *= shrink
    steps[0] += 1
    rate = np.float32(lr[0] / (1 - BETA1 ** steps[0]))
    unbias = np.float32(1 / np.sqrt(1 - BETA2 ** steps[0]))
    for i in range(len(params)):
        g = ZERO if abs(grad[i]) < NEGLIGIBLE else grad[i]
        mean = np.float32(BETA1) * means[i] + np.float32(1 - BETA1) * g
        square = np.float32(BETA2) * squares[i] + np.float32(1 - BETA2) * (g * g)
        means[i] = ZERO if abs(mean) < NEGLIGIBLE * NEGLIGIBLE else mean
        squares[i] = ZERO if square < NEGLIGIBLE * NEGLIGIBLE else square
        params[i] -= rate * mean / (unbias * np.sqrt(square) + np.float32(EPSILON))


@kernel
def soft_update(target: Net, source: Net, tau: float) -> None:
    old, new, kept = target.params, source.params, np.float32(1 - tau)
    for i in range(len(old)):
        old[i] = new[i] - kept * (new[i] - old[i])
