"""rltrain.train, resume and load_policy, many times in one process."""

import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch

import rltrain
from rltrain.runs import checkpoints
from scripts.resume.kill_test import differences
from tests.support import summary_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")


def test_a_run_depends_on_no_other_and_leaves_nothing_open():
    def resources():
        process = psutil.Process()
        return [file.path for file in process.open_files()], process.children(), torch.get_num_threads()

    threads = set(threading.enumerate())  # those of earlier tests may end at any time
    first = train("env=pendulum")
    before = resources()
    train("agent=dqn env=cartpole seed=1 env.workers=true train.overlap=true")
    assert set(threading.enumerate()) - threads == set()
    assert resources() == before
    with ThreadPoolExecutor(1) as thread:
        assert differences(first, thread.submit(train, "env=pendulum").result()) == []


def test_a_factory_is_needed_again_to_resume(command):
    def make(g):
        return gym.make("Pendulum-v1", g=g)

    run = train("env.kwargs.g=3", env=make)
    assert run.name.startswith("ddpg_make_")
    with pytest.raises(rltrain.ConfigError, match="Pass it again"):
        rltrain.resume(run, ["train.epochs=3"])
    assert summary_of(rltrain.resume(run, ["train.epochs=3"], env=make))["env_steps"] == 144
    assert command("eval", run, "env.id=Pendulum-v1")[0] == 0


def test_an_importable_factory_is_not(command):
    assert command("eval", train(env=Counter))[1].startswith("Mean return 10 ")


def test_mistakes_in_the_call():
    with pytest.raises(rltrain.ConfigError, match="as a list"):
        rltrain.train("agent=ddpg env=walker")
    with pytest.raises(rltrain.ConfigError, match="class or function"):
        rltrain.train(env=Counter())


def test_load_policy_needs_one_file_and_none_of_the_envs_code(workdir):
    (workdir / "gone.py").write_text("from tests.toys import Counter")
    run = train("env=gone:Counter")
    expected = rltrain.load_policy(run)([3.0])
    (workdir / "gone.py").write_text("raise SystemExit")
    del sys.modules["gone"]
    (workdir / "shipped/checkpoints").mkdir(parents=True)
    shutil.copy(run / "checkpoints/best.pt", "shipped/checkpoints")
    state = torch.get_rng_state()
    assert rltrain.load_policy("shipped")([3.0]) == expected
    assert "gone" not in sys.modules
    assert torch.equal(torch.get_rng_state(), state)


def test_without_evaluation_best_means_last():
    run = train("env=pendulum eval.episodes=0")
    assert summary_of(run)["best_return"] is None
    assert rltrain.load_policy(run, "best").env_steps == 96


def test_a_policy_stacks_frames_until_it_is_reset():
    policy = rltrain.load_policy(train("env.frame_stack=2", env=Counter))
    first, _, again = policy([1.0]), policy([5.0]), policy([1.0])
    policy.reset()
    assert policy([1.0]) == first != again


def test_a_policy_obeys_a_mask_and_refuses_a_wrong_observation():
    policy = rltrain.load_policy(train("agent=dqn env=cartpole"))
    assert [policy(np.zeros(4), mask) for mask in ([1, 0], [0, 1])] == [0, 1]
    with pytest.raises(ValueError, match="Expected one observation"):
        policy(np.zeros((2, 4)))
    with pytest.raises(ValueError, match=r"observation\[2\] is nan"):
        policy([0, 0, np.nan, 0])


def test_q_takes_the_envs_own_action():
    run = train("env=pendulum agent.normalize=none agent.hidden=[] agent.scale_rewards=false")
    weight, bias = checkpoints.read(run / "checkpoints/best.pt")["weights"]["critics"].values()
    expected = weight[0] @ torch.tensor([0.6, 0.8, 1, 0.5]) + bias  # a torque of 1 is half the range
    assert rltrain.load_policy(run).q([0.6, 0.8, 1], [1.0]) == pytest.approx(expected.item(), abs=1e-6)
