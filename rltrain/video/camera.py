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
from rltrain.config.schema import Config
from rltrain.networks.policy import Policy
from rltrain.training import registry
from rltrain.training.episodes import steps
from rltrain.vecenv.factory import Factory
from rltrain.vecenv.runner import Runner
from rltrain.video.output import has_display

USUAL_FPS = 30  # for an env that names no render_fps
NO_OPENGL = (
    "MuJoCo cannot draw here ({}). Without a display it needs EGL or OSMesa: on Debian or Ubuntu, "
    "run `apt install libegl1 libgl1-mesa-dri`, or `apt install libosmesa6` and set MUJOCO_GL=osmesa."
)


class Camera:
    """Films episodes in real time, skipping frames to stay within `most_fps`."""

    def __init__(self, runner: Runner, config: Config, most_fps: float) -> None:
        self.runner, self.config = runner, config
        steps_a_second = (runner.env.metadata.get("render_fps") or USUAL_FPS) / config.env.action_repeat
        self.every = math.ceil(steps_a_second / most_fps)
        self.fps: float = steps_a_second / self.every
        self.ended = False  # whether the last film reached its episode's end
        runner.env = self.env = _OpeningShot(runner.env)

    def film(self, policy: Policy, seed: int, seconds: float | None = None) -> Iterator[Image.Image]:
        self.ended = False
        count = None if seconds is None else math.ceil(seconds * self.fps)
        try:
            yield from itertools.islice(self._pictures(policy, seed), count)
        except ConfigError:
            raise
        except (Exception, SystemExit) as cause:
            raise RunError.of(cause).within(f"The env failed in the episode with seed {seed}") from None

    def _pictures(self, policy: Policy, seed: int) -> Iterator[Image.Image]:
        for step, outcome in enumerate(steps(policy, self.runner, seed, self.config.eval), 1):
            self.ended = outcome.terminated or outcome.truncated
            if step == 1:
                yield self.env.opening
            if step % self.every == 0 or self.ended:
                yield _picture(self.env)


class _OpeningShot(gym.Wrapper):
    """Keeps the picture of an episode's start, which is gone by its first step."""

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        with _drawing(self.env):
            self.opening = _picture(self.env)
        return result


def drawing_runner(config: Config, factory: Factory | None = None) -> Runner:
    # An env that refuses the mode may draw without it. Any other fault comes back at the second try.
    with suppress(Exception):
        return registry.make_runner(config, factory, "rgb_array")
    return registry.make_runner(config, factory)


def _picture(env: gym.Env) -> Image.Image:
    pixels = np.zeros(0)
    with suppress(NotImplementedError):
        pixels = np.asarray(env.render())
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
def _drawing(env: gym.Env) -> Iterator[None]:
    """Around an episode's first picture, at which pygame and MuJoCo choose their drivers."""
    drivers = {"SDL_AUDIODRIVER": "dummy", "SDL_NO_SIGNAL_HANDLERS": "1"}
    is_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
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
