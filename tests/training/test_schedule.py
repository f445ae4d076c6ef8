"""auto's schedule follows from env.step_seconds and the budget."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import yaml

import rltrain
from rltrain.base.spec import ItemSet, Spec
from rltrain.buffers import Replay
from rltrain.training.resolve import RunFacts, resolve
from rltrain.training.schedule import describe_schedule, with_workers
from rltrain.vecenv.failures import Failures
from rltrain.vecenv.opening import open_training
from rltrain.vecenv.probe import rounded_cost
from tests.support import config_of, rows_of, words
from tests.toys import Counter

READINGS = Spec((3,), 1, discrete=False)


class Own(Replay):
    pass


def resolved(settings, cores=1, spec=READINGS):
    config = config_of("env=pendulum", settings)
    env = with_workers(config, config.env, cores)
    return resolve(config, RunFacts(env, config.eval.env, spec, Replay, {}, None, []))


def outline(config):
    """Envs, updates for each step, random steps, and steps in an epoch."""
    train, cycle = config.train, config.cycle_steps
    return config.env.num_envs, train.train_steps / cycle, train.random_steps, train.cycles * cycle


@pytest.mark.parametrize(
    ("settings", "cores", "expected"),
    [
        ("env.step_seconds=0.001", 8, (1, 1, 5000, 5000)),
        ("env.step_seconds=0.001 train.total_steps=20000", 8, (1, 1, 5000, 5000)),
        ("env.step_seconds=0.001 train.total_steps=5000", 8, (1, 4, 1250, 1250)),
        ("env.step_seconds=0.001 train.max_seconds=8", 8, (1, 1, 400, 5000)),
        # Where steps are next to free, only a budget of them alone makes each count.
        ("env.step_seconds=0.0001", 8, (1, 0.5, 5000, 5000)),
        ("env.step_seconds=0.0001 train.total_steps=300000", 8, (1, 1, 5000, 5000)),
        ("env.step_seconds=0.0001 train.total_steps=300000 train.max_seconds=60", 8, (1, 0.5, 5000, 5000)),
        ("env.step_seconds=0.0001 train.epochs=10 train.target_return=1", 8, (1, 0.5, 5000, 5000)),
        ("env.step_seconds=0.0001 train.total_steps=5000 train.target_return=1", 8, (1, 4, 1250, 1250)),
        ("env.step_seconds=0.0001 train.rollout_steps=8", 8, (1, 0.5, 5000, 800)),
        ("env.step_seconds=0.0001 constraints.cost.total=1", 8, (1, 1, 5000, 5000)),
        ("env.step_seconds=0.0001 buffer=her", 8, (1, 1, 5000, 5000)),
        ("env.step_seconds=0.01", 1, (1, 3, 1667, 1670)),
        ("env.step_seconds=0.1", 1, (1, 8, 625, 630)),
        ("env.step_seconds=0.1", 8, (8, 4, 1250, 1280)),
        ("env.step_seconds=0.1 train.total_steps=2000", 8, (1, 8, 500, 630)),
        ("env.step_seconds=1 train.max_seconds=100", 1, (1, 8, 9, 630)),
        ("env.step_seconds=0.1 train.max_seconds=90", 2, (2, 8, 155, 640)),
        ("env.step_seconds=0.03 env.num_envs=16", 2, (16, 1, 5000, 6400)),
        # What the user sets wins.
        ("env.step_seconds=0.1 train.random_steps=5000 env.workers=false", 8, (1, 8, 5000, 630)),
        ("env.step_seconds=0.1 train.train_steps=50", 8, (1, 1, 5000, 5000)),
        ("env.step_seconds=0.1 train.epochs=2", 1, (1, 8, 625, 5000)),
        ("env.step_seconds=0.001 train.epochs=1", 1, (1, 1, 1250, 5000)),
        ("env.step_seconds=0.1 train.epochs=1", 16, (2, 8, 625, 5000)),
        ("env.step_seconds=0.1 env.num_envs=50", 2, (50, 1, 5000, 5000)),
        # These may be hardware, of which there is only one.
        ("env.step_seconds=0.1 eval.episodes=0", 8, (1, 8, 625, 630)),
        ("env.step_seconds=0.1 env.replay=false", 8, (1, 8, 625, 630)),
        ("env.step_seconds=0.1 agent=sac preset=none", 8, (1, 1, 1000, 5000)),
    ],
)
def test_worked_schedules(settings, cores, expected):
    config = resolved(settings, cores)
    assert outline(config) == expected
    assert config.env.workers == (expected[0] > 1)


@pytest.mark.parametrize(("steps", "updates"), [(80_000, 0.25), (79_000, 0.5), (39_000, 1)])
def test_choices_get_fewer_updates_still_if_the_budget_leaves_enough(steps, updates):
    settings = f"env=cartpole env.step_seconds=0.0001 train.target_return=1 train.total_steps={steps}"
    assert outline(resolved(settings, spec=Spec((3,), 2, discrete=True))) == (1, updates, 5000, 5000)


@pytest.mark.parametrize(
    ("settings", "overlap"),
    [("", True), ("train.overlap=false", False), ("train.epochs=9", False), ("agent.network=a.b:C", False)],
)
def test_free_steps_are_taken_beside_the_learner(settings, overlap):
    assert resolved(f"env.step_seconds=0.0001 {settings}").train.overlap is overlap


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", (0.02, 1250)),
        ("train.total_steps=300000", (0.01, 2500)),
        ("agent.tau=0.01 agent.horizon_doubling=null", (0.01, None)),
    ],
)
def test_targets_and_the_horizon_keep_their_pace_in_steps(settings, expected):
    agent = resolved(f"env.step_seconds=0.0001 {settings}").agent
    assert (agent.tau, agent.horizon_doubling) == expected


@pytest.mark.parametrize(
    ("settings", "discrete", "rough"),
    [
        *(("", True, 5000), ("train.random_steps=300", True, 300), ("", False, 0)),
        *(("train.total_steps=300000", True, 0), ("agent.memory=gru", True, 0), ("agent.n_step=1", True, 0)),
        *(
            ("noise.ends_returns=false", True, 0),
            ("buffer._target_=tests.training.test_schedule:Own", True, 0),
        ),
    ],
)
def test_free_random_choices_are_rough(settings, discrete, rough):
    config = resolved(f"env.step_seconds=0.0001 {settings}", spec=Spec((3,), 2, discrete=discrete))
    assert config.train.rough_steps == rough
    assert (f"train.rough_steps={rough})" in describe_schedule(config)) == bool(rough)


@pytest.mark.parametrize(
    ("settings", "threads"),
    [("", None), ("device.threads=3", 3), ("device.engine=torch", 8), ("agent.network=a.b:C", 8)],
)
def test_pytorch_gets_every_core_only_for_images_that_it_may_have_to_compute(settings, threads):
    config, spec = config_of("env=pendulum", settings), Spec((1, 8, 8), 2, True, image_shape=(1, 8, 8))
    facts = RunFacts(config.env, config.eval.env, spec, Replay, {}, 8, [])
    assert resolve(config, facts).device.threads == threads


@pytest.mark.parametrize(
    ("settings", "discrete", "decay"),
    [
        *(("env.step_seconds=0.001", True, 0.03), ("env.step_seconds=0.01", True, 0.5)),
        *(("env.step_seconds=0.1", True, 1), ("env.step_seconds=0.1", False, 0.03)),
        ("env.step_seconds=0.1 agent.weight_decay=0.03", True, 0.03),
    ],
)
def test_a_choice_gets_more_decay_with_more_updates(settings, discrete, decay):
    assert resolved(settings, spec=Spec((3,), 2, discrete=discrete)).agent.weight_decay == decay


def test_fewer_updates_get_more_patience():
    assert [resolved(f"env.step_seconds={each}").train.patience for each in (0.001, 0.0001)] == [
        50_000,
        100_000,
    ]


@pytest.mark.parametrize(
    ("side", "step_seconds", "updates"), [(8, 0.001, 50), (64, 0.001, 13), (128, 0.001, 7), (64, 0.1, 50)]
)
def test_large_images_get_fewer_updates_unless_steps_are_slow(side, step_seconds, updates):
    pixels = Spec((3, side, side), 1, discrete=False, image_shape=(3, side, side))
    config = resolved(f"env.step_seconds={step_seconds}", spec=pixels)
    assert outline(config)[:3] == (1, updates / 50, 5000)
    assert config.agent.batch_size == 64
    assert config.train.patience == (50_000 if updates == 50 else 100_000)


@pytest.mark.parametrize(
    ("settings", "overlaps"),
    [
        *(("env.step_seconds=0.0001", True), ("env.step_seconds=0.001", True)),
        *(("env.step_seconds=0.01", True), ("env.step_seconds=0.01 env.num_envs=2", False)),
        *(
            ("env.step_seconds=0.01 env.num_envs=2 env.workers=false", True),
            ("env.step_seconds=0.001 train.overlap=false", False),
        ),
        *(
            ("env.step_seconds=0.001 agent.network=a.b:C", False),
            ("env.step_seconds=0.001 buffer=her", False),
        ),
    ],
)
def test_a_camera_is_simulated_beside_the_learner_unless_slow_workers_have_the_cores(settings, overlaps):
    pixels = Spec((3, 64, 64), 1, discrete=False, image_shape=(3, 64, 64))
    assert resolved(settings, spec=pixels).train.overlap == overlaps


@pytest.mark.parametrize(("items", "updates"), [(4, 8), (200, 2)])
def test_long_lists_get_fewer_updates(items, updates):
    spec = Spec((2 * items,), 1, discrete=False, sets=(ItemSet(0, items, 1),))
    assert outline(resolved("env.step_seconds=0.03", spec=spec))[1] == updates


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        *(([0.002, 0.0004], 0.0001), ([], 0.001), ([0.004], 0.001), ([0.005], 0.01)),
        *(([9, 0.031, 0.02], 0.03), ([0.06], 0.1), ([2], 3)),
        *(([0.0001] * 60 + [1] * 40, 0.3), ([0.0001] + [0.004] * 99, 0.001)),
    ],
)
def test_a_cost_is_rounded(seconds, expected):
    assert rounded_cost(seconds) == expected


def test_a_measured_cost_is_recorded_and_a_resume_keeps_it(command, workdir, monkeypatch):
    monkeypatch.setattr("rltrain.vecenv.probe.perf_counter", itertools.count(1, 0.08).__next__)
    monkeypatch.setattr("rltrain.runs.launch.available", lambda: 2)
    settings = (
        "env=tests.toys:Counter agent.hidden=[8] agent.batch_size=8 train.rollout_steps=2 train.cycles=2 "
        "train.epochs=2 train.warmup_steps=4 eval.episodes=1 eval.confirm_episodes=0 eval.test_episodes=0 "
        "env.num_envs=2 device.engine=torch"
    )
    code, out, err = command(*words(settings, "hydra.run.dir=run"))
    assert code == 0
    assert "env.step_seconds=0.1 and this budget: env.num_envs=2 in workers" in " ".join((out + err).split())
    stored = yaml.safe_load((workdir / "run/config.yaml").read_text())
    assert (stored["env"]["step_seconds"], stored["train"]["train_steps"]) == (0.1, 16)

    monkeypatch.setattr("rltrain.vecenv.probe.perf_counter", lambda: 0)
    rltrain.resume("run", ["train.epochs=3"])
    assert yaml.safe_load((workdir / "run/config.yaml").read_text())["env"] == stored["env"]
    assert [row["env_steps"] for row in rows_of(workdir / "run")] == [4, 8, 12]


@pytest.mark.parametrize(("name", "step_seconds"), [("CarRacing-v3", 0.1), ("Pendulum-v1", 0.0001)])
def test_of_gymnasiums_envs_only_one_that_draws_each_step_is_timed(name, step_seconds, monkeypatch):
    monkeypatch.setattr("rltrain.vecenv.probe.perf_counter", itertools.count(0, 0.1).__next__)
    monkeypatch.setattr("rltrain.vecenv.probe.STEPS", (3, 0))
    with closing(open_training(config_of(f"env={name}").env, None, 0, Failures("stop"))) as envs:
        assert envs.config.step_seconds == step_seconds


def test_an_env_that_leaves_threads_is_not_forked(workdir, monkeypatch):
    monkeypatch.setattr("rltrain.runs.launch.available", lambda: 2)
    settings = (
        "env.step_seconds=0.1 agent.hidden=[8] train.rollout_steps=2 train.cycles=1 train.epochs=1 "
        "env.num_envs=2 eval.episodes=1 eval.confirm_episodes=0 eval.test_episodes=0 device.engine=torch"
    )
    with ThreadPoolExecutor(1) as pool:

        class Pooled(Counter):
            def reset(self, **arguments):
                pool.submit(int).result(timeout=5)
                return super().reset(**arguments)

        for _ in range(2):  # the second time, its thread is there already
            run = rltrain.train(words(settings), env=Pooled)
            assert not yaml.safe_load((run / "config.yaml").read_text())["env"]["workers"]


@pytest.mark.parametrize(
    ("side", "settings", "steps"),
    [(7, "", 5000), (64, "", 15_000), (64, "train.epochs=4", 5000), (64, "train.cycles=10", 500)],
)
def test_an_open_ended_run_on_large_images_is_evaluated_less_often(side, settings, steps):
    pixels = Spec((3, side, side), 1, discrete=False, image_shape=(3, side, side))
    assert outline(resolved(f"env.step_seconds=0.0001 {settings}", spec=pixels))[-1] == steps


def test_large_images_get_a_buffer_that_fits_into_memory():
    pixels = Spec((3, 128, 128), 1, discrete=False, image_shape=(3, 128, 128))
    assert Replay.bytes_needed(pixels, resolved("", spec=pixels).buffer) == pytest.approx(4e9, rel=0.01)
    assert resolved("buffer.capacity=300000", spec=pixels).buffer.capacity == 300_000
