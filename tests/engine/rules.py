"""Calls that between them use every rule of the compiler, each on three square tensors of any dtype."""

import math

import torch
from torch.nn import functional as F

aten = torch.ops.aten
ROWS = 24
_generator = torch.Generator().manual_seed(0)
INDEX = torch.randint(ROWS, (ROWS, 3), generator=_generator)
ORDER = torch.randperm(ROWS, generator=_generator)
MASK = torch.rand(ROWS, ROWS, generator=_generator) < 0.5
SLOPES = torch.randn(ROWS, ROWS, generator=_generator)
SCALARS = (0, 3, -1, -3, 256, 2**24 + 1, 2**40, 0.1, -1e9, 1e-40, 1e300, math.inf, math.nan, True)


def unary(*names):
    return {name: [lambda x, y, z, name=name: getattr(aten, name)(x)] for name in names}


def binary(*names, scalars=SCALARS):
    """With a tensor, one without dimensions, numbers, and in place."""

    def forms(name):
        op = getattr(torch, name)
        return [
            lambda x, y, z: op(x, y),
            lambda x, y, z: op(x, y[0, 4]),
            lambda x, y, z: getattr(x.clone(), f"{name}_")(y),
            *(lambda x, y, z, n=n: op(x, n) for n in scalars),
        ]

    return {name: forms(name) for name in names}


def along(*names):
    def forms(op):
        return [
            *(lambda x, y, z, dim=dim: op(x, dim) for dim in (0, -1, [], [0, 1])),
            lambda x, y, z: op(x[0]),
            lambda x, y, z: op(x[0, 4], 0),
        ]

    return {name: forms(getattr(torch, name)) for name in names}


def slope(function):
    """The function and its gradient."""

    def both(x, y, z):
        x = x.detach().requires_grad_()
        result = function(x, y)
        return result, *torch.autograd.grad(
            result, x, SLOPES.to(x.dtype) if result.shape == z.shape else torch.ones_like(result)
        )

    return both


def activations(**functions):
    return {
        name: [slope(lambda x, y, function=function: function(x))] for name, function in functions.items()
    }


def losses(**functions):
    return {
        name: [slope(lambda x, y, f=function, r=r: f(x, y, reduction=r)) for r in ("none", "mean", "sum")]
        for name, function in functions.items()
    }


def adam(x, y, z):
    state = [x.clone(), y.clone(), z.clone(), z * z]
    options = {"lr": 0.1, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0, "eps": 1e-8}
    torch._fused_adam_(
        *([each] for each in state), [], [torch.full((), 3.0)], **options, amsgrad=False, maximize=False
    )
    return state


