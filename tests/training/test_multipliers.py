"""Learning within constraints: what a step is charged, how that is stored, and what the agents make of it."""

from unittest.mock import patch

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import rltrain
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Spec
from rltrain.config.constraints import Constraint
from rltrain.runs.checkpoints import Checkpoints
from rltrain.training.loop import Loop
from rltrain.training.multiplier import CURVATURE, OUTER_GAIN, Multiplier, cautious_peak
from tests.rigs import buffer_of, transition
from tests.support import TINY, assert_same, interrupted, parts_of, rows_of, summary_of, train
from tests.training.limited import Heater
from tests.training.test_constraints import HEATER, Zigzag


def charged(constraint, *costs):
    multiplier = Multiplier(constraint)
    return multiplier, multiplier.charges(np.array(costs, float), np.array([np.nan, *costs[:-1]])).tolist()


def test_a_record_pays_only_while_it_moves():
    assert charged(Constraint(max=0), -1, 2, 2, 3, 3)[1] == [0, 2, 0, 3, 0]
    assert charged(Constraint(max=0), -1, 2, 2, 3, 1)[1] == [0, 2, 2, 3, 1]


def test_a_total_has_the_multipliers_price_at_the_allowed_rate():
    multiplier, charges = charged(Constraint(total=110), 10, 11, 12)
    multiplier.value, multiplier.length = 2.0, 10

    def penalties(may_end_early):
        return np.array([[each, each**2, 1] for each in charges]) @ multiplier.weights(may_end_early)

    low, middle, high = penalties(False)
    assert (low, (high - low) / 2, high - 2 * middle + low) == pytest.approx((0, 2, 2 * CURVATURE))
    assert penalties(True) - penalties(False) == pytest.approx([20] * 3), "then idling counts too"


def test_the_tail_of_the_peaks_is_carried_on():
    peaks = np.random.default_rng(0).exponential(size=400)
    assert cautious_peak(peaks, 1e-4) == pytest.approx(np.log(1e4), rel=0.1)
    assert cautious_peak(np.arange(101.0), 0.1) == 90


def test_the_deployed_policy_moves_the_setpoint_of_trainings_episodes():
    multiplier, _ = charged(Constraint(max=0), -3, -2, 1)
    multiplier.begin(step_reward=1)
    for _ in range(10):
        multiplier.steer(np.array([1.0]), 10, 1, may_rise=True)
    raised = multiplier.value
    multiplier.calibrate(np.full(10, -2.0), 10)  # exploring breaks the limit, and the policy itself has room
    for _ in range(10):
        multiplier.steer(np.array([1.0]), 10, 1, may_rise=True)
    assert multiplier.value < raised and raised > 2


def test_each_further_miss_doubles_the_move_of_the_setpoint():
    multiplier, _ = charged(Constraint(max=0), -3, -2, 1)
    multiplier.levels, setpoints = [0.0] * 10, []
    for peak in (1.0, 1.0, 1.0, -1.0, 1.0):
        multiplier.calibrate(np.full(10, peak), 10)
        setpoints.append(multiplier.setpoint / OUTER_GAIN)
    assert setpoints == pytest.approx([-1, -2, -4, 1, -1])


def test_a_short_evaluation_borrows_the_tail_of_the_last_long_one():
    multiplier, _ = charged(Constraint(max=0, risk=0.4), -3, -2, 1)
    multiplier.levels, peaks = [0.0] * 10, np.arange(101.0)
    multiplier.calibrate(peaks, 10)
    assert multiplier.setpoint == pytest.approx(-OUTER_GAIN * 90)
    multiplier.calibrate(peaks[:3] - 50, 10)
    assert multiplier.setpoint == pytest.approx(-OUTER_GAIN * 40)


def test_costs_are_summed_over_n_steps_as_rewards_are():
    buffer = buffer_of(Spec((2,), 2, discrete=True, constraints=1), n_step=2, gamma=0.5)
    for cost, end in ((1, None), (2, None), (4, "terminated")):
        buffer.add(transition(end=end, costs=np.float32([cost, cost**2, 1])))
    assert buffer.batch(np.arange(3)).costs.tolist() == [[2, 3, 1.5], [4, 12, 1.5], [4, 16, 1]]


@pytest.mark.parametrize(
    ("overrides", "env"),
    [
        ("agent=sac buffer=prioritized env.num_envs=2", Zigzag),
        ("agent=sac", lambda: SyncVectorEnv([Zigzag] * 2)),
        ("agent=sac", lambda: SyncVectorEnv([Zigzag] * 2, autoreset_mode="SameStep")),
        ("agent=auto agent.memory=gru agent.memory_size=4 agent.memory_steps=4", Zigzag),
    ],
)
def test_each_transition_keeps_its_own_costs(overrides, env):
    loop = Loop(parts_of(TINY, overrides, "agent.n_step=2 agent.gamma=0.5 constraints.x.max=1.5", env=env))
    loop.cycle(None)
    batch = loop.buffer.sample(64)
    is_whole = batch.next_obs[:, 0] == np.minimum(batch.obs[:, 0] + 2, 4)  # a sequence may cut it short
    by_step = {
        (obs, cost) for (obs,), (cost, *_) in zip(batch.obs[is_whole], batch.costs[is_whole], strict=True)
    }
    assert by_step == {(0, 1.75), (1, 3.75), (2, 1.25), (3, 1.5)}
    assert {tuple(row[:3]) for row in loop.multipliers.ended} == {(4, 4, 3.5)}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [("agent=cacla", "Use agent=auto"), ("demos=tests.toys:lean", "init_from")],
)
def test_what_cannot_learn_them_is_refused(overrides, message):
    with pytest.raises(ConfigError, match=message):
        parts_of(TINY, HEATER, "constraints.T.max=1", overrides)


