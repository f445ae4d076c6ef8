"""Updates from images, against the engine's best rate for matrix products. On one core, in turns."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode
from updates import TURNS, ready_to_learn

from rltrain.engine.compiler.runtime import KernelThreads
from rltrain.engine.cpu import CpuBackend
from rltrain.engine.function import TracedFunction

PONG = "env=pong buffer.capacity=5000 train.train_steps=10 train.epochs=1"
DQN = f"agent=dqn {PONG} agent.batch_size=32 agent.double=false agent.normalize=warmup"
UPDATES = {
    "DQN, small CNN, batch 32": f"{DQN} agent.hidden=[256]",
    "DQN, Nature CNN, batch 32": f"{DQN} agent.hidden=[512] agent.cnn=nature",
    "`auto`, batch 64": f"agent=auto {PONG}",
}
SIDES = (96, 128, 192, 256, 384)  # of square matrices
PRODUCT_FLOPS = 2e9  # in a turn


class Work(NamedTuple):
    call: Callable[[], Any]
    repeats: int  # of products or updates in the call
    flops: float  # in each of them

    def seconds(self) -> float:
        began = time.process_time()
        self.call()
        return (time.process_time() - began) / self.repeats


def products(side: int) -> Work:
    a, b = torch.randn(2, side, side)
    product = TracedFunction(lambda: ({}, a @ b), None, CpuBackend(KernelThreads(1)))
    product()
    flops = 2 * side**3
    count = round(PRODUCT_FLOPS / flops)

    def multiply() -> None:
        for _ in range(count):
            product()

    return Work(multiply, count, flops)


def updates(overrides: str) -> Work:
    """PyTorch counts the arithmetic, in its products and convolutions alone."""
    eager, count = ready_to_learn(f"{overrides} device.engine=torch")
    with FlopCounterMode(display=False) as counter:
        eager()
    return Work(*ready_to_learn(f"{overrides} device.engine=fused"), counter.get_total_flops() / count)


def main() -> None:
    torch.set_num_threads(1)
    works = {str(side): products(side) for side in SIDES}
    works |= {name: updates(overrides) for name, overrides in UPDATES.items()}
    turns = [{name: work.seconds() for name, work in works.items()} for _ in range(TURNS)]
    seconds = {name: statistics.median(turn[name] for turn in turns) for name in works}
    rates = {name: work.flops / seconds[name] / 1e9 for name, work in works.items()}
    best = max(rates[str(side)] for side in SIDES)
    print(f"\n| an update on Pong | ms | GFLOP/s | share of {best:.0f} |\n|---|---|---|---|")
    for name in UPDATES:
        print(f"| {name} | {1e3 * seconds[name]:.1f} | {rates[name]:.0f} | {rates[name] / best:.0%} |")


if __name__ == "__main__":
    main()
