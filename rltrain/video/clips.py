"""Short films of a policy in training, for TensorBoard."""

import itertools
from collections.abc import Callable
from contextlib import closing

from rltrain.base.errors import ConfigError
from rltrain.base.state import State, globals_preserved
from rltrain.config.schema import Config
from rltrain.networks.policy import Policy
from rltrain.training.episodes import open_arena
from rltrain.vecenv.factory import Factory
from rltrain.video import output
from rltrain.video.camera import Camera, drawing_simulator

SECONDS, WIDTH = 10, 400


class Clips:
    """Each is of the first evaluation episode, on a new env, so that training goes as it would without."""

    def __init__(self, config: Config, factory: Factory | None) -> None:
        self.config, self.factory = config.for_evaluation(), None if config.eval.env.id else factory
        try:
            with (
                closing(open_arena(self.config, self.factory, drawing_simulator)) as arena,
                globals_preserved(),
            ):
                Camera(arena, output.GIF_FPS).first_picture()
        except ConfigError as error:
            raise ConfigError(f"eval.video_every needs pictures. {error}") from None

    def __call__(self, policy: Policy, stopping: Callable[[], bool], wrappers: State | None) -> bytes:
        """A GIF, which a stop cuts short."""
        with closing(open_arena(self.config, self.factory, drawing_simulator)) as arena, globals_preserved():
            arena.prepare(wrappers)
            camera = Camera(arena, output.GIF_FPS)
            film = output.sized(camera.film(policy, self.config.eval.seed, SECONDS), widest=WIDTH)
            rest = itertools.takewhile(lambda _: not stopping(), film)
            return output.gif(itertools.chain([next(film)], rest), camera.fps)
