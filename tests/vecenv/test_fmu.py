"""Real FMUs of both FMI versions, built from the models in fmus/."""

import json
import shlex
import shutil
import subprocess
import sys
import zipfile
from contextlib import chdir, closing
from pathlib import Path

import pytest

import rltrain
from rltrain.base.errors import ConfigError, RunError
from rltrain.training.episodes import open_arena
from rltrain.vecenv.fmu.env import FmuEnv
from tests.runs.test_exact_resume import check_exact
from tests.support import config_of, rows_of, train

REWARD = 'def reward(v):\n    return -abs(v["T"] - 50) - v["power"] / 1000 - v["lid"]\n'
SETTINGS = {
    "step": 10,
    "length": 30,
    "actions": {"power": [0, 4000], "lid": [0, 1]},
    "observe": ["T", "time"],
    "reward": "./reward.py:reward",
}
TYPED = (
    "env.kwargs.step=10 env.kwargs.length=200 env.kwargs.actions.power=[0,4000] env.kwargs.observe=[T] "
    "env.kwargs.reward=./reward.py:reward"
)
both_versions = pytest.mark.parametrize("file", ["Tank2.fmu", "Tank3.fmu"])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fmus")
    for builder, model in (("pythonfmu", "tank2.py"), ("pythonfmu3", "tank3.py")):
        source = Path(__file__).parent / "fmus" / model
        subprocess.run([sys.executable, "-m", builder, "build", "-f", source, "-d", folder], check=True)
    (folder / "reward.py").write_text(REWARD)
    return folder


@pytest.fixture(autouse=True)
def project(built, workdir):
    shutil.copytree(built, workdir, dirs_exist_ok=True)


def play(file, **settings):
    with closing(FmuEnv(file, **SETTINGS | settings)) as env:
        env.reset()
        env.step([1000, 0])  # which the next episode must not show
        first, _ = env.reset()
        return first, [env.step([4000, 0.7]) for _ in range(2)], env.step([0, 0])


def rewritten(file, change):
    """`change` gives each member's new name and content."""
    with zipfile.ZipFile(file) as old, zipfile.ZipFile("changed.fmu", "w") as new:
        for name in old.namelist():
            new.writestr(*change(name, old.read(name)))
    return "changed.fmu"


@both_versions
def test_an_episode_follows_the_models_equation(file):
    first, (one, two), last = play(file, wall={"loss": 0.01})
    assert first.tolist() == [20, 0]
    assert [(obs.tolist(), *rest) for obs, *rest, _ in (one, two)] == [
        ([30, 10], -25, False, False),
        ([39, 20], -16, False, False),
    ]
    assert last[2:4] == (False, True) and last[4]["T"] == pytest.approx(37.1)


def test_the_models_units_are_known():
    with closing(FmuEnv("Tank3.fmu", **SETTINGS)) as env:
        assert env.variable_units.items() >= {"power": "W", "T": "degC"}.items()
        assert "lid" not in env.variable_units


def test_an_arrays_elements_are_observed_and_in_info():
    _, (one, _), _ = play("Tank3.fmu", observe=["ends"])
    assert one[0].tolist() == [29, 31] and one[4] == {"ends[0]": 29, "ends[1]": 31, "T": 30}


def test_a_model_may_end_its_episode_but_in_fmi_2_that_looks_like_a_failure():
    assert [step[2] for step in play("Tank3.fmu", ends_at=20)[1]] == [False, True]
    assert [step[2] for step in play("Tank2.fmu", parameters={"ends_at": 20}, may_end=True)[1]] == [
        False,
        True,
    ]
    with pytest.raises(RunError, match=r"step from 10 s: it discarded the step.*may_end=true"):
        play("Tank2.fmu", ends_at=20)


@both_versions
def test_a_solvers_failure_gives_its_time_and_its_log(file):
    with pytest.raises(RunError, match=r"(?s)step from 20 s.*the step size became too small"):
        play(file, fails_at=20)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"observe": ["t"]}, "observe names t, which is no variable of the FMU. Did you mean T?"),
        ({"actions": {"T": [0, 1]}}, "names T, which is no input of the FMU. It has power, lid."),
        ({"actions": {"power": [1, 0]}}, "two numbers, the lower first"),
        ({"actions": {"lid": [0, 2]}}, "allows lid from 0 to 1, and not 2"),
        ({"wall": {"los": 1}}, "Did you mean wall.loss?"),
        ({"fails_at": "soon"}, "fails_at is the FMU's Real, and cannot be 'soon'"),
        ({"step": 40}, "shorter than one step"),
        ({"length": None}, "needs env.kwargs.length. For a command to start from, run: rltrain check"),
        ({"reward": "./wrong.py:reward"}, "reward names Power, which is no variable"),
    ],
)
def test_a_wrong_setting_is_named(settings, cause):
    Path("wrong.py").write_text('def reward(v):\n    return v["Power"]\n')
    with pytest.raises(ConfigError) as error:
        play("Tank2.fmu", **settings)
    assert cause in str(error.value)


