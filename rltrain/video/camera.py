"""Pictures of a policy at play, with or without a display."""

import itertools
import math
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes.util import find_library
from typing import Any

import gymnasium as gym
import numpy as np
from hydra.core.utils import env_override
from PIL import Image

from rltrain.base.errors import ConfigError, RunError
from rltrain.config.env import EnvConfig
from rltrain.networks.own import eval_mode
from rltrain.networks.policy import Policy
from rltrain.training.episodes import Arena, Episode
from rltrain.vecenv.factory import Factory
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.wrappers.layers import layers_of
from rltrain.video.output import has_display

USUAL_FPS = 30  # for an env that names no render_fps
NO_OPENGL = (
    "MuJoCo cannot draw here ({}). Without a display it needs EGL or OSMesa: on Debian or Ubuntu, "
    "run `apt install libegl1 libgl1-mesa-dri`, or `apt install libosmesa6` and set MUJOCO_GL=osmesa."
)


class Camera:
    """Films episodes in real time, skipping frames to stay within `most_fps`."""

    def __init__(self, arena: Arena, most_fps: float) -> None:
        self.arena, self.simulator = arena, arena.hosts[0].simulator
        metadata = getattr(self.simulator.adapter.env, "metadata", None) or {}
        steps_a_second = (metadata.get("render_fps") or USUAL_FPS) / self.simulator.config.action_repeat
        self.every = math.ceil(steps_a_second / most_fps)
        self.fps: float = steps_a_second / self.every
        self.episode: Episode | None = None  # of the last film, if that showed all of it

    def film(self, policy: Policy, seed: int, seconds: float | None = None) -> Iterator[Image.Image]:
        self.episode = None
        count = None if seconds is None else math.ceil(seconds * self.fps)
        try:
            yield from itertools.islice(self._pictures(policy, seed), count)
        except ConfigError:
            raise
        except (Exception, SystemExit) as cause:
            raise RunError.of(cause).within(f"The env failed in the episode with seed {seed}") from None

    def _pictures(self, policy: Policy, seed: int) -> Iterator[Image.Image]:
        player = self.arena.player(policy, seed)
        with eval_mode(policy):
            player.advance()
            yield self.first_picture()
            while not self.episode:
                player.advance()
                self.episode = player.episode
                if player.length % self.every == 0 or self.episode:
                    yield _picture(self.simulator)

    def first_picture(self) -> Image.Image:
        with _drawing(layers_of(self.simulator.adapter.env)[0]):
            return _picture(self.simulator)


def drawing_simulator(config: EnvConfig, factory: Factory | None, seed: int) -> Simulator:
    # An env that refuses the mode may draw without it. Any other fault comes back at the second try.
    with suppress(Exception):
        return Simulator(config, factory, seed, render_mode="rgb_array")
    return Simulator(config, factory, seed)


def _picture(simulator: Simulator) -> Image.Image:
    pixels = np.zeros(0)
    with suppress(NotImplementedError):
        pixels = np.asarray(simulator.render())
    if pixels.dtype.kind not in "uif" or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ConfigError(
            "This env draws no pictures. Let its __init__ take render_mode, and with "
            'render_mode="rgb_array" let render() return a uint8 array of [height, width, 3].'
        )
    if pixels.dtype.kind == "f" and pixels.max() <= 1:
        pixels = 255 * pixels
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    return Image.fromarray(pixels.astype(np.uint8, copy=False)).convert("RGB")


@contextmanager
def _drawing(env: Any) -> Iterator[None]:
    """Around an episode's first picture, at which pygame and MuJoCo choose their drivers."""
    drivers = {"SDL_AUDIODRIVER": "dummy", "SDL_NO_SIGNAL_HANDLERS": "1"}
    is_mujoco = hasattr(env, "mujoco_renderer")
    if not has_display():
        drivers["SDL_VIDEODRIVER"] = "dummy"
        drivers["MUJOCO_GL"] = "osmesa" if is_mujoco and not find_library("EGL") else "egl"
    try:
        with env_override({name: value for name, value in drivers.items() if name not in os.environ}):
            yield
    except gym.error.DependencyNotInstalled as error:
        raise ConfigError(f"This env cannot draw: {error}") from None
    except Exception as error:  # each OpenGL driver fails in its own way
        if not is_mujoco:
            raise
        _discard_quietly(error)
        raise ConfigError(NO_OPENGL.format(str(error).strip().partition("\n")[0].rstrip("."))) from None


def _discard_quietly(error: Exception) -> None:
    """The traceback holds MuJoCo's half-made viewer, whose destructor would print tracebacks of its own."""
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        traceback.clear_frames(error.__traceback__)
    finally:
        sys.unraisablehook = hook
