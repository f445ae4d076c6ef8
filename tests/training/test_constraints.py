"""Limits on the env's info: their keys, what episodes show of them, and which policy is kept."""

import json
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Progress
from rltrain.config import changes
from rltrain.config.constraints import Constraint
from rltrain.training.constraints import final_test_size, results, sentence
from rltrain.training.episodes import Arena, Episode
from rltrain.training.plateau import Plateau
from tests.support import TINY, config_of, evaluated, parts_of, summary_of, train
from tests.toys import Counter

HEATER = "env=tests.training.limited:Heater"


class Zigzag(Counter):
    """Four steps, whose x is 1, 5, 2 and 3."""

    def __init__(self, last=3.0):
        super().__init__(length=4)
        self.values = [1.0, 5.0, 2.0, last]

    def info(self):
        return {"x": self.values[self.t - 1], "inner": {"y": -self.t}, "text": "a"}


def result(costs, **keys):
    return results({"x": Constraint(**keys)}, [[cost] for cost in costs])["x"]


def test_the_keys():
    config = config_of(HEATER, "constraints.T.max=360 constraints.fuel.litres.total=1 constraints.gone=null")
    assert config.constraints == {"T": Constraint(max=360, risk=0.01), "fuel.litres": Constraint(total=1)}
    changed = changes.apply(config.plain(), ["constraints.T.max=null", "constraints.fuel.litres.total=2"])
    assert changed.env.constraints == {"fuel.litres": Constraint(total=2)}
    with pytest.raises(ConfigError, match="cannot change on resume"):
        changes.check_resumable(config, changed)
    assert Constraint(max=101325.4).words("p") == "p at most 101325.4"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("T=3", "what kind of limit"),
        ("T.maxx=3", "Did you mean constraints.T.max"),
        ("T.risk=0.1", "needs a limit"),
        ("T={max:1,risk:0}", "above 0 and below 1"),
        ("T={max:1,total:2}", "limits a mean"),
        ("T={max:1,min:2}", "lies above"),
    ],
)
def test_wrong_keys(keys, message):
    with pytest.raises(ConfigError, match=message):
        config_of(HEATER, f"constraints.{keys}")


def test_the_bound_of_a_share():
    assert result([-1] * 299, max=0)["upper"] == pytest.approx(1 - 0.05 ** (1 / 299))
    assert [result([0] * count, max=0)["met"] for count in (298, 299)] == [None, True]
    # At 1%, one in 20 has a chance of 18%, and two of 1.7%.
    assert [result([1] * broken + [0] * (20 - broken), max=0)["met"] for broken in (1, 2)] == [None, False]
    assert result([-1, 0.5, 2], max=0, risk=0.5) == {
        **{"met": None, "episodes": 3, "broken": 2, "worst_excess": 2},
        "upper": pytest.approx(0.95 ** (1 / 3)),
    }


def test_the_bound_of_a_mean():
    assert result([1, 2, 3], total=4)["upper"] == pytest.approx(2 + 2.92 / 3**0.5, rel=1e-4)
    assert [result([1, 2, 3], total=total)["met"] for total in (0.3, 0.4, 3.6, 3.7)] == [
        False,
        None,
        None,
        True,
    ]
    assert result([0.1] * 20, total=0.1)["met"] is True
    assert result([1], total=5)["met"] is None
    assert result([0] * 20, total=0.05)["met"] is None, "20 episodes without a crash do not show 5%"
    never = result([0] * 5000, total=0)
    assert never["met"] is None and "use constraints.x.max=0" in sentence("x", Constraint(total=0), never)


def test_the_final_test_is_as_long_as_it_takes_and_the_budget_allows():
    limit, clean = {"x": Constraint(max=0)}, [[-1]] * 30
    assert [final_test_size(limit, clean, budget) for budget in (298, 400, 5000)] == [0, 400, 630]
    assert final_test_size(limit, [[1]] * 30, 5000) == 30


@pytest.mark.parametrize(
    ("overrides", "env"),
    [
        ("", Zigzag),
        ("env.action_repeat=3", Zigzag),
        *(
            ("", lambda mode=mode: SyncVectorEnv([Zigzag] * 2, autoreset_mode=mode))
            for mode in gym.vector.AutoresetMode
        ),
    ],
)
def test_every_step_counts(overrides, env):
    keys = "constraints.x.max=4 constraints.inner.y.total=0"
    parts = parts_of(TINY, keys, overrides, env=env)
    (episode,) = parts.evaluator.arena.play(parts.policy, [0])
    assert episode.costs == [1, -10]


@pytest.mark.filterwarnings("ignore:The env failed")
def test_a_break_counts_although_the_env_then_fails():
    values = iter([])

    class Runaway(Zigzag):
        def info(self):
            x = next(values, self.values[self.t - 1]) + 0
            return {"x": x, "y": x, "z": x}

    keys = "env.on_error=skip constraints.x.max=6 constraints.y.max=10 constraints.z.total=0"
    parts = parts_of(TINY, keys, env=Runaway)
    values = iter([9.0, 7.0, None])  # which raises; the episode in its place has the usual ones
    (episode,) = parts.evaluator.arena.play(parts.policy, [0])
    assert episode.costs == [3, -5, 11]


