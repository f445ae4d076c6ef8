"""Measure the elevator's baselines beside the original simulator's figures, and the env's speed.

Our rule leaves out four quirks of the original's: a car outbid by an idle car still goes, a down car shows
up at its target, a car moving down counts as standing, and a turning car's bid grows with its distance.
With them it scores -0.642 on uniform traffic and -1.495 on a day's.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import rltrain
from rltrain.agents.dispatch import dispatch
from rltrain.envs.elevator import Elevator, LearnerView
from rltrain.envs.elevator.env import REWARD_SCALE
from rltrain.envs.elevator.features import CALL_FEATURES, OWN_FEATURES
from rltrain.envs.elevator.options import WEIGHTS
from rltrain.envs.elevator.state import STEPS_PER_HOUR

Policy = Callable[[np.ndarray, dict[str, Any]], np.ndarray]

PERIOD = 3600  # steps
COLUMNS = ("reward", "economic", "arrived", "delivered", "gave up", "T (s)", "E (MJ)")
FORMATS = (".3f", ".2f", ".0f", ".1f", ".1f", ",.0f", ".2f")
# metagym 0.1.1, means per 3,600 steps over two simulated days.
ORIGINAL = {
    ("uniform", "rule"): (-0.68, -4.29, 144, 144, 0.4, 4789, 3.80),
    ("uniform", "random"): (-7.90, -12.38, 144, 25, 119, 39786, 7.22),
    ("day", "rule"): (-1.64, -5.30, 276, 275, 0.7, 14265, 3.87),
    ("day", "random"): (-12.54, -15.87, 276, 105, 171, 70597, 7.11),
}


def soonest_car(obs: np.ndarray, info: dict[str, Any]) -> np.ndarray:
    """Through the learner's view: take the first call offered that no other car would reach sooner."""
    is_soonest = obs[:, OWN_FEATURES + 4 :: CALL_FEATURES][:, :3] > 0
    wanted = np.column_stack([is_soonest, info["action_mask"][:, 0], np.ones(len(obs))])
    return np.array([1, 2, 3, 0, 1])[wanted.argmax(axis=1)]


def baselines(seed: int) -> dict[str, Policy]:
    rng = np.random.default_rng(seed)
    return {
        "rule": lambda obs, _: dispatch(obs, 10, 4),
        "random": lambda *_: rng.integers(22, size=4),
        "view, soonest car": soonest_car,
        "view, always slot 1": lambda _, info: info["action_mask"][:, 1].astype(np.int64),
        "view, random": lambda _, info: (rng.random((4, 4)) * info["action_mask"]).argmax(axis=1),
    }


def learned(run: str) -> Policy:
    policy = rltrain.load_policy(run)
    return lambda obs, info: policy(obs, info["action_mask"])


def measure(env: gym.Env, policy: Policy, steps: int, seed: int) -> tuple[list[float], str]:
    """The table's columns, and a remark on waits and decisions."""
    obs, info = env.reset(seed=seed)
    total, decisions, action = 0.0, 0, np.zeros(4, np.int64)
    for _ in range(steps):
        deciding = np.count_nonzero(info["active"]) if "active" in info else len(obs)
        if deciding:
            action = policy(obs, info)
            decisions += int(deciding)
        obs, reward, _, _, info = env.step(action)
        total += float(reward)
    costs = info["person_seconds"], info["energy"], info["gave_up"]
    economic = -REWARD_SCALE * np.dot(WEIGHTS["economic"], costs)
    totals = total, economic, info["arrived"], info["delivered"], info["gave_up"], costs[0], costs[1] / 1e6
    remark = f"{info['mean_wait']:.1f} | {info['p95_wait']:.1f} | {decisions * PERIOD / steps:,.0f}"
    return [value * PERIOD / steps for value in totals], remark


def steps_per_second(env: gym.Env, policy: Policy, seed: int, steps: int = 50_000) -> float:
    """Replays the policy's actions, so that only `step` is timed; the best of three."""
    obs, info = env.reset(seed=seed)
    actions = []
    for _ in range(steps):
        actions.append(policy(obs, info))
        obs, _, _, _, info = env.step(actions[-1])
    seconds = []
    for _ in range(3):
        env.reset(seed=seed)
        start = time.perf_counter()
        for action in actions:
            env.step(action)
        seconds.append(time.perf_counter() - start)
    return steps / min(seconds)


def build(traffic: str, policy: str) -> gym.Env:
    env = Elevator(traffic=traffic, start_hour=0)
    return LearnerView(env) if policy.startswith("view") else env


def cells(values: Any) -> str:
    return " | ".join(format(value, spec) for value, spec in zip(values, FORMATS, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", help="runs to measure too: of the default building and view")
    parser.add_argument("--hours", type=int, default=48, help="simulated hours for each row")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.hours < 1 or args.seed < 0:
        parser.error("--hours must be at least 1, and --seed at least 0")

    print(f"| traffic | policy | {' | '.join(COLUMNS)} | mean wait | p95 wait | decisions |")
    print("|---" * (len(COLUMNS) + 5) + "|")
    gaps, learners = [], {f"view, {run}": learned(run) for run in args.runs}
    for traffic in ("uniform", "day"):
        for name, policy in (baselines(args.seed) | learners).items():
            values, remark = measure(build(traffic, name), policy, args.hours * STEPS_PER_HOUR, args.seed)
            print(f"| {traffic} | {name} | {cells(values)} | {remark} |", flush=True)
            if original := ORIGINAL.get((traffic, name)):
                print(f"| | *original* | {cells(original)} | | | |")
                gap = (f"{COLUMNS[i]} {values[i] / original[i] - 1:+.1%}" for i in (0, 3, 6))
                gaps.append(f"{traffic}, {name}, size against the original: {', '.join(gap)}")
    print("", *gaps, "", sep="\n")
    for name in ("rule", "random", "view, soonest car"):
        speed = steps_per_second(build("uniform", name), baselines(args.seed)[name], args.seed)
        print(f"{name}: {speed:,.0f} steps/s")


if __name__ == "__main__":
    main()
