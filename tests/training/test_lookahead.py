"""Envs that step at their own pace."""

import multiprocessing
import os
import sys
import time
from contextlib import closing

import numpy as np
import pytest
import torch

import rltrain
from rltrain.base.errors import RunError
from rltrain.base.spec import Progress
from rltrain.runs import checkpoints
from rltrain.training.loop import Loop
from scripts.resume.kill_test import differences
from tests.kinds import Gusts, Windy
from tests.support import TINY, parts_of, rows_of, sigterm_at, summary_of, train, words
from tests.toys import Counter
from tests.vecenv.test_failures import UNPROBED, Brittle

pytestmark = pytest.mark.usefixtures("workdir")
AHEAD = "env.num_envs=2 env.lookahead=12"  # a cycle has 8 steps of each
RECURRENT = "agent=auto agent.memory=gru noise=epsilon noise.epsilon_start=0 noise.epsilon_end=0"


class Fitful(Windy):
    """Its steps take any time, and some of its episodes fail."""

    def reset(self, *, seed=None, options=None):
        self.is_doomed = seed % 5 == 1
        return super().reset(seed=seed)

    def step(self, action):
        assert not (self.is_doomed and self.t == 2)
        time.sleep(os.urandom(1)[0] % 4 * 1e-3)
        return super().step(action)


@pytest.mark.parametrize(
    ("agent", "workers"), [("agent=auto agent.tail_hidden=[4] noise=parameter", True), ("agent=ppo", False)]
)
def test_results_depend_on_no_timing_place_or_resume(agent, workers, workdir):
    short = "train.epochs=3 train.cycles=2"
    settings = words(TINY, agent, AHEAD, short, UNPROBED, "env.on_error=skip")
    here = rltrain.train(settings, Fitful, [Gusts()])
    with sigterm_at(48):
        rltrain.train([*settings, f"env.workers={workers}", "hydra.run.dir=there"], Fitful, [Gusts()])
    there = rltrain.resume("there", env=Fitful, callbacks=[Gusts()])
    assert [name for name in differences(here, there) if "/globals" not in name] == []
    assert rows_of(here)[-1]["train/env_errors"] >= 2


@pytest.mark.skipif(sys.platform != "linux", reason="the env is a local class")
def test_an_env_takes_its_lookahead_while_another_is_in_its_first_step():
    first, passed, steps = multiprocessing.Lock(), multiprocessing.Event(), multiprocessing.Value("i", 0)

    class Held(Counter):
        def step(self, action):
            if not self.total and first.acquire(block=False):
                assert passed.wait(30) and steps.value == 8 + 12
            elif not passed.is_set():
                steps.value += 1
                if steps.value == 8 + 12:
                    passed.set()
            return super().step(action)

    unprobed = "env.reseed=true env.obs_offsets=[] env.step_seconds=1 eval.episodes=0"
    with closing(parts_of(TINY, AHEAD, "env.workers=true", unprobed, env=Held)) as parts:
        step = parts.collector.collect(parts.policy, Progress())
        assert step.obs.ravel().tolist() == np.repeat(range(8), 2).tolist()
        saved = parts.collector.state_dict()
    assert max(len(lane["records"]) for lane in saved["lanes"]) == 12


@pytest.mark.parametrize(
    ("settings", "cycles"),
    [
        ("", [0] * 20 + [1] * 8 + [2] * 4),
        ("env.wrappers=[gymnasium.wrappers.NormalizeReward]", np.repeat(range(4), 8)),
    ],
)
def test_which_cycle_s_policy_acts(settings, cycles):
    parts, progress, actions = parts_of(TINY, AHEAD, "noise=none", settings, env=Counter), Progress(), []
    for cycle in range(4):
        with torch.no_grad():
            parts.policy.tensors[0].zero_()
            [*parts.policy.parameters()][-1].fill_(np.arctanh(cycle / 10))
        actions += parts.collector.collect(parts.policy, progress).action.ravel().tolist()
    assert actions == pytest.approx(np.repeat(cycles, 2) / 10, abs=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind",
    [
        "agent=dqn env=tests.kinds:Pair env.team=true env.num_envs=2 env.frame_stack=2",
        f"{RECURRENT} env=tests.kinds:Crew env.num_envs=2",
        f"{RECURRENT} env=tests.kinds:masked_copies env.kwargs.mode=NextStep env.ignore=[mission]",
        "env=tests.kinds:copies env.kwargs.mode=SameStep",
        "env=tests.kinds:normalized env.num_envs=2",
    ],
)
def test_a_fixed_policy_gives_the_steps_that_it_does_in_lockstep(kind):
    def columns(lookahead):
        parts, progress = parts_of(TINY, "noise=none", kind, f"env.lookahead={lookahead}"), Progress()
        parts.noise.on_cycle(parts.policy, parts.buffer, progress)
        steps = [parts.collector.collect(parts.policy, progress) for _ in range(2)]
        return [{**vars(step), **step.extras, "extras": progress.episodes} for step in steps]

    for found, expected in zip(columns(5), columns(0), strict=True):
        assert found.keys() == expected.keys()
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], atol=1e-5, err_msg=name)


def transitions_are_whole(buffer):
    batch = buffer.batch(np.arange(len(buffer)))
    return (0.5 ** (batch.next_obs - batch.obs)).ravel().tolist() == batch.discount.tolist()


def test_no_transition_spans_a_callback_s_reset():
    returns = "agent.n_step=3 agent.gamma=0.5 buffer=uniform env.max_episode_steps=9"
    loop = Loop(parts_of(TINY, AHEAD, returns, env=Counter))
    for cycle in range(4):
        loop.cycle(lambda first, second: (first(), second()))
        if not cycle:
            loop.call_envs("reset", ())
    seen = loop.buffer.batch(np.arange(len(loop.buffer))).obs.ravel()
    assert transitions_are_whole(loop.buffer)
    assert [(seen == step).sum() for step in (1, 8)] == [2 * 4, 2 * 3]  # episodes of 9, 9, 2, 9 and 3 steps


def test_a_failure_stops_the_run_at_the_cycle_that_needs_its_step(workdir):
    with pytest.raises(RunError, match=r"failed at step 73.*env\.on_error=skip"):
        train(AHEAD, UNPROBED, "env.workers=true hydra.run.dir=run eval.episodes=0", env=Brittle)
    saved = checkpoints.read(workdir / "run/checkpoints/last.pt")["loop"]
    assert saved["progress"]["env_steps"] == 64
    rltrain.resume("run", ["env.workers=false"], env=Brittle)
    assert (summary_of(workdir / "run")["status"], summary_of(workdir / "run")["env_steps"]) == (
        "finished",
        96,
    )
