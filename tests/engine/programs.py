"""Seeded random programs of PyTorch operations, with gradients, views and writes in place."""

import random

import torch
from torch.nn import functional as F


def axis(x, pick):
    return pick.randrange(-x.ndim, x.ndim)


def other(x, pick, broadcast=True):
    """New data that fits `x`, at times broadcast or transposed."""
    shape = [size if not broadcast or pick.random() < 0.7 else 1 for size in x.shape]
    if pick.random() < 0.5:
        return pick.data(lambda: torch.randn(shape))
    return pick.data(lambda: torch.randn(shape[::-1]).permute(*range(x.ndim)[::-1]))


def indices(x, pick, dim, count):
    shape = [count if each == dim % x.ndim else size for each, size in enumerate(x.shape)]
    return pick.data(lambda: torch.randint(x.shape[dim], shape))


def weights(pick, *shape):
    return other(torch.empty(shape), pick, broadcast=False) / shape[-1] ** 0.5


def sliced(x, pick):
    dim = axis(x, pick) % x.ndim
    start = pick.randrange(x.shape[dim])
    return x[(slice(None),) * dim + (slice(start, None, pick.choice([1, 1, 2])),)]


def written(x, pick):
    x = x.clone()
    part = sliced(x, pick)
    pick.choice([part.add_, part.copy_, part.sub_])(other(part, pick))
    sliced(x, pick).mul_(2)
    return x


def reshaped(x, pick):
    factors = [n for n in range(1, x.numel() + 1) if x.numel() % n == 0]
    return x.reshape(pick.choice(factors), -1)


def gathered(x, pick):
    dim = axis(x, pick)
    return x.gather(dim, indices(x, pick, dim, pick.choice([1, 1, 3])))


def scattered(x, pick):
    dim = axis(x, pick)
    index = indices(x, pick, dim, pick.choice([1, 1, 3]))
    return x.scatter_add(dim, index, other(index, pick, broadcast=False))


def rows(x, pick, count=5):
    return indices(x.flatten()[: len(x)], pick, 0, count)


def masked(x, pick):
    x = x.clone()
    x[other(x, pick, broadcast=False) > 0] = 0.5
    return x


def gru(x, pick):
    x, size = x.reshape(len(x), -1), pick.choice([3, 16])
    matrices = (weights(pick, 3 * size, x.shape[1]), weights(pick, 3 * size, size))
    return torch.gru_cell(x, weights(pick, len(x), size), *matrices, *weights(pick, 2, 3 * size))


def normal(x, pick):
    distribution = torch.distributions.Normal(x, other(x, pick).exp().clamp(0.3, 3))
    return distribution.log_prob(distribution.sample()) + distribution.rsample() + distribution.entropy()


def categorical(x, pick):
    distribution = torch.distributions.Categorical(logits=x)
    return (distribution.log_prob(distribution.sample()) + distribution.entropy())[..., None]


def bernoulli(x, pick):
    distribution = torch.distributions.Bernoulli(logits=x)
    return distribution.log_prob(distribution.sample()) + distribution.entropy()


def beta(x, pick):
    distribution = torch.distributions.Beta(1 + F.softplus(x), 2.0)
    return distribution.log_prob(distribution.sample().clamp(0.01, 0.99))


