"""A new kind of env needs only the adapter that docs/architecture.md shows."""

import re
from pathlib import Path

import pytest
from gymnasium.spaces import Box, Discrete

import rltrain
from tests.runs.test_exact_resume import check_exact
from tests.support import rows_of, train

PAGE = (Path(rltrain.__file__).parents[1] / "docs/architecture.md").read_text()
NAMES = {}
exec(re.search(r"```python\n(from rltrain.vecenv.*?)```", PAGE, re.DOTALL)[1], NAMES)


class Ticker:
    sensors, controls = Box(0, 9, (1,)), Discrete(2)

    def start(self, seed):
        self.t = 0
        return [self.t]

    def tick(self, action):
        self.t += 1
        return [self.t], 2.0, self.t == 5


def test_it_trains_resumes_and_refuses_what_it_does_not_serve(workdir):
    run = check_exact("agent=dqn env.max_episode_steps=null env.frame_stack=2", env=Ticker)
    assert (rows_of(run)[0]["train/return"], rows_of(run)[0]["eval/return"]) == (10, 10)
    with pytest.raises(rltrain.ConfigError, match=r"env\.action_repeat cannot apply"):
        train("agent=dqn env.action_repeat=2", env=Ticker)
