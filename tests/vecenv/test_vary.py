"""`env.vary`: each episode's plant follows from its seed."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import rltrain
from rltrain.base.errors import ConfigError, RunError
from rltrain.config.vary import draw
from rltrain.training.episodes import open_arena
from tests.kinds import Saving
from tests.runs.test_exact_resume import check_exact
from tests.support import config_of, train

pytestmark = pytest.mark.usefixtures("workdir")
PLANT = "env=tests.vecenv.test_vary:Plant env.vary.gain=[1,2] env.vary.wall.kind={choices:[brick,wood]}"


class Plant(Saving):
    """It works out what follows from its kwargs only as it is made."""

    def __init__(self, gain, wall):
        self.force, self.is_brick = 2 * gain, wall["kind"] == "brick"

    def push(self, action):
        return self.force * float(action[0]) / 8

    def info(self):
        return {"force": self.force, "is_brick": self.is_brick}


class Rewinding(Saving):
    def __init__(self, gain):
        self.day = 0

    def reset(self, *, seed=None, options=None):
        self.day = self.day + 1 if seed is None else 0
        return super().reset(seed=seed)


def test_draws_are_even_and_independent():
    tree = {"a": [1, 2], "b": [1, 2], "c": {"choices": [3, [4], None]}}
    draws = [draw(tree, seed) for seed in range(400)]
    a, b = np.array([[each["a"], each["b"]] for each in draws]).T
    assert np.histogram(a, 4, (1, 2))[0].min() > 75 and a.min() >= 1 and a.max() <= 2
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.15
    assert min(sum(each["c"] == choice for each in draws) for choice in (3, [4], None)) > 100
    assert draw({"b": [1, 2]}, 7)["b"] == b[7]


def test_evaluation_draws_by_the_seed_and_a_given_kwarg_fixes_its_own(command):
    run = train(PLANT, "env.wrappers=[gymnasium.wrappers.NormalizeObservation]")

    def final(*words, seed=5):
        code, out, err = command("eval", run, "--json", "--episodes", 1, "--seed", seed, *words)
        assert code == 0, err
        return json.loads(out)["final_info"]

    assert final()["force"] == 2 * draw({"gain": [1, 2]}, 5)["gain"] != final(seed=6)["force"]
    assert final("env.kwargs.gain=3") == final() | {"force": 6}
    assert final("env.vary.gain={choices:[4]}", "env.kwargs.wall.kind=brick") == {"force": 8, "is_brick": 1}
    # The normalising wrapper's statistics outlast the envs: it has seen every step, and some resets.
    assert rltrain.load_policy(run).wrappers["values"][0]["obs_rms.count"] > 48
    fixed = config_of(PLANT, "eval.env.kwargs.gain=3").for_evaluation().env
    assert fixed.for_episode(0).kwargs["gain"] == 3 and list(fixed.vary) == ["wall"]


def test_a_resume_is_exact():
    """An FMU's test has one that is replayed in a worker."""
    check_exact(PLANT, "env.num_envs=2")


def test_an_edit_does_not_reach_a_run_under_way():
    Path("mine.py").write_text("from tests.vecenv.test_vary import Plant")
    with closing(open_arena(config_of(PLANT, "env.id=./mine.py:Plant"), None)) as arena:
        Path("mine.py").write_text("half an edit (")
        assert arena.hosts[0].simulator.reset(0).obs.shape == (1, 2)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("env=pendulum env.vary.g=9", "env.vary.g must be [LOW,HIGH] or {choices:[A,B,C]}, not 9"),
        ("env=pendulum env.vary.g=[2,1]", "must be [LOW,HIGH]"),
        ("env=pendulum env.vary.g={choices:[]}", "must be [LOW,HIGH]"),
        ("env=pendulum env.vary.gg=[1,1]", "with env.vary's {'gg': 1.0}: "),
        ("env=pendulum env.vary.gg=[1,1]", "'gg'. Did you mean g?"),
        (f"{PLANT} env.vary.gian=[1,2]", "'gian'. Did you mean gain?"),
        ("env=pendulum env.vary.g=1,2", "Write env.vary.g=[1,2] for a range, or"),
        ("env=pendulum env.vary.g=[1,2] env.vector=true", "Name a single env"),
        ("env=tests.vecenv.test_vary:Rewinding env.vary.gain=[1,2]", "never get past its first data"),
        ("agent=dqn env=FrozenLake-v1 env.vary.map_name={choices:[4x4,8x8]}", "with what env.vary drew"),
        (f"{PLANT} callbacks=[tests.kinds:Gusts]", "would undo call_envs('blow')"),
    ],
)
def test_what_cannot_work_is_refused(settings, cause):
    with pytest.raises((ConfigError, RunError)) as error:
        train(settings)
    assert cause in str(error.value)
