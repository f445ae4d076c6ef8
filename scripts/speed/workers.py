"""Envs in workers, on a Dask cluster, and beside the learner. Needs Linux and a quiet machine."""

import argparse
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.training import registry
from rltrain.training.loop import Loop
from rltrain.training.overlap import side_by_side

# A step's seconds, as a multiple of `seconds`.
STEPS = {
    "even": lambda rng: 1,
    "from 1 to 10": lambda rng: rng.uniform(1, 10),
    "one in ten takes 10": lambda rng: 10 if rng.random() < 0.1 else 1,
}
AUTO = (
    f"agent=auto preset=none env={__file__}:Sleeper env.reseed=true env.obs_offsets=[] eval.episodes=0 "
    "train.rollout_steps=50 train.random_steps=0 train.warmup_steps=0 device=cpu device.threads=1"
)


class Sleeper(gym.Wrapper):
    """A pendulum that waits for another program. `info` tells how long, since its last step."""

    def __init__(self, seconds: float, steps: str = "even", resets: bool = False) -> None:
        super().__init__(gym.make("Pendulum-v1", max_episode_steps=10**6))
        self.seconds, self.length, self.resets, self.slept = seconds, STEPS[steps], resets, 0.0

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        self.left = self.np_random.integers(20, 60)
        self.sleep(self.np_random.uniform(2, 20) if self.resets else 0)
        return result

    def step(self, action: Any) -> Any:
        self.sleep(self.length(self.np_random))
        obs, reward, *_ = self.env.step(action)
        self.left, slept, self.slept = self.left - 1, self.slept, 0.0
        return obs, reward, False, not self.left, {"slept": slept}

    def sleep(self, multiple: float) -> None:
        time.sleep(multiple * self.seconds)
        self.slept += multiple * self.seconds


def measure(overrides: list[str], steps: int) -> tuple[float, float, float]:
    """Steps a second, the share slept and CPU seconds a step, over `steps` of each env after a warm-up."""
    arguments = parse([*AUTO.split(), *overrides])
    with closing(registry.build(compose.to_config(compose.compose(arguments), arguments))) as parts:
        loop, count, marks = Loop(parts), parts.spec.num_envs, []
        with side_by_side(True, loop.collector.play_on) as both:
            for end in (steps // 2, steps // 2 + steps):
                loop.collector.take_metrics()
                while loop.progress.env_steps < end * count:
                    loop.cycle(both)
                # Steps that no cycle has used yet have been taken all the same.
                ahead = sum(len(lane.records) for lane in getattr(loop.collector, "lanes", ()))
                marks.append((loop.progress.env_steps + ahead, time.perf_counter(), time.process_time()))
        taken, seconds, cpu = np.subtract(marks[1], marks[0])
        return (
            taken / seconds,
            taken * loop.collector.take_metrics()["info/slept"] / seconds / count,
            cpu / taken,
        )


@contextmanager
def cluster() -> Iterator[str]:
    """The override for two Dask workers on this machine."""
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, host="127.0.0.1", processes=True, dashboard_address=None) as local:
        yield f"env.cluster={local.scheduler_address}"


def busy() -> None:
    """The share of their time that 16 workers spend in their envs, with an update for each step."""
    print("| steps | resets | in lockstep | with env.lookahead=32 |\n|---|---|---|---|")
    for steps, seconds, resets in (
        ("from 1 to 10", 0.02, False),
        ("one in ten takes 10", 0.05, False),
        ("even", 0.1, True),
    ):
        env = [f"env.kwargs={{seconds:{seconds},steps:'{steps}',resets:{resets}}}", "env.step_seconds=0.1"]
        env += ["env.workers=true", "env.num_envs=16", "train.train_steps=64"]
        shares = [
            measure([*env, f"env.lookahead={ahead}"], count)[1] for ahead, count in ((0, 80), (32, 320))
        ]
        print(
            f"| {steps} | {'from 2 to 20' if resets else 'none'} | {shares[0]:.0%} | {shares[1]:.0%} |",
            flush=True,
        )


def scale() -> None:
    """Steps a second of envs that sleep 100 ms, with an update for each step."""
    print("| envs are | 1 env | 16 envs | × |\n|---|---|---|---|")
    with cluster() as on_cluster:
        for name, place in (("in workers", "env.workers=true"), ("on a cluster", on_cluster)):
            env = [place, "env.kwargs.seconds=0.1", "env.step_seconds=0.1"]
            one = measure([*env, "env.num_envs=1", "train.train_steps=50"], 100)[0]
            many = measure([*env, "env.num_envs=16", "train.train_steps=64"], 100)[0]
            print(f"| {name} | {one:.1f} | {many:.0f} | {many / one:.1f} |", flush=True)


def limit() -> None:
    """The trainer's CPU time for a step and an update, and the simulators that they would hold back."""
    with cluster() as on_cluster:
        env = ["env.kwargs.seconds=0.1", "env.step_seconds=0.1", "env.num_envs=100"]
        local = measure([*env, "env.workers=true", "train.train_steps=0"], 40)[2]
        remote = measure([*env, on_cluster, "train.train_steps=0"], 40)[2]
    env = ["env.kwargs.seconds=0", "env.step_seconds=0.001", "env.num_envs=1"]
    update = (
        measure([*env, "train.train_steps=50"], 2000)[2] - measure([*env, "train.train_steps=0"], 2000)[2]
    )
    print(
        f"A step takes {1e3 * local:.2f} ms with workers and {1e3 * remote:.2f} ms on a cluster. "
        f"An update takes {1e3 * update:.2f} ms."
    )
    print("| updates a step | most steps/s | 100 envs need a step of, s | 1,000 envs |\n|---|---|---|---|")
    for updates in (0.25, 1, 8):
        cost = max(remote, updates * update)  # each has a core
        print(f"| {updates} | {1 / cost:,.0f} | {100 * cost:.2g} | {1000 * cost:.2g} |")


def main() -> None:
    parts = {part.__name__: part for part in (busy, scale, limit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
