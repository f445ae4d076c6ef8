"""Pictures as a GIF, an MP4 or a window."""

import io
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from rltrain.base.errors import ConfigError, RunError, require
from rltrain.base.files import replace

Picture = Image.Image
Pictures = Iterable[Picture]

NARROWEST = 320  # pixels; a narrower picture is enlarged
GIF_FPS, GIF_WIDTH, GIF_SECONDS, GIF_COLORS = 25, 480, 20, 64
SMOOTH_FPS = 60
NO_DISPLAY = "There is no display for a window. Add --video FILE.gif or --video FILE.mp4."


def sized(pictures: Pictures, width: int | None = None, widest: int | None = None) -> Iterator[Picture]:
    """All of one size, which follows the first picture's unless `width` is given."""
    size = None
    for picture in pictures:
        if size is None:
            natural = picture.width * max(1, NARROWEST // picture.width)
            width = width or min(natural, widest or natural)
            size = (width, max(1, round(picture.height * width / picture.width)))
        # Enlarged pixels stay sharp.
        yield picture.resize(size, Image.Resampling.NEAREST if size > picture.size else Image.Resampling.BOX)


def gif(pictures: Pictures, fps: float) -> bytes:
    file = io.BytesIO()
    first, *rest = (picture.quantize(GIF_COLORS, Image.Quantize.FASTOCTREE) for picture in pictures)
    first.save(file, "GIF", save_all=True, append_images=rest, duration=round(1000 / fps, -1), loop=0)
    return file.getvalue()


def write_mp4(pictures: Pictures, fps: float, path: Path) -> None:
    ffmpeg = require("imageio_ffmpeg", "video")
    remaining = iter(pictures)
    first = next(remaining)
    options = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-crf", "23", "-movflags", "+faststart"]
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, "video.mp4")
        writer = ffmpeg.write_frames(
            str(partial), first.size, fps=fps, quality=None, macro_block_size=1, output_params=options
        )
        with closing(writer):
            writer.send(None)
            for picture in itertools.chain([first], remaining):
                writer.send(picture.tobytes())
        if not _is_whole(partial):
            raise RunError(f"ffmpeg could not finish {path}.")
        replace(partial, path)


def _is_whole(mp4: Path) -> bool:
    """ffmpeg's last act is to move the index to the front, and its exit code is not passed on."""
    with mp4.open("rb") as file:
        return b"moov" in file.read(64)


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def check_display() -> None:
    if not has_display() and "SDL_VIDEODRIVER" not in os.environ:
        raise ConfigError(NO_DISPLAY)


def show(pictures: Pictures, fps: float, title: str) -> None:
    """Until the pictures end, the window is closed, or Escape or Q is pressed."""
    import pygame

    try:
        pygame.display.init()
        # SDL falls back on these in silence when it cannot reach the display.
        if pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
            raise ConfigError(NO_DISPLAY)
        pygame.display.set_caption(title)
        clock, screen = pygame.time.Clock(), None
        for picture in pictures:
            screen = screen or pygame.display.set_mode(picture.size)
            screen.blit(pygame.image.frombytes(picture.tobytes(), picture.size, "RGB"), (0, 0))
            pygame.display.flip()
            clock.tick(fps)
            for event in pygame.event.get():
                pressed = event.key if event.type == pygame.KEYDOWN else None
                if event.type == pygame.QUIT or pressed in (pygame.K_ESCAPE, pygame.K_q):
                    return
    except pygame.error as error:
        raise ConfigError(f"{NO_DISPLAY} ({error})") from None
    finally:
        pygame.display.quit()
