"""An exported policy tells its caller of inputs that it cannot trust, and stays within its bounds."""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import rltrain
from rltrain.export.contents import caveats, load
from tests.export.test_c import STORED, STRICT, run_program
from tests.export.test_export import toy_run

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
OBS = Dict(level=Box(10, 11, (2,)), mode=Discrete(2, start=3))
ACTIONS = Dict(gear=Discrete(5, start=-1), pedal=Box(2, 5, (1,)))
FINE = {"level": [10.5, 10.5], "mode": 3, "mask": [0, 0, 1, 1, 0], "state": 0}
# What differs from a fine call, and the status.
CALLS = [
    ({}, 0),
    ({"level": [np.nan, 10.5]}, 1),
    ({"level": [10.5, -np.inf]}, 5),
    ({"mode": 5}, 1),
    ({"state": np.nan}, 1),
    ({"mask": [0] * 5}, 2),
    ({"level": [10, 11]}, 0),  # the ends of what training drew from
    ({"level": [10.5, 11.06]}, 4),
    ({"level": [9.9, np.nan], "mask": [0] * 5}, 7),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("guards"))
        patch.setattr(sys, "path", list(sys.path))
        return toy_run(
            OBS,
            ACTIONS,
            "agent=auto env.action_mask=true agent.actor_lr=0.03 "
            "agent.memory=gru agent.memory_size=4 agent.memory_steps=4",
        )


def arguments(changes):
    call = FINE | changes
    state = np.full(7, call["state"], np.float32)
    return np.float32(call["level"]), np.int64(call["mode"]), np.array(call["mask"], bool), state


def assert_safe(mask, gear, pedal, next_state):
    assert ACTIONS.contains({"gear": gear, "pedal": pedal}) and np.isfinite(next_state).all()
    assert mask[gear + 1] or not mask.any()


def test_onnx_which_also_carries_its_state_through_an_episode(run, command, session):
    assert command("export", run, "--output", "policy.onnx")[0] == 0
    model, calls = session("policy.onnx"), [arguments(changes) for changes, _ in CALLS]
    columns = map(np.array, zip(*calls, strict=True))
    *results, status = model.run(None, {x.name: c for x, c in zip(model.get_inputs(), columns, strict=True)})
    assert model.get_outputs()[-1].name == "status" and status.tolist() == [flags for _, flags in CALLS]
    for call, *result in zip(calls, *results, strict=True):
        assert_safe(call[2], *result)

    policy, (level, mode, mask, state) = rltrain.load_policy(run), arguments({})
    obs, state, pedals, values = {"level": level, "mode": mode}, state[None], set(), set()
    feed = {"obs.level": level[None], "obs.mode": mode[None], "action_mask": mask[None]}
    for _ in range(5):
        (gear, pedal, state, _), action = model.run(None, feed | {"state": state}), policy(obs, mask)
        assert gear == action["gear"] and pedal[0] == pytest.approx(action["pedal"], abs=1e-5)
        pedals.add(pedal[0, 0])
        values.add(policy.q(obs, {"gear": 1, "pedal": [3]}))
    assert len(pedals) == len(values) == 5


@needs_compiler
def test_c_under_another_name_and_with_fast_maths(run, command):
    assert command("export", run, "--output", "policy.c")[0] == 0
    build = [*STRICT, "-Dpolicy_act=drive", "-O2", "-ffast-math", "-fPIC", "-c", "policy.c"]
    assert b"Add -fno-finite-math-only" in subprocess.run(build, capture_output=True).stderr
    subprocess.run([*build, "-fno-finite-math-only"], check=True)
    subprocess.run(["cc", "-shared", "policy.o", "-o", "drive.so", "-lm"], check=True)
    library = ctypes.CDLL(str(Path("drive.so").absolute()))

    def call(function, level, mode, mask, state):
        gear, pedal = np.full(1, 99, np.int32), np.zeros(1, np.float32)
        pointers = [ctypes.c_void_p(x.ctypes.data) for x in (level, mask, state, gear, pedal, state)]
        return function(pointers[0], int(mode), *pointers[1:]), gear[0], pedal, state

    for changes, flags in CALLS:
        status, *result = call(library.drive_checked, *arguments(changes))
        assert status == flags, changes
        assert_safe(arguments(changes)[2], *result)
        np.testing.assert_equal(list(call(library.drive, *arguments(changes))[1:]), result)


@needs_compiler
def test_cs_floats_keep_to_bounds_that_they_cannot_hold(command):
    run = toy_run(
        Box(-1, 1, (1,)), Box(-0.1, 0.1, (1,), np.float64), "agent.normalize=none agent.layer_norm=false"
    )
    assert command("export", run, "--output", "policy.c")[0] == 0
    calls = (f'policy_act((float[]){{{x}}}, &a); printf("%.17g ", (double)a);' for x in ("1e9f", "-1e9f"))
    assert all(0.0999 < abs(action) <= 0.1 for action in run_program(f"float a; {''.join(calls)}"))


def test_a_network_that_overflows_is_reported(run):
    _, graph = load(run, "best")
    with torch.no_grad():
        next(graph.policy.network.parameters()).fill_(np.nan)
        gear, pedal, _, status = graph(*(torch.tensor(x)[None] for x in arguments({})))
    assert (status.item(), pedal.item()) == (1, 3.5) and gear.item() in (1, 2)


def test_a_stored_run_that_knows_only_its_warmups_range_claims_none(workdir):
    assert caveats(load(shutil.copytree(STORED / "format-1-cacla", workdir / "run"), "best")[1])
