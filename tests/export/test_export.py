import errno
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import rltrain
from rltrain.base import records
from rltrain.export import onnx as export
from rltrain.export.contents import describe, load
from rltrain.export.graph import ports
from rltrain.export.verify import compare, probes
from rltrain.networks.policy import Policy
from rltrain.vecenv.codecs.spaces import assemble, pick
from tests.support import train
from tests.toys import with_spaces

# High rates, so that a few updates make the actions depend on the observations.
ACTOR = "agent.actor_lr=0.01"
PIXELS = Box(0, 255, (9, 8, 3), np.uint8)
CASES = {
    "td3": (
        Dict(
            {
                "camera": PIXELS,
                "arm": Dict(joint=Box(-2, 2, ()), grip=MultiBinary(2)),
                "arm.joint": Box(100, 200, (2, 2), np.float64),
                "mode": Discrete(3, start=5),
            }
        ),
        Tuple(
            [
                Box(np.array([[0, -5, 1]] * 2), np.array([[10, -1, 1]] * 2), dtype=np.float64),
                Box(-1, 3, (2,)),
                Box(0, 100, (1,), np.int32),
            ]
        ),
        f"agent=td3 {ACTOR} env.frame_stack=2 agent.layer_norm=true",
    ),
    "auto camera": (
        Dict(camera=Box(0, 255, (41, 38), np.uint8), speed=Box(-1, 1, (2,))),
        Box(-1, 1, (2,)),
        f"agent=auto {ACTOR} env.frame_stack=2",
    ),
    "sac": (
        Tuple([Discrete(3, start=-1), MultiDiscrete([2, 3], start=[1, -1])]),
        Box(-np.inf, np.inf, (2,)),
        f"agent=sac {ACTOR} env.frame_stack=3 env.action_bounds=[-2,4]",
    ),
    "cacla team": (Box(-1, 1, (3, 2)), Box(0, 5, (3, 2)), f"agent=cacla {ACTOR} env.team=true"),
    "ppo discrete": (
        Box(-np.inf, np.inf, (4,)),
        Dict(gear=MultiDiscrete([2, 3], start=[-1, 4]), lights=MultiBinary(2), turn=Discrete(3, start=-1)),
        "agent=ppo",
    ),
    "ppo mixed": (
        Box(-1, 1, (2,)),
        Dict(gear=Discrete(3, start=-1), pedal=Box(2, 5, (2,)), wiper=MultiBinary(1)),
        "agent=ppo env.action_mask=true",
    ),
    "dqn": (Discrete(20), Discrete(5, start=-1), "agent=dqn agent.dueling=true env.action_mask=true"),
    "dqn team": (
        Dict(floor=MultiDiscrete([4, 4, 4]), load=Box(0, 9, (3, 2))),
        MultiDiscrete([5, 5, 5]),
        "agent=dqn agent.dueling=true env.team=true env.frame_stack=2 env.action_mask=true",
    ),
}


def toy_run(observation_space, action_space, overrides):
    mask = np.ones((*(action_space.shape or ()), 5), bool) if "action_mask" in overrides else None

    class Toy(with_spaces(observation_space, action_space)):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0], self.info()

        def reward(self):
            return float(self.t % 3)

        def info(self):
            return {"action_mask": mask}

    return train(overrides, env=Toy)


