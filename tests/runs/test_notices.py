import gymnasium as gym
import numpy as np

import rltrain
from rltrain.base.notices import notify
from tests.support import interrupted, train
from tests.toys import with_spaces


class Chatty(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("Pendulum-v1"))
        notify("While it is made.")

    def step(self, action):
        notify("At every step.")
        return super().step(action)


def test_a_run_shows_and_logs_each_notice_once(workdir, capsys):
    run = interrupted(32, env=Chatty)
    for times in (1, 2):
        shown, logged = capsys.readouterr().out, (run / "train.log").read_text()
        for message in ("While it is made.", "At every step."):
            assert (shown.count(message), logged.count(message)) == (1, times)
        if times == 1:
            rltrain.resume(run, env=Chatty)


def test_a_command_without_a_run_prints_notices_to_stderr(command):
    run = train(f"env={__file__}:Chatty")
    code, _, errors = command("eval", run, "--episodes", "1", "eval.max_steps=300")
    assert (code, errors) == (0, "While it is made.\nAt every step.\n")


def test_a_picture_that_misses_the_cnn_is_named_with_its_remedy(workdir):
    pictures = gym.spaces.Dict(
        area=gym.spaces.Box(0, 255, (7, 7), np.uint8),
        camera=gym.spaces.Box(0, 255, (32, 40), np.uint8),
        depth=gym.spaces.Box(0, 1, (32, 32)),
        table=gym.spaces.Box(0, 1, (32, 4)),
    )
    log = (train("agent=random", env=with_spaces(pictures)) / "train.log").read_text()
    assert "camera counts as 1,280 plain numbers" in log and "one size, which area sets" in log
    assert "depth counts as 1,024 plain numbers, and misses the CNN. If it is a picture" in log
    assert log.count("misses the CNN") == 2
