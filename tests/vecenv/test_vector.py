"""A Gymnasium VectorEnv, in each autoreset mode."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

import rltrain
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Progress
from rltrain.training import registry
from rltrain.training.loop import Loop
from rltrain.vecenv import action_log
from rltrain.vecenv.codecs.actions import action_codec
from rltrain.vecenv.codecs.masks import MaskCodec
from tests.runs.test_exact_resume import check_exact
from tests.support import TINY, config_of, interrupted, learned, parts_of, rows_of, summary_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")
MODES = [mode.value for mode in AutoresetMode]
each_mode = pytest.mark.parametrize("mode", MODES)


class Clocks(VectorEnv):
    """Shows the time and a cue, and pays 1 for the action that the cue names. It reuses its arrays.

    Copy 0 is truncated after 2 steps, copy 1 terminates after 3, and so on by turns.
    """

    single_observation_space, single_action_space = Box(0, 9, (2,)), Discrete(2)

    def __init__(self, num_envs=4, mode="NextStep", render_mode=None):
        self.num_envs, self.mode = num_envs, mode
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.obs, self.ended = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs, bool)
        self.odd = np.arange(num_envs) % 2 == 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.restart(options["reset_mask"] if options else np.ones(self.num_envs, bool))
        return self.obs, {}

    def restart(self, copies):
        self.obs[copies, 0], self.ended[copies] = 0, False
        self.obs[copies, 1] = self.np_random.integers(2, size=copies.sum())

    def step(self, actions):
        assert self.mode == "NextStep" or not self.ended.any()
        reward, waiting = (actions == self.obs[:, 1]).astype(float), self.ended.copy()
        self.obs[:, 0] += 1
        self.restart(waiting)
        self.ended = self.obs[:, 0] == 2 + self.odd
        result = np.where(waiting, 0, reward), self.ended & self.odd, self.ended & ~self.odd
        info = {"time": self.obs[:, 0].copy()}
        if self.mode == "SameStep":
            info["final_obs"] = self.obs.copy()
            self.restart(self.ended.copy())
        return self.obs, *result, info

    def render(self):
        return [np.full((16, 16, 3), 50 * row[0], np.uint8) for row in self.obs]


class Clock(Counter):
    """One of those copies, with structured spaces and a mask that follows the time."""

    observation_space = Dict(a=Box(0, 9, (1,)), b=Discrete(4))
    action_space = MultiDiscrete([2, 4])

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], self.info()

    def step(self, action):
        assert action[1] == self.t
        obs, reward, _, ended, info = super().step(action)
        return obs, reward, ended and self.length == 3, ended and self.length == 2, info

    def observe(self):
        return {"a": super().observe(), "b": self.t}

    def info(self):
        return {"time": self.t, "action_mask": (np.ones(2, np.int8), np.int8(np.arange(4) == self.t))}


def synced(mode):
    return SyncVectorEnv([partial(Clock, length) for length in (2, 3, 2, 3)], autoreset_mode=mode)


@each_mode
@pytest.mark.parametrize("env", [Clocks, synced])
def test_every_transition_is_true(env, mode):
    settings = "agent=dqn agent.n_step=1 agent.gamma=0.5 env.frame_stack=2 train.rollout_steps=48"
    parts = parts_of(TINY, settings, f"+env.kwargs.mode={mode}", env=env)
    Loop(parts).cycle(None)
    batch = parts.buffer.batch(np.arange(len(parts.buffer)))
    half = batch.obs.shape[1] // 2
    columns = (batch.obs[:, 0], batch.obs[:, half], batch.next_obs[:, half], batch.discount)
    assert set(map(tuple, np.transpose(columns).tolist())) == {(0, 0, 1, 0.5), (0, 1, 2, 0.5), (1, 2, 3, 0)}
    assert len(batch.obs) == (2 * (8 + 9) if mode == "NextStep" else 48)
    if env is synced:
        assert batch.next_mask[:, 2:].argmax(axis=1).tolist() == batch.next_obs[:, half].tolist()
    metrics = parts.collector.take_metrics()
    assert metrics["train/episode_length"] == pytest.approx(34 / 14 if mode == "NextStep" else 48 / 20)
    assert metrics["info/final/time"] == pytest.approx(metrics["train/episode_length"])


@each_mode
def test_evaluation_gives_the_copies_that_it_does_not_watch_allowed_actions(mode):
    def wrapped():
        return gym.vector.VectorWrapper(
            SyncVectorEnv([partial(Clock, n) for n in (3, 2)], autoreset_mode=mode)
        )

    parts = parts_of(TINY, "agent=ppo", env=wrapped)
    assert [episode.length for episode in parts.evaluator.arena.play(parts.policy, range(2))] == [3, 3]


@each_mode
def test_a_mask_in_the_last_observation_limits_the_bootstrap(mode):
    class Slots(Counter):
        observation_space, action_space = Dict(action_mask=MultiBinary(4)), Discrete(4)

        def observe(self):
            return {"action_mask": np.int8(np.arange(4) == self.t)}

    parts = parts_of(
        TINY, "agent=dqn", env=lambda: SyncVectorEnv([partial(Slots, 2)] * 2, autoreset_mode=mode)
    )
    step = parts.collector.collect(parts.policy, Progress())
    assert step.truncated.any() and (step.extras["next_mask"] == step.next_obs).all()


def test_one_vector_env_cannot_serve_training_and_evaluation():
    with pytest.raises(ConfigError, match="gave the same env twice"):
        parts_of(TINY, "agent=ppo", env=partial(lambda env: env, Clocks()))


def test_ppo_never_learns_from_a_step_that_only_resets():
    parts = parts_of(TINY, "agent=ppo train.rollout_steps=48", env=Clocks)
    Loop(parts).cycle(None)
    step, rows = parts.buffer.step, np.unique(parts.buffer.minibatches(20, 8))
    assert len(rows) == 34
    assert (step.next_obs[rows, 0] == step.obs[rows, 0] + 1).all()


def test_it_learns():
    settings = (
        "agent=ppo preset=none agent.hidden=[16] agent.lr=0.01 device.engine=torch train.warmup_steps=0"
    )
    settings += " env.num_envs=64 train.rollout_steps=256 train.train_steps=10 agent.n_step=1"
    before, after = learned(settings, env=Clocks, steps=2500)
    assert before < 1.6 and after == 2


class Saving(Clocks):
    def state_dict(self):
        return {"obs": self.obs.copy(), "ended": self.ended.copy()}

    def load_state_dict(self, state):
        self.obs, self.ended = state["obs"], state["ended"]


@pytest.mark.parametrize(("env", "mode"), [(Clocks, "NextStep"), (Saving, "NextStep")])
def test_exact_resume(env, mode, monkeypatch):
    monkeypatch.setattr("tests.runs.test_exact_resume.SHORT", "train.epochs=3 train.cycles=2")
    if env is Saving:
        monkeypatch.setattr(action_log, "LONGEST_REPLAY_BYTES", 0)
    check_exact(f"agent=dqn +env.kwargs.mode={mode}", env=env)


def test_a_resume_that_cannot_be_exact_says_so(monkeypatch):
    monkeypatch.setattr(action_log, "LONGEST_REPLAY_BYTES", 100)
    run = rltrain.resume(interrupted(32, "agent=dqn", env=Clocks))
    assert "Each copy of the vector env starts a new episode" in (run / "train.log").read_text()
    assert summary_of(run)["status"] == "finished"


def test_eval_play_and_export_see_one_copy(command):
    run = train("agent=ppo +env.kwargs.mode=SameStep", env=Clocks)
    assert rltrain.load_policy(run)([0, 1]) in (0, 1)
    assert rows_of(run)[-1]["eval/episode_length"] == 2
    assert command("eval", run, "--episodes", 2)[0] == 0
    code, output, _ = command("play", run, "--video", "film.gif")
    assert code == 0 and "in 2 steps" in output and Path("film.gif").exists()
    assert command("check", f"env={__name__}:Clocks", "--steps", 100)[0] == 0
    assert "100% of the choices are the same" in command("export", run, "--output", "p.c")[
        1
    ] or not shutil.which("cc")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("env", "settings", "copies"),
    [
        (Clocks, "", 4),
        (Clocks, "env.num_envs=8", 8),
        (Clocks, "env.kwargs.num_envs=6", 6),
        (lambda num_envs: Clocks(num_envs), "", 8),
        (lambda num_envs=5: Clocks(num_envs), "env.num_envs=3", 3),
        (lambda: Clocks(7), "env.timeout_seconds=30", 7),
        (None, "env=CartPole-v1 env.vector=true env.num_envs=3", 3),
        (None, "env=Acrobot-v1 env.vector=true env.num_envs=2", 2),
        (None, "env=Clocks-v0 env.num_envs=3", 3),
    ],
)
def test_how_many_copies(env, settings, copies, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Clocks-v0", vector_entry_point=Clocks)
    monkeypatch.setitem(gym.registry, "Clocks-v0", spec)
    parts = parts_of(TINY, "agent=ppo", settings, env=env)
    Loop(parts).cycle(None)
    assert parts.evaluator.arena.play(parts.policy, [0])[0].length
    parts.close()
    assert (len(parts.collector.envs.hosts), parts.spec.streams, parts.config.env.vector) == (1, copies, True)


def test_ppos_default_rollout_grows_with_the_copies():
    with pytest.warns(UserWarning, match="grow: train.rollout_steps=4096 agent.batch_size=1024"):
        parts_of("agent=ppo device.engine=torch env.num_envs=256", env=Clocks)


def test_replays_defaults_last_as_many_cycles_as_on_one_env():
    def fitted(settings):
        with pytest.warns(UserWarning, match="A cycle has 1,000 env steps and 50 updates"):
            return parts_of("agent=auto device.engine=torch env.num_envs=1000", settings, env=Clocks).config

    config, usual = fitted("train.warmup_steps=7"), config_of("agent=auto").noise.epsilon_steps
    assert (config.train.patience, config.noise.epsilon_steps) == (20 * 50_000, 20 * usual)
    assert (config.buffer.capacity, config.train.warmup_steps) == (20 * 300_000, 7)
    stored = config.plain()
    assert registry.build(config, Clocks).config.plain() == stored  # as at a resume
    assert fitted("train.total_steps=200000").noise.epsilon_steps == 2 * usual


class Unnamed(Clocks):
    """It names no mode. With `Disabled`, it never resets a copy."""

    def __init__(self, mode):
        super().__init__(mode=mode)
        self.metadata = {}

    def step(self, actions):
        if self.mode == "Disabled":
            self.obs[:, 0] += 1
            return self.obs, 0 * actions, self.obs[:, 0] >= 2, False, {}
        obs, reward, *ends, _ = super().step(actions)
        return obs, reward + (self.mode == "SameStep"), *ends, {}


@each_mode
def test_an_env_that_names_no_mode_must_follow_the_default(mode, command):
    settings = f"env={__name__}:Unnamed", f"env.kwargs.mode={mode}"
    code, output, _ = command("check", *settings, "--steps", 20, "--json")
    if mode == "NextStep":
        assert code == 0 and summary_of(train("agent=dqn", *settings))["status"] == "finished"
    else:
        assert code == 1 and '"check": "autoreset"' in output
        with pytest.raises(ConfigError, match="did more than reset that copy"):
            train("agent=dqn", *settings)


class Forgetful(Clocks):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


def test_a_reset_that_ignores_its_mask_is_refused():
    with pytest.raises(ConfigError, match="copies that had not ended"):
        train("agent=dqn env.kwargs.mode=Disabled", env=Forgetful)


def test_an_env_whose_rewards_cannot_show_its_mode_must_name_it():
    class Sparse(Clocks):
        def __init__(self):
            super().__init__(mode="SameStep")
            self.metadata = {}

        def step(self, actions):
            obs, _, terminated, truncated, _ = super().step(actions)
            return obs, 1.0 * (terminated | truncated), terminated, truncated, {}

    with pytest.raises(ConfigError, match="its rewards do not show which it follows"):
        train("agent=dqn", env=Sparse)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_numpy_booleans_in_the_info_count_as_with_one_env(mode):
    class Reaching(Counter):
        def info(self):
            return {"is_success": np.bool_(self.length == 3)}

    def copies():
        return SyncVectorEnv([partial(Reaching, length) for length in (3, 6)], autoreset_mode=mode)

    row = rows_of(train("train.epochs=1", env=copies))[0]
    assert row["eval/success_rate"] == 1
    assert row["train/success_rate"] == pytest.approx(
        2 / 3
    )  # six episodes beside three, or eight beside four


@pytest.mark.filterwarnings("ignore")
def test_many_copies_need_no_key():
    config = parts_of("agent=ppo device.engine=torch env.num_envs=30000 eval.episodes=0", env=Clocks).config
    assert (config.env.vector, config.env.num_envs) == (True, 30_000)
    with pytest.raises(ConfigError, match="limit of 20,000 envs"):
        parts_of("agent=ppo env.num_envs=30000", env=Counter)


def test_ales_vector_env_gives_true_scores():
    pytest.importorskip("ale_py")
    settings = (
        "agent=random env=ALE/Qbert-v5 env.vector=true env.num_envs=1 train.rollout_steps=150 eval.episodes=0"
    )
    parts = parts_of("preset=none buffer.capacity=10", settings)
    assert parts.collector.collect(parts.policy, Progress()).reward.max() >= 25


@pytest.mark.skipif(sys.platform != "linux", reason="only a forked process can change its group")
def test_ctrl_c_at_a_terminal_does_not_reach_the_copies_of_an_async_env():
    parts = parts_of(TINY, "eval.episodes=0", env=lambda: gym.vector.AsyncVectorEnv([Counter] * 2))
    processes = parts.collector.envs.hosts[0].simulator.adapter.env.processes
    groups = [os.getpgid(process.pid) for process in processes]
    parts.close()
    assert os.getpgrp() not in groups


@pytest.mark.filterwarnings("ignore")
def test_an_interrupted_copy_of_an_async_env_is_a_failure_that_saves():
    class Interrupted(Counter):
        def step(self, action):
            if self.total == 20:
                raise KeyboardInterrupt
            return super().step(action)

    with pytest.raises(RunError, match="was interrupted"):
        train("eval.episodes=0 hydra.run.dir=run", env=lambda: gym.vector.AsyncVectorEnv([Interrupted] * 2))
    assert rltrain.load_policy("run", "last").env_steps == 32


def test_masks_by_copy_are_not_taken_for_masks_by_part():
    flags = np.tri(3, dtype=bool)
    discrete, parts = (
        MaskCodec(action_codec(space), 1, True) for space in (Discrete(3), Dict(a=Discrete(3), b=Discrete(3)))
    )
    assert (discrete.read_batch(tuple(flags), 3) == flags).all()  # as from VectorEnv.call
    assert (parts.read_batch((flags, flags), 3) == np.tile(flags, 2)).all()
    given = np.array([False, True, False])  # as in a final_info
    found = parts.read_batch({"a": flags, "_a": given, "b": flags, "_b": given}, 3)
    assert found.sum(axis=1).tolist() == [6, 4, 6]


def test_normalising_wrappers_are_frozen_and_scores_are_true():
    wrappers = ",".join(f"gymnasium.wrappers.vector.Normalize{what}" for what in ("Observation", "Reward"))
    run = train(f"agent=ppo env=CartPole-v1 env.vector=true env.wrappers=[{wrappers}] train.epochs=4")
    row, policy = rows_of(run)[-1], rltrain.load_policy(run, "last")
    assert (row["train/return"], row["eval/return"]) == (
        row["train/episode_length"],
        row["eval/episode_length"],
    )
    assert 0 < policy.codec.scaling.deviation[0] < 0.5


class Faulty(Clocks):
    calls = 0

    def step(self, actions):
        obs, *rest = super().step(actions)
        self.calls += 1
        return obs + np.where(self.calls == 7, np.nan, 0), *rest


def test_failures():
    with pytest.raises(RunError, match=r"failed at step 25: the observation\[0\]\[0\] is nan"):
        train("agent=dqn", env=Faulty)
    assert (
        rows_of(train("agent=dqn env.on_error=skip eval.episodes=0", env=Faulty))[-1]["train/env_errors"] == 3
    )


@pytest.mark.parametrize("key", ["action_repeat=2", "max_episode_steps=5", "team=true"])
def test_what_cannot_apply_to_one_copy(key):
    with pytest.raises(ConfigError, match=f"env.{key.partition('=')[0]} cannot"):
        train("agent=dqn", f"env.{key}", env=Clocks)


def test_a_flag_may_serve_all_copies_and_a_reward_may_not():
    class Loose(Clocks):
        def step(self, actions):
            obs, reward, terminated, truncated, info = super().step(actions)
            return obs, reward[:, None], (terminated | truncated)[:, None], False, info

    class Summed(Clocks):
        def step(self, actions):
            obs, reward, *rest = super().step(actions)
            return obs, reward.sum(), *rest

    assert rows_of(train("agent=dqn", env=Loose))[-1]["eval/episode_length"] == 2
    with pytest.raises(RunError, match=r"its rewards have shape \(\), and it has 4 copies"):
        train("agent=dqn eval.episodes=0", env=Summed)
