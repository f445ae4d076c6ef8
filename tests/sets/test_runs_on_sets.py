"""Whole runs on lists, and all that follows a run."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, MultiDiscrete, Sequence
from gymnasium.wrappers import NormalizeObservation

import rltrain
from rltrain.base.errors import ConfigError, RunError
from rltrain.check.examination import Examination
from rltrain.export.contents import load
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.demos import teach
from rltrain.training.loop import Loop
from tests.sets.envs import Nearest, OftenEmpty, Table
from tests.support import assert_same, auto_after, config_of, interrupted, parts_of, train
from tests.toys import with_spaces

ENVS = Path(__file__).with_name("envs.py")
WORKSHOP = ENVS.parents[2] / "examples/workshop.py"
PICKS = "env.picks=offers env.max_items=5 agent.item_hidden=[8]"
NEAREST, TABLE = f"env={ENVS}:Nearest {PICKS}", f"env={ENVS}:Table env.picks=rows"
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def test_auto_learns_to_pick_on_the_engine_and_its_values_are_true(workdir):
    parts = auto_after(Nearest, 3000, PICKS, "agent.item_hidden=[16] agent.gamma=0 device.engine=fused")
    env, codec, regrets, values = Nearest(), parts.collector.envs.codec, [], []
    for seed in range(200):
        obs, _ = env.reset(seed=seed)
        rewards = np.array([-abs(each["place"] - obs["wish"]) / 100 for each in obs["offers"]])
        if len(rewards) > 1:
            rows = codec.encode(obs)
            action = parts.policy.act(rows, codec.only_present(None, rows))
            regrets.append((rewards.max() - rewards[action[0]], rewards.max() - rewards.mean()))
            value = parts.agent.q_value(torch.tensor(rows), torch.tensor(action)).item()
            values.append((value * parts.agent.reward_unit, rewards[action[0]]))
    regret, of_chance = np.mean(regrets, axis=0)
    assert regret < 0.1 * of_chance
    estimated, true = np.transpose(values)
    assert np.mean((estimated - true) ** 2) < 0.25 * true.var()


def test_a_resume_is_exact_also_with_stacked_frames_and_constraints(workdir):
    keys = f"agent=auto {NEAREST} env.frame_stack=2 constraints.waits.total=0.1 train.train_steps=1"
    whole, resumed = train(keys), rltrain.resume(interrupted(32, keys))
    assert_same(*(Checkpoints(run).policy("last")["weights"] for run in (whole, resumed)))


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_others_learn_to_pick_where_a_list_is_often_empty_and_there_is_no_waiting(agent, workdir):
    keys = "env.num_envs=1 agent.item_hidden=[8] agent.lr=0.02 agent.batch_size=32 agent.gamma=0"
    schedule = "train.rollout_steps=64 train.train_steps=10 eval.episodes=0"
    policy = rltrain.load_policy(train(f"agent={agent} env.picks=obs", keys, schedule, env=OftenEmpty))
    lists = [[], [0.1], [0.2, 0.8], [0.8, 0.2], [0.5, 0.9], [0.4, 0.1]]
    assert [policy(np.float32(items)[:, None]) for items in lists] == [0, 0, 1, 0, 1, 0]


@pytest.mark.parametrize("env", ["Crew", "copies", "copies env.kwargs.mode=Disabled"])
def test_each_member_and_copy_picks_only_among_its_own_items(env, workdir):
    parts = parts_of(f"agent=dqn env={ENVS}:{env} {PICKS} train.rollout_steps=40 eval.episodes=0")

    Loop(parts).cycle(None)
    batch, (offers,) = parts.buffer.sample(50), parts.spec.sets
    assert (batch.next_mask[:, :5] == offers.present(batch.next_obs)).all() and batch.next_mask[:, 5].all()
    assert len(set(offers.present(batch.next_obs).sum(axis=1))) > 3


def test_sets_are_plain_input_beside_an_image_and_for_a_team(workdir):
    space = Dict(camera=Box(0, 255, (8, 8), np.uint8), cars=Sequence(Box(0, 1, (2,))))
    policy = rltrain.load_policy(train("agent=td3 env.frame_stack=2", env=with_spaces(space)))
    camera, cars = space["camera"].sample(), np.float32([[0, 1], [1, 0], [0.5, 0.2]])
    values = [policy.q({"camera": camera, "cars": each}, [0]) for each in (cars, cars[::-1], cars[:1])]
    assert values[0] == pytest.approx(values[1], rel=1e-5) and values[0] != values[2]

    team = with_spaces(Box(0, 1, (2, 3, 2)), MultiDiscrete([3, 3]))
    policy = rltrain.load_policy(train("agent=dqn env.team=true env.picks=obs", env=team))
    assert policy(np.float32([np.outer([0, 0, 1], [1, 1]), np.outer([0, 1, 0], [1, 1])])).tolist() == [2, 1]


def test_large_sets_get_a_smaller_batch_and_replay_unless_those_are_set(workdir):
    def sizes(keys):
        config = parts_of(
            f"env={ENVS}:Table env.picks=rows env.kwargs.rows=2000 eval.episodes=0", keys
        ).config
        return config.agent.batch_size, config.buffer.capacity

    assert sizes("") == (64, pytest.approx(1e9 / (2000 * (2 * 3 * 4 + 1)), rel=0.01))
    assert sizes("agent.batch_size=128 buffer.capacity=10") == (128, 10)


def test_what_would_tie_a_policy_to_positions_is_refused(workdir):
    with pytest.raises(ConfigError, match="memory=gru does not work with a set"):
        parts_of(NEAREST, "agent.memory=gru")
    with pytest.raises(ConfigError, match="each position of a set"):
        parts_of("env.sets=[obs]", env=lambda: NormalizeObservation(with_spaces(Box(0, 1, (3, 2)))()))


def test_a_policy_runs_on_more_items_than_it_was_trained_on(command, monkeypatch):
    monkeypatch.setattr("rltrain.assess.plots.episodes", lambda *_: b"")
    run = train("agent=dqn", TABLE)
    policy, (obs, _) = rltrain.load_policy(run), Table().reset(seed=0)
    action, value, larger = policy(obs), policy.q(obs, 2), Table(8)
    padded = {"rows": np.pad(obs["rows"], ((0, 4), (0, 0))), "action_mask": np.arange(8) > 0}
    with pytest.raises(ValueError, match="shape"):
        policy(padded)
    policy.resize(larger.observation_space, larger.action_space)
    assert policy(padded) == action and policy.q(padded, 2) == pytest.approx(value, rel=1e-5)

    Path("first.py").write_text("def rule(obs): return 1")
    keys = "--against ./first.py:rule env.kwargs.rows=8,4 env.num_envs=1 --episodes 3 --json"
    code, output, error = command("assess", run, *keys.split())
    assert code == 0, error
    found = json.loads(output)
    assert set(found["inputs"]) == {"rows[0]", "rows[1]"}
    # Training saw 2 to 4 rows, and an episode of 8 goes down to 2.
    assert found["scenarios"][0]["outside_training"] == pytest.approx(4 / 7)
    assert "rows=8 (57% of steps, mostly rows.count)." in " ".join(found["verdict"])
    for scenario, rows in zip(found["scenarios"], (8, 4), strict=True):
        # Every order takes all rows but the first.
        assert scenario["policies"][1]["lead"] == pytest.approx([0, 0, 0], abs=1e-4)
        assert rows - 1 < scenario["policies"][0]["mean_return"] < 9 * (rows - 1)
    with Path("assessment/steps.csv").open(encoding="utf-8-sig") as file:
        steps = list(csv.DictReader(file))
    assert [float(step["obs.rows.count"]) for step in steps[:3]] == [8, 7, 6]
    assert all(step["obs.rows[0].picked"] == step["reward"] for step in steps)
    train("agent=dqn", TABLE, f"env.kwargs.rows=6 init_from={run}")


def test_demonstrations_come_from_a_rule_or_its_dataset(command):
    code, _, error = command(
        "eval", f"{ENVS}:nearest", *NEAREST.split()[:3], "--episodes", 4, "--dataset", "shown"
    )
    assert code == 0, error
    for source in (f"{ENVS}:nearest", "shown"):
        parts = parts_of(NEAREST, f"demos={source} train.demo_episodes=4")
        teach(Loop(parts), None)
        batch, (offers,) = parts.buffer.demos.sample(30), parts.spec.sets
        gaps = np.abs(offers.items(batch.obs)[:, :, 0] - batch.obs[:, :1])
        gaps = np.column_stack([np.where(offers.present(batch.obs), gaps, np.inf), np.full(30, 100)])
        assert (batch.action == gaps.argmin(axis=1)).all() and (batch.mask == np.isfinite(gaps)).all()


@needs_cc
def test_exports_take_a_padded_list_and_its_count(command, session):
    run = train("agent=ppo agent.lr=0.01", NEAREST)
    for name in ("policy.c", "policy.onnx"):
        code, output, error = command("export", run, "--output", name, "env.kwargs.most=7", "env.max_items=7")
        assert code == 0 and "100% of the choices are the same" in output, error
        assert "offers has room for 7 items. With more than 5, the status includes 8." in output
    assert "cannot change an exported file" in command("export", run, "--output=x.c", "eval.epsilon=1")[2]
    policy, model = rltrain.load_policy(run), session("policy.onnx")
    feed = {
        "obs.offers.items.colour": np.array([[3, 4, 0, 0, 0, 0, 0]] * 3 + [[3] * 7]),
        "obs.offers.items.place": np.float32([[40, 60, np.nan, 1e9, 0, 0, 0]] * 3 + [[50] * 7]),
        "obs.offers.count": np.array([2, 0, 8, 6]),
        "obs.wish": np.float32([50] * 4),
    }
    actions, status = model.run(None, feed)
    offers = ({"colour": 3, "place": 40}, {"colour": 4, "place": 60})
    assert actions[:2].tolist() == [policy({"wish": 50, "offers": offers}), 7]
    assert status[:2].tolist() == [0, 0] and status[2] & 1 and status[3] == 8


@needs_cc
def test_c_takes_a_padded_box_and_stacked_frames(command):
    run = train("agent=dqn env.frame_stack=2 eval.episodes=0", TABLE)
    code, output, error = command("export", run, "--output", "policy.c")
    assert code == 0 and "100% of the choices are the same" in output, error
    rows = np.zeros((3, 2, 4, 2), np.float32)
    rows[0, :, :2] = rows[1, :, :1] = rows[2, 0, :1] = rows[2, 1, :2] = 5  # training never saw a single row
    *_, status = load(run, "best")[1](torch.tensor(rows), torch.ones(3, 4, dtype=torch.bool))
    assert status.tolist() == [0, 8, 8]


@pytest.mark.parametrize(
    ("env", "keys"),
    [
        (f"env={ENVS}:Table", ["env.picks=rows"]),
        (f"env={ENVS}:Table env.kwargs.rows=3", []),
        (TABLE, []),
        (NEAREST, []),
        (f"env={ENVS}:Traffic", ["env.sets=[obs]"]),
        (f"env={ENVS}:Traffic env.sets=[obs]", []),
        (f"env={ENVS}:Traffic env.kwargs.is_grid=true", []),
    ],
)
def test_check_names_the_key_for_what_looks_like_a_list(env, keys, workdir):
    found = Examination(config_of(env), steps=30, seconds=600).findings
    assert [each.override for each in found if each.check == "list"] == keys
    assert not any(each.is_problem for each in found)


def test_a_sequence_that_may_be_picked_from_is_named_before_an_absent_item_breaks_the_env(workdir):
    found = Examination(config_of(f"env={WORKSHOP}:Workshop"), steps=30, seconds=600).findings
    assert [(each.check, each.override) for each in found] == [("failure", None), ("list", "env.picks=obs")]
    with pytest.warns(UserWarning, match="set env.picks=obs"):
        parts_of("agent=dqn", env=OftenEmpty)
    assert not parts_of("agent=dqn env.sets=[obs]", env=OftenEmpty).collector.envs.codec.unexplained_lists


def test_a_failure_for_want_of_picks_names_that_key_first(workdir):
    parts = parts_of(f"agent=dqn env={ENVS}:Nearest eval.episodes=0 train.rollout_steps=40")
    with pytest.raises(RunError, match=r"IndexError.*with env\.picks=offers\. If not, env\.on_error=skip"):
        Loop(parts).cycle(None)
