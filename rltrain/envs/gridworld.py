"""A small maze, for checking that a discrete agent learns."""

from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.base.errors import ConfigError

FLOOR, WALL, TRAP, GOAL = range(4)
CELL_REWARDS = {FLOOR: 0.0, TRAP: -1.0, GOAL: 5.0}
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left

CELL_PIXELS = 32
CELL_COLORS = np.array([(240, 240, 235), (60, 64, 72), (225, 95, 85), (80, 185, 105)], dtype=np.uint8)
LINE_COLOR = (205, 205, 200)
AGENT_COLOR = (45, 105, 215)


class GridWorld(gym.Env):
    """Walk up, right, down or left to the goal, which pays +5 and ends the episode.

    Entering a trap pays -1. Walking into a wall or the edge costs `bump_cost`, and moves nothing.
    The observation is the cell's number, row by row. `layout_seed` alone fixes the map, of which
    `walls` and `traps` are shares; each episode starts on a floor cell that can reach the goal.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        size: int = 10,
        layout_seed: int = 0,
        walls: float = 0.1,
        traps: float = 0.1,
        bump_cost: float = 0.1,
        render_mode: str | None = None,
    ) -> None:
        if not isinstance(size, int) or size < 2:
            raise ConfigError(f"size must be a whole number, 2 or more, not {size!r}.")
        if not isinstance(layout_seed, int) or layout_seed < 0:
            raise ConfigError(f"layout_seed must be a whole number, 0 or more, not {layout_seed!r}.")
        if not (walls >= 0 and traps >= 0 and walls + traps < 1):
            raise ConfigError(f"walls and traps are shares that sum to less than 1, not {walls} and {traps}.")
        self.size = size
        self.bump_cost = bump_cost
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Discrete(size * size)
        self.action_space = gym.spaces.Discrete(len(MOVES))

        rng = np.random.default_rng(layout_seed)
        self.cells = [WALL] * round(walls * size**2) + [TRAP] * round(traps * size**2)
        self.cells += [FLOOR] * (size**2 - len(self.cells))
        rng.shuffle(self.cells)
        # The goal goes in the largest room, so that walls never shut it in.
        self.starts = max(self._rooms(), key=len, default=[])
        if len(self.starts) < 2:
            raise ConfigError("This map has no room for a start and a goal. Use fewer walls or traps.")
        self.cells[self.starts.pop(rng.integers(len(self.starts)))] = GOAL
        self.position = self.starts[0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.starts[self.np_random.integers(len(self.starts))]
        return self.position, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(MOVES):
            raise ValueError(f"Action {action} is not in {self.action_space}.")
        before, self.position = self.position, self._move(self.position, action)
        cell = self.cells[self.position]
        reward = -float(self.bump_cost) if self.position == before else CELL_REWARDS[cell]
        # Every step reports success, since a time limit outside may make any of them the last.
        return self.position, reward, cell == GOAL, False, {"is_success": cell == GOAL}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        colors = CELL_COLORS[np.reshape(self.cells, (self.size, self.size))]
        frame = colors.repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)
        frame[::CELL_PIXELS] = frame[:, ::CELL_PIXELS] = LINE_COLOR
        row, column = divmod(self.position, self.size)
        y, x = np.indices(frame.shape[:2], sparse=True)
        frame[np.hypot(y / CELL_PIXELS - row - 0.5, x / CELL_PIXELS - column - 0.5) < 0.35] = AGENT_COLOR
        return frame

    def _move(self, position: int, action: int) -> int:
        row, column = divmod(position, self.size)
        down, right = MOVES[action]
        if not (0 <= row + down < self.size and 0 <= column + right < self.size):
            return position
        target = position + down * self.size + right
        return position if self.cells[target] == WALL else target

    def _rooms(self) -> list[list[int]]:
        """The floor cells, grouped by which can reach which."""
        unseen = {position for position, cell in enumerate(self.cells) if cell != WALL}
        rooms = []
        while unseen:
            room, frontier = set(), {min(unseen)}
            while frontier:
                room |= frontier
                frontier = {self._move(at, action) for at in frontier for action in range(len(MOVES))} - room
            unseen -= room
            rooms.append(sorted(position for position in room if self.cells[position] == FLOOR))
        return rooms
