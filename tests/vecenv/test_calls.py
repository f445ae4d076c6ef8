"""Whatever a callback does through `call_envs`, the run stays true to it, or the call is refused."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import rltrain
from rltrain.runs import checkpoints
from tests.runs.test_callbacks import Does, last_state, train
from tests.support import assert_same, rows_of, sigterm_at
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")


class Course(Counter):
    def __init__(self, length=10):
        super().__init__(length)
        self.level, self.table = 0, {"level": 0}

    def reward(self):
        return float(self.level + self.table["level"])

    def set_level(self, levels):
        self.level = float(np.mean(levels))

    def half_way(self):
        self.level += 1 + self.np_random.random() + np.random.random()
        raise ValueError("half way")

    def start_over(self):
        self.reset()

    def sneak(self):
        try:
            self.step(0)
        except Exception:
            return "nobody noticed"

    def widen(self):
        self.action_space = Box(-2, 2, (1,))


class OldCourse:
    observation_space, action_space, level = Counter.observation_space, Counter.action_space, 0

    def reset(self):
        return [0]

    def step(self, action):
        return [0], self.level, False, {}


def copies():
    return gym.vector.SyncVectorEnv([Course] * 2)


def each_epoch(*call):
    return [Does(on_epoch=lambda run, metrics: run.call_envs(*call))]


def assert_resumes_exactly(whole, callbacks, settings, env=Course):
    with sigterm_at(112):
        train(settings, "hydra.run.dir=broken", callbacks=callbacks, env=env)
    broken = rltrain.resume("broken", env=env, callbacks=callbacks)
    assert "new episode" not in (broken / "train.log").read_text()
    assert_same(last_state(whole), last_state(broken))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Course, "env.max_episode_steps=7 env.action_repeat=2 env.reward_scale=2"),
        (Course, "env.wrappers=[gymnasium.wrappers.ClipAction] env.action_bounds=[-1,1] env.workers=true"),
        (OldCourse, "env.max_episode_steps=7"),
        (copies, "env.kwargs={}"),
    ],
)
def test_set_wrapper_attr_reaches_the_env(env, settings):
    def on_epoch(run, metrics):
        run.call_envs(*(("set_attr",) if env is copies else ("set_wrapper_attr",)), "level", 5)

    rewards = [
        row["train/reward"] for row in rows_of(train(settings, callbacks=[Does(on_epoch=on_epoch)], env=env))
    ]
    assert rewards[0] == 0 and rewards[1] >= 5


def test_a_reset_begins_new_episodes_and_no_transition_spans_it():
    settings = "train.epochs=3 buffer=uniform agent.n_step=3 agent.gamma=0.5"
    results = []
    callbacks = [Does(on_epoch=lambda run, metrics: results.extend(run.call_envs("reset")))]
    whole = train(settings, callbacks=callbacks, env=Course)
    assert (results[0][0].tolist(), results[0][1]) == ([0], {})
    assert [(row["episodes"], row["train/episode_length"]) for row in rows_of(whole)] == [
        (4, 10),
        (8, 10),
        (12, 10),
    ]
    for file in (whole / "checkpoints/replay").glob("transitions*"):
        rows = checkpoints.archive.read(file)
        assert (0.5 ** (rows["next_obs"] - rows["obs"]).ravel() == rows["discount"]).all()
    assert_resumes_exactly(whole, callbacks, settings)


@pytest.mark.parametrize(
    ("call", "env", "cause"),
    [
        (("start_over",), Course, "would reset the env"),
        (("step", 0), Course, "would step the env"),
        (("sneak",), Course, "would step the env"),
        (("close",), Course, "would close the env"),
        (("start_over",), copies, "would reset the env"),
        (("widen",), Course, "changed its spaces"),
    ],
)
def test_calls_that_training_could_not_follow_are_refused(call, env, cause):
    with pytest.raises(rltrain.RunError, match=cause):
        train(callbacks=each_epoch(*call), env=env)


def test_a_call_that_draws_random_numbers_and_raises_half_way_is_repeated_as_far():
    def on_epoch(run, metrics):
        with pytest.raises(rltrain.RunError, match="half way"):
            run.call_envs("half_way")

    whole = train("train.epochs=4", callbacks=[Does(on_epoch=on_epoch)], env=Course)
    gains = np.diff([row["train/reward"] for row in rows_of(whole)])
    assert len(set(gains)) == 3 and (gains > 1).all()
    assert_resumes_exactly(whole, [Does(on_epoch=on_epoch)], "train.epochs=4")


def test_a_result_is_a_copy():
    def on_epoch(run, metrics):
        run.call_envs("get_wrapper_attr", "table")[0]["level"] = 9

    assert rows_of(train(callbacks=[Does(on_epoch=on_epoch)], env=Course))[1]["train/reward"] == 0


def test_a_mask_that_a_call_changes_is_obeyed_at_once():
    class Door(Counter):
        action_space, side = Discrete(2), 0

        def swing(self):
            self.side = 1 - self.side

        def action_masks(self):
            return np.arange(2) == self.side

        def reward(self):
            return 0.0

        def step(self, action):
            return *super().step(action)[:4], {"allowed": action == self.side}

    rows = rows_of(train("agent=dqn train.epochs=3", callbacks=each_epoch("swing"), env=Door))
    assert [row["info/allowed"] for row in rows] == [1, 1, 1]


def test_large_arguments_are_saved_once():
    callbacks = [
        Does(on_epoch=lambda run, metrics: run.call_envs("set_level", np.full(25_000, run.env_steps)))
    ]
    short, long = (train(f"train.epochs={epochs}", callbacks=callbacks, env=Course) for epochs in (1, 4))
    assert [row["train/reward"] for row in rows_of(long)] == [0, 48, 96, 144]
    growth = (
        Path(long, "checkpoints/last.pt").stat().st_size - Path(short, "checkpoints/last.pt").stat().st_size
    )
    assert growth < 20_000  # where each call's argument has 200,000 bytes
    assert_resumes_exactly(long, callbacks, "train.epochs=4")
