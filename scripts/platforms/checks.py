"""What the checks on every platform share. A check is a function that raises unless all is well."""

import json
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

import rltrain
from rltrain.runs.checkpoints import Checkpoints

# 800 steps in cycles of 4, so that a slowed run lasts long and can stop at any time.
TINY = (
    "preset=none train.epochs=2 train.cycles=100 train.rollout_steps=4 train.train_steps=1 "
    "train.warmup_steps=0 train.random_steps=0 agent.hidden=[16] agent.batch_size=8 "
    "++tuned.replay.capacity=1000 eval.episodes=1 eval.steps=0 eval.confirm_episodes=0 eval.test_episodes=1 "
    "eval.max_steps=20 seed=0 device=cpu device.threads=1"
)
PATIENCE = 300  # seconds


def words(*texts: str) -> list[str]:
    return " ".join([TINY, *texts]).split()


def summary(run: Path) -> dict[str, Any]:
    return json.loads((run / "summary.json").read_text())


def start(*arguments: str, **options: Any) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "rltrain", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def expect(process: subprocess.Popen[str], code: int, *texts: str) -> str:
    """What it printed, once it has ended with this exit code."""
    try:
        printed = process.communicate(timeout=PATIENCE)[0]
    finally:
        process.kill()
    assert process.returncode == code and all(text in printed for text in texts), (
        f"Expected exit code {code} and {texts}, but got {process.returncode}:\n{printed}"
    )
    return printed


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "Waited in vain."
        time.sleep(0.5)


def weights(run: Path) -> torch.Tensor:
    """All of the last policy's numbers, in one row."""

    def flat(state: Any) -> list[torch.Tensor]:
        if isinstance(state, dict):
            return [tensor for value in state.values() for tensor in flat(value)]
        return [state.flatten().double()] if isinstance(state, torch.Tensor) else []

    return torch.cat(flat(Checkpoints(run).policy("last")["weights"]))


def assert_same_run(run: Path, unbroken: Path) -> None:
    """The last weights and the held-out score, bit for bit."""
    assert weights(run).equal(weights(unbroken)), f"{run} and {unbroken} have other weights."
    for key in ("status", "env_steps", "updates", "test_return"):
        assert summary(run)[key] == summary(unbroken)[key], f"{run} and {unbroken} differ in {key}."


class SignalAfterEpoch(rltrain.Callback):
    def __init__(self, number: int | None) -> None:
        self.number = number

    def on_epoch(self, run: Any, metrics: dict[str, float]) -> None:
        if self.number:
            signal.raise_signal(self.number)


def train_and_resume(name: str, settings: str, stop: int) -> None:
    """Compiled updates change the policy, and a run that this signal stops resumes exactly."""
    unbroken, stopped = Path(name, "unbroken"), Path(name, "stopped")
    arguments = words(settings, "device.engine=fused")
    rltrain.train([*arguments, f"hydra.run.dir={name}/unbroken"], callbacks=[SignalAfterEpoch(None)])
    assert (summary(unbroken)["status"], summary(unbroken)["engine"]) == ("finished", "fused")
    with suppress(KeyboardInterrupt):
        rltrain.train([*arguments, f"hydra.run.dir={name}/stopped"], callbacks=[SignalAfterEpoch(stop)])
    assert (summary(stopped)["status"], summary(stopped)["env_steps"]) == ("interrupted", 400)
    changed = weights(stopped) != weights(unbroken)
    assert weights(unbroken).isfinite().all() and changed.double().mean() > 0.25
    rltrain.resume(stopped, callbacks=[SignalAfterEpoch(None)])
    assert_same_run(stopped, unbroken)


def main(*checks: Callable[[], None]) -> None:
    """Runs those that the command line names, or else all."""
    by_name, outcomes = {check.__name__: check for check in checks}, {}
    if unknown := set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"There is no check {unknown.pop()}. Choose from: {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        print(f"--- {name}", flush=True)
        try:
            by_name[name]()
            outcomes[name] = "passed"
        except Exception:
            traceback.print_exc()
            outcomes[name] = "FAILED"
    print("\n".join(f"{outcome}  {name}" for name, outcome in outcomes.items()))
    sys.exit(1 if "FAILED" in outcomes.values() else 0)
