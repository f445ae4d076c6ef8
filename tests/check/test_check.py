import json
import shlex
from functools import cache
from pathlib import Path

import pytest

from rltrain.check.examination import Examination
from tests.support import config_of

ENVS = Path(__file__).with_name("envs.py")


composed = cache(config_of)


def findings(text):
    """The problems and the notes. Composing a config takes longer than checking these envs."""
    env, *others = text.split()
    config = composed("agent=auto env=Any-v0", *others).model_copy(deep=True)
    config = config.with_values({"env.id": env if "-v" in env else f"{ENVS}:{env}"})
    found = Examination(config, steps=200, seconds=600).findings
    return [each for each in found if each.is_problem], [each.check for each in found if not each.is_problem]


@pytest.mark.parametrize(
    ("env", "kind", "message"),
    [
        ("Outside", "bounds", "observation[1] was 9, and its space runs from 0 to 8"),
        ("Unstable", "runaway", "feature 0 of the observation grows exponentially"),
        ("NotFinite", "failure", "at step 4 of episode 1: the reward is nan"),
        ("Raises", "failure", "at step 7 of episode 1: it raised ZeroDivisionError"),
        ("RaisesAtOnce", "failure", "at step 1 of episode 1: it raised"),
        ("CannotStartOver", "failure", "at the reset after episode 1: it raised"),
        ("Hangs env.timeout_seconds=0.5", "failure", "did not answer"),
        ("Leaks", "reset", "at step 1 of episode 1, the reward was"),
        ("Forgets", "resume", "state_dict holds all"),
        ("Unsavable", "failure", "is a set"),
        ("OwnGenerator", "seeds", "OwnGenerator.rng is a generator of its own"),
        ("Shared", "seeds", "state in a class or module"),
        ("Rewinds env.reseed=true", "rewinding", "only its first data"),
        ("Deaf", "reward", "ignores the action"),
        ("deaf_copies", "reward", "ignores the action"),
        ("LeakyCrew", "reset", "State survives a reset"),
        ("NeverPays", "reward", "was 0 at each of 400 random steps"),
        ("Blind", "constant", "never changed in 200 steps"),
        ("Sound env.kwargs.length=null eval.max_steps=500", "endless", "No episode ended in 1,000 steps"),
    ],
)
def test_each_fault_is_found_and_nothing_else(env, kind, message, workdir):
    (problem,), notes = findings(env)
    assert (problem.check, notes) == (kind, []) and message in problem.message


@pytest.mark.parametrize(
    ("env", "notes"),
    [
        *((env, []) for env in ("RarelyPays", "Survival", "UnusedGenerator", "OldGym")),
        ("Sound env.wrappers=[gymnasium.wrappers.NormalizeObservation] env.frame_stack=2", []),
        ("Sound env.kwargs.length=300 eval.max_steps=100", ["endless"]),
        *((env, []) for env in ("JointMasks", "Masked")),
        ("Rewinds", ["rewinding"]),
        ("Rivals", ["notice"]),
        ("Curriculum", ["reset"]),
        ("DeadSensor", ["constant"]),
        ("Goals", ["goal", "reward"]),
        ("Loose", ["gymnasium"]),
        ("Leaks env.replay=false", ["seeds"]),
        *((env, []) for env in ("Pendulum-v1", "FrozenLake-v1")),
        ("Taxi-v4", ["reward"]),
    ],
)
def test_no_false_alarm(env, notes, workdir):
    assert findings(env) == ([], notes)


@pytest.mark.parametrize(
    "env", ["Rewinds env.reseed=true", "Sound env.kwargs.length=null eval.max_steps=999"]
)
def test_the_suggested_command_mends_what_a_key_can(env, command):
    first, *others = env.split()
    code, output, _ = command(
        "check", f"env={ENVS}:{first}", *others, "--steps=200", "--seconds=600", "--json"
    )
    assert code == 1 and not json.loads(output)["ok"]
    assert (
        command("check", *shlex.split(json.loads(output)["command"])[1:], "--steps=200", "--seconds=600")[0]
        == 0
    )


def test_chances_score_whatever_the_env_prints(command):
    result = json.loads(
        command(
            "check", f"env={ENVS}:Loose", "env.kwargs.length=1", "--steps=999", "--seconds=600", "--json"
        )[1]
    )
    # After one step, |x| has a mean of 1/2 for staying and of 1 for moving.
    assert result["chance_return"] == pytest.approx(-5 / 6, abs=0.06)
    assert (result["episodes"], result["mean_length"]) == (999, 1) and result["steps_per_second"] > 0


def test_a_failure_shows_its_line_and_leaves_no_run(command):
    code, output, _ = command("check", f"env={ENVS}:Raises", "--seconds=600")
    assert code == 1 and "return 1 / (self.t - 7)" in output and f"agent=auto env={ENVS}:Raises" in output
    assert not list(Path().iterdir())


def test_mistakes(command):
    for words, message in {
        "": "Name the env",
        "env=CartPol-v1": "Did you mean",
        "--steps=0": "1 or more",
    }.items():
        code, _, error = command("check", *words.split())
        assert code == 2 and message in error
