"""The benchmark's rows, and how each trainer runs one. `benchmark.py` starts this in a process of its own."""

import csv
import json
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

WINDOWS = 5  # the first holds the warm-up and any compiling, and is dropped


@dataclass(frozen=True)
class Work:
    title: str
    agent: str
    env: str
    cores: int
    hidden: tuple[int, ...]
    batch: int
    cycles: dict[str, int]  # in a window, for each trainer: about a second's worth
    rollout: int = 50
    updates: int = 50
    envs: int = 1
    overrides: str = ""  # for rltrain

    @property
    def pixels(self) -> bool:
        return "Atari" in self.env


WALKER, CARTPOLE, SMALL = "BipedalWalker-v3", "CartPole-v1", (64, 64)
QUICK_WALKER = "rltrain/Walker-v0"
WORK = {
    "ddpg-1": Work(
        "DDPG walker 64-64", "ddpg", WALKER, 1, SMALL, 128, {"rltrain": 100, "sb3": 12, "sbx": 40}
    ),
    "ddpg": Work("DDPG walker 64-64", "ddpg", WALKER, 2, SMALL, 128, {"rltrain": 140, "sb3": 12, "sbx": 40}),
    "ddpg-quick": Work(
        "DDPG quick walker 64-64", "ddpg", QUICK_WALKER, 2, SMALL, 128, {"rltrain": 200, "sb3": 12, "sbx": 40}
    ),
    "sac": Work("SAC walker 64-64", "sac", WALKER, 2, SMALL, 128, {"rltrain": 140, "sb3": 8, "sbx": 30}),
    "dqn": Work("DQN CartPole 64-64", "dqn", CARTPOLE, 1, SMALL, 64, {"rltrain": 600, "sb3": 25, "sbx": 80}),
    "wide": Work(
        "DDPG walker 256-256", "ddpg", WALKER, 1, (256, 256), 256, {"rltrain": 14, "sb3": 5, "sbx": 8}
    ),
    "ppo": Work(
        "PPO CartPole 64-64",
        "ppo",
        CARTPOLE,
        1,
        SMALL,
        256,
        {"rltrain": 60, "sb3": 8, "sbx": 14},
        1024,
        40,
        8,
    ),
    "pendulum": Work(
        "SAC Pendulum 64-64", "sac", "Pendulum-v1", 1, SMALL, 100, {"rltrain": 120, "rltools": 80}
    ),
    "pong": Work(
        "DQN Pong, Nature CNN", "dqn", "rltrain/Atari-v0", 2, (512,), 32, {"rltrain": 30, "sb3": 15}, 16, 4
    ),
}
# Against the row "wide".
WIDE = {
    "wide-2": replace(WORK["wide"], cores=2),
    "wide-bf16": replace(WORK["wide"], overrides="device.precision=bfloat16"),
}
CAPACITY, WARMUP = 100_000, 100


def run_rltrain(work: Work, threads: int) -> list[tuple[int, float]]:
    """Steps and seconds at each window's end, from a real run that logs and saves."""
    import rltrain

    overrides = f"""
        agent={work.agent} env={"pong" if work.pixels else work.env} preset=none device=cpu eval.episodes=0
        agent.hidden=[{",".join(map(str, work.hidden))}] agent.batch_size={work.batch} agent.n_step=1
        env.num_envs={work.envs} train.rollout_steps={work.rollout} train.train_steps={work.updates}
        train.epochs={WINDOWS} train.cycles={work.cycles["rltrain"]} train.overlap={threads > 1}
        agent.layer_norm=false agent.cnn=nature {work.overrides}
    """
    if work.agent != "ppo":
        overrides += f"buffer=uniform buffer.capacity={CAPACITY} "
        overrides += f"train.warmup_steps={WARMUP} train.random_steps={WARMUP} "
    overrides += {
        "ddpg": "noise=gaussian noise.sigma=0.1 agent.actor_every=1",
        "sac": "agent.actor_every=1",
        "dqn": "agent.double=false agent.dueling=false agent.loss=huber agent.max_grad_norm=10 "
        "agent.normalize=none noise.epsilon_start=0.05 noise.epsilon_end=0.05",
    }.get(work.agent, "")
    with tempfile.TemporaryDirectory() as folder:
        run = rltrain.train([*overrides.split(), f"hydra.run.dir={folder}/run"])
        with (run / "metrics.csv").open() as file:
            return [(int(row["env_steps"]), float(row["seconds"])) for row in csv.DictReader(file)]


def run_peer(trainer: str, work: Work, threads: int) -> list[tuple[int, float]]:
    import gymnasium as gym
    import numpy as np
    import torch
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

    import rltrain.envs  # noqa: F401 (registers our envs)

    torch.set_num_threads(threads)
    env: Any = DummyVecEnv([lambda: gym.make(work.env, disable_env_checker=True)] * work.envs)
    env = VecFrameStack(env, 4) if work.pixels else env
    layers: dict[str, Any] = {
        "net_arch": [] if work.pixels else list(work.hidden)
    }  # the Nature CNN ends in 512
    options: dict[str, Any] = {"batch_size": work.batch, "policy_kwargs": layers, "seed": 0}
    if work.agent == "ppo":
        options |= {
            "n_steps": work.rollout // work.envs,
            "n_epochs": work.updates * work.batch // work.rollout,
        }
    else:
        options |= {"train_freq": work.rollout, "gradient_steps": work.updates}
        options |= {"buffer_size": CAPACITY, "learning_starts": WARMUP}
    if work.agent == "ddpg":
        options["action_noise"] = NormalActionNoise(np.zeros(4), np.full(4, 0.1))
    if work.agent == "dqn":
        options |= {"exploration_initial_eps": 0.05, "exploration_final_eps": 0.05}
    library = __import__({"sb3": "stable_baselines3", "sbx": "sbx"}[trainer])
    model = getattr(library, work.agent.upper())("CnnPolicy" if work.pixels else "MlpPolicy", env, **options)
    marks = []
    for window in range(WINDOWS):
        model.learn(work.cycles[trainer] * work.rollout, reset_num_timesteps=window == 0)
        marks.append((model.num_timesteps, time.perf_counter()))
    return marks


def run_rltools(work: Work) -> list[tuple[int, float]]:
    """It updates after every step. Its networks are 64-64 by default."""
    import gymnasium as gym
    import numpy as np
    import rltools

    def make_env() -> Any:
        env = gym.make(work.env, disable_env_checker=True)
        env = gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
        env.reset(seed=0)
        return env

    batches = {"ACTOR_BATCH_SIZE": work.batch, "CRITIC_BATCH_SIZE": work.batch}
    state = rltools.SAC(make_env, enable_evaluation=False, STEP_LIMIT=CAPACITY, **batches).State(0)
    steps, marks = work.cycles["rltools"] * work.rollout, []
    for window in range(1, WINDOWS + 1):
        for _ in range(steps):
            state.step()
        marks.append((window * steps, time.perf_counter()))
    return marks


def main() -> None:
    trainer, work, threads = sys.argv[1], (WORK | WIDE)[sys.argv[2]], int(sys.argv[3])
    if trainer == "rltools":
        marks = run_rltools(work)
    else:
        marks = run_rltrain(work, threads) if trainer == "rltrain" else run_peer(trainer, work, threads)
    rates = [(steps - before) / (now - then) for (before, then), (steps, now) in pairwise(marks)]
    print(json.dumps({"rates": rates, "steps": marks[-1][0], "ended": time.time()}))


if __name__ == "__main__":
    main()