def test_a_band_is_left_on_either_side():
    assert Constraint(min=1, max=4).cost(np.array([0, 2, 3.5, 6])).tolist() == [1, -1, -0.5, 2]
    assert Constraint(min=1).cost(3.0) == -2


def test_a_name_that_info_lacks_fails_at_once(command):
    for words in ([], ["check"]):
        code, _, errors = command(*words, HEATER, "constraints.peek.max=1")
        assert code == 2
        assert "It has T, peak, is_hot, fuel.litres, fuel.with_idling, wear. Did you mean peak?" in errors


def test_what_is_no_number_is_never_taken_for_inside(workdir):
    with pytest.raises(ConfigError, match="needs one number"):
        train("constraints.text.max=1", env=Zigzag)
    with pytest.raises(RunError, match=r"info\['x'\] is nan"):
        train("constraints.x.max=9", env=lambda: Zigzag(last=np.nan))


@contextmanager
def playing(score, costs):
    costs = iter(costs * 100)

    def play(arena, policy, seeds, stopping):
        return [Episode(score, 1, False, {}, [next(costs)]) for _ in seeds]

    with patch.object(Arena, "play", play):
        yield


def judged(keys, *epochs):
    """An epoch is a score, and the costs that its episodes have in turn."""
    parts = parts_of(TINY, HEATER, "eval.episodes=4 eval.confirm_episodes=8", keys)
    for epoch, (score, costs) in enumerate(epochs):
        with playing(score, costs):
            evaluated(parts, epoch)
    return parts.evaluator


@pytest.mark.parametrize(
    ("keys", "epochs", "best"),
    [
        ("T.max=0", [(9, [1, -1]), (1, [-1]), (99, [-1] * 11 + [1])], 1),
        ("T.max=0", [(1, [-1]), (2, [-0.1]), (0, [-5])], 1),
        ("T.max=0", [(9, [3]), (1, [2]), (5, [4])], 1),  # the closest
        ("T.max=0", [(9, [1, 1, 1, -1]), (1, [1, -1, -1, -1])], 1),
        ("T.max=0", [(1, [1, -1]), (9, [1, -1] * 5 + [1, 1])], 1),  # as close, for all that they show
        ("T.total=5", [(1, [2, 3]), (9, [1, 8]), (9, [6])], 0),  # a mean inside, but not its bound
    ],
)
def test_a_policy_that_keeps_the_limits_beats_any_that_does_not(keys, epochs, best):
    assert judged(f"constraints.{keys}", *epochs).best.env_steps == best


def test_a_would_be_best_plays_enough_episodes_to_show_a_rare_break():
    parts = parts_of(TINY, HEATER, "eval.episodes=4 eval.confirm_episodes=8 constraints.T={max:0,risk:0.05}")
    played = []
    for steps, score, costs in [(10, 1, [-1]), (1000, 2, [-1]), (2000, 9, [-1] * 41 + [1]), (3000, 0, [-1])]:
        with playing(score, costs):
            evaluated(parts, steps)
        played.append(parts.evaluator.latest.episodes)
    assert played == [20, 60, 44, 4] and parts.evaluator.history.best.env_steps == 1000


@pytest.mark.filterwarnings("ignore:A policy has scored")
def test_only_a_policy_that_keeps_the_limits_earns_the_target():
    keys = "constraints.T.max=0 train.target_return=5 eval.target_episodes=10"
    assert not judged(keys, (9, [1])).reached_target
    assert not judged(keys, (9, [-1] * 15 + [1])).reached_target
    assert judged(keys, (9, [1]), (6, [-1])).reached_target


def test_giving_up_return_for_a_limit_is_progress():
    plateau, improved = Plateau(10, has_constraints=True), []
    for step, (score, violation) in enumerate([(9, 1), (20, 1), (7, 0.5), (1, 0), (1, 0), (2, 0)]):
        plateau.add({"eval/return": score, "eval/best_return": score, "eval/best_violation": violation}, step)
        improved.append(plateau.improved_at)
        if step == 2:
            assert "no policy keeps the constraints" in plateau.reason(Progress(paid_at=0))
    assert improved == [0, 0, 2, 3, 3, 5]


def test_the_summary_and_eval_tell_what_the_episodes_show(command):
    keys = "constraints.T={max:500,risk:0.2} constraints.peak.max=0 constraints.wear.total=99"
    tiny = f"{TINY} {keys} env.kwargs.length=4 eval.test_episodes=null constraints.is_hot.max=1"
    _, output, _ = command(HEATER, *tiny.split(), "hydra.run.dir=run")
    found = summary_of(Path("run"))["constraints"]
    assert {name: each["met"] for name, each in found.items()} == {
        "T": True,
        "peak": False,
        "wear": True,
        "is_hot": None,
    }
    assert (found["T"]["episodes"], found["T"]["broken"]) == (32, 0), "the usual 3 cannot show 20%"
    for text in (
        "Met: T at most 500",
        "Not met: peak at most 0",
        "Too few episodes to tell: is_hot",
        "the closest",
    ):
        assert text in output
    _, output, _ = command("eval", "run", "constraints.peak.max=500", "--episodes=2", "--json")
    assert json.loads(output)["constraints"]["peak"]["met"] is None
