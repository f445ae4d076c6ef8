"""rltrain play RUN [--video FILE]"""

from collections.abc import Iterator
from pathlib import Path

from rltrain.base import records
from rltrain.cli.evaluate import at_least, policy_parser
from rltrain.cli.outputs import output_file, size_of, write, writing
from rltrain.runs.console import score, shown
from rltrain.runs.folder import RunFolder


def main(argv: list[str]) -> None:
    parser = policy_parser("play", "Watch a policy in a window, or film it.", episodes=1)
    parser.add_argument("--video", metavar="FILE", type=Path, help="a .gif or .mp4; needs no display")
    parser.add_argument(
        "--seconds", type=at_least(1), help="the most to show of an episode (default: 20 in a GIF, else all)"
    )
    parser.add_argument("--width", type=at_least(16), help="in pixels")
    arguments = parser.parse_intermixed_args(argv)
    folder = RunFolder.existing(arguments.run)
    path = arguments.video and output_file(arguments.video, ".gif", ".mp4")
    is_gif = path and path.suffix.lower() == ".gif"

    from rltrain.video import output

    if not path:
        output.check_display()

    from rltrain.runs.scoring import open_player
    from rltrain.video.camera import Camera, drawing_simulator

    with open_player(
        folder.path, arguments.checkpoint, arguments.overrides, drawing_simulator, arguments.trust
    ) as player:
        camera = Camera(player.arena, output.GIF_FPS if is_gif else output.SMOOTH_FPS)
        seconds = arguments.seconds or (output.GIF_SECONDS if is_gif else None)

        def episodes() -> Iterator[output.Picture]:
            for seed in range(arguments.seed, arguments.seed + arguments.episodes):
                yield from camera.film(player.loaded.policy, seed, seconds)
                score_so_far, steps, cut = camera.simulator.score, camera.simulator.length, ""
                if camera.episode is None:
                    cut = f", stopped at --seconds {seconds}"
                elif camera.episode.cut:
                    cut = ", stopped at eval.max_steps"
                print(f"Seed {seed}: return {score(score_so_far)} in {steps:,} steps{cut}.")

        pictures = output.sized(episodes(), arguments.width, output.GIF_WIDTH if is_gif else None)
        if not path:
            output.show(pictures, camera.fps, f"{player.config.agent.name} on {player.config.env.label}")
            return
        if is_gif:
            write(path, output.gif(pictures, camera.fps))
        else:
            with writing(path):
                output.write_mp4(pictures, camera.fps, path)
                records.add_output(path.read_bytes())
    print(f"Wrote {shown(path)} ({size_of(path)}).")
