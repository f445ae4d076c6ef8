"""Envs that get in a sweep's way. Their files are in the directory that the sweep was started from."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MID_EPISODE = 37


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def once(name):
    first = not Path(name).exists()
    Path(name).touch()
    return first


class Drift(gym.Env):
    """Its episodes depend on the seed and on every action."""

    observation_space = spaces.Box(-100, 100, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, tag=0):
        self.tag, self.steps = tag, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.x = 0, self.np_random.normal()
        return self.observe(), {}

    def step(self, action):
        self.t, self.steps, self.x = self.t + 1, self.steps + 1, self.x + float(action[0])
        if self.steps == MID_EPISODE:
            self.disturb()
        return self.observe(), -abs(self.x), False, self.t == 10, {}

    def observe(self):
        return np.array([self.x], np.float32)

    def disturb(self):
        pass


class Raises(Drift):
    def disturb(self):
        print("chatter")
        raise ValueError("the [red]arm fell off")


class Unborn(Drift):
    """Fails before its run has a folder, but not in the sweep's check."""

    def __init__(self):
        super().__init__()
        if multiprocessing.parent_process():
            raise RuntimeError("no licence is free")


class Crashes(Drift):
    def disturb(self):
        os.kill(os.getpid(), signal.SIGKILL)


class Patient(Drift):
    """Shows images, and goes on only once the sweep has reported three failures."""

    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def observe(self):
        return np.full((8, 8, 3), self.t, np.uint8)

    def disturb(self):
        wait_until(lambda: next(Path().glob("runs/*/sweep.log")).read_text().count("failed  ") == 3)


class Leaky(Drift):
    """Starts elsewhere in a process that has stepped one before."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x += os.environ.get("LEAK", str(self.tag)) != str(self.tag)
        return self.observe(), {}

    def disturb(self):
        os.environ["LEAK"] = str(self.tag)


def until_told_to_stop(act):
    """Does `act`, and returns when the run has been asked to stop."""
    heard = []

    def hear(number, frame):
        heard.append(number)
        before(number, frame)

    before = signal.signal(signal.SIGTERM, hear)
    act()
    wait_until(lambda: heard)
    signal.signal(signal.SIGTERM, before)


class Stalls(Drift):
    def disturb(self):
        if self.tag in (1, 2) and not Path(f"stalled-{self.tag}").exists():
            until_told_to_stop(Path(f"stalled-{self.tag}").touch)


class OnWindows(Stalls):
    """There `os.kill` ends a process at once, whatever the signal."""

    def disturb(self):
        os.kill = lambda pid, number: os._exit(number)
        super().disturb()


class EndsDuringNext(Stalls):
    """The first job ends while the second is training."""

    def disturb(self):
        if self.tag == 0 and once("waited"):
            wait_until(Path("stalled-1").exists)
        super().disturb()


class Unlucky(Drift):
    """The first trial diverges, and SIGTERM comes to the command during the third."""

    def disturb(self):
        if once("first"):
            self.x = np.nan
        elif not once("second") and once("third"):
            until_told_to_stop(lambda: os.kill(self.tag, signal.SIGTERM))


class Preempted(Drift):
    """Slurm's warning, and then its request to requeue, each to submitit's process."""

    def disturb(self):
        number = signal.SIGTERM if once("warned") else signal.SIGUSR2 if once("preempted") else None
        if number:
            until_told_to_stop(lambda: os.kill(multiprocessing.parent_process().pid, number))