SMOOTH = [
    *(torch.tanh, torch.sigmoid, torch.sin, torch.cos, torch.erf, torch.neg, torch.atan, torch.asinh),
    *(F.gelu, F.silu, F.elu, F.selu, F.softplus, F.mish, F.logsigmoid, F.softsign),
    *(F.relu, F.leaky_relu, F.hardtanh, F.hardswish, torch.abs),
    lambda x: F.gelu(x, approximate="tanh"),
    lambda x: x.clamp(-3, 3).exp(),
    lambda x: x.clamp(-3, 3).expm1(),
    lambda x: (x * x + 0.5).log(),
    lambda x: (x * x).log1p(),
    lambda x: (x * x + 0.5).rsqrt(),
    lambda x: (x * x + 0.5) ** 0.7,
    lambda x: (0.9 * x.tanh()).atanh(),
    lambda x: 1 / (1 + x**2),
    lambda x: (x.double() / 3).float(),
]
OPERATIONS = {
    "activation": lambda x, pick: pick.choice(SMOOTH)(x),
    "arithmetic": lambda x, pick: pick.choice([torch.add, torch.sub, torch.mul, torch.maximum])(
        x, other(x, pick)
    ),
    "gate": lambda x, pick: x + x.sigmoid() * x.mean(axis(x, pick), keepdim=True),
    "where": lambda x, pick: torch.where(other(x, pick) > 0, x, other(x, pick)),
    "lerp": lambda x, pick: x.lerp(other(x, pick), pick.choice([0.1, 0.9, other(x, pick).sigmoid()])),
    "loss": lambda x, pick: pick.choice([F.mse_loss, F.huber_loss, F.smooth_l1_loss])(
        x, other(x, pick, False), reduction="none"
    ),
    "linear": lambda x, pick: F.linear(
        x, weights(pick, n := pick.choice([1, 3, 16, 70]), x.shape[-1]), weights(pick, n)
    ),
    "product": lambda x, pick: x.transpose(-1, -2) @ other(x, pick, False) / x.shape[-2],
    "layer norm": lambda x, pick: F.layer_norm(x, x.shape[-1:], *weights(pick, 2, x.shape[-1]), eps=0.1),
    "rms norm": lambda x, pick: F.rms_norm(x, x.shape[-1:], weights(pick, x.shape[-1]), eps=0.1),
    "softmax": lambda x, pick: pick.choice([F.softmax, F.log_softmax])(x, axis(x, pick)),
    "reduce": lambda x, pick: pick.choice([torch.sum, torch.mean, torch.amax, torch.logsumexp])(
        x, axis(x, pick), keepdim=True
    ),
    "spread": lambda x, pick: (
        x.var(axis(x, pick), correction=0, keepdim=True) + (x * x + 1).norm(dim=-1, keepdim=True)
    ),
    "least": lambda x, pick: (x + other(x, pick, False)).min(axis(x, pick), keepdim=True).values,
    "sort": lambda x, pick: (
        (x + other(x, pick, False)).sort(axis(x, pick), descending=pick.random() < 0.5).values
    ),
    "top": lambda x, pick: (x + other(x, pick, False)).topk(1 + x.shape[-1] // 2).values,
    "cumsum": lambda x, pick: x.cumsum(axis(x, pick)) / 4,
    "cat": lambda x, pick: torch.cat([x, other(x, pick, False), x * 2], axis(x, pick)),
    "stack": lambda x, pick: torch.stack([x, x.tanh()], axis(x, pick)) if x.ndim < 3 else x.flatten(1),
    "transpose": lambda x, pick: x.transpose(0, -1),
    "repeat": lambda x, pick: x.repeat(*[1] * (x.ndim - 1), 2).flip(0),
    "rows": lambda x, pick: x[rows(x, pick)] + x.index_select(0, rows(x, pick)),
    "add rows": lambda x, pick: x.index_add(0, rows(x, pick, len(x)), x * 2),
    "one hot": lambda x, pick: x * F.one_hot(other(x, pick, False).argmax(-1), x.shape[-1]),
    "dropout": lambda x, pick: F.dropout(x, 0.3) + torch.randn(x.shape),
    "no rule": lambda x, pick: torch.special.i0e(x) + x.tril(),
    **{each.__name__: each for each in (sliced, written, reshaped, gathered, scattered, masked, gru)},
    **{each.__name__: each for each in (normal, categorical, bernoulli, beta)},
}
ROUND = 13  # this many programs in a row hold every operation


class Picker:
    """Makes the same choices at each call, and hands out the same tensors, so that a trace can hold them."""

    def __init__(self, seed, tensors):
        self.state, self.tensors, self.used = seed, tensors, 0

    def random(self):
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.state >> 11) / 2**53

    def randrange(self, *bounds):
        return self.choice(range(*bounds))

    def choice(self, options):
        return options[int(self.random() * len(options))]

    def data(self, make):
        if self.used == len(self.tensors):
            fresh = make()
            self.tensors.append(fresh.requires_grad_(fresh.is_floating_point()))
        self.used += 1
        return self.tensors[self.used - 1]


def program(seed):
    """A function that gives a result and its gradients, and the names of its operations."""
    tensors, plan = [], random.Random(seed)
    names = [*list(OPERATIONS)[seed % ROUND :: ROUND], plan.choice(list(OPERATIONS))]
    plan.shuffle(names)
    shape = plan.choices([1, 2, 5, 16, 37, 64], k=2)

    def run():
        pick = Picker(seed, tensors)
        x = other(torch.empty(shape), pick, broadcast=False)
        for name in names:
            x = OPERATIONS[name](x if x.numel() < 5000 else x[..., :9, :9], pick)
        learned = [tensor for tensor in tensors if tensor.requires_grad]
        gradients = torch.autograd.grad((x * x.sin()).sum(), learned, allow_unused=True)
        return {}, x, *(gradient for gradient in gradients if gradient is not None)

    torch.manual_seed(seed)
    run()
    return run, names
