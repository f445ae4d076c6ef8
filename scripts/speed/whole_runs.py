"""Time whole runs of the main job, each as a user starts it. Needs Linux and a quiet machine."""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym

MAIN_JOB = [sys.executable, "-m", "rltrain", "agent=ddpg", "env=walker"]
SEEDS = range(301, 311)  # apart from those of tuning and of the scoreboard
FIRST_EPISODE_SEED, SCORED_ON = 1_000_000, ["env.id=BipedalWalker-v3"]  # as on the scoreboard
EPOCH = 10_000  # env steps


class Stopwatch(gym.Wrapper):
    """Prints the time of its tenth step, which is past the checks on a new env, and ends the process."""

    steps = 0

    def step(self, action: Any) -> Any:
        self.steps += 1
        if self.steps == 10:
            print(f"\n{time.time()}", flush=True)
            os._exit(0)
        return self.env.step(action)


def command(folder: Path, overrides: str) -> list[str]:
    return [*MAIN_JOB, *overrides.split(), f"hydra.run.dir='{folder}'"]


def seconds_of(folder: Path, overrides: str, **environment: str) -> float:
    began = time.perf_counter()
    subprocess.run(command(folder, overrides), env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - began


def start(root: Path) -> None:
    short, cache = "train.total_steps=5200 eval.episodes=0", str(root / "cache")
    cold, warm = (seconds_of(root / name, short, NUMBA_CACHE_DIR=cache) for name in ("cold", "warm"))
    began = time.time()
    printed = subprocess.check_output(
        command(root / "first", "env.wrappers=[whole_runs.Stopwatch]"),
        cwd=Path(__file__).parent,
        env=os.environ | {"NUMBA_CACHE_DIR": cache},
    )
    first = float(printed.split()[-1]) - began
    print(f"The first env steps come after {first:.1f} s. A cold compile adds {cold - warm:.1f} s.")


def walk(root: Path) -> None:
    """It times the rltrain in the working folder, so a checkout of another version can be compared."""
    from rltrain.runs.folder import RunFolder
    from rltrain.runs.scoring import open_player

    seconds_of(root / "compile", "train.total_steps=5200")
    print("| seed | seconds | steps | evaluating | saving | score |\n" + "|---" * 6 + "|")
    for seed in SEEDS:
        folder = root / str(seed)
        seconds = seconds_of(folder, f"train.target_return=303 seed={seed}")
        summary = RunFolder.existing(folder).read_summary()
        with open_player(folder, "best", SCORED_ON) as policy:
            episodes = policy.play(range(FIRST_EPISODE_SEED, FIRST_EPISODE_SEED + 100))
            score = statistics.fmean(episode.score for episode in episodes)
        shares = " | ".join(f"{summary[key] / seconds:.1%}" for key in ("eval_seconds", "save_seconds"))
        steps = f"{summary['env_steps']:,}{'' if summary['reached_target'] else ', short of the target'}"
        print(f"| {seed} | {seconds:.0f} | {steps} | {shares} | {score:.1f} |", flush=True)


def rates_of(folder: Path, overrides: str) -> list[float]:
    """Steps a second in each epoch."""
    seconds_of(folder, overrides)
    with (folder / "metrics.csv").open() as file:
        return [float(row["speed/steps_per_second"]) for row in csv.DictReader(file)]


def bare_rate(name: str) -> float:
    env = gym.make(name)
    env.reset(seed=0)
    actions, began = [env.action_space.sample() for _ in range(EPOCH)], time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return EPOCH / (time.perf_counter() - began)


def overlap(root: Path) -> None:
    """With rates of 0 the policy stays as it is, so that the env does the same work in each run."""
    name = "BipedalWalker-v3"
    work = f"preset=none env.id={name} eval.episodes=0 train.epochs=3 train.cycles=100 train.warmup_steps=100"
    work += " agent.actor_lr=0 agent.critic_lr=0"
    settings = {
        "simulating alone": "train.train_steps=0 train.overlap=false",
        "simulating and learning in turn": "train.overlap=false",
        "with train.overlap": "train.overlap=true",
    }
    rates: dict[str, list[float]] = {"the bare env": []} | {label: [] for label in settings}
    for turn in range(3):
        rates["the bare env"].append(bare_rate(name))
        for number, (label, keys) in enumerate(settings.items()):
            rates[label] += rates_of(root / f"{turn}-{number}", f"{work} {keys}")[1:]
    for label, values in rates.items():
        print(f"{label}: {statistics.median(values):,.0f} steps/s")
    _, simulating, in_turn, overlapped = map(statistics.median, rates.values())
    learning = 1 / (1 / in_turn - 1 / simulating)
    print(f"Overlap reaches {overlapped / min(simulating, learning):.0%} of the slower half.")


def replay(root: Path) -> None:
    """Learning starts once the prioritized buffer is full."""
    for capacity in (100_000, 1_000_000):
        rates = rates_of(
            root / str(capacity),
            f"buffer.capacity={capacity} train.warmup_steps={capacity} train.random_steps={capacity} "
            f"train.total_steps={capacity + 10 * EPOCH} eval.episodes=0 train.overlap=false",
        )
        print(f"{capacity:,} items: {statistics.median(rates[-9:]):,.0f} steps/s", flush=True)


def memory(root: Path) -> None:
    """Resident memory over a run that fills its buffer ten times."""
    overrides = "buffer.capacity=50000 train.total_steps=500000 eval.confirm_episodes=0"
    sizes = []
    with subprocess.Popen(command(root / "long", overrides), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            sizes.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
            time.sleep(1)
    if process.returncode:
        sys.exit("The run failed.")
    shown = ", ".join(f"{sizes[len(sizes) * tenth // 10]:.0f}" for tenth in range(1, 10))
    print(f"MB after each tenth of the run: {shown}")


def main() -> None:
    parts = {part.__name__: part for part in (start, walk, overlap, replay, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    with tempfile.TemporaryDirectory() as root:
        parts[parser.parse_args().part](Path(root))


if __name__ == "__main__":
    main()