# test_c.py takes the others through the same graph, and they bring no further operation to ONNX.
# Mixed actions with masks are in test_guards.py.
@pytest.mark.parametrize("case", ["td3", "auto camera", "dqn team"])
def test_the_file_takes_raw_observations_and_gives_the_policys_actions(case, command, session):
    observation_space, action_space, _ = CASES[case]
    run = toy_run(*CASES[case])
    assert command("export", run, "--output", "new folder/policy.onnx")[0] == 0
    model, policy = session("new folder/policy.onnx"), rltrain.load_policy(run)
    depth, rng = policy.config.env.frame_stack, np.random.default_rng(0)
    observation_space.seed(7)
    frames, seen = [], set()
    for _ in range(30):
        obs = observation_space.sample()
        frames = [*frames[1:], obs] if frames else [obs] * depth
        feed = {
            name: np.array([pick(frame, path) for frame in frames], leaf.dtype)[None if depth > 1 else ...]
            for name, path, leaf in ports(observation_space, "obs")
        }
        mask = None
        if policy.config.env.action_mask:
            mask = rng.permuted(np.broadcast_to(np.arange(5) < 3, (*(action_space.shape or ()), 5)), axis=-1)
            feed["action_mask"] = mask[None]
        (*outputs, _), expected = model.run(None, feed), policy(obs, mask)
        assert action_space.contains(assemble(action_space, (output[0] for output in outputs)))
        for (_, path, leaf), output in zip(ports(action_space, "action"), outputs, strict=True):
            assert output.dtype == leaf.dtype
            np.testing.assert_allclose(output[0], pick(expected, path), atol=1e-5)
        seen.add(outputs[0].round(3).tobytes())
    assert len(seen) > 1

    metadata = model.get_modelmeta().custom_metadata_map
    for key, actual in (("inputs", model.get_inputs()), ("outputs", model.get_outputs())):
        described = [(entry["name"], entry["shape"]) for entry in json.loads(metadata[key])]
        assert described == [(port.name, port.shape) for port in actual]
    assert (metadata["agent"], metadata["frame_stack"]) == (case.split()[0], str(depth))
    assert [file.name for file in Path("new folder").iterdir()] == ["policy.onnx"]
    assert b".py" not in Path("new folder/policy.onnx").read_bytes()


def test_keys_with_a_dot_stay_apart_and_wide_whole_numbers_pass_the_check(command):
    reading = Box(-1, 1, (2,))
    observations = Dict({"arm": Dict(pos=reading), "arm.pos": reading, "arm.pos_2": reading})
    actions = Box(0, np.array([10**7, 10**7, 3]), dtype=np.int64)
    run = toy_run(observations, actions, f"agent=td3 {ACTOR} agent.hidden=[64,64]")
    code, output, error = command("export", run, "--output", "policy.c")
    assert (code, error) == (0, "")
    assert "*obs_arm_pos, const float *obs_arm_pos_3, const float *obs_arm_pos_2" in output
    _, graph = load(run, "best")
    inputs, _ = describe(graph, probes(graph))
    assert [each["name"] for each in inputs] == ["obs.arm.pos", "obs.arm.pos_3", "obs.arm.pos_2"]
    assert "the part ['arm.pos']" in inputs[1]["description"]


def test_whole_numbers_may_differ_only_by_a_tiny_share_of_their_range(workdir):
    most = np.uint32([10**7, 5])
    _, graph = load(toy_run(Box(-1, 1, (1,)), Box(0, most, dtype=np.uint32), "agent=td3"), "best")
    expected = np.tile(most, (200, 1))
    assert "3.0e-07 of their range" in compare(graph, [expected - [3, 0]], [expected])
    for off in ([2000, 0], [0, 1]):
        with pytest.raises(rltrain.RunError, match="does not act like"):
            compare(graph, [expected - off], [expected])


def test_a_model_that_acts_otherwise_is_not_written(command, session, monkeypatch):
    run = train("agent=ddpg env=pendulum")
    Path("policy.onnx").write_text("the one before")
    records.add_output(b"the one before")
    act = Policy.act
    monkeypatch.setattr(Policy, "act", lambda *arguments: act(*arguments) + 0.01)
    code, output, error = command("export", run, "--output", "policy.onnx")
    assert (code, output) == (1, "")
    assert "does not act like the policy (actions differ by at most 5.0e-03" in error
    assert Path("policy.onnx").read_text() == "the one before"


def test_a_full_disk_gets_a_message(command, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = train("agent=random env=pendulum")
    monkeypatch.setattr(export, "export", lambda *arguments: export.Exported(b"model", [], [], ""))
    monkeypatch.setattr(os, "fsync", full)
    code, _, error = command("export", run, "--output", "policy.onnx")
    assert code == 1 and error.endswith("policy.onnx: No space left on device.\n")
    assert not list(Path().glob("policy*"))


def test_mistakes(command, session, monkeypatch):
    run = train("agent=random env=pendulum")
    Path("folder.onnx").mkdir()
    for output, message in {
        "policy.onnx": "agent=random learns nothing",
        run / "config.yaml": "config.yaml must end in .onnx",
        "folder.onnx": "Is a directory",
        run / "config.yaml/new/policy.onnx": "Not a directory",
    }.items():
        code, _, error = command("export", run, "--output", output)
        assert code == 2 and message in error
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    code, _, error = command("export", run, "--output", "policy.onnx")
    assert code == 2 and 'pip install ".[export]"' in error