# The results are right to a few roundings of their own size, however small that is.
PRECISE = {
    **unary("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "rsqrt", "reciprocal", "tanh", "erf"),
    **unary("sin", "cos", "atan", "asinh", "atanh", "lgamma", "sigmoid", "relu", "abs", "neg", "sign", "sgn"),
    **unary("floor", "ceil", "trunc", "round", "isnan", "isinf", "nan_to_num", "logical_not", "bitwise_not"),
    **unary("clone", "lift_fresh_copy", "_is_all_true", "_is_any_true", "tril", "triu"),
    **unary("zeros_like", "ones_like"),
    **binary("add", "sub", "mul", "div", "floor_divide", "pow"),
    # Where the quotient overflows, PyTorch's vector code gives NaN and its scalar code the true rest.
    **binary("remainder", "fmod", scalars=[n for n in SCALARS if n not in (1e-40, 0.1)]),
    **binary("lt", "eq", "maximum", "minimum", "clamp_min"),
    **binary("logical_and", "logical_or", "logical_xor", "bitwise_and"),
    # These take a number as their kin above do.
    **binary("rsub", "xlogy", "le", "gt", "ge", "ne", "clamp_max", "bitwise_or", "bitwise_xor", scalars=[3]),
    **along("amax", "amin", "max", "min", "argmax", "argmin", "any", "all", "sort", "flip"),
    **activations(relu_slope=F.relu, leaky_relu=F.leaky_relu, hardtanh=F.hardtanh, hardsigmoid=F.hardsigmoid),
    "powers": [lambda x, y, z, n=n: x**n for n in (-2, -0.5, 0.5, 1, 2, 4, 1.5)] + [lambda x, y, z: 2**x],
    "truncating": [
        lambda x, y, z, n=n: x.div(y if n is None else n, rounding_mode="trunc") for n in (None, 3, -1)
    ],
    "out": [lambda x, y, z: torch.add(x, x, out=y.clone()), lambda x, y, z: torch.lt(x, x.T, out=y.clone())],
    "clamp": [
        lambda x, y, z: x.clamp(y, z),
        lambda x, y, z: x.clamp(2, -1),
        lambda x, y, z: x.clamp(-0.5, 300),
    ],
    "cast": [lambda x, y, z: x.to(y.dtype), lambda x, y, z: y.clone().copy_(x[0])],
    "where": [lambda x, y, z: torch.where(MASK, x, y), lambda x, y, z: torch.where(MASK, x, y[0, 4])],
    "masked_fill": [lambda x, y, z, n=n: x.masked_fill(MASK, n) for n in SCALARS],
    "fill": [lambda x, y, z, n=n: x.clone().fill_(n).double() for n in SCALARS],
    "new": [
        lambda x, y, z: (x.new_zeros(2), x.new_ones(2), x.new_full((2,), 1), torch.full_like(x, 1)),
        lambda x, y, z: [make(2, dtype=x.dtype) for make in (torch.zeros, torch.ones, torch.eye)],
        lambda x, y, z: (torch.full((2,), 1, dtype=x.dtype), torch.scalar_tensor(1, dtype=x.dtype)),
        lambda x, y, z: [each.zero_() for each in (torch.empty(2), torch.empty_like(x), x.new_empty(2))],
        lambda x, y, z: [
            each.zero_() for each in (torch.empty_strided([2], [1]), x.new_empty_strided([2], [1]))
        ],
        lambda x, y, z: x.clone().fill_(y[0, 4]),
    ],
    "ranges": [
        *(lambda x, y, z, n=n: torch.arange(*n, dtype=x.dtype) for n in ((5,), (9, 2, -2), (0.5, 4, 1.5))),
        *(lambda x, y, z, n=n: torch.linspace(1, 8, n, dtype=x.dtype) for n in (1, 6)),
    ],
    "join": [
        lambda x, y, z: (torch.cat([x, y, z[:0]]), torch.stack([x, y], -1), x.repeat(2, 1, 2)),
        lambda x, y, z: torch.unsafe_split(x, 5),
        lambda x, y, z: (x[:, :0].double(), x + z[:, :0].sum(1), x + z[:0].sum(0)),
    ],
    "pick": [
        lambda x, y, z: (x.gather(1, INDEX), x.index_select(1, ORDER.int()), F.embedding(INDEX, x)),
        lambda x, y, z: (x[INDEX - ROWS], x[:, INDEX.int()], x[ORDER, ORDER], torch.ones_like(x)[INDEX]),
        lambda x, y, z: x[0, 4].index_select(0, ORDER[:1] * 0),
        slope(lambda x, y: x[2:7, 3]),
    ],
    "put": [
        lambda x, y, z: (x.scatter(1, INDEX, z), x.scatter(1, INDEX[:, :1], z), x.scatter(1, INDEX, 1)),
        lambda x, y, z: (x.index_put([ORDER], z), x.index_put([MASK], z[0, 4])),
        lambda x, y, z: (x.index_put([MASK], z[0, 4], True), x.index_put([ORDER], z, True)),
        lambda x, y, z: (x.scatter_add(1, INDEX[:, :1], z), x.index_add(0, ORDER, z)),
        slope(lambda x, y: x[ORDER]),
        lambda x, y, z: aten._index_put_impl_(x.clone(), [ORDER], z, True, True),
    ],
    "order": [
        lambda x, y, z: (*z.sort(descending=True), *z.sort(stable=True, dim=0)),
        lambda x, y, z: (*z.topk(3), *z[0].topk(2, largest=False), *y[0, :9].topk(1), *x[0].topk(3)),
    ],
    "lists": [lambda x, y, z: torch._foreach_mul([x, z], 2), lambda x, y, z: torch._foreach_add([x], [z])],
}

# Terms may cancel in these, so they are right to a few roundings of the largest term.
CANCELLING = {
    **along("sum", "mean", "cumsum", "logsumexp"),
    **activations(tanh_slope=torch.tanh, sigmoid_slope=torch.sigmoid, silu=F.silu, softplus=F.softplus),
    **activations(gelu=F.gelu, gelu_tanh=lambda x: F.gelu(x, approximate="tanh"), elu=F.elu, celu=F.celu),
    **activations(mish=F.mish, hardswish=F.hardswish, glu=F.glu, logsigmoid=F.logsigmoid, selu=F.selu),
    **activations(softmax=lambda x: x.softmax(1), log_softmax=lambda x: x.log_softmax(1)),
    **activations(
        prelu=lambda x: F.prelu(x, x.new_full((1,), 0.25)), embedding=lambda x: F.embedding(INDEX, x)
    ),
    **activations(
        nll_loss=lambda x: F.nll_loss(x, ORDER), layer_norm=lambda x: F.layer_norm(x * SLOPES, [ROWS])
    ),
    **activations(batch_norm=lambda x: F.batch_norm(x, None, None, training=True)),
    **losses(mse=F.mse_loss, huber=F.huber_loss, smooth_l1=F.smooth_l1_loss),
    **losses(binary_cross_entropy=F.binary_cross_entropy_with_logits),
    "spread": [lambda x, y, z: (x.var(1), x.std(0), x.var(correction=0), x[:1].std(0))],
    "norm": [lambda x, y, z, n=n: torch.linalg.vector_norm(x, n, 1) for n in (1, 2, 3, math.inf)],
    "lerp": [lambda x, y, z, n=n: x.lerp(y, z if n is None else n) for n in (None, 0, 0.1, 0.9, 1)],
    "fused": [lambda x, y, z: x.addcmul(y, z, value=2), lambda x, y, z: x.addcdiv(y, z, value=2)],
    "logaddexp": [lambda x, y, z: torch.logaddexp(x, y)],
    "scatter_add": [lambda x, y, z: x.scatter_add(1, INDEX, z)],
    "products": [
        lambda x, y, z: (x @ y, x[None] @ y[None], x @ y[0], x[0] @ y[0], torch.bmm(x[None], y[None])),
        lambda x, y, z: (torch.addmm(z, x, y, beta=0), torch.baddbmm(z, x[None], y[None], alpha=2)),
    ],
    "convolution": [
        slope(lambda x, y: F.conv2d(x[None, None], SLOPES[None, None, :3, :3].to(x), padding=1)[0, 0])
    ],
    **activations(max_pool=lambda x: F.max_pool2d(x[None, None], 3, 1, 1)[0, 0]),
    **activations(average_pool=lambda x: F.avg_pool2d(x[None, None], 3, 1, 1)[0, 0]),
    **activations(pad=lambda x: F.pad(x, (2, -2, -1, 1), value=3)),
    "adam": [adam],
    "alpha": [lambda x, y, z, n=n: x.add(y, alpha=n) for n in (0, 2, False)]
    + [lambda x, y, z: x.add(200, alpha=2)],
    "index_add": [lambda x, y, z: x.index_add(0, ORDER, z, alpha=2)],
}
