"""A config is resolved once, is frozen, and means the same wherever a value was typed."""

from itertools import cycle

import pytest
import yaml
from pydantic import ValidationError

import rltrain
from rltrain import ConfigError
from rltrain.config.keys import REMOVED, flatten_keys
from tests.support import config_of, parts_of, train, words
from tests.vecenv.test_vector import Clocks

# One cycle, with every default that depends on the env left alone.
BRIEF = "train.total_steps=1 eval.max_steps=2 eval.confirm_episodes=0 device.engine=torch hydra.run.dir=run"
COPIES = f"env={Clocks.__module__}:Clocks env.kwargs.num_envs=200"


@pytest.fixture
def preset(workdir):
    """The arguments that choose a preset with these settings."""

    def write(settings):
        content = {}
        for key, value in (each.split("=") for each in settings.split()):
            section, name = key.split(".")
            content.setdefault(section, {})[name] = yaml.safe_load(value)
        (workdir / "preset").mkdir(exist_ok=True)
        (workdir / "preset/mine.yaml").write_text("# @package _global_\n" + yaml.safe_dump(content))
        return "--config-dir . preset=mine"

    return write


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "settings",
    [
        "agent=sac env=pendulum",
        "agent=dqn env=cartpole",
        f"agent=ppo {COPIES} train.train_steps=1 train.total_steps=null train.epochs=1 train.cycles=1",
        f"agent=random {COPIES} env.vector=false",
        "env=cartpole --config-dir . preset=mine",
        "agent=ddpg env=pendulum preset=none agent.hidden=[8] init_from=first",
    ],
)
def test_what_is_printed_is_what_runs(settings, preset, command, workdir):
    preset("agent.gamma=0.9 eval.episodes=2 train.warmup_steps=1000")
    if "init_from" in settings:
        train("env=pendulum agent.layer_norm=true hydra.run.dir=first")
    arguments = words(BRIEF, settings)
    printed = flatten_keys(yaml.safe_load(command(*arguments, "--cfg", "job")[1]))
    stored = flatten_keys(yaml.safe_load((rltrain.train(arguments) / "config.yaml").read_text()))
    assert printed.keys() == stored.keys()
    assert {key: stored[key] for key in printed if printed[key] is not None} == {
        key: value for key, value in printed.items() if value is not None
    }
    assert printed["env.num_envs"] is None and stored["env.num_envs"] >= 1


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            "agent.gamma=0.9 eval.episodes=3",
            {"agent.gamma": 0.9, "agent.longest_horizon": None, "eval.steps": 0, "eval.test_episodes": 20},
        ),
        (
            "agent.gamma=0.995 eval.episodes=0",
            {"agent.gamma": 0.995, "agent.longest_horizon": None, "eval.test_episodes": 0},
        ),
        (
            "agent.gamma=0.9 agent.longest_horizon=50 eval.episodes=3 eval.steps=9 env.num_envs=1",
            {"agent.longest_horizon": 50, "eval.steps": 9, "env.num_envs": 1},
        ),
        (
            "eval.episodes=0 eval.test_episodes=20 eval.average_steps=null",
            {"eval.test_episodes": 20, "eval.average_steps": None, "usual.eval.average_steps": "absent"},
        ),
    ],
)
def test_a_value_means_the_same_in_a_preset_as_on_the_command_line(settings, expected, preset):
    in_a_file = config_of(preset(settings), "env=cartpole").plain()
    assert in_a_file == config_of("env=cartpole", settings).plain()
    assert {key: flatten_keys(in_a_file).get(key, "absent") for key in expected} == expected


@pytest.mark.parametrize("settings", ["agent=auto", "agent=bc", "agent=ddpg", "agent=ppo"])
def test_without_evaluation_no_shipped_file_asks_for_a_second_env(settings):
    assert config_of(settings, "env=walker").eval.held_out_episodes == 20
    assert config_of(settings, "env=walker eval.episodes=0").eval.held_out_episodes == 0


@pytest.mark.filterwarnings("ignore:A cycle has")
def test_a_value_that_equals_the_default_does_not_grow(workdir):
    same = "train.warmup_steps=1000 ++tuned.replay.capacity=300000"
    config = parts_of("device.engine=torch env.num_envs=100", same, env=Clocks).config
    assert (config.train.warmup_steps, config.buffer.capacity) == (1000, 300_000)
    assert config.train.random_steps == 2 * 5000


@pytest.mark.parametrize(("env", "settings"), [(lambda: Clocks(7), ""), (Clocks, "env.kwargs.num_envs=7")])
def test_a_number_of_envs_that_would_not_run_is_refused(env, settings, workdir):
    with pytest.raises(ConfigError, match=r"makes 7 copies, and not env\.num_envs=3"):
        parts_of("agent=random env.num_envs=3", settings, env=env)


def test_a_printed_config_is_the_same_config(command, workdir):
    printed = command("env=cartpole", "--cfg", "job")[1]
    (workdir / "all.yaml").write_text(printed)
    again = command("--config-path", ".", "--config-name", "all", "--cfg", "job")[1]
    assert yaml.safe_load(again) == yaml.safe_load(printed)
    assert config_of("--config-path . --config-name all agent.gamma=0.9").agent.longest_horizon is None
    assert "warmup_steps: null" in command("--cfg", "job", "--package", "train")[1]


def test_a_config_is_frozen():
    config = config_of("agent=ddpg")
    for section, key in (
        (config, "seed"),
        (config.env, "id"),
        (config.agent, "gamma"),
        (config.eval.env, "id"),
    ):
        with pytest.raises(ValidationError, match="frozen"):
            setattr(section, key, 1)


def test_a_removed_key_is_refused_wherever_it_is_typed(preset):
    ways = cycle([str, lambda setting: f"+{setting}", preset])
    for key, typed in zip(REMOVED, ways, strict=False):
        with pytest.raises(ConfigError, match=f"{key} is gone: remove it"):
            config_of(typed(f"{key}=1"))


def test_usual_holds_only_numbers():
    with pytest.raises(ConfigError, match="usual must be a mapping of keys to numbers"):
        config_of("+usual={a:text}")
