"""YAML's traps, inputs without a natural bound, and names from other libraries."""

import re

import pytest

from rltrain.base import memory
from rltrain.base.errors import ConfigError
from rltrain.base.notices import channel
from rltrain.config.keys import GROUPS, flatten_keys
from rltrain.config.synonyms import OUR_KEYS
from rltrain.config.yaml_files import read_yaml
from rltrain.runs.folder import RunFolder
from tests.support import TINY, config_of, parts_of

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.fixture
def read(workdir):
    """The config of an experiment file with this text, and the notices that it gave."""

    def compose(text):
        (workdir / "mine.yaml").write_text(f"defaults: [config, _self_]\n{text}\n", "utf-8")
        notices = []
        with channel(notices.append):
            return config_of("--config-dir . --config-name mine"), notices

    return compose


def test_numbers_mean_what_they_say(read):
    config, notices = read("# é\nseed: 010\neval: {seed: &s 09, episodes: *s}\ntrain: {max_seconds: 1:30:00}")
    assert (config.seed, config.eval.seed, config.eval.episodes, config.train.max_seconds) == (10, 9, 9, 5400)
    assert notices == []


def test_an_envs_arguments(read):
    values = {
        "17:30": "17:30",
        "[1:30.5, -.5, .5e3, 1e3, 0, 0.010]": ["1:30.5", -0.5, 500, 1000, 0, 0.01],
        "['010', 'NO', !!str 007, 2026-01-02]": ["010", "NO", "007", "2026-01-02"],
        "{on: true, NO: null}": {"on": True, "NO": None},
    }
    config, notices = read(f"env: {{kwargs: {{x: [{', '.join(values)}] }}}}")
    assert (config.env.kwargs["x"], notices) == (list(values.values()), [])


@pytest.mark.parametrize(
    ("written", "other"), [("NO", "false"), ("on", "true"), ("02134", "2134"), ("007", "7"), ("None", "null")]
)
@pytest.mark.parametrize("place", ["env: {kwargs: {x: [%s]}}", "callbacks: [{_target_: a.B, x: %s}]"])
def test_an_argument_that_can_be_read_in_two_ways(written, other, place, read):
    with pytest.raises(ConfigError, match=f"line 2: {written} can .* Write {other}, or '{written}'"):
        read(place % written)


def test_aliases_and_references_still_work(read):
    config, _ = read("env: {kwargs: {a: &a {x: 1}, b: {<<: *a, y: '${..a.x}'}, c: '${env.kwargs.b}'}}")
    assert config.env.kwargs["c"] == {"x": 1, "y": 1}


def test_a_runs_own_config_comes_back_as_it_was_written(read, workdir):
    config, _ = read(
        "env: {kwargs: {x: ['010', '09', '17:30', '-.5', 'NO', 'None', '1e3', 1e-7, \"a\\n\\_b\"]}}"
    )
    folder = RunFolder(workdir)
    folder.write_config(config)
    assert folder.read_config() == config.plain()
    folder.config_file.write_text("seed: 010\nformat: 2")
    assert folder.read_config() == {"seed": 10, "format": 2}


def doubling(line):
    return "env:\n kwargs:\n  a0: &a0 x\n" + "".join(f"  a{n + 1}: {line(n)}\n" for n in range(25))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1:30", "seed=1:30 must be a whole number"),
        (doubling(lambda n: f"&a{n + 1} [*a{n}, *a{n}]"), "limit of 50,000 keys and values"),
        (doubling(lambda n: f"&a{n + 1} [[*a{n}]]"), "limit of 32 levels"),
        (doubling(lambda n: f"${{.a{n}}}${{env.kwargs.a{n}}}"), "limit of 50,000 values"),
        ("x: " + "[" * 5000, "limit of 32 levels"),
        ("seed: 1\nseed: 2", "line 3: found duplicate key seed"),
        ("x: &x [1, *x]", "*x stands inside what it names"),
        ("env: {kwargs: {a: ['${..b}'], b: ['${..a}']}}", "refers to itself"),
        ("train:\n\xa0\xa0epochs: 3", "line 3 has a no-break space"),
        ("#" * 1_000_000, "limit of 1,000,000 bytes"),
    ],
    ids=[
        "base 60",
        "aliases",
        "deep aliases",
        "references",
        "deep",
        "twice",
        "circle",
        "circle of references",
        "pasted",
        "large",
    ],
)
def test_a_file_that_is_refused(text, message, read):
    with pytest.raises(ConfigError, match=re.escape(message)):
        read(text)


