"""What the scoreboard of outside simulators does without their packages."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import poisson


@pytest.fixture
def board(workdir, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts/scores")
    import scoreboard_outside

    return scoreboard_outside


def test_the_worst_seed_decides_whether_a_goal_is_met(board, workdir):
    (workdir / "baselines.json").write_text(json.dumps({"rule": -1, "chance": -11}))
    for seed, mean in enumerate((-1.5, -2.5, -1.2)):
        (workdir / f"auto-{seed}.json").write_text(json.dumps({"mean": mean}))
    (workdir / "sb3-0.json").write_text(json.dumps({"mean": -4, "algorithm": "SAC", "env_steps": 55_400}))
    line = board.line("motor", workdir)
    assert line.startswith("| `motor` | 100k | **-2.5** | -1.5 | -1.5; -2.5; -1.2 | -2: missed |")
    assert line.endswith(": missed | -1 | -11 | -4 (SAC, 55k) |\n")

    page = workdir / "scores.md"
    page.write_text(f"Before\n\n{board.HEADER}| `cstr` | kept |\n| `motor` | old |\n\nAfter\n", "utf-8")
    board.rewrite(page, line)
    lines = page.read_text("utf-8").splitlines(keepends=True)
    measured = "".join(each for each in lines if "| | unmeasured |" not in each)
    assert measured == f"Before\n\n{board.HEADER}| `cstr` | kept |\n{line}\nAfter\n"
    assert len(lines) == 6 + len(board.TASKS)


def test_the_shelves_rule_has_the_newsvendors_levels_and_keeps_the_mask(board):
    from outside_envs import DEMAND, MaskedShelves
    from outside_rules import OrderUpTo

    env, rule = MaskedShelves(), OrderUpTo()
    assert rule.levels == tuple(poisson.ppf(env.MARGIN / (env.MARGIN + env.HOLDING), DEMAND))
    for seed in range(20):
        obs, _ = env.reset(seed=seed)
        allowed = env.action_masks().reshape(5, -1)
        assert allowed[range(5), rule(obs)].all()
        assert allowed[range(5), board.by_chance(env.action_space, obs, allowed.ravel())].all()


def test_tuning_finds_a_rules_best_setting(board):
    class Aim(gym.Env):
        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, -abs(action - 3), True, False, {}

    class Constant:
        def __init__(self, value=9.0):
            self.value = value

        def __call__(self, obs):
            return self.value

    class Aiming(board.Task):
        def make(self):
            return Aim()

    assert board.tuned(Aiming("", 0, Constant, {"value": (0, 10)}))["value"] == pytest.approx(3, abs=0.1)


def test_the_peer_reaches_every_whole_number_of_an_action(board):
    from outside_peer import Adapted

    env = gym.make("Pendulum-v1")
    env.action_space = gym.spaces.Box(0, 100, (3,), np.int16)
    action = Adapted(env).native(np.array([-1, -0.005, 1]))
    assert action.dtype == np.int16 and action.tolist() == [0, 50, 100]


def test_the_peer_is_given_the_masks(board, monkeypatch):
    from outside_envs import SHELF, MaskedShelves

    class Strict(MaskedShelves):
        def step(self, action):
            assert (self.stock + action <= SHELF).all()
            return super().step(action)

    monkeypatch.setattr(board.Task, "make", lambda _: Strict())
    task = replace(board.TASKS["masked_shelves"], steps=50, episodes=10)
    assert board.peer(task, 0)["algorithm"] == "MaskablePPO"
