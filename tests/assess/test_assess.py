"""`rltrain assess`, on an env whose every figure can be worked out by hand."""

import csv
import json
import math
import os
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from rltrain.assess import plots
from rltrain.assess.assessment import Assessment, Interval, Reliance
from rltrain.assess.plan import Contender, _stage, make_plan
from rltrain.assess.traces import Trace
from rltrain.assess.verdict import outcome_of
from rltrain.base.imports import imports_restored
from rltrain.config.constraints import Constraint
from rltrain.networks.policy import Policy
from rltrain.runs.checkpoints import Checkpoints
from rltrain.training.constraints import Standing
from rltrain.training.episodes import Episode
from tests.support import train
from tests.toys import Counter

TANK = """
import os
import time
import gymnasium as gym
import numpy as np

class Tank(gym.Env):
    '''The level is offset + (seed + step) % 4. A step pays gain * level * valve.'''

    observation_space = gym.spaces.Dict(
        {"<b>level": gym.spaces.Box(0, 99, ()), "=noise": gym.spaces.Box(0, 1, (2,))}
    )
    action_space = gym.spaces.Box(0, 2, (1,))
    variable_units = {"<b>level": "m"}

    def __init__(self, gain=1.0, offset=0, fault=None):
        self.gain, self.offset, self.fault = gain, offset, fault
        print("noise from the env")

    def reset(self, seed=None, options=None):
        self.t, self.first = 0, seed
        return self.observe(), {}

    def step(self, action):
        if self.fault == "dies" and self.first == 1:
            os._exit(3)
        if self.fault == "raises" and self.first == 1 and action[0] == 2:
            raise ArithmeticError("the solver gave up")
        if self.first == 3 and self.t == 1:
            if self.fault == "overflows":
                raise OverflowError
            if self.fault == "crashes":
                os._exit(3)
            if self.fault == "hangs" and action[0] == 0:
                time.sleep(1000)
            if self.fault == "jams" and action[0] == 0.5:
                raise ArithmeticError
        flow = self.level * float(action[0])
        self.t += 1
        return self.observe(), self.gain * flow, False, self.t == 2, {"=flow": flow} | self.limited(flow)

    def limited(self, flow):
        return {"flow": flow, "spent": flow} if os.environ.get("TANK_HAS_LIMITS") else {}

    def observe(self):
        self.level = self.offset + (self.first + self.t) % 4
        return {"<b>level": np.float32(self.level), "=noise": np.float32([0, 1])}

def half(obs):
    assert obs["<b>level"] < 50, "<i>too full"
    return [0.5]
"""
FEW = ("--seed", 0, "--episodes", 4, "--json")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tank")
    (folder / "tank.py").write_text(TANK)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        # Its range of inputs must go on growing once its normaliser is fixed.
        return train("env=./tank.py:Tank agent.normalize=warmup train.rollout_steps=1 train.cycles=24")


@pytest.fixture
def assess(trained, command, monkeypatch):
    """The run opens its valve fully at a level of 2 or more, and else closes it."""
    Path("tank.py").write_text(TANK)
    monkeypatch.setattr(Policy, "act", lambda _, obs, mask=None: np.where(obs[:, :1] >= 2, 1, -1).astype("f"))
    if sys.platform != "linux":
        pytest.skip("only a forked worker gets the patched policy")

    def run_command(*arguments, with_plots=False):
        with monkeypatch.context() as patch:
            if not with_plots:
                patch.setattr(plots, "episodes", lambda *_: b"")
            return command("assess", trained, *arguments)

    return run_command


