"""Runs on a real GPU: they learn, and a machine without one can go on with them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rltrain
from tests import store_run
from tests.agents import test_learning
from tests.support import learned, summary_of, words

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("workdir"),
]

AUTO = store_run.AUTO
UNFIT = ("rule", "own-normalizer")  # one learns nothing, and the other can only be resumed
RUNS = {name: keys for name, keys in store_run.RUNS.items() if name not in UNFIT} | {
    "auto-image": f"{AUTO} env=Dot-v0",
    "auto-list": f"{AUTO} env=tests.sets.envs:Nearest env.picks=offers env.max_items=5",
    "auto-limit": f"{AUTO} env=tests.training.limited:Heater constraints.T.max=360",
    "auto-workers": f"{AUTO} env=pendulum env.workers=true train.overlap=true",
}


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("case", test_learning.CASES)
def test_it_learns(case, graphs):
    overrides, steps = test_learning.CASES[case]
    device = f"device=cuda device.cuda_graphs={graphs}"
    before, after = learned(test_learning.SMALL, overrides, device, env=test_learning.Echo, steps=steps)
    assert before < 0.8 < after


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("name", RUNS)
def test_a_run_moves_to_the_cpu_and_back(name, graphs):
    on_gpu = f"device=cuda device.cuda_graphs={graphs}"
    run = rltrain.train(words(store_run.TINY, RUNS[name], on_gpu))
    for device in ("device=cpu device.cuda_graphs=false device.engine=torch", on_gpu):
        before = summary_of(run)
        steps = 2 * before["env_steps"] or 120
        rltrain.resume(run, words(device, f"train.total_steps={steps}"))
        assert summary_of(run)["updates"] > before["updates"] > 0


def test_a_policy_is_scored_where_no_gpu_is_visible():
    run = rltrain.train(words(store_run.TINY, RUNS["auto"], "device=cuda device.cuda_graphs=true"))
    command = [sys.executable, "-m", "rltrain", "eval", run]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(command, env=environment, cwd=Path(rltrain.__file__).parents[1], check=True)
