"""Keeps a run going for as long as a check needs it, without changing what it computes."""

import time
from pathlib import Path
from typing import Any

import gymnasium as gym

BRAKE = Path("brake")  # while it exists, steps are slow
MOVING = Path("moving")  # appears once an env has taken some steps with the brake on


class Brake(gym.Wrapper):
    steps = 0

    def step(self, action: Any) -> Any:
        self.steps += 1
        if self.steps > 30 and BRAKE.exists():
            MOVING.touch()
            time.sleep(0.25)
        return self.env.step(action)
