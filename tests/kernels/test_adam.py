"""Both engines' Adam, against `torch.optim.Adam`."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from rltrain.engine.kernels import views
from rltrain.engine.kernels.adam import adam
from rltrain.networks.adam import Adam
from tests.rigs import both_engines


def step(engine, optimizer, gradient):
    if engine == "fused":
        optimizer.grad.copy_(gradient)
        adam(views.optimizer(optimizer))
    else:
        optimizer.minimize(optimizer.params[0] @ gradient)


@both_engines
@pytest.mark.parametrize("max_grad_norm", [None, 30])
def test_it_follows_torchs_adam(engine, max_grad_norm):
    rng, module = np.random.default_rng(0), nn.ParameterList([torch.zeros(37)])
    theirs = copy.deepcopy(module)[0]
    ours, reference = Adam(module, 0.01, max_grad_norm), torch.optim.Adam([theirs], 0.01, foreach=False)
    sizes = np.geomspace(1e-10, 30, 37)  # the smallest lie under Adam's epsilon
    for _ in range(150):
        theirs.grad = torch.tensor(sizes * rng.normal(0.5, 1, 37), dtype=torch.float32)
        step(engine, ours, theirs.grad)
        if max_grad_norm:
            nn.utils.clip_grad_norm_(theirs, max_grad_norm)
        reference.step()
    np.testing.assert_allclose(ours.flat, theirs.detach(), rtol=1e-4)


@both_engines
def test_a_dead_units_moments_reach_zero_without_turning_denormal(engine):
    optimizer = Adam(nn.ParameterList([torch.ones(3)]), 1e-3)
    step(engine, optimizer, torch.tensor([1, -1e-12, 1]))
    optimizer.square[:2] = 2e-38  # which takes 80,000 steps to come about
    smallest_normal = torch.finfo().tiny
    for _ in range(900):
        step(engine, optimizer, torch.tensor([0, 0, 1.0]))
        sizes = torch.cat([optimizer.mean, optimizer.square]).abs()
        assert ((sizes == 0) | (sizes >= smallest_normal)).all()
    assert optimizer.mean.tolist() == [0, 0, pytest.approx(1)]
    assert optimizer.square[:2].tolist() == [0, 0]


@both_engines
def test_a_nan_gradient_shows_in_the_weights(engine):
    optimizer = Adam(nn.ParameterList([torch.ones(2)]), 1e-3)
    step(engine, optimizer, torch.tensor([np.nan, 1]))
    assert optimizer.flat.isnan().tolist() == [True, False]
