"""Atari games, emulated and preprocessed in C++ by ale-py."""

import re
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.base.errors import ConfigError, nearest, require

FRAME_SIZE = 84
SCREEN_HEIGHT, SCREEN_WIDTH = 210, 160
NO_FRAME_LIMIT = 2**30  # the limit counts steps, and is Gymnasium's TimeLimit


class Atari(gym.Env):
    """Whole games with raw scores, seen as one grey frame of shape (1, 84, 84) a step.

    A step repeats its action for `frame_skip` frames, and shows the maximum of the last two. With
    probability `sticky_actions` a frame ignores the action and keeps the one before. A game opens
    with up to `noop_max` idle frames and, with `fire_on_reset`, a press of the button.
    `info["lives"]` counts the lives left. Stacking frames and clipping rewards are the learner's.

    When a game ends before a step's last two frames, ALE shows the previous step's picture again.
    Nothing bootstraps from that one; a game cut short by a time limit ends on a fresh picture.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        game: str = "pong",
        sticky_actions: float = 0.0,
        noop_max: int = 30,
        frame_skip: int = 4,
        fire_on_reset: bool = True,
        render_mode: str | None = None,
    ) -> None:
        if not isinstance(sticky_actions, int | float) or not 0 <= sticky_actions < 1:
            raise ConfigError(
                f"sticky_actions is a probability below 1, such as 0.25, not {sticky_actions!r}."
            )
        if not isinstance(noop_max, int) or noop_max < 0:
            raise ConfigError(f"noop_max must be a whole number, 0 or more, not {noop_max!r}.")
        if not isinstance(frame_skip, int) or frame_skip < 1:
            raise ConfigError(f"frame_skip must be a whole number, 1 or more, not {frame_skip!r}.")
        ale_py = require("ale_py", "atari")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.game = _rom_name(ale_py, str(game))
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": max(1, round(60 / frame_skip))}

        emulator = partial(
            ale_py.AtariVectorEnv,
            self.game,
            num_envs=1,
            num_threads=1,
            stack_num=1,
            frameskip=frame_skip,
            noop_max=noop_max,
            use_fire_reset=bool(fire_on_reset),
            repeat_action_probability=float(sticky_actions),
            reward_clipping=False,
            max_num_frames_per_episode=NO_FRAME_LIMIT,
            autoreset_mode=gym.vector.AutoresetMode.NEXT_STEP,  # or a game would end on the next's frame
        )
        self._emulator = emulator(img_height=FRAME_SIZE, img_width=FRAME_SIZE)
        # An emulator gives one kind of picture, so for videos a twin plays the same game in colour.
        self._twin = None
        if render_mode is not None:
            self._twin = emulator(grayscale=False, img_height=SCREEN_HEIGHT, img_width=SCREEN_WIDTH)
        self._screen: np.ndarray | None = None
        self._playing = False

        self._actions = int(self._emulator.single_action_space.n)
        self.action_space = gym.spaces.Discrete(self._actions)
        self.observation_space = gym.spaces.Box(0, 255, (1, FRAME_SIZE, FRAME_SIZE), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        # ALE takes 31-bit seeds. Given one it reloads the game, which leaves no trace of the last.
        ale_seed = int(self.np_random.integers(2**31 - 1))
        frames, info = self._emulator.reset(seed=ale_seed)
        if self._twin is not None:
            self._screen = self._twin.reset(seed=ale_seed)[0][0, 0]
        self._playing = True
        return frames[0], {"lives": info["lives"].item()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        # ALE would hang on an unknown action, and would start a new game unasked after the last.
        if not 0 <= action < self._actions:
            raise ValueError(f"Action {action} is not in {self.action_space}.")
        if not self._playing:
            raise gym.error.ResetNeeded("No game is under way: call reset first.")
        actions = np.array([action], dtype=np.int32)
        frames, reward, terminated, _, info = self._emulator.step(actions)
        if self._twin is not None:
            self._screen = self._twin.step(actions)[0][0, 0]
        self._playing = not terminated.item()
        return frames[0], float(reward.item()), not self._playing, False, {"lives": info["lives"].item()}

    def render(self) -> Any:
        return self._screen

    def close(self) -> None:
        # An emulator's worker thread ends only when the emulator is freed.
        self._emulator = self._twin = None
        self._playing = False


def _rom_name(ale_py: ModuleType, game: str) -> str:
    """ALE's name for a game, however it is spelled: SpaceInvaders, space-invaders, ALE/Pong-v5."""
    roms = {rom.replace("_", ""): rom for rom in ale_py.roms.get_all_rom_ids()}
    letters = re.sub(r"^ale/|(noframeskip|deterministic)?-v\d+$|[\W_]", "", game.lower())
    if letters not in roms:
        hint = roms[nearest(letters, roms, cutoff=0.0) or "pong"]
        raise ConfigError(f"There is no Atari game {game!r}. Did you mean {hint}?")
    # ale-py ships a few games that it cannot play, and loading one ends the process.
    if not ale_py.ALEInterface.isSupportedROM(str(ale_py.roms.get_rom_path(roms[letters]))):
        raise ConfigError(f"ale-py cannot play {roms[letters]}. Choose another game.")
    return roms[letters]
