"""Wrappers with running statistics: whatever uses the policy gets those of training, frozen."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import rltrain
from rltrain.base.errors import ConfigError
from rltrain.export.onnx import export
from rltrain.vecenv.failures import Failures
from rltrain.vecenv.opening import open_evaluation
from scripts.resume.kill_test import differences
from tests.support import config_of, interrupted, rows_of, summary_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")


class Paid(Counter):
    """Pays its action, so that a score tells what the policy saw."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 100 + float(action[0]), *rest


def usual_chain():
    env = wrappers.TransformObservation(wrappers.NormalizeObservation(Paid()), lambda x: x.clip(-1, 1), None)
    return wrappers.ClipReward(wrappers.NormalizeReward(env), -10, 10)


class Standardize(gym.ObservationWrapper):
    running_statistics = ("mean", "var", "count")

    def __init__(self, env):
        super().__init__(env)
        self.count, self.mean, self.var = 0, np.zeros(1), np.ones(1)

    def observation(self, obs):
        self.count += 1
        offset = obs - self.mean
        self.mean += offset / self.count
        self.var += (offset * (obs - self.mean) - self.var) / self.count
        return (obs - self.mean) / np.sqrt(self.var + 1e-8)


def squashed():
    return wrappers.TransformObservation(wrappers.NormalizeObservation(Paid()), np.tanh, None)


def score_of(act, env):
    obs, total = env.reset(seed=0)[0], 0.0
    for _ in range(10):
        obs, reward, *_ = env.step(act(obs))
        total += reward
    return total


def test_evaluation_and_load_policy_agree_on_the_true_reward(command):
    run = train(env=usual_chain)
    best = summary_of(run)["best_return"]
    assert all(990 < row["train/return"] < 1010 for row in rows_of(run))
    assert rows_of(run)[0]["train/reward"] <= 10  # what is learned from
    for env_id in ("usual_chain", "Paid"):
        output = command("eval", run, "--json", "--episodes=2", f"env.id={__name__}:{env_id}")[1]
        assert json.loads(output)["returns"] == pytest.approx([best] * 2, abs=1e-5)
    assert score_of(rltrain.load_policy(run), Paid()) == pytest.approx(best, abs=1e-5)
    # The observations 0 to 10, eight or nine times over.
    scaling = rltrain.load_policy(run, "last").codec.scaling
    assert (scaling.mean.item(), scaling.low, scaling.high) == pytest.approx((516 / 106, -1, 1), abs=1e-3)


def test_a_resume_that_replays_is_exact():
    def env():
        return Standardize(Paid())

    assert differences(train(env=env), rltrain.resume(interrupted(32, env=env), env=env)) == []


def test_a_wrapper_of_ones_own_is_frozen_too():
    config = config_of("env=pendulum").env
    trained, scored = (
        open_evaluation(config, lambda: Standardize(Paid()), 0, Failures("stop")).hosts[0].simulator
        for _ in range(2)
    )
    wrapper = trained.adapter.env.env
    wrapper.count, wrapper.mean[:], wrapper.var[:] = 10**9, 6, 4
    statistics = trained.statistics()
    scored.prepare(statistics)
    assert [scored.reset(seed).obs.item() for seed in range(2)] == pytest.approx([-3, -3])
    assert scored.adapter.env.env.count == 10**9 + 1
    assert (statistics["scaling"]["deviation"].item(), statistics["scaling"]["high"]) == pytest.approx(
        (2, np.inf)
    )


def test_wrappers_that_a_policy_cannot_apply_itself(command):
    run = train(env=squashed)
    policy = rltrain.load_policy(run)
    with pytest.raises(ValueError, match=r"policy\.prepare\(env\)"):
        policy([0])
    assert score_of(policy, policy.prepare(squashed())) == pytest.approx(summary_of(run)["best_return"])
    code, _, errors = command("eval", run, f"env.id={__name__}:Paid")
    assert code == 2 and "trained behind NormalizeObservation, which this env lacks" in errors
    with pytest.raises(ConfigError, match="which this env lacks"):
        policy.prepare(Paid())
    pytest.importorskip("onnxscript")
    with pytest.raises(ConfigError, match="more than clipping"):
        export(run, "best")


def copies(mode="NextStep", kind=gym.vector.SyncVectorEnv):
    return kind([usual_chain] * 2, autoreset_mode=mode)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_wrappers_within_the_copies_of_a_vector_env(mode):
    run = train(f"env.kwargs.mode={mode}", env=copies)
    assert all(990 < row[name] < 1010 for row in rows_of(run) for name in ("train/return", "eval/return"))
    assert score_of(rltrain.load_policy(run), Paid()) == pytest.approx(summary_of(run)["best_return"])
    if mode == "NextStep":  # in which a copy may be waiting for its reset
        resumed = rltrain.resume(interrupted(32, f"env.kwargs.mode={mode}", env=copies))
        assert differences(run, resumed) == []


def test_a_reward_wrapper_around_copies_that_evaluation_must_keep():
    run = train(env=lambda: wrappers.vector.NormalizeReward(gym.vector.SyncVectorEnv([Paid] * 2)))
    assert all(990 < row[name] < 1010 for row in rows_of(run) for name in ("train/return", "eval/return"))


def test_wrappers_in_other_processes_are_refused():
    with pytest.raises(ConfigError, match=r"env\.workers=true"):
        train(env=lambda: copies(kind=gym.vector.AsyncVectorEnv))


def only_observations():
    return usual_chain().env.env


def test_evaluations_env_may_leave_out_the_rewards_wrapper_but_not_bring_its_own():
    run = train(f"eval.env.id={__name__}:only_observations", env=usual_chain)
    assert score_of(rltrain.load_policy(run), Paid()) == pytest.approx(summary_of(run)["best_return"])
    with pytest.raises(ConfigError, match="not trained behind NormalizeObservation"):
        train(f"eval.env.id={__name__}:only_observations", env=Paid)
