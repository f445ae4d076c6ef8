"""Each rule of the compiler against PyTorch, over dtypes and edge values.

RLTRAIN_RULE_SEED=N draws other values, and tries every form on every dtype.
"""

import functools
import math
import os
import random

import pytest
import torch
from torch.nn import functional as F

from rltrain.engine.compiler import ops
from rltrain.engine.compiler.ops import rewrites
from rltrain.engine.compiler.runtime import KernelThreads
from rltrain.engine.cpu import CpuBackend
from rltrain.engine.function import TracedFunction
from rltrain.engine.tracing.record import Untraceable, leaves
from rltrain.engine.tracing.recorder import DTYPES, OpRecorder
from tests.engine.rules import CANCELLING, PRECISE, ROWS

CASES = PRECISE | CANCELLING
DIVISIONS = ("floor_divide", "remainder", "fmod", "truncating")
SEED = int(os.environ.get("RLTRAIN_RULE_SEED", 0))
FLOATS = [0, -0.0, 1, -1, 0.1, 0.5, 1.5, -2.5, 3, -7, 20, -90, 88.7, 2**24 + 2, 1e-21, 1e-40, -1e-40]
FLOATS += [1e15, 1e20, -1e20, 3e38, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, 3, -3, 5, -7, 8, 100, 127, 128, 200, 255, 256, -256, 2**24 + 1, 2**31 - 1, -(2**31)]
INTEGERS += [2**40 + 1, -(2**40), 2**53 + 1, 2**63 - 1, -(2**63)]

pytestmark = pytest.mark.filterwarnings("ignore")


def edges(dtype, name):
    if not dtype.is_floating_point:
        return torch.tensor(INTEGERS).to(dtype)
    values = torch.tensor(FLOATS, dtype=torch.float64)
    if name in CANCELLING:  # whether a product on the way overflows depends on the order of the factors
        values = torch.where(values.isfinite(), values.clamp(-1e15, 1e15), values)
    return values.to(dtype)


def ordinary(dtypes):
    """No integer is 0."""
    draws = [3 * torch.randn(ROWS, ROWS, dtype=torch.float64) for _ in dtypes]
    return [
        x.to(dtype) if dtype.is_floating_point else (x + x.sign()).long().to(dtype)
        for x, dtype in zip(draws, dtypes, strict=True)
    ]


def every_pair(dtypes, name):
    """Each edge value in x meets each in y."""
    x, y, z = (edges(dtype, name) for dtype in dtypes)
    return x[:, None].repeat(1, ROWS), y.repeat(ROWS, 1), z[torch.randint(ROWS, (ROWS, ROWS))]


def one_edge_a_row(dtypes, name):
    tensors = ordinary(dtypes)
    for x in tensors:
        x[torch.arange(ROWS), torch.randperm(ROWS)] = edges(x.dtype, name)
    return tensors


def attempt(form, tensors):
    """None where PyTorch refuses."""
    try:
        result = form(*tensors)
    except (RuntimeError, TypeError, IndexError, AttributeError, ValueError):
        return None
    return [x.detach() for x in leaves(tuple(result) if isinstance(result, tuple) else result)]


def compiled(form, tensors, used):
    """Its backend, and where that leaves the results. `used` gets the rules and rewrites that served."""
    backend = CpuBackend(KernelThreads(1))
    places = [torch.zeros(x.shape, dtype=x.dtype) for x in attempt(form, tensors)]

    def simplify(op, args, kwargs):
        result = ops.simplify(op, args, kwargs)
        if result is not NotImplemented:
            used.add(op.overloadpacket.__name__)
        return result

    with OpRecorder(backend.device, simplify) as recorder:
        for place, result in zip(places, attempt(form, tensors), strict=True):
            place.copy_(result)
    recorder.trace.is_exact = True
    backend.add(recorder.trace)
    left = [node.arg.call for node in backend.programs[0].graph.checks]
    used.update(ops.name_of(call.op) for call in recorder.trace.calls if call not in left)
    return backend, places


def is_cast_to_float(form, dtypes):
    results = attempt(form, ordinary(dtypes))
    return results and results[0].is_floating_point() and not dtypes[0].is_floating_point


def trials(name):
    """The first form on each dtype that it computes in, and a sample of the other pairings."""
    pick = random.Random(f"{SEED}{name}")
    for number, form in enumerate(CASES[name]):
        alike = [(dtype,) * 3 for dtype in DTYPES]
        mixed = [(a, b, a) for a in DTYPES for b in DTYPES if a != b]
        if SEED:
            chosen = alike + pick.sample(mixed, 4)
        elif number == 0:
            chosen = [each for each in alike if not is_cast_to_float(form, each)] + [pick.choice(mixed)]
        elif len(CASES[name]) < 10:
            chosen = [alike[0], pick.choice(alike[1:] + mixed)]
        else:
            chosen = [pick.choice(alike + mixed)]
        yield from ((number, form, dtypes) for dtypes in chosen)