def test_defaults_that_lead_back_to_their_file(workdir):
    (workdir / "mine.yaml").write_text("defaults: [mine, _self_]")
    with pytest.raises(ConfigError, match="lead back to themselves"):
        config_of("--config-dir . --config-name mine")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent.hidden=[1e6,1e6]", "beyond the limit of 32,768"),
        (f"agent.hidden=[{'1,' * 100}1]", "more entries than the limit of 100"),
        ("agent.batch_size=1e10", "beyond the limit of 10,000,000"),
        ("agent.n_step=1e9", "beyond the limit of 100,000"),
        ("agent=ppo agent.log_std=-1000", "must be greater than or equal to -20"),
        ("device.threads=1e4", "beyond the limit of 1,024"),
        ("env.frame_stack=0", "must be a whole number, 1 or more"),
        ("seed=true", "must be a whole number"),
        ("agent.gamma=true", "must be a number"),
        ("agent.critics=1e9", "beyond the limit of 1,000"),
        ("agent.actor_lr=1e300", "beyond the limit of 1e+18"),
        ("agent=auto agent.curvature=1000", "beyond the limit of 20"),
        ("agent=auto agent.atoms=1", "from 2 to 10,000"),
        ("agent=ppo agent.log_std=1000", "beyond the limit of 20"),
        ("+hydra.sweeper.params.seed=3", "Add -m"),
        ("hydra/launcher=submitit_slurm +hydra.launcher.setup.x=1", "under one that is null"),
        ("env.num_envs=1e7", "beyond the limit of 1,000,000"),
        ("env.frame_stack=1e9", "beyond the limit of 10,000"),
        ("train.rollout_steps=1e12", "beyond the limit of 10,000,000"),
        (f"seed={'9' * 400}", "must be a whole number"),
        (f"env.kwargs.x={'[' * 999}{']' * 999}", "limit of 32 levels"),
        ("agent=ddpg agent.learning_rate=1", "Did you mean agent.actor_lr or agent.critic_lr?"),
        ("agent=dqn +agent.learning_rate=1", "Did you mean agent.lr?"),
        ("agent=sac ent_coef=1", "Did you mean agent.temperature?"),
        ("+agent.learning_starts=1", "Did you mean train.warmup_steps?"),
        ("+total_timesteps=1", "Did you mean train.total_steps?"),
    ],
    ids=lambda text: text[:30],
)
def test_an_override_that_is_refused(override, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        config_of(override)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            "agent.hidden=[3e4,3e4]",
            "at least 14.4 GB of memory, and 1.0 GB is available. Lower agent.hidden.",
        ),
        ("agent.batch_size=1e7 agent.hidden=[1000]", "Lower agent.batch_size."),
        ("train.rollout_steps=1e7 env.frame_stack=100", "Lower train.rollout_steps"),
        ("env.num_envs=1e5", "beyond the limit of 20,000"),
        ("env.num_envs=1e3 env.workers=true", "beyond the limit of 512 worker processes"),
    ],
)
def test_sizes_that_cannot_fit_together(overrides, message, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 10**9)
    with pytest.raises(ConfigError, match=re.escape(message)):
        parts_of(TINY, "env=pendulum", overrides)


def test_every_suggested_key_exists():
    known = {*GROUPS, "hydra.run.dir"}
    for agent in ("td3", "sac", "dqn", "ppo"):
        known |= flatten_keys(config_of(f"agent={agent} env=pendulum").plain()).keys()
    assert {key for keys in OUR_KEYS.values() for key in keys.split()} <= known


@pytest.mark.parametrize(
    ("text", "cause"),
    [("train:\n\tepochs: 3\n", "line 2 is indented with a tab"), ("```yaml\nseed: 1\n```\n", "fence")],
)
def test_what_the_parser_cannot_name(text, cause, tmp_path):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        read_yaml(tmp_path / "own.yaml")