@both_versions
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda name, data: (name.replace("linux", "plan9"), data), "no binary for this platform.*plan9"),
        (lambda name, data: (name, b"?" if name.endswith(".so") else data), "binary .* cannot be loaded"),
        (lambda name, data: (name, data.replace(b"<CoSimulation", b"<ModelExchange")), "only for model exch"),
        (lambda name, data: (name, data.replace(b'"input"', b'"local"')), "has no input for a policy"),
        (lambda name, data: (name.replace("modelDescription", "other"), data), "cannot be read as an FMU"),
    ],
)
def test_a_file_that_cannot_run_gets_its_cause(file, change, cause, workdir):
    with pytest.raises(ConfigError, match=cause):
        play(rewritten(file, change))
    assert Path.cwd() == workdir


def test_check_lists_the_variables_and_leads_to_a_command_that_trains(command):
    file = rewritten("Tank3.fmu", lambda name, data: (name, data.replace(b'name="lid"', b'name="lid[1]"')))
    Path("reward.py").write_text(REWARD.replace('"lid"', '"lid[1]"'))
    code, out, _ = command("check", f"env={file}")
    rows = [line.split() for line in out.splitlines()]
    assert code == 0 and ["input", "power", "W", "0"] in rows and ["output", "T", "degC"] in rows
    typed = out.splitlines()[-1].replace("LOW", "0").replace("HIGH", "4000")
    assert "env.kwargs.step=10 env.kwargs.length=50" in typed
    code, out, _ = command(*shlex.split(typed)[1:], "--steps=50", "--json")
    found = json.loads(out)
    assert (code, found["notes"], found["mean_length"], len(found["variables"])) == (0, [], 5, 7)
    assert rows_of(train(*shlex.split(found["command"])[2:]))[-1]["info/T"] > 20


def test_a_resume_over_varied_plants_and_within_limits_is_exact_in_a_worker(monkeypatch):
    monkeypatch.setattr("rltrain.training.multipliers.ROUND_UPDATES", 1)
    unprobed = "env.reseed=true env.obs_offsets=[]"  # which would take another worker each time
    varied = "env.vary.wall.loss=[0,0.02] env.action_rate=500"
    limit = "agent=sac constraints.T.max=25"
    run = check_exact("env=./Tank3.fmu env.workers=true eval.episodes=0", TYPED, varied, limit, unprobed)
    assert rows_of(run)[-1]["constraints/T/multiplier"] > 0


def test_a_varied_parameter_reaches_the_model():
    settings = "env.kwargs.observe=[wall.loss] env.vary.wall.loss={choices:[0.25,0.5]}"
    with closing(open_arena(config_of("env=Tank2.fmu", TYPED, settings), None)) as arena:
        assert {arena.hosts[0].simulator.reset(seed).obs.item() for seed in range(10)} == {0.25, 0.5}


def test_an_fmu_and_its_reward_need_trust_and_move_with_their_project(command, monkeypatch, workdir):
    shutil.copytree(workdir, workdir / "hers")
    with chdir("hers"):
        train("env=./Tank2.fmu hydra.run.dir=run", TYPED)
    Path("hers").rename("moved")
    monkeypatch.setenv("RLTRAIN_HOME", str(workdir / "bob"))
    evaluate = ["eval", "moved/run", "--episodes", 1]
    code, _, err = command(*evaluate)
    assert code == 2 and f"run the FMU {workdir / 'moved/Tank2.fmu'}" in err and "moved/reward.py" in err
    assert command(*evaluate, "--trust")[0] == 0 and command(*evaluate)[0] == 0
    shutil.copy("Tank3.fmu", "moved/Tank2.fmu")
    assert "--trust" in command(*evaluate)[2]

    config = Path("moved/run/config.yaml")  # a bare name looks like a Gymnasium id
    config.write_text(config.read_text().replace(str(workdir / "hers/Tank2.fmu"), "Tank2.fmu"))
    with pytest.raises(ConfigError, match="run the FMU"):
        rltrain.resume("moved/run")
