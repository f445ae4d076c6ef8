"""Single updates: the engine against eager PyTorch. They take turns, in a process that times them."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WALKER, DDPG = "env=BipedalWalker-v3", "agent=ddpg env=BipedalWalker-v3 agent.actor_every=1 buffer=uniform"
WIDE = f"{DDPG} agent.hidden=[256,256] agent.batch_size=256"
SHIPPED = {
    "DDPG": f"agent=ddpg {WALKER}",
    "TD3": f"agent=td3 {WALKER}",
    "SAC": f"agent=sac {WALKER}",
    "CACLA": f"agent=cacla {WALKER}",
    "DQN": "agent=dqn env=cartpole",
    "PPO, discrete": "agent=ppo env=cartpole",
    "PPO, continuous": f"agent=ppo {WALKER}",
    "SAC with layer norm, 128-128, batch 256": f"agent=sac {WALKER} agent.layer_norm=true "
    "agent.hidden=[128,128] agent.batch_size=256",
    "DDPG 256-256, batch 256": WIDE,
}
OWN = f"{HERE / 'own_parts.py'}"
USERS = {
    "DDPG with one more metric": f"agent=ddpg env=pendulum agent._target_={OWN}:Measured",
    "DDPG with GELU": "agent=ddpg env=pendulum agent.activation=gelu",
    "a residual network under SAC": f"agent=sac env=pendulum agent.network={OWN}:Residual",
    "a buffer of one's own under TD3": f"agent=td3 env=pendulum buffer._target_={OWN}:Recent",
    "quantile Q-learning with torch.optim": f"agent=dqn env=cartpole agent._target_={OWN}:Quantiles",
    "SAC with torch.distributions and torch.optim": f"agent=sac env=pendulum agent._target_={OWN}:Textbook",
}
SAC, PONG = "agent=sac env=pendulum agent.batch_size=256", "agent=dqn env=pong buffer.capacity=5000"
ON_A_GPU = {f"SAC {n}-{n}, batch 256": f"{SAC} agent.hidden=[{n},{n}]" for n in (64, 256, 512, 1024)}
ON_A_GPU["DQN, Nature CNN, batch 32"] = f"{PONG} agent.cnn=nature agent.batch_size=32"
TURNS = 15


def ready_to_learn(overrides: str) -> tuple[Callable[[], Any], int]:
    """A call that learns for a cycle, and the number of its updates."""
    from rltrain.base.spec import Progress
    from rltrain.config import compose
    from rltrain.config.arguments import parse
    from rltrain.training import registry

    steps = "" if "agent=ppo" in overrides else "train.rollout_steps=2000 train.random_steps=2000"
    arguments = parse(f"preset=none eval.episodes=0 {steps} {overrides}".split())
    config = compose.to_config(compose.compose(arguments), arguments)
    parts = registry.build(config)
    step = parts.collector.collect(parts.policy, Progress())
    parts.buffer.add(step)
    parts.agent.observe(step.obs, warmup_over=True)
    learn = partial(parts.learner.learn, parts.buffer, config.train.train_steps)
    for _ in range(1 if parts.engine == "torch" else 8):  # past compiling, for every path
        learn()
    return learn, config.train.train_steps


def serve() -> None:
    """For each line of overrides that it reads, prints the seconds of an update and of its setup."""
    import torch

    import rltrain.training.registry  # noqa: F401 (importing is no part of the setup)

    torch.set_num_threads(1)
    built: dict[str, tuple[Callable[[], Any], int]] = {}
    for line in sys.stdin:
        asked = time.process_time()
        if line not in built:
            built[line] = ready_to_learn(line)
        learn, count = built[line]
        began, clock = time.process_time(), time.perf_counter()
        learn()
        times = {"cpu": (time.process_time() - began) / count, "wall": (time.perf_counter() - clock) / count}
        print(json.dumps(times | {"setup": began - asked}), flush=True)


class Timer:
    """A process that runs `serve`."""

    def __init__(self, stack: ExitStack) -> None:
        command, pipe = [sys.executable, __file__], subprocess.PIPE
        self.process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))

    def ask(self, overrides: str) -> dict[str, float]:
        assert self.process.stdin and self.process.stdout
        print(overrides, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def in_turns(self, *contestants: str, clock: str = "cpu") -> list[float]:
        """Each one's median, in microseconds."""
        turns = [[1e6 * self.ask(overrides)[clock] for overrides in contestants] for _ in range(TURNS)]
        return [statistics.median(times) for times in zip(*turns, strict=True)]


def report() -> None:
    print("\n| a shipped update | engine, µs |\n|---|---|")
    with ExitStack() as stack:
        timer = Timer(stack)
        for name, overrides in SHIPPED.items():
            print(f"| {name} | {timer.in_turns(overrides)[0]:,.0f} |", flush=True)
    print("\n| a user's update | engine, µs | eager PyTorch, µs | × its speed | tracing, s |")
    print("|---" * 5 + "|")
    for name, overrides in USERS.items():
        with ExitStack() as stack:
            timer = Timer(stack)  # a new process has compiled nothing yet
            eager, fused = (f"{overrides} device.engine={each}" for each in ("torch", "fused"))
            timer.ask(eager)
            tracing = timer.ask(fused)["setup"]
            ours, theirs = timer.in_turns(fused, eager)
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.1f} | {tracing:.1f} |", flush=True)


def report_gpu() -> None:
    devices = ("device=cpu", "device=cuda", "device=cuda device.cuda_graphs=true")
    print("\n| update | one CPU core, µs | GPU | GPU with graphs |\n|---|---|---|---|")
    with ExitStack() as stack:
        timer = Timer(stack)
        for name, overrides in ON_A_GPU.items():
            contestants = (f"{overrides} train.train_steps=20 {device}" for device in devices)
            times = " | ".join(f"{each:,.0f}" for each in timer.in_turns(*contestants, clock="wall"))
            print(f"| {name} | {times} |", flush=True)


if __name__ == "__main__":
    serve()
