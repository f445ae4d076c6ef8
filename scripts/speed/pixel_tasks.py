"""The tasks of pixels.py."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

SIDE, RADIUS = 64, 3  # pixels
SPEED, DRIFT = 0.06, 0.005  # of the side, in a step
STEPS = 50


class Dot(gym.Env):
    """Steer a red dot to a green one, seen by a noisy camera. Each step costs the distance between them."""

    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.dot, self.target = self.np_random.uniform(0.1, 0.9, (2, 2))
        self.steps = 0
        return self.picture(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.dot = np.clip(self.dot + SPEED * action + self.np_random.normal(0, DRIFT, 2), 0, 1)
        self.steps += 1
        return self.picture(), -float(np.linalg.norm(self.target - self.dot)), False, self.steps == STEPS, {}

    def picture(self) -> np.ndarray:
        image = self.np_random.integers(0, 16, (SIDE, SIDE, 3), np.uint8)
        rows, columns = np.ogrid[:SIDE, :SIDE]
        for channel, (row, column) in enumerate((SIDE - 1) * np.array([self.dot, self.target])):
            image[(rows - row) ** 2 + (columns - column) ** 2 <= RADIUS**2, channel] = 255
        return image

    def best_action(self) -> np.ndarray:
        """Of a controller that knows the state."""
        return np.clip((self.target - self.dot) / SPEED, -1, 1)


@dataclass(frozen=True)
class Task:
    keys: tuple[str, ...]  # of rltrain's command
    episodes: int
    minutes: float | None = None
    has_peer: bool = False


TASKS = {
    "dot": Task((f"env='{Path(__file__).resolve()}:Dot'",), 300, minutes=5),
    "doorkey": Task(
        ("env=minigrid:MiniGrid-DoorKey-5x5-v0", "env.ignore=[mission]", "train.total_steps=100000"), 300
    ),
    "pong": Task(("agent=auto", "env=pong"), 10, minutes=40),
    # Nothing may be tuned on these two.
    "breakout": Task(("agent=dqn", "env=atari", "env.game=breakout", "train.epochs=1000"), 30, 30, True),
    "car_racing": Task(("env=CarRacing-v3",), 30, 30, True),
}