@functools.cache
def examine(name):
    """The differences from PyTorch, and the rules that met edge values."""
    torch.manual_seed(SEED)
    found, covered = [], set()
    for number, form, dtypes in trials(name):
        tensors, used = ordinary(dtypes), set()
        if attempt(form, tensors) is None:
            continue
        backend, places = compiled(form, tensors, used)
        datasets = [ordinary(dtypes)]
        # PyTorch needs no test against itself, and would crash on the lowest integer divided by -1.
        if not (backend.programs[0].graph.checks and name in DIVISIONS):
            datasets += [every_pair(dtypes, name), one_edge_a_row(dtypes, name)]
            covered |= used
        for data in datasets:
            for tensor, values in zip(tensors, data, strict=True):
                tensor.copy_(values)
            actual = places if backend.run() else None
            found += [f"form {number} on {dtypes}: {text}" for text in compare(name, form, tensors, actual)]
    return found, covered


def compare(name, form, tensors, actual):
    expected = attempt(form, tensors)
    if expected is None or actual is None:
        if expected is not actual:
            yield "only one side refuses"
        return
    # At some edges PyTorch's vector code and its scalar code disagree, and either is right.
    scalar = attempt(form, [torch.stack([x, x], -1)[..., 0] for x in tensors])
    for i, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if not wanted.is_floating_point():
            wrong = got != wanted
        else:
            # The 1/6 of hardsigmoid is a float32 in PyTorch.
            is_rough = torch.float32 in (wanted.dtype, tensors[0].dtype) or name == "hardsigmoid"
            rtol, limits = 1e-5 if is_rough else 1e-12, torch.finfo(wanted.dtype)
            atol = 4 * limits.smallest_normal * limits.eps if name in PRECISE else 10 * rtol
            close = [torch.isclose(got, each, rtol, atol, equal_nan=True) for each in (wanted, scalar[i])]
            wrong = ~(close[0] | close[1])
            for _ in range(8 if name in CANCELLING else 0):
                if wrong.any():  # unless rounding the inputs moves PyTorch's own result as far
                    moved = attempt(form, [jittered(x) for x in tensors])[i]
                    wrong &= ~((got - wanted).abs() <= 4 * (moved - wanted).abs().nan_to_num(0, 0))
        if wrong.any():
            inputs = [x[wrong][:3].tolist() for x in tensors if x.shape == wrong.shape]
            yield f"{inputs} give {got[wrong][:3].tolist()}, not {wanted[wrong][:3].tolist()} (result {i})"


def jittered(x):
    return x * (1 + 4 * torch.finfo(x.dtype).eps * torch.randn_like(x)) if x.is_floating_point() else x


@pytest.mark.parametrize("name", CASES)
def test_a_rule_equals_pytorch(name):
    assert examine(name)[0] == []


def test_every_rule_meets_edge_values():
    covered = set().union(*(examine(name)[1] for name in CASES))
    assert {*ops.RULES, *rewrites.REWRITES, *rewrites.DECOMPOSED} - covered == set()


def traced(function, *tensors):
    return TracedFunction(lambda: ({}, function(*tensors)), None, CpuBackend(KernelThreads(1)))


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x: x.softmax(0).log(), [0.0, -90.0]),
        (torch.std, [1e20, -1e20, 3e20]),
        (lambda x: x.std() * 1e21, [1e-21, -1e-21, 3e-21]),
        (lambda x: x.expand(2**18, 16).contiguous().mean(0), [0.1]),
        (lambda x: x.expand(16, 2**18).contiguous() @ x.expand(2**18, 16).contiguous(), [0.1]),
    ],
)
def test_extremes_on_the_way_are_not_lost(function, values):
    x = torch.tensor(values)
    fused = traced(function, x)
    fused.backend.add(fused.trace().trace)
    assert fused.backend.run()
    torch.testing.assert_close(fused.results[0], function(x), rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("product", "shape"), [(torch.mm, (384, 384)), (torch.bmm, (2, 32, 999)), (F.conv2d, (40, 40, 6, 6))]
)
def test_terms_that_cancel_in_a_product_are_not_taken_for_other_results(product, shape):
    a, b = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    b = b.mT.contiguous()
    fused = TracedFunction(lambda: ({}, product(a, b)), None, CpuBackend(KernelThreads(1)))
    fused()
    assert fused.has_users_code
    torch.testing.assert_close(fused.results[0], product(a, b), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("function", "then"),
    [
        (lambda i: 6 // i, 0),
        (lambda i: F.embedding(i, torch.eye(3)), -1),
        (lambda i: torch.arange(3.0).gather(0, i), -1),
        (lambda i: torch.ones(3)[i], 3),
        (lambda i: torch.zeros(3).index_add(0, i, torch.ones(2)), -1),
        (lambda i: torch.linalg.cholesky(i.float().diag()), -1),
    ],
)
def test_it_steps_aside_where_pytorch_raises(function, then):
    i = torch.tensor([1, 2])
    fused = traced(function, i)
    fused()
    i[0] = then
    with pytest.raises(Untraceable, match="raises"):
        fused()


def test_bytes_as_an_index_are_a_mask():
    with pytest.raises(Untraceable, match="shape depends on the data"):
        traced(lambda x, mask: x[mask].mean(), torch.arange(4.0), torch.tensor([0, 0, 1, 1]).byte())()
