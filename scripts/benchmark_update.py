"""A fused DDPG update against its floor: its matrix products alone, at this core's best sgemm rate."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rltrain.base.spec import Progress
from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.training import registry
from rltrain.training.parts import Parts


def seconds(job: Callable[[], Any], repeats: int = 15) -> float:
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def sgemm_rate() -> float:
    """Flops a second on one core: the best of NumPy's and PyTorch's BLAS, each at its best size."""
    torch.set_num_threads(1)
    rates = []
    with threadpool_limits(1):
        for size in (256, 512, 1024):
            a, out = np.random.default_rng(0).random((2, size, size), np.float32)
            b, result = torch.from_numpy(a), torch.from_numpy(out)
            rates.append(2 * size**3 / seconds(lambda: np.matmul(a, a.copy(), out=out)))  # noqa: B023
            rates.append(2 * size**3 / seconds(lambda: torch.mm(b, b, out=result)))  # noqa: B023
    return max(rates)


def ddpg_flops(obs: int, actions: int, width: int, batch: int) -> int:
    """Of the products that an update needs, and no others."""
    actor = [obs * width, width * width, width * actions]
    critic = [(obs + actions) * width, width * width, width]
    forward = 2 * sum(actor) + 3 * sum(critic)  # both targets, the actor, and the critic on two actions
    learning = sum(
        sum(net) + sum(net[1:]) for net in (actor, critic)
    )  # weights' and hidden layers' gradients
    to_action = sum(critic[1:]) + actions * width
    return 2 * batch * (forward + learning + to_action)


def filled(overrides: str) -> Parts:
    common = "agent=ddpg env=walker preset=none buffer=uniform agent.actor_every=1 agent.layer_norm=false"
    arguments = parse(f"{common} train.rollout_steps=10000 train.random_steps=10000 {overrides}".split())
    parts = registry.build(compose.to_config(compose.compose(arguments), arguments))
    step = parts.collector.collect(parts.policy, Progress())
    parts.buffer.add(step)
    parts.agent.observe(step.obs, warmup_over=True)
    return parts


def update_seconds(parts: Parts) -> float:
    return seconds(lambda: parts.learner.learn(parts.buffer, 50)) / 50


def report(aged: bool) -> None:
    rate = sgemm_rate()
    print(f"\nsgemm on one core: {rate / 1e9:.0f} GFLOPS\n")
    print("| fused DDPG update | µs | floor, µs | × floor |\n|---|---|---|---|")
    for width, batch in ((64, 128), (256, 256)):
        parts = filled(f"agent.hidden=[{width},{width}] agent.batch_size={batch}")
        floor = ddpg_flops(parts.spec.obs_size, parts.spec.action_size, width, batch) / rate
        cases = {f"{width}-{width}, batch {batch}": update_seconds(parts)}
        if aged and width == 64:
            for _ in range(1000):
                parts.learner.learn(parts.buffer, 1000)
            cases["the same after 1M updates"] = update_seconds(parts)
        for name, took in cases.items():
            print(f"| {name} | {took * 1e6:.0f} | {floor * 1e6:.0f} | {took / floor:.2f} |")
