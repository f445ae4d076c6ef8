"""Envs of the old Gym, and observations with parts that no network can take."""

import shutil
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rltrain
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Progress
from rltrain.vecenv.wrappers.old_api import modern_space
from tests.runs.test_exact_resume import check_exact
from tests.support import TINY, parts_of, rows_of, train
from tests.toys import Counter, with_spaces

pytestmark = pytest.mark.usefixtures("workdir")


def old_space(kind, **attributes):
    return type(kind, (SimpleNamespace,), {"__module__": "gym.spaces"})(**attributes)


class OldStep(Counter):
    """Its first episode times out after 3 steps, and its second fails after 2."""

    def step(self, action):
        self.t, self.total = self.t + 1, self.total + 1
        return self.observe(), 1.0, self.total in (3, 5), {"TimeLimit.truncated": self.total == 3}


class OldResult(OldStep):
    def reset(self, **kwargs):
        return super().reset()[0]


class OldReset(OldStep):
    def reset(self):
        return super().reset()[0]


class NoGymnasium:
    observation_space = old_space("Box", low=0, high=99, shape=(1,), dtype=np.float32)
    action_space = old_space("Discrete", n=2)
    step, total = OldStep.step, 0

    def reset(self):
        self.t = 0
        return self.observe()

    def observe(self):
        return [self.t]


@pytest.mark.parametrize("env", [OldStep, OldResult, OldReset, NoGymnasium])
@pytest.mark.parametrize("registered", [False, True])
def test_time_outs_bootstrap_and_failures_do_not(env, registered, monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Old-v0", gym.envs.registration.EnvSpec("Old-v0", env, max_episode_steps=4)
    )
    monkeypatch.setitem(sys.modules, "own", SimpleNamespace(Env=env))
    name = "env=Old-v0" if registered else "env=own:Env env.max_episode_steps=4"
    parts = parts_of(TINY, "agent=ppo env.num_envs=1", name)
    step = parts.collector.collect(parts.policy, Progress())
    assert step.next_obs.ravel().tolist()[:9] == [1, 2, 3, 1, 2, 1, 2, 3, 4]
    assert np.flatnonzero(step.terminated).tolist() == [4]
    assert np.flatnonzero(step.truncated).tolist() == [2, 8, 12]


class Seeded(NoGymnasium):
    def seed(self, seed=None):
        self.rng = np.random.RandomState(seed)

    def step(self, action):
        self.t += self.rng.rand() + action
        return self.observe(), self.t, False, {}


def test_its_seed_method_makes_a_resume_exact():
    check_exact("agent=dqn env.num_envs=2", env=Seeded)


class Dial:
    """Pays 1 for the action that its cue names, and times out after 4 steps."""

    observation_space = old_space("Dict", spaces={"cue": old_space("Discrete", n=3)})
    action_space = old_space("Discrete", n=3, start=1)
    seed = Seeded.seed

    def reset(self):
        self.t, self.cue = 0, self.rng.randint(3)
        return {"cue": self.cue}

    def step(self, action):
        reward, self.t, self.cue = float(action == 1 + self.cue), self.t + 1, self.rng.randint(3)
        return {"cue": self.cue}, reward, self.t == 4, {"TimeLimit.truncated": self.t == 4}


def test_it_is_learned_and_exported(command):
    settings = "agent=ppo agent.lr=0.02 agent.gamma=0.5 train.rollout_steps=64 agent.batch_size=64"
    run = train(settings, "env.num_envs=1 train.train_steps=6 eval.episodes=5", env=Dial)
    policy = rltrain.load_policy(run)
    assert [policy({"cue": cue}) for cue in range(3)] == [1, 2, 3]
    code, output, _ = command("export", run, "--output", "policy.c")
    assert code == 0 and ("100% of the choices are the same" in output or not shutil.which("cc"))


def test_old_spaces():
    bits, dials = old_space("MultiBinary", n=3), old_space("MultiDiscrete", nvec=[2, 3], dtype=np.int64)
    old = old_space("Dict", spaces={"z": bits, "a": old_space("Tuple", spaces=[dials])})
    new = modern_space(old)
    assert list(new.items()) == [
        ("z", spaces.MultiBinary(3)),
        ("a", spaces.Tuple([spaces.MultiDiscrete([2, 3])])),
    ]


@pytest.mark.parametrize("name", ["OldThing-v0", "Older-v0"])
def test_an_id_that_is_registered_with_the_real_old_gym(name, workdir):
    pytest.importorskip("gym")
    (workdir / "oldsim.py").write_text(OLD_SIM)
    rows = rows_of(train(f"agent=dqn env=./oldsim.py:{name} env.kwargs.pay=2"))
    assert (rows[0]["train/return"], rows[0]["eval/return"]) == (10, 10)


OLD_SIM = """
import gym, numpy as np
class Thing(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2)
    def __init__(self, pay=1): self.pay = pay
    def reset(self, *, seed=None, options=None): return np.zeros(2, np.float32), {}
    def step(self, action): return np.zeros(2, np.float32), self.pay, False, False, {}
class Older(Thing):
    def reset(self): return np.zeros(2, np.float32)
    def step(self, action): return np.zeros(2, np.float32), self.pay, False, {}
gym.envs.registry.pop("OldThing-v0", None), gym.envs.registry.pop("Older-v0", None)
gym.register("OldThing-v0", entry_point=Thing, max_episode_steps=5)
gym.register("Older-v0", entry_point=Older, max_episode_steps=5)
"""


def test_a_part_that_no_network_takes_is_refused_until_it_is_ignored():
    inner = spaces.Tuple([spaces.Sequence(spaces.Text(2)), spaces.Discrete(2)])
    env = with_spaces(
        spaces.Dict(at=spaces.Box(0, 1, (2,)), mission=spaces.Text(9), more=inner, x=spaces.Box(0, 1))
    )
    for ignore, message in {
        "": r"Text space of the observation's part mission.*env\.ignore=\[mission\]",
        "mission": r"Sequence space.*env\.ignore=\[mission,more\.0\]",
        "mision": "mision, which is no part of the observation. Did you mean mission",
        "at,mission,more,x": "leaves nothing",
    }.items():
        with pytest.raises(ConfigError, match=message):
            train(f"env.ignore=[{ignore}]", env=env)
    policy = rltrain.load_policy(train("agent=ddpg env.num_envs=2 env.ignore=[mission,more.0,x]", env=env))
    assert policy.codec.encode({"at": [0.5, 1], "mission": "go", "more": ((), 1)}).tolist() == [
        [0.5, 1, 0, 1]
    ]
