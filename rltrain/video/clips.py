"""Short films of a policy in training, for TensorBoard."""

import itertools
from collections.abc import Callable
from contextlib import closing

from rltrain.base.errors import ConfigError
from rltrain.base.state import State, globals_preserved
from rltrain.config.schema import Config
from rltrain.networks.policy import Policy
from rltrain.vecenv.factory import Factory
from rltrain.video import output
from rltrain.video.camera import Camera, drawing_runner

SECONDS, WIDTH = 10, 400


class Clips:
    """Each is of the first evaluation episode, on a new env, so that training goes as it would without."""

    def __init__(self, config: Config, factory: Factory | None) -> None:
        self.config, self.factory = config.for_evaluation(), None if config.eval.env.id else factory
        runner = drawing_runner(self.config, self.factory)
        try:
            with closing(runner), globals_preserved():
                Camera(runner, config, output.GIF_FPS).runner.reset(config.eval.seed)
        except ConfigError as error:
            raise ConfigError(f"eval.video_every needs pictures. {error}") from None

    def __call__(self, policy: Policy, stopping: Callable[[], bool], wrappers: State | None) -> bytes:
        """A GIF, which a stop cuts short."""
        runner = drawing_runner(self.config, self.factory)
        with closing(runner), globals_preserved():
            runner.prepare(wrappers)
            camera = Camera(runner, self.config, output.GIF_FPS)
            film = output.sized(camera.film(policy, self.config.eval.seed, SECONDS), widest=WIDTH)
            rest = itertools.takewhile(lambda _: not stopping(), film)
            return output.gif(itertools.chain([next(film)], rest), camera.fps)
