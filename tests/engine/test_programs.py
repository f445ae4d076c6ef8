"""Compiled code against eager PyTorch."""

import math
import os
import random

import pytest
import torch
from torch.nn import functional as F

from rltrain.engine.compiler.runtime import KernelThreads
from rltrain.engine.cpu import CpuBackend
from rltrain.engine.function import TracedFunction
from tests.engine.programs import ROUND, program

PROGRAMS = int(os.environ.get("RLTRAIN_PROGRAMS", ROUND))
IMAGES = int(os.environ.get("RLTRAIN_PROGRAMS", 6))


def compiled(function, threads=1, bfloat16=False, wholly=False):
    """Its results from machine code alone, without the engine's own check against eager PyTorch."""
    traced = TracedFunction(function, None, CpuBackend(KernelThreads(threads), bfloat16))
    traced.backend.add(traced.trace().trace)
    assert traced.backend.run()
    assert not (wholly and traced.backend.programs[0].graph.checks), "a part is left to PyTorch"
    traced.backend.threads.close()
    return traced.results


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program_gives_eager_results_and_gradients(seed):
    run, names = program(seed)
    torch.manual_seed(1)
    actual, after = compiled(run), torch.get_rng_state()
    torch.manual_seed(1)
    _, *expected = run()
    assert torch.equal(after, torch.get_rng_state())
    for got, wanted in zip(actual, expected, strict=True):
        scale = max(1, wanted.abs().max().item())
        torch.testing.assert_close(
            got, wanted, rtol=1e-3, atol=1e-4 * scale, msg=lambda text: f"{names}: {text}"
        )


@pytest.mark.parametrize("seed", range(IMAGES))
def test_random_convolutions_and_pools_give_eager_results_and_gradients(seed):
    pick, sides = random.Random(seed), (2, 2, 1, 2, 2, 3)[seed % 6]
    torch.manual_seed(seed)
    batch, inputs, outputs = pick.choice([1, 2, 9]), pick.choice([1, 3, 16]), pick.choice([1, 5, 16])
    kernel, stride, dilation = (pick.choices(range(1, most + 1), k=sides) for most in (4, 5 - sides, 2))
    padding = pick.choices([0, 0, 1, 3], k=sides)
    image = torch.randn(batch, inputs, *pick.choices([7, 8, 13], k=sides))
    if pick.random() < 0.5:
        image = image.movedim(1, -1).contiguous().movedim(-1, 1)
    learned = [image, torch.randn(outputs, inputs, *kernel), torch.randn(outputs)]
    image, weight, bias = (tensor.requires_grad_() for tensor in learned)
    pool, pooling = (F.max_pool2d, F.avg_pool2d)[seed % 2], pick.choice([(2,), (3, 2, 1), ((2, 3), 1, 1)])

    def run():
        x = getattr(F, f"conv{sides}d")(image, weight, bias, stride, padding, dilation)
        if sides == 2 and min(x.shape[2:]) > 1:
            x = pool(x, *pooling)
        return {}, x, *torch.autograd.grad((x.flatten(1) / 9).sin().sum(), learned)

    for got, wanted in zip(compiled(run, wholly=True), run()[1:], strict=True):
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4 * wanted.abs().max().item())


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "sigmoid", "asinh"]
)
def test_a_series_is_good_to_float32s_rounding_and_keeps_special_values(name):
    sizes = torch.logspace(-30, 4, 3001)
    x = torch.cat(
        [
            sizes,
            -sizes,
            torch.linspace(-3, 3, 1001),
            torch.tensor([0, math.inf, -math.inf, math.nan, 88.7, -1]),
        ]
    )
    function = getattr(torch, name)
    (actual,) = compiled(lambda: ({}, function(x)))
    torch.testing.assert_close(actual, function(x.double()).float(), rtol=1e-6, atol=2e-38, equal_nan=True)


def wide_products(batch=256, width=256):
    torch.manual_seed(0)
    x, weight = torch.randn(batch, width), torch.randn(width, width, requires_grad=True)

    def run():
        y = ((x @ weight.T).relu() @ weight).square()
        return {}, y, y.sum(), *torch.autograd.grad(y.mean(), weight)

    return run


@pytest.mark.parametrize(("batch", "width"), [(256, 256), (40, 500)])
def test_no_result_depends_on_the_number_of_threads(batch, width):
    run = wide_products(batch, width)
    alone = compiled(run)
    for got, wanted in zip(alone, run()[1:], strict=True):
        assert (got - wanted).norm() < 1e-5 * wanted.norm()
    for threads in (2, 3):
        assert all(map(torch.equal, compiled(run, threads), alone))


def test_a_spared_core_gets_no_helper_until_it_is_given_back():
    threads = KernelThreads(3)
    with threads.sparing_a_core():
        threads.wake(2)
        assert [helper is not None for helper in threads.helpers] == [True, False]
    assert None not in threads.helpers
    threads.close()


def test_bfloat16_products_are_near_the_exact_ones():
    from rltrain.engine.compiler.llvm import FEATURES

    if "+avx512bf16" not in FEATURES:
        pytest.skip("This CPU has no bfloat16 products.")
    run = wide_products()
    for rough, exact in zip(compiled(run, bfloat16=True), compiled(run), strict=True):
        assert 0 < (rough - exact).norm() < 0.01 * exact.norm()
