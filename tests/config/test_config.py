"""What people type, and the YAML that they save."""

import re
import sys

import pytest
import torch
import yaml
from omegaconf import OmegaConf

from rltrain.base import cgroups, memory
from rltrain.base.errors import ConfigError
from rltrain.config import compose
from rltrain.config.arguments import CONF, parse
from rltrain.config.keys import flatten_keys
from tests.support import TINY, config_of, parts_of, words

pytestmark = pytest.mark.usefixtures("workdir")


def test_a_count_in_scientific_notation():
    steps = config_of("train.total_steps=1e6").train.total_steps
    assert (steps, type(steps)) == (1_000_000, int)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.total_steps=1.5", "train.total_steps=1.5 must be a whole number, 1 or more."),
        ("agent.gamma=nan", "agent.gamma=nan must be a number from 0 to 1."),
        ("agent.gamma=0,99", "agent.gamma=0,99 gives several values. Add -m"),
        ("-m agent.gamma=0,99", "agent.gamma=99 must be a number from 0 to 1."),
        ("agent.gama=0.9", "Unknown key agent.gama. Did you mean agent.gamma?"),
        ("env.start=fallen", "as in env.kwargs.start."),
        ("+train.epoch=3", "Unknown key train.epoch. Did you mean train.epochs?"),
        ("+tuned.ou.sigm=3", "Did you mean tuned.ou.sigma?"),
        ("agent=DDGP", "Unknown agent DDGP. Did you mean ddpg?"),
        ("preset=ddpg_wakler", "Unknown preset ddpg_wakler. Did you mean ddpg_walker?"),
        ("env=wakler", "Unknown env wakler. Did you mean walker?"),
        ("env=Acrobt-v1", "Did you mean Acrobot-v1?"),
        ("agent=dqn env=atari", "env=atari needs a game"),
        (
            "agent=dqn env=walker",
            "continuous actions of walker. Use agent=auto, cacla, ddpg, ppo, sac or td3.",
        ),
        ("agent=rule env=cartpole", "agent=rule dispatches only env=elevator"),
        ("agent=dqn env=cartpole noise=ou", "Use noise=bursts, epsilon, none or parameter."),
        ("agent=ppo env=cartpole train.overlap=true", "needs train.overlap=false"),
        ("agent=ppo env=cartpole buffer=uniform", "Use buffer=rollout."),
        ("agent=cacla noise=none", "learns only from actions that got noise"),
        ("agent=cacla buffer.capacity=8", "buffer.capacity of agent.batch_size or more"),
        ("env=taxi preset=classic_taxi", "A preset does not choose its agent"),
        ("agent=random device.engine=fused", "cannot run this: it learns nothing"),
        ("agent._target_=pathlib.Path", "must be a subclass of"),
        ("device=cuda", "finds no such device here. Use device=cpu."),
        ("agent=dqn env=pong", 'pip install ".[atari]"'),
        ("evl runs/x", "Unknown command evl. Did you mean eval?"),
        ("eval nowhere", "There is no folder nowhere."),
        ("resume .", "is not a run folder"),
        ("list --config-dir nowhere", "there is no folder nowhere"),
        ("--seed 3", "Unrecognized arguments: --seed. Settings have no dashes"),
        ("zzz=1", "Unknown key zzz. `rltrain --cfg job` prints every key."),
        ("noise=null", "Did you mean none?"),
        ("agent=1", "Unknown agent 1."),
        ("device=gpu", "Did you mean cuda?"),
        ("tuned=3", "tuned must be a mapping"),
        ("hydra.run.dir=", "hydra.run.dir needs a value."),
        ("agent.hidden=64", "as in agent.hidden=[64]."),
        ("agent.hidden=64,64", "or put a list in [brackets]"),
        ("agent.hidden=[64, 64]", "without spaces"),
        ("env=my/reach.yaml", "--config-dir DIR env=reach."),
        ("env=pendulum eval.env.id=./tank.ipynb", "./tank.ipynb names no class in a Python file."),
        ("env=my.module.Thing", "write my.module:Thing."),
        ("env=tests.toys:Countre", "tests.toys has no Countre. Did you mean Counter?"),
        ("agent=dqn env=FrozenLake-v1 env.kwargs.map_name=9x9", "{'map_name': '9x9'}: KeyError"),
        ("env=pendulum env.wrappers=[gymnasium.wrappers.GrayscaleObservation]", "requires an image"),
        ("env=pendulum env.wrappers=[builtins.str]", "gave a str, not the wrapped env"),
        ("env=pendulum agent.network={_target_:torch.nn.Linear,x:1}", "Cannot make torch.nn.Linear"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(arguments, message, command, workdir, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setitem(sys.modules, "ale_py", None)
    code, output, errors = command(*arguments.split())
    assert (code, output, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert list(workdir.iterdir()) == []


def test_an_env_id_alone_gets_neither_the_name_nor_the_preset_of_the_default_env():
    assert config_of("env.id=Pendulum-v1") == config_of("env=Pendulum-v1")
    assert config_of("env=walker env.id=BipedalWalker-v3").env.name == "walker"


@pytest.mark.parametrize("override", ["agent.network=own.Net", "agent.network._target_=own.Net"])
def test_a_network_is_named_as_the_other_parts_are(override):
    assert config_of(override).agent.network == {"_target_": "own.Net"}


PRESETS = sorted(set(parse([]).options("preset")) - {"none"})


def test_the_shipped_envs_without_a_preset_compose():
    tuned = {preset.split("_", 1)[1] for preset in PRESETS}
    for name in set(parse([]).options("env")) - tuned - {"gym"}:
        assert config_of(f"env={name} agent=random").env.name == name


def settings_in(preset):
    """Its own, or those of the preset that it only takes over."""
    content = OmegaConf.to_container(OmegaConf.load(CONF / f"preset/{preset}.yaml"))
    bases = content.pop("defaults", [])
    return flatten_keys(content) if content else settings_in(bases[0])


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_applies(preset):
    """A classic one is asked for, and the others apply by themselves."""
    classic = {"ddpg": "ddpg_walker", "cacla": "cacla_walker"}
    (agent, env), more = preset.split("_", 1), []
    if agent == "classic":
        (agent, env), more = classic.get(env, f"dqn_{env}").split("_"), [f"preset={preset}"]
    if env == "atari":
        more.append("env.game=breakout")
    arguments = parse([f"agent={agent}", f"env={env}", *more])
    composed = compose.compose(arguments)
    assert composed.hydra.runtime.choices.preset == preset
    assert compose.to_config(composed, arguments).env.name == env
    written = settings_in(preset)
    assert written and written.items() <= flatten_keys(OmegaConf.to_container(composed)).items()


def test_atari_composes():
    pong, other = config_of("env=pong preset=none"), config_of("env=atari env.game=breakout preset=none")
    assert (pong.env.game, other.env.game) == ("pong", "breakout")
    assert (pong.env.frame_stack, pong.env.reward_max, pong.eval.max_steps) == (4, 1, 27_000)
    assert pong.eval == other.eval


def test_a_presets_values_for_one_noise_leave_another_alone():
    tuned = "preset=none ++tuned.parameter.sigma=0.77"
    assert config_of(tuned, "noise=parameter").noise.sigma == 0.77
    assert config_of(tuned, "noise=ou").noise == config_of("preset=none noise=ou").noise


def test_a_buffer_beyond_the_containers_memory(workdir, monkeypatch):
    (workdir / "job").mkdir()
    (workdir / "membership").write_text("0::/job/step\n")
    (workdir / "memory.max").write_text("max\n")
    used = memory.psutil.Process().memory_info().rss
    (workdir / "job/memory.max").write_text(f"{used + 100_000_000}\n")
    monkeypatch.setattr(cgroups, "ROOT", workdir)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", workdir / "membership")
    with pytest.raises(ConfigError, match=r"needs 0\.4 GB of memory, and 0\.1 GB is available") as refusal:
        parts_of(TINY, "env=pendulum buffer=uniform buffer.capacity=1e7")
    fits = re.search(r"(buffer.capacity=\d+) would fit", str(refusal.value))[1]
    assert parts_of(TINY, "env=pendulum buffer=uniform", fits).buffer.ring.capacity > 1e6


OWN = "# @package _global_\n# Café\ndefaults: [ddpg, _self_]\nagent:\n  name: à moi\n  tau: 2.5e-1\n"


@pytest.fixture
def own(workdir, command):
    """Composes with these bytes as the user's agent/own.yaml, or another file."""

    def composed(content, *arguments, name="agent/own.yaml"):
        file = workdir / "my [cönf]" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return command("--config-dir", file.parents[1], "--cfg", "job", *(arguments or ["agent=own"]))

    return composed


def test_a_users_yaml_as_editors_save_it(own):
    clean = own(OWN.encode())
    agent = yaml.safe_load(clean[1])["agent"]
    assert (agent["name"], agent["tau"], agent["_target_"]) == ("à moi", 0.25, "rltrain.agents.DDPG")
    for content in (
        f"# A note first\n\n{OWN}".replace("2.5e-1", "'0.25'").replace("\n", "\r\n").encode("utf-8-sig"),
        f"---\n{OWN}env:\n  kwargs:\n  wrappers:\ntrain:\n  # epochs: 3\n".encode(),
    ):
        assert own(content) == clean, content


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (OWN.encode("cp1252"), "own.yaml is not UTF-8 text"),
        (OWN.partition("\n")[2].encode(), "own.yaml needs `# @package _global_`"),
        (OWN.replace("  tau", "\ttau").encode(), "own.yaml, line 6 is indented with a tab"),
        (OWN.replace("tau", "tua").encode(), "Did you mean agent.tau?"),
        (OWN.replace("2.5e-1", "0,25").encode(), "agent.tau=0,25 must be a number from 0 to 1"),
        (b"- a list\n", "own.yaml"),
    ],
    ids=["encoding", "header", "tab", "typo", "decimal comma", "list"],
)
def test_mistakes_in_a_users_yaml(content, message, own):
    code, _, errors = own(content)
    assert (code, errors.count("\n")) == (2, 1)
    assert message in errors


def test_a_users_preset_applies_by_itself_unless_a_shipped_one_hides_it(own):
    preset = b"# @package _global_\nagent: {gamma: 0.5}\n"
    _, output, _ = own(preset, "agent=sac", "env=taxi", name="preset/sac_taxi.yaml")
    assert yaml.safe_load(output)["agent"]["gamma"] == 0.5
    assert "needs `# @package" in own(b"seed: 3", "agent=sac", "env=taxi", name="preset/sac_taxi.yaml")[2]
    _, _, errors = own(preset, "agent=ddpg", "env=walker", name="preset/ddpg_walker.yaml")
    assert "has the name of a shipped file" in errors


def test_total_steps_replace_epochs_wherever_each_was_typed(own):
    content = f"{OWN}train: {{total_steps: 7}}".encode()
    assert yaml.safe_load(own(content)[1])["train"]["total_steps"] == 7
    assert yaml.safe_load(own(content, "agent=own", "train.epochs=3")[1])["train"]["total_steps"] == 7


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("env/own.yaml", "needs `defaults: [base, _self_]`"),
        ("preset/ddpg_own.yml", "to ddpg_own.yaml"),
        ("env/own.YAML", "to own.yaml"),
    ],
)
def test_a_file_without_its_base_or_with_another_suffix(name, message, own):
    code, _, errors = own(b"id: Pendulum-v1", "env=own", name=name)
    assert code == 2
    assert message in errors


def test_a_whole_experiment_in_one_file(command, workdir):
    (workdir / "mine.yaml").write_text("defaults: [config, override agent: sac, _self_]\nseed: 4")
    config = yaml.safe_load(command("--config-dir", ".", "--config-name", "mine", "--cfg", "job")[1])
    assert (config["agent"]["name"], config["seed"]) == ("sac", 4)
    assert "--config-dir adds to them" in command("--config-path", ".", "--config-name", "mine")[2]


@pytest.mark.parametrize("text", ["[é] (1)", "it's a=b", "007"])
def test_paths_need_no_quotes(text, command, workdir):
    _, output, _ = command("--cfg", "job", *words(TINY), f"init_from={text}", f"env=./{text}.py:Env")
    config = yaml.safe_load(output)
    assert (config["init_from"], config["env"]["id"]) == (str(workdir / text), f"{workdir / text}.py:Env")