def rows_of(name):
    with Path("assessment", name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(Path("assessment/assessment.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)

    def row(self, first, length):
        start = self.texts.index(first)
        return self.texts[start + 1 : start + 1 + length]


def test_limits_are_judged_and_drawn_for_every_policy(assess, monkeypatch):
    drawn = []
    monkeypatch.setattr(plots, "as_png", lambda figure: drawn.append(figure) or b"")
    monkeypatch.setenv("TANK_HAS_LIMITS", "1")
    limits = "constraints.flow={max:5,risk:0.6}", "constraints.spent.total=2.5"
    _, output, _ = assess("--against", "./tank.py:half", *limits, *FEW, with_plots=True)
    result = json.loads(output)
    own, rule = (policy["constraints"] for policy in result["scenarios"][0]["policies"])
    # The run's flows are 0 0, 0 4, 4 6 and 6 0, and the rule's at most 1.5.
    assert [own["flow"][key] for key in ("met", "episodes", "broken", "worst_excess")] == [None, 4, 2, 1]
    assert (rule["flow"]["met"], rule["flow"]["upper"]) == (True, pytest.approx(1 - 0.05**0.25))
    assert (own["spent"]["mean"], rule["spent"]["mean"], rule["spent"]["met"]) == (5, 1.5, True)
    assert result["verdict"][0].startswith(
        "The run goes beyond a total spent of at most 2.5 in Tank (mean 5,"
    )
    assert Page().row("flow at most 5, risk 60%", 2) == [
        "broken in 2 of 4 by up to 1, 95% bound 90.2%",
        "can't tell",
    ]
    assert [float(row["constraints.flow.excess"]) for row in rows_of("episodes.csv")[:4]] == [-5, -1, 1, 1]
    worst = [[list(line.get_ydata()) for line in axes.lines] for axes in drawn[0].axes[-5:-2:2]]
    assert worst == [[[4, 6], [1, 1.5], [5, 5]], [[4, 10], [1, 2.5], [2.5, 2.5]]]


@pytest.mark.parametrize(
    ("lead", "own", "theirs", "outcome"),
    [
        (-5, 0, 5, "wins on the limits"),
        (5, 5, 0, "loses on the limits"),
        (-5, 0, 1, "can't tell, by the limits"),
        (5, 1, 0, "can't tell, by the limits"),
        (5, 0, 1, "wins"),
        (5, 9, 5, "wins"),
        (-5, 0, 0, "loses"),
    ],
)
def test_the_limits_decide_before_the_return(lead, own, theirs, outcome):
    """So many of 60 episodes break a limit that 1% may."""
    sides = ([Standing("T", Constraint(max=0), np.arange(60) < broken)] for broken in (own, theirs))
    assert outcome_of(Interval(lead - 1, lead, lead + 1), *sides).text == outcome


@pytest.mark.parametrize(
    ("limit", "gain", "start"), [("max=2", 1, "The run loses to"), ("min=0.1", -1, "The run beats")]
)
def test_the_first_sentence_says_who_keeps_the_limits(limit, gain, start, assess, monkeypatch):
    monkeypatch.setenv("TANK_HAS_LIMITS", "1")
    monkeypatch.setattr(Assessment, "_hold_inputs", lambda *_: {})
    Path("rules.py").write_text(f"def act(obs):\n    return [{0.25 if gain > 0 else 0}]")
    keys = f"constraints.flow.{limit}", f"env.kwargs.gain={gain}", "env.kwargs.offset=2"
    result = json.loads(assess("--against", "./rules.py:act", *keys, *FEW)[1])
    assert gain * result["scenarios"][0]["policies"][1]["lead"][0] > 0, "the returns say the opposite"
    assert result["verdict"][0].startswith(start) and "By return alone" in result["verdict"][0]
    assert f"the run {'loses' if gain > 0 else 'wins'} on the limits" in Page().texts


def test_inputs_are_held_with_the_keys_that_all_scenarios_share(trained):
    def home(*scenarios):
        with imports_restored():
            plan = make_plan(trained, "best", [], [each.split() for each in scenarios], range(3), False)
        env = plan.contenders[0].configs[plan.home].env
        return plan.names[plan.home], env.kwargs

    assert home("env.kwargs.gain=2") == ("gain=2", {"gain": 2})
    assert home("env.kwargs.gain=2 env.kwargs.offset=1", "env.kwargs.gain=2 env.kwargs.offset=3") == (
        "the run's own env with gain=2",
        {"gain": 2},
    )


def test_a_limited_input_is_drawn_once():
    trace = Trace(0, obs=np.array([[5, 5], [6, 6.1], [8, 7.9]]), costs=np.array([[-3], [-1], [0.0]]))
    assert plots._limited_inputs([trace], {"T": Constraint(max=9)}) == {0}


def test_the_figures_are_those_worked_by_hand(assess, monkeypatch):
    drawn, as_png = [], plots.as_png
    monkeypatch.setattr(plots, "as_png", lambda figure: drawn.append(figure) or as_png(figure))
    code, output, error = assess("--against", "./tank.py:half", *FEW, with_plots=True)
    assert code == 0 and "Played 20 of 20 episodes." in error
    result = json.loads(output)
    (scenario,) = result["scenarios"]
    own, rule = scenario["policies"]
    # The levels are 0 1, 1 2, 2 3 and 3 0. The run earns 0, 4, 10 and 6, the rule 0.5, 1.5, 2.5 and 1.5.
    assert (own["mean_return"], own["worst_return"], own["constraints"]) == (5, 0, {})
    assert (rule["name"], rule["mean_return"], rule["worst_return"]) == ("./tank.py:half", 1.5, 0.5)
    half = 3.18245 * math.sqrt((4**2 + 1**2 + 4**2 + 1**2) / 3 / 4)
    assert rule["lead"] == pytest.approx([3.5 - half, 3.5, 3.5 + half], abs=1e-4) and "lead" not in own
    assert "too few to tell the run from ./tank.py:half" in result["verdict"][0]
    # At the mean level, 1.5, the valve stays closed.
    assert result["inputs"] == {"<b>level": 5, "=noise[0]": 0, "=noise[1]": 0}
    # That is no clear loss in four episodes, but the valve swings. The noise is constant.
    assert result["action_shifts"] == {"<b>level": 1, "=noise[0]": 0, "=noise[1]": 0}
    assert result["verdict"][-1].endswith(
        "Its actions react to <b>level, though these episodes show no clear change in return. "
        "Nothing is known of =noise[0] and =noise[1], which never varied. "
        "A reaction may guard against something that these episodes did not meet."
    )
    assert (
        "(mean 5 against 1.5; lead 3.5, 95% interval -1.86 to 8.86; ahead in 3 of 4" in result["verdict"][0]
    )
    assert "gets 0.5. Over all episodes in Tank, the run's mean return is 5." in result["verdict"][1]
    assert "20 episodes: 4 for each policy (2) in each scenario (1), and 4 for each input (3)" in error
    assert (scenario["kwargs"], scenario["outside_training"]) == ({}, 0)

    episodes, steps = rows_of("episodes.csv"), rows_of("steps.csv")
    assert [float(row["return"]) for row in episodes] == [0, 4, 10, 6, 0.5, 1.5, 2.5, 1.5]
    assert len(steps) == 16 and dict(list(steps[3].items())[2:]) == {
        **{"seed": "1", "step": "1", "obs.<b>level": "2.0", "obs.=noise[0]": "0.0", "obs.=noise[1]": "1.0"},
        **{"action": "2.0", "reward": "4.0", "info.=flow": "4.0"},
    }
    page = Page()
    assert "<b>level" in page.texts and "b" not in page.tags
    assert [source[:15] for source in page.sources] == ["data:,", "data:image/png;"]
    assert page.row("<b>level", 4) == ["5", "-1.62 to 11.6", "100.0%", "50.0%"]
    assert drawn[0].axes[0].get_ylabel() == "<b>level\n(m)"
    # The run's valve moves by 2 in two of its four changes, and is always at a bound. The rule's never is.
    moves = [text for text in page.texts[page.texts.index("at a bound") + 2 :] if text.strip()]
    assert moves[:7] == ["action", "the run", "1", "100.0%", "./tank.py:half", "0", "0.0%"]


def test_each_scenario_has_its_verdict_and_a_rule_that_fails_in_one_keeps_the_others(assess):
    scenarios = "env.kwargs.gain=1,-1", "env.kwargs.offset=2,60"
    code, output, _ = assess("--against", "./tank.py:half", *scenarios, *FEW)
    result = json.loads(output)
    assert code == 0 and [each["kwargs"] for each in result["scenarios"]] == [
        {"gain": gain, "offset": offset} for gain in (1, -1) for offset in (2, 60)
    ]
    means = [[policy["mean_return"] for policy in each["policies"]] for each in result["scenarios"]]
    assert means == [[14, 3.5], [246, None], [-14, -3.5], [-246, None]]
    assert [each["outside_training"] for each in result["scenarios"]] == [0.5, 1, 0.5, 1]  # levels above 3
    assert result["verdict"][0].startswith(
        "The run loses to ./tank.py:half in gain=-1 offset=2 (mean -14 against -3.5; lead -10.5, 95% interval"
    )
    assert result["verdict"][1].startswith(
        "The run beats ./tank.py:half in gain=1 offset=2 (mean 14 against 3.5; lead 10.5, 95% interval"
    )
    # At the levels of every scenario the valve is always open, so only its own env shows what it reacts to.
    assert "in the run's own env. Its actions react to <b>level," in output
    assert result["inputs"]["<b>level"] == 5
    failed = result["scenarios"][1]["policies"][1]
    assert "<i>too full" in failed["error"] and failed["lead"] is None
    assert "i" not in Page().tags and any("<i>too full" in text for text in Page().texts)


def test_an_env_that_fails_or_dies_costs_only_its_scenario(assess, trained, monkeypatch):
    monkeypatch.setattr(Assessment, "_hold_inputs", lambda *_: {})
    code, output, _ = assess("--against", trained, "env.kwargs.fault=raises,dies,none", *FEW)
    raises, dies, whole = (each["policies"] for each in json.loads(output)["scenarios"])
    assert code == 0 and (raises[0]["mean_return"], dies[0]["mean_return"]) == (None, None)
    assert "the solver gave up" in raises[0]["error"] and "exit code 3" in dies[0]["error"]
    assert whole[0]["mean_return"] == 5 and whole[1]["lead"] == [0, 0, 0]


def test_a_skipped_episode_is_left_out_for_all(assess):
    arguments = "--against", "./tank.py:half", "env.kwargs.fault=raises", *FEW
    own, rule = json.loads(assess(*arguments, "env.on_error=skip")[1])["scenarios"][0]["policies"]
    assert (own["episodes"], own["mean_return"], rule["mean_return"]) == (3, pytest.approx(16 / 3), 1.5)
    code, _, error = assess(*arguments)
    assert code == 1 and "has a score in no scenario" in error
    # The second call leaves the first one's files alone.
    assert "mean 5.33" in Path("assessment/assessment.html").read_text("utf-8")
    assert "no score there" in Path("assessment-2/assessment.html").read_text("utf-8")


def test_a_skipped_episode_counts_against_a_limit_that_it_broke(assess, monkeypatch):
    monkeypatch.setenv("TANK_HAS_LIMITS", "1")
    monkeypatch.setattr(Assessment, "_hold_inputs", lambda *_: {})
    settings = "env.kwargs.fault=overflows,crashes,hangs", "env.on_error=skip", "env.timeout_seconds=2"
    _, output, _ = assess(*settings, "constraints.flow.max=5", "constraints.spent.total=9", *FEW)
    overflows, crashes, hangs = (each["policies"][0] for each in json.loads(output)["scenarios"])
    assert "exit code 3" in crashes["error"] and "within env.timeout_seconds" in hangs["error"]
    # The flows are 0 0, 0 4, 4 6, and 6 before the failure.
    for own in (overflows, crashes, hangs):
        flow, spent = own["constraints"].values()
        assert (own["episodes"], flow["broken"], flow["episodes"], spent["episodes"]) == (3, 2, 4, 3)
    totals = [row["constraints.spent.total"] for row in rows_of("episodes.csv")]
    assert totals == ["0.0", "4.0", "10.0", ""] * 3


def test_a_rules_failure_hides_none_of_the_runs_costs(assess, monkeypatch):
    monkeypatch.setenv("TANK_HAS_LIMITS", "1")
    settings = "env.kwargs.fault=jams", "env.on_error=skip", "constraints.spent.total=9"
    _, output, _ = assess("--against", "./tank.py:half", *settings, *FEW)
    own = json.loads(output)["scenarios"][0]["policies"][0]
    assert (own["episodes"], own["constraints"]["spent"]["mean"]) == (3, (0 + 4 + 10 + 6) / 4)


def test_an_input_guards_a_limit_that_is_kept_less_well_while_it_is_held():
    def traces(*costs):
        return [Trace(seed, episode=Episode(0, 1, False, {}, [cost])) for seed, cost in enumerate(costs)]

    def guards(*held, **limit):
        return Reliance.of(
            traces(*held), dict(enumerate(traces(1, -1, -1))), {"T": Constraint(**limit)}
        ).guards

    assert not guards(-1, 1, -1, max=0)
    assert guards(-1, 1, 1, max=0) == "T is outside in 2 of the episodes, not 1"
    assert guards(6, 4, 5, total=4) == "the mean total T is 5, not -0.3333"
    assert not guards(6, 4, 5, total=5) and not guards(17, -1, -1, total=4)  # within it, and perhaps chance


def test_an_earlier_checkpoint_is_named_as_such(trained):
    total = Checkpoints(trained).newest()["env_steps"]
    early, late = (Contender("run", trained, {"env_steps": steps}, []) for steps in (5, total))
    assert _stage(early, "best") == f"at its best checkpoint, from step 5 of the {total} that it trained for"
    assert _stage(late, "best") == f"after all its {total} steps of training"


def test_mistakes_are_refused_and_nothing_is_written(assess):
    for arguments, message in {
        ("./tank.py:half",): "add --against ./tank.py:half",
        ("--against", "./tank.py:halve"): "has no halve",
        ("--against", "nowhere"): "nowhere",
        ("env.kwargs.gian=1,2",): "unexpected keyword argument 'gian'",
        ("constraints.flo.max=1",): "one lacks it. It has =flow.",
        ("agent.gamma=0.5",): "cannot apply to a trained policy",
    }.items():
        code, _, error = assess(*arguments)
        assert code == 2 and message in error
    assert not Path("assessment").exists()
    Path("steps.csv").write_text("mine")
    assert assess("--output", os.curdir)[0] == 2 and Path("steps.csv").read_text() == "mine"


class Named(Counter):
    observation_names, action_names = ("clock",), ("valve",)

    def step(self, action):
        return *super().step(action)[:4], {"got": action[0]}


def test_steps_have_the_envs_names_and_the_actions_that_it_got(command, monkeypatch):
    monkeypatch.setattr(plots, "episodes", lambda *_: b"")
    run = train(f"env={__file__}:Named env.action_rate=0.1 env.vary.length={{choices:[3,4]}} train.epochs=1")
    Path("swing.py").write_text("def act(obs):\n    return [(-1) ** obs[0]]\n")
    code, output, _ = command("assess", run, "--against", "./swing.py:act", *FEW)
    assert code == 0 and list(json.loads(output)["inputs"]) == ["clock"] and "the same return" not in output
    steps = rows_of("steps.csv")
    assert all(
        row["action.valve"] == row["info.got"] and row["obs.clock"] == f"{row['step']}.0" for row in steps
    )
    by_rule = [float(row["action.valve"]) for row in steps if row["policy"] == "./swing.py:act"]
    assert by_rule[:3] == pytest.approx([1, 0.9, 1], abs=1e-4)
    assert all(row["length"] == row["kwargs.length"] for row in rows_of("episodes.csv"))
    _, output, _ = command("assess", run, "env.kwargs.length=1", *FEW)
    # Its clock stands still in that scenario, but not in the env that it trained in.
    assert "the same return" in output and "in the run's own env." in output and "never varied" not in output


def test_a_run_behind_other_wrappers_is_scored_but_its_readings_are_not_mixed_in(command, monkeypatch):
    monkeypatch.setattr(plots, "episodes", lambda *_: b"")
    wrapped = "env.wrappers=[gymnasium.wrappers.TimeAwareObservation]"
    runs = [train("env=pendulum train.epochs=1", wrappers) for wrappers in ("", wrapped)]
    code, output, _ = command(
        "assess", runs[0], "--against", runs[1], "eval.max_steps=2", *FEW, "--episodes=1"
    )
    assert code == 0 and "plays with its own env.wrappers" in output
    own, _, theirs, _ = rows_of("steps.csv")
    assert own["action"] and theirs["reward"] and not theirs["action"]
