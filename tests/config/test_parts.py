"""A user's agent, buffer or noise is checked by the same route as a shipped one."""

import sys

import pytest

import rltrain
from rltrain.base.errors import ConfigError
from tests.support import TINY, parts_of, train

MINE = """
from rltrain import ConfigError
from rltrain.agents import DDPG
from rltrain.config.fields import Amount, Resumable, Shaping, Size
from rltrain.noise import Noise, NoiseConfig
import torch

class HeadsConfig(DDPG.config_class):
    heads: Shaping[Size] = 2
    bonus: Resumable[Amount] = 0.5
    bonus_lr: Amount = 0.1

class Heads(DDPG):
    config_class = HeadsConfig

    def __init__(self, spec, config, rng):
        super().__init__(spec, config, rng)
        self.heads = torch.nn.Linear(1, config.heads)

    @classmethod
    def check(cls, spec, config):
        if config.agent.heads > spec.obs_size:
            raise ConfigError("Too many heads.")

class Plain(DDPG):
    pass

class StillConfig(NoiseConfig):
    width: Amount

class Still(Noise):
    config_class = StillConfig
"""
HEADS, PLAIN = (f"env=pendulum agent._target_=./mine.py:{name}" for name in ("Heads", "Plain"))
STILL = "env=pendulum noise=none noise._target_=./mine.py:Still"


@pytest.fixture(autouse=True)
def mine(workdir):
    (workdir / "mine.py").write_text(MINE)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (f"{HEADS} +agent.heads=0", "agent.heads=0 must be a whole number, 1 or more"),
        (f"{HEADS} +agent.haeds=3", "Unknown key agent.haeds. Did you mean agent.heads?"),
        (f"{HEADS} +agent.heads=4", "Too many heads."),
        (f"{PLAIN} agent.tau=7", "agent.tau=7 must be a number from 0 to 1"),
        (STILL, "noise.width is missing"),
    ],
)
def test_declared_keys_and_checks(overrides, message):
    with pytest.raises(ConfigError, match=message):
        parts_of(TINY, overrides)


def test_a_config_class_says_what_resume_and_init_from_allow():
    run = train(HEADS, "hydra.run.dir=run")
    assert "heads: 2" in (run / "config.yaml").read_text()
    with pytest.raises(ConfigError, match=r"agent\.bonus_lr cannot change on resume"):
        rltrain.resume(run, ["agent.bonus_lr=1"])
    rltrain.resume(run, ["agent.bonus=1", "train.epochs=3"])
    assert "bonus: 1.0" in (run / "config.yaml").read_text()
    with pytest.raises(ConfigError, match=r"Set agent\.heads=2"):
        train(HEADS, "+agent.heads=3 init_from=run")


def test_undeclared_keys_pass_and_rates_among_them_may_change():
    run = train(PLAIN, "+agent.anything=[x] +agent.bonus_lr=1 agent.actor_every=1e0")
    assert "actor_every: 1\n" in (run / "config.yaml").read_text()
    rltrain.resume(run, ["agent.bonus_lr=2", "train.epochs=3"])
    with pytest.raises(ConfigError, match=r"agent\.anything cannot change on resume"):
        rltrain.resume(run, ["agent.anything=[y]"])


def test_a_shipped_agent_loads_without_the_users_noise(workdir):
    run = train(STILL, "+noise.width=1 train.epochs=1")
    (workdir / "mine.py").write_text("raise SystemExit")
    modules = set(sys.modules)
    assert rltrain.load_policy(run)([1, 0, 0]).shape == (1,)
    assert not [name for name in sys.modules.keys() - modules if "mine" in name]
