"""Run by wine.sh. It needs nothing of Wine, so it also runs on Windows itself, from an empty folder."""

import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from checks import assert_same_run, expect, main, start, summary, train_and_resume, words

import rltrain
from rltrain.base.shell import command_line

JOB = "agent=ddpg env=pendulum device.engine=torch"
CTRL_BREAK = signal.Signals["SIGBREAK"]
REPO = Path(__file__).parents[2]


def in_cmd(arguments: str) -> subprocess.Popen[str]:
    """Python, with arguments that cmd.exe reads."""
    command = f'cmd /s /c "{sys.executable} {arguments}"'
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def as_read_by_cmd(arguments: str) -> list[str]:
    Path("echo.py").write_text("import json, sys\nprint(json.dumps(sys.argv[1:]))\n")
    return json.loads(expect(in_cmd(f"-S echo.py {arguments}"), 0))


def ctrl_c_saves_and_resumes_exactly() -> None:
    train_and_resume("ctrl-c", "agent=ddpg env=pendulum", signal.SIGINT)


def ctrl_break_saves_and_resumes_exactly() -> None:
    train_and_resume("ctrl-break", "agent=auto env=cartpole", CTRL_BREAK)


def envs_in_other_processes() -> None:
    here, there = (
        rltrain.train(words(JOB, f"env.num_envs=2 env.workers={workers}")) for workers in ("false", "true")
    )
    assert_same_run(there, here)


def quoted_words_reach_the_program() -> None:
    awkward = ["my run", "my runs\\", "a&b|c>d^(e)", "%PATH%", 'say "a&b"', "env='./a,b.py:Env'", "é", ""]
    for word in awkward:
        assert (read := as_read_by_cmd(command_line([word, "end"]))) == [word, "end"], read


def the_docs_quotes_reach_the_program() -> None:
    text = "\n".join(page.read_text("utf-8") for page in (REPO / "README.md", *REPO.glob("docs/*.md")))
    lines = [line.partition(" # ")[0] for line in re.findall(r"(?m)^rltrain [^`\n]*$", text)]
    quoted = [line for line in lines if re.search("['\"]", line)]
    assert quoted
    for line in quoted:
        assert as_read_by_cmd(line) == shlex.split(line), line


def a_search_and_the_command_that_it_prints() -> None:
    search = (
        "hydra/sweeper=optuna agent.tau=interval(0.1,0.2) hydra.sweeper.n_trials=2 hydra.launcher.n_jobs=2"
    )
    printed = expect(start("-m", *words(JOB, search), "hydra.sweep.dir=my search"), 0, "2 of 2 finished.")
    (extend,) = re.findall(r"extend +(rltrain resume .*=)4", printed)
    expect(in_cmd(f"-m {extend}3"), 0, "3 of 3 finished.")


def submitit_is_refused() -> None:
    expect(start("-m", *words(JOB, "hydra/launcher=submitit_local")), 2, "does not work on Windows")


def a_tracker_gets_the_run() -> None:
    from mlflow import MlflowClient

    run = rltrain.train(words(JOB, "tracker=mlflow tracker.uri=sqlite:///mlflow.db"))
    client = MlflowClient("sqlite:///mlflow.db")
    (tracked,) = client.search_runs([each.experiment_id for each in client.search_experiments()])
    assert tracked.data.metrics["env_steps"] == summary(run)["env_steps"]


if __name__ == "__main__":
    main(
        ctrl_c_saves_and_resumes_exactly,
        ctrl_break_saves_and_resumes_exactly,
        envs_in_other_processes,
        quoted_words_reach_the_program,
        the_docs_quotes_reach_the_program,
        a_search_and_the_command_that_it_prints,
        submitit_is_refused,
        a_tracker_gets_the_run,
    )
