"""--help, list and eval, and a real process's signals."""

import gc
import json
import multiprocessing
import os
import runpy
import signal
import statistics
import subprocess
import sys
from importlib.metadata import version

import gymnasium as gym
import pytest

import rltrain
from rltrain.base.loading import locate
from rltrain.base.spec import ACTION_KINDS
from rltrain.config.abilities import ABILITIES, FEATURES
from rltrain.config.arguments import parse
from rltrain.config.options import targets
from tests.support import TINY, summary_of, words


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rltrain.train([*words(TINY), "env=pendulum", f"hydra.run.dir={tmp_path_factory.mktemp('run')}"])


def test_help_lists_and_mistakes_need_no_torch(workdir):
    script = (
        "import sys; from rltrain.cli import main\n"
        "codes = [main(line.split()) for line in ('--help', 'list', '--cfg job', 'agent.gamma=7')]\n"
        "print(codes, 'torch' in sys.modules); main(['eval', '--help'])"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "rltrain agent=ddpg env=walker" in output
    assert "[0, 0, 0, 2] False" in output
    assert "--episodes" in output


@pytest.mark.skipif(sys.platform != "linux", reason="it is forked, which saves importing PyTorch again")
def test_sigterm_to_a_process_and_its_workers(workdir):
    def program():
        gc.freeze()  # freeing an inherited ONNX session would wait for threads that a fork has lost
        os.setsid()
        sys.stdout = sys.stderr = os.fdopen(writing, "w", buffering=1, encoding="ascii")
        sys.argv[1:] = words(TINY, "env=pendulum env.workers=true train.epochs=1e6 hydra.run.dir=é")
        runpy.run_module("rltrain", run_name="__main__")

    reading, writing = os.pipe()
    process = multiprocessing.get_context("fork").Process(target=program)
    process.start()
    os.close(writing)
    with os.fdopen(reading, encoding="utf-8") as output:
        assert any(line.startswith("epoch 1") for line in output)
        os.killpg(process.pid, signal.SIGTERM)
        rest = output.read()
    process.join()
    assert process.exitcode == 143
    assert rest.endswith("rltrain resume 'é'\n")
    assert rltrain.load_policy("é", "last").env_steps == summary_of(workdir / "é")["env_steps"] >= 48


def test_list_shows_every_choice_and_the_users_own(command, workdir):
    (workdir / "env").mkdir()
    (workdir / "env/mine.yaml").write_text("# [bold]Café\n", "utf-8-sig")
    _, output, _ = command("list", "--config-dir", ".")
    named = {line.split()[0] for line in output.splitlines() if line.strip()}
    assert named >= {
        name for group in ("agent", "env", "buffer", "noise") for name in parse([]).options(group)
    }
    assert "[bold]Café" in output
    assert "Tuned for" in output


def test_list_shows_what_each_agents_class_takes(command):
    classes = {name: locate(target) for name, target in targets("agent").items()}
    assert {name: (found.actions, found.features) for name, found in classes.items()} == ABILITIES
    rows = [line.split() for line in command("list")[1].splitlines()]
    heading, *rows = rows[rows.index(["takes", *classes]) :][: 1 + len(ACTION_KINDS) + len(FEATURES)]
    taken = {agent: [row[0] for row in rows if row[heading.index(agent)] == "yes"] for agent in classes}
    assert taken["dqn"][:6] == ["discrete", "many-part", "vector", "teams", "turns", "goals"]
    assert taken["ppo"] == [
        *("continuous", "discrete", "many-part", "mixed"),
        *("vector", "teams", "memory", "constraints", "sets"),
    ]


def test_eval_equals_a_plain_gymnasium_loop(run, command):
    _, output, _ = command("eval", run, "--episodes", 2, "--seed", 5, "--json", "eval.max_steps=999")
    result, policy, env = json.loads(output), rltrain.load_policy(run), gym.make("Pendulum-v1")
    returns = []
    for seed in (5, 6):
        obs, total = env.reset(seed=seed)[0], 0.0
        for _ in range(200):
            obs, reward, *_ = env.step(policy(obs))
            total += float(reward)
        returns.append(total)
    assert (result["returns"], result["mean_return"]) == (returns, statistics.fmean(returns))


def test_eval_in_words_and_with_another_setting(run, command):
    code, output, errors = command("eval", run, "--checkpoint", "last")
    assert code == 0
    assert "over 10 episodes" in output
    assert "last checkpoint, at step 96" in output
    assert "eval.max_steps=20 stopped 10 of the episodes" in errors
    assert command("eval", run, "--checkpoint", "last", "env.kwargs.g=1")[1] != output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--episodes 0", "must be a whole number, 1 or more"),
        ("--checkpoint bets", "Choose from: best, last"),
        ("agent.gamma=0.5", "cannot apply to a trained policy"),
        ("env.id=CartPole-v1", "differ from those that the policy was trained on"),
    ],
)
def test_mistakes_in_eval(arguments, message, run, command):
    code, _, errors = command("eval", run, *arguments.split())
    assert code == 2
    assert message in errors


def test_the_version_is_rltrains_own(command):
    assert command("--version")[:2] == (0, f"rltrain {version('rltrain')}\n")


def test_eval_states_the_envs_options(run, command):
    assert json.loads(command("eval", run, "--json", "env.kwargs.g=1")[1])["env_kwargs"] == {"g": 1}


def test_a_folder_named_like_a_flag_is_offered_as_a_path(command):
    assert "rltrain eval ./-x" in command(*words(TINY, "env=pendulum hydra.run.dir=-x"))[1]


def test_a_traffic_file_is_found_from_another_directory(command, workdir, monkeypatch):
    (workdir / "office.yaml").write_text("arrivals: 300")
    command(*words(TINY, "agent=rule env=elevator env.kwargs.traffic=office.yaml hydra.run.dir=run"))
    monkeypatch.chdir(workdir / "run")
    assert command("eval", ".", "--episodes", 1)[0] == 0
