"""A released run of each agent acts, and goes on learning, as it did under the release that made it."""

import json
import pkgutil
import shutil

import gymnasium as gym
import numpy as np
import pytest

import rltrain.envs  # noqa: F401 (registers the ids)
from tests.store_run import RUNS, STORED, behaviour, extend, tensors
from tests.support import rows_of, summary_of

PUBLIC = {
    "rltrain": "train resume load_policy ConfigError RunError",
    "rltrain.agents": "Agent CACLA DDPG DQN PPO SAC Random Rule",
    "rltrain.agents.dispatch": "dispatch",
    "rltrain.buffers": "Buffer Replay PrioritizedReplay Rollout",
    "rltrain.noise": "Noise EpsilonGreedy GaussianNoise OUNoise ParameterNoise PinkNoise",
    "rltrain.networks": "make_network",
    "rltrain.networks.adam": "Adam",
    "rltrain.networks.policy": "Policy",
    "rltrain.envs.elevator": "Elevator LearnerView make_view",
    "rltrain.envs.gridworld": "GridWorld",
    "rltrain.envs.walker": "Walker WalkerBalls",
    "rltrain.envs.atari": "Atari",
}


def assert_close(found, expected, **tolerance):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, err_msg=name, **tolerance)


@pytest.mark.parametrize(("name", "version"), [*((name, 1) for name in RUNS), ("ddpg", 2)])
def test_a_stored_run(name, version, workdir):
    run = shutil.copytree(STORED / f"format-{version}-{name}", workdir / "run")
    expected, before, first_row = (
        json.loads((run / "expected.json").read_text()),
        summary_of(run),
        rows_of(run)[0],
    )
    assert_close(behaviour(run, "best") | behaviour(run, "last"), expected["behaviour"], rtol=1e-5, atol=1e-5)
    for kind, found in tensors(run).items():
        assert_close(found, expected[kind], rtol=1e-7)

    extend(run)
    assert "new episode" not in (run / "train.log").read_text()
    assert (summary_of(run)["env_steps"], rows_of(run)[0]) == (2 * before["env_steps"], first_row)
    # Another CPU rounds differently. One update moves a weight by about 1e-3.
    assert_close(tensors(run)["weights"], expected["resumed"], rtol=0, atol=2e-5)


@pytest.mark.parametrize("module", PUBLIC)
def test_public_and_stored_import_paths(module):
    if module.endswith("atari"):
        pytest.importorskip("ale_py")
    for name in PUBLIC[module].split():
        found = pkgutil.resolve_name(f"{module}:{name}")
        assert found.__name__ == name
        assert found is pkgutil.resolve_name(f"{module}.{name}")


def test_the_registered_ids():
    names = ("Walker", "WalkerBalls", "GridWorld", "Atari", "Elevator")
    for name in names:
        assert gym.spec(f"rltrain/{name}-v0").entry_point.endswith(f":{name}")
