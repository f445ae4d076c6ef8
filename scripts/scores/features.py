"""Print the scores of docs/memory.md, docs/goals.md and docs/demos.md."""

import argparse
from contextlib import chdir

from scoreboard import ROOT, line, parse_command, scored
from scoreboard_auto import FIRST_SEED, make, mean_return, number
from scoreboard_rows import FIRST_EPISODE_SEED, Row, Task

from rltrain.base.loading import locate

HIDDEN, TEACHERS = "./tests/hidden.py", "./scripts/scores/teachers.py"
CARTPOLE, PENDULUM = (
    f"{HIDDEN}:without_velocities env.kwargs.name={name}" for name in ("CartPole-v1", "Pendulum-v1")
)
LANDER, NOT_ASKING = "LunarLanderContinuous-v3", "train.demo_share=1"
SHORT_EVALUATION = "eval.steps=0 eval.episodes=10 eval.confirm_episodes=40 eval.confirm_above=-35"


def memory(agent: str, env: str, steps: int) -> Row:
    return Row(f"agent={agent} agent.memory=gru env={env} train.total_steps={steps}")


def goals(env: str, steps: int, keys: str = "", seeds: int = 3) -> Row:
    arguments = f"agent=auto buffer=her env={env} train.total_steps={steps} {keys}"
    return Row(arguments, seeds=seeds, remark="is_success")


def taught(agent: str, env: str, teacher: str, keys: str = "") -> Row:
    return Row(f"agent={agent} env={env} demos={TEACHERS}:{teacher} {keys}")


ROWS = {
    "cue_ppo": memory("ppo", f"{HIDDEN}:Cue", 20_480),
    "cue": memory("auto", f"{HIDDEN}:Cue", 10_000),
    "cartpole_ppo": memory("ppo", CARTPOLE, 98_304),
    "cartpole": memory("auto", CARTPOLE, 50_000),
    "digits_ppo": memory("ppo", f"{HIDDEN}:Combination", 61_440),
    "pendulum": memory("auto", PENDULUM, 25_000),
    "fetch_reach": goals("gymnasium_robotics:FetchReach-v4", 20_000),
    "fetch_push": goals("gymnasium_robotics:FetchPush-v4", 275_000, SHORT_EVALUATION, seeds=1),
    "parking": goals("highway_env:parking-v0", 100_000, SHORT_EVALUATION),
    "pilot_bc": taught("bc", LANDER, "continuous_pilot", NOT_ASKING),
    "pilot": taught("auto", LANDER, "continuous_pilot", "train.total_steps=50000"),
    "misled_pilot": taught("auto", LANDER, "misled_pilot", "train.total_steps=50000"),
}
for name, env, teacher in (
    ("reach", f"{TEACHERS}:Reach", "straight"),
    ("reacher", "Reacher-v5", "inverse_kinematics"),
    ("lander", "LunarLander-v3", "pilot"),
):
    ROWS[f"{name}_asking"] = taught("bc", env, teacher)
    ROWS[f"{name}_not_asking"] = taught("bc", env, teacher, NOT_ASKING)


def teacher_cell(row: Row) -> str:
    """The teacher's score on the row's episodes."""
    keys = dict(argument.split("=") for argument in row.arguments.split())
    if "demos" not in keys:
        return ""
    env = make(Task(keys["env"], steps=0))
    episodes = range(FIRST_EPISODE_SEED, FIRST_EPISODE_SEED + row.episodes)
    return f" teacher: {number(mean_return(locate(keys['demos']), env, episodes))} |"


def main() -> None:
    arguments = parse_command(argparse.ArgumentParser(description=__doc__), ROWS)
    runs = arguments.runs.absolute()
    with chdir(ROOT):
        for name in arguments.rows:
            row, seeds = ROWS[name], range(FIRST_SEED, FIRST_SEED + ROWS[name].seeds)
            results = [scored(row, seed, runs / f"feature_{name}" / str(seed)) for seed in seeds]
            print(line(row, results).rstrip() + teacher_cell(row), flush=True)


if __name__ == "__main__":
    main()
