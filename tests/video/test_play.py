import gc
import json
import sys
from contextlib import chdir
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import pygame
import pytest
from PIL import Image, ImageSequence

from rltrain.base import records
from rltrain.envs.walker import BALL_COLOR
from tests.support import train
from tests.toys import Counter

BASELINE = "agent=random train.epochs=1 train.cycles=1 train.rollout_steps=1 eval.episodes=0"


class Fading(Counter):
    """Ten levels lighter at each step, in a picture whose sides are odd."""

    metadata = {"render_fps": 50}  # noqa: RUF012

    def render(self):
        return np.full((201, 321, 3), 10 * self.t % 250, np.uint8)


class Spriteless(Fading):
    def render(self):
        return super().render() if self.t < 4 else Image.open("sprite.png")


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """By env. Playing leaves a run as it is."""
    folder = tmp_path_factory.mktemp("runs")
    with chdir(folder):
        return {
            env: train(BASELINE, f"hydra.run.dir={env.__name__}", env=env)
            for env in (Counter, Fading, Spriteless)
        }


def gif_frames(path):
    with Image.open(path) as gif:
        return [
            (np.array(frame.convert("RGB")), frame.info["duration"]) for frame in ImageSequence.Iterator(gif)
        ]


def test_a_gif_shows_the_episode_from_start_to_end_in_real_time(command, runs):
    code, output, _ = command("play", runs[Fading], "--video", "new/a b.GIF")
    assert code == 0 and "return 10 in 10 steps." in output
    frames = gif_frames("new/a b.GIF")
    assert [(frame[0, 0, 0], duration) for frame, duration in frames] == [(20 * i, 40) for i in range(6)]


def test_seconds_width_and_episodes(command):
    run = train(BASELINE, "env.kwargs.length=500 eval.max_steps=500", env=Fading)
    output = command("play", run, "--video=a.gif", "--seconds=1", "--width=107", "--episodes=2", "--seed=7")[
        1
    ]
    assert "Seed 8: return 48 in 48 steps, stopped at --seconds 1." in output
    frames = gif_frames("a.gif")
    assert (sum(duration for _, duration in frames), frames[0][0].shape) == (2000, (67, 107, 3))


def test_an_mp4_holds_every_step(command, runs):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    assert command("play", runs[Fading], "--video", "out/-é a.mp4")[0] == 0
    about, *frames = ffmpeg.read_frames("out/-é a.mp4")
    assert (about["fps"], about["size"], about["codec"]) == (50, (322, 202), "h264")
    assert [frame[0] for frame in frames] == pytest.approx(range(0, 101, 10), abs=3)
    assert [file.name for file in Path("out").iterdir()] == ["-é a.mp4"]


def test_a_window_shows_the_pictures_until_q_is_pressed(command, runs, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    seen = []

    def flip():
        seen.append((pygame.display.get_caption()[0], pygame.display.get_surface().get_at((0, 0)).r))
        if len(seen) == 3:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_q))

    monkeypatch.setattr(pygame.display, "flip", flip)
    assert command("play", runs[Fading])[0] == 0
    assert seen == [("random on Fading", level) for level in (0, 10, 20)]


@pytest.mark.parametrize("env", ["gridworld", "elevator", "pong", "cartpole", "hopper"])
def test_shipped_envs_film_without_a_display(env, command):
    if env in ("pong", "hopper"):
        pytest.importorskip({"pong": "ale_py", "hopper": "mujoco"}[env])
    if (
        env == "hopper"
        and sys.platform == "linux"
        and not (find_library("EGL_mesa") or find_library("OSMesa"))
    ):
        pytest.skip("MuJoCo needs EGL or OSMesa")
    small = ["env.kwargs.width=64", "env.kwargs.height=64"] * (env == "hopper")
    run = train(BASELINE, f"env={env}")
    assert command("play", run, "--video", "a.gif", "eval.max_steps=10", *small)[0] == 0
    (first, _), *_, (last, _) = gif_frames("a.gif")
    assert first.std() > 10 and (first != last).any()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_mujoco_without_opengl_says_what_to_install(command, monkeypatch):
    pytest.importorskip("mujoco")
    run = train(BASELINE, "env=hopper")
    monkeypatch.setenv("MUJOCO_GL", "missing")
    code, _, error = command("play", run, "--video", "a.gif")
    gc.collect()
    assert code == 2 and "apt install libegl1" in error


def test_balls_can_be_thrown_at_a_walker_trained_without_them(command):
    run = train("agent=ddpg env=walker eval.episodes=0 eval.max_steps=40")
    balls = ("env.kwargs.ball_every=1", "env.kwargs.ball_speed=20")

    def returns(*overrides):
        return json.loads(command("eval", run, "--json", "--episodes=1", *overrides)[1])["returns"]

    def has_ball(*overrides):
        command("play", run, "--video", "a.gif", "eval.max_steps=6", *overrides)
        return (np.abs(gif_frames("a.gif")[-1][0] - np.array(BALL_COLOR)).max(axis=2) < 12).any()

    assert returns() != returns(*balls) == returns("env=walker_balls", *balls)
    assert has_ball(*balls) and not has_ball()


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_a_fault_in_the_env_is_not_blamed_on_the_file_which_stays_as_it_was(name, command, runs, workdir):
    if name == "a.mp4":
        pytest.importorskip("imageio_ffmpeg")
    Path(name).write_text("the one before")
    records.add_output(b"the one before")
    code, _, error = command("play", runs[Spriteless], "--video", name, "--seed=5")
    assert code == 1 and "in render" in error and "The env failed in the episode with seed 5" in error
    assert Path(name).read_text() == "the one before"
    assert {path.name for path in workdir.iterdir()} == {name}


def test_play_and_eval_agree(command):
    run = train("agent=dqn env=gridworld train.epochs=1 eval.max_steps=5")
    (expected,) = json.loads(command("eval", run, "--json", "--episodes=1", "--seed=3")[1])["returns"]
    assert f"Seed 3: return {expected:.3g} in" in command("play", run, "--video=a.gif", "--seed=3")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param([], "no display", marks=pytest.mark.skipif(sys.platform != "linux", reason="has one")),
        (["--video=a.avi"], "a.avi must end in .gif or .mp4"),
        (["--video=new/a.gif"], "draws no pictures"),
        (["--video=new/a.mp4"], "draws no pictures"),
        (["--video=a.gif", "agent.gamma=0.5"], "cannot apply to a trained policy"),
        (["--video=a.gif", "seed=3"], "In place of seed=3, use --seed S."),
        (["--video=a.gif", "runs/other"], "after one run folder, not runs/other"),
        (["--video=a.gif", "env=cartpole"], "observations or actions differ"),
        (["--video=a.gif", "env=cartpol"], "Did you mean cartpole?"),
    ],
)
def test_mistakes(arguments, message, command, runs, workdir):
    code, _, error = command("play", runs[Counter], *arguments)
    assert code == 2 and message in error
    assert not list(workdir.iterdir())