def test_a_resume_is_exact(workdir, monkeypatch):
    monkeypatch.setattr("rltrain.training.multipliers.ROUND_UPDATES", 1)
    keys = "agent=auto constraints.peak.max=340 constraints.wear.total=1"
    keys += " env.num_envs=2 env.lookahead=12 env.action_rate=0.3"
    keys += " train.epochs=2 train.cycles=7 train.train_steps=1"
    keys += " ++tuned.replay.capacity=300 eval.steps=0 env.kwargs.length=5 env.vary.noise=[0,1]"
    whole = train(HEATER, keys, "hydra.run.dir=whole")
    rltrain.resume(broken := interrupted(16 * 9, HEATER, keys))
    first, second = (Checkpoints(run).newest()["loop"] for run in (whole, broken))
    assert_same(*([state["agent"], state["multipliers"]] for state in (first, second)))
    assert all(each["value"] and each["setpoint"] for each in first["multipliers"]["each"])


def test_an_update_gets_the_reward_less_the_penalty():
    loop = Loop(
        parts_of(
            TINY,
            "agent.n_step=1 agent.scale_rewards=false agent.batch_size=32 constraints.x.max=1.5",
            env=Zigzag,
        )
    )
    loop.agent.penalty.weights[0], loop.agent.penalty.most[0] = 0.25, 0.5
    with patch.object(loop.agent, "update", wraps=loop.agent.update) as update:
        loop.cycle(None)
    batches = [call.args[0] for call in update.call_args_list]
    seen = {
        pair for each in batches for pair in zip(each.obs[:, 0].tolist(), each.reward.tolist(), strict=True)
    }
    assert seen == {(0, 1), (1, 0.5), (2, 0.875), (3, 0.625)}


def test_outside_a_limit_a_reward_counts_as_the_worst_inside():
    class Runaway(Zigzag):
        def reward(self):
            return [-2.0, -900.0, 1.0, 3.0][self.t - 1]

    loop = Loop(parts_of(TINY, "agent.n_step=1 constraints.x.max=2.5", env=Runaway))
    loop.cycle(None)
    assert loop.buffer.batch(np.arange(4)).reward.tolist() == [-2, -2, 1, 3]


def test_a_noisy_policy_comes_to_ride_just_under_its_limit(workdir):
    sizes = "agent.hidden=[32,32] agent.tail_hidden=null agent.batch_size=32 agent.tau=0.05 agent.gamma=0.9"
    schedule = "train.total_steps=10500 train.cycles=30 train.random_steps=500 train.warmup_steps=200"
    keys = (
        f"{sizes} {schedule} eval.average_steps=400 eval.steps=400 eval.confirm_episodes=3 device.threads=1"
    )
    limit = "constraints.T={max:360,risk:0.1} env.kwargs.noise=0.5"
    summary = summary_of(rltrain.train(f"{keys} {limit}".split(), Heater))
    assert summary["constraints"]["T"]["met"]
    assert summary["test_return"] > 11.3, "a steady heat of 0.565; 0.6 reaches the limit"


@pytest.mark.parametrize(
    "keys",
    [
        "agent=ppo agent.lr=0.01 train.rollout_steps=64 train.cycles=20",
        "agent=sac agent.actor_lr=0.01 agent.critic_lr=0.03 agent.temperature=0.01 agent.gamma=0.01 "
        "agent.hidden=[32] agent.scale_rewards=false train.cycles=44 train.train_steps=4",
    ],
)
def test_other_agents_learn_the_best_action_at_two_prices(keys, workdir, monkeypatch):
    def weights(multiplier, may_end_early):
        return (1.0 if multiplier.constraint.total == 0.1 else 250.0), 0.0, 0.0

    monkeypatch.setattr(Multiplier, "weights", weights)
    monkeypatch.setattr("rltrain.training.multipliers.ROUND_UPDATES", 1)
    limits = "constraints.wear.total=0.1 constraints.fuel.litres.total=0.001 env.kwargs.length=1"
    run = train(HEATER, "train.epochs=1 agent.batch_size=32", keys, limits)
    assert rows_of(run)[-1]["eval/return"] == pytest.approx(0.375, abs=0.09), (
        "heat - heat**2 - heat / 4 peaks there"
    )
