"""rltrain composes with Hydra, inside a program that may use Hydra too."""

import copy
from dataclasses import dataclass

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

import rltrain
from rltrain.config import compose
from rltrain.config.arguments import parse
from tests.support import TINY, config_of, summary_of, train, words


@dataclass
class Theirs:
    depth: int = 3


def test_a_callers_own_hydra_app_is_left_alone(workdir, monkeypatch):
    (workdir / "app.yaml").write_text("mode: 010\ntrain:\nkwargs: {flag: no}\n")
    config_of("hydra.job.name=first")  # Hydra fills its store at its first use
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", copy.deepcopy(store.repo))
    store.store("config", Theirs)  # the name of our first file
    store.store("joblib", Theirs, "hydra/launcher")
    with hydra.initialize_config_dir(str(workdir), "theirs", version_base="1.2"):
        app = GlobalHydra.instance().hydra
        assert summary_of(train("agent=dqn env=cartpole hydra.job.name=afresh"))["status"] == "finished"
        assert config_of("hydra/launcher=joblib hydra.launcher.n_jobs=2").seed == 0
        assert GlobalHydra.instance().hydra is app and str(hydra.version.getbase()) == "1.2"
        assert hydra.compose("app") == {"mode": 8, "train": None, "kwargs": {"flag": False}}
        assert hydra.compose("config") == {"depth": 3}
        assert store.load("hydra/launcher/joblib.yaml").node == {"depth": 3}


@pytest.mark.parametrize(
    "settings",
    [
        f"{TINY} agent=ddpg env=pendulum noise=ou noise.sigma=0.3 seed=2 hydra.run.dir=here",
        "env.kwargs.a.b=[1,{c:2}] agent=ppo env=./own.py:Env env.kwargs.a.d=null agent.network.depth=2",
        "agent=sac agent=dqn env=cartpole buffer.capacity=7 callbacks=[a.B] eval.env.kwargs={x:1}",
        "hydra/launcher=slurm hydra.launcher.mem_gb=3 hydra.sweep.dir=there",
        "hydra.sweeper.sampler.seed=1 hydra/sweeper=optuna hydra/sweeper/sampler=cmaes",
    ],
)
def test_the_quick_way_composes_what_hydra_does(settings):
    arguments = parse(words(settings))
    quick, whole = compose.compose(arguments), compose._by_hydra(arguments, arguments.overrides)
    assert all(
        OmegaConf.to_container(quick.hydra[key]) == OmegaConf.to_container(whole.hydra[key])
        for key in ("run", "sweep", "launcher", "sweeper")
    )
    assert quick.hydra.runtime.choices == whole.hydra.runtime.choices
    ours, hydras = (OmegaConf.to_container(each) | {"hydra": None} for each in (quick, whole))
    assert ours == hydras


def test_hydras_flags_that_only_print(command):
    assert "n_jobs: -1" in command("hydra/launcher=joblib", "--cfg", "hydra", "-p", "hydra.launcher")[1]
    assert "--config-name" in command("--hydra-help")[1]


def test_a_run_whose_env_file_is_missing(workdir):
    (workdir / "own.py").write_text("import gymnasium as gym\ndef make(): return gym.make('CartPole-v1')")
    run = train("agent=dqn env=./own.py:make")
    (workdir / "own.py").rename("renamed.py")
    with pytest.raises(rltrain.ConfigError, match=r"holds this run's env.*env\.id=\./PATH/own\.py:make"):
        rltrain.resume(run, ["train.epochs=3"])
    assert summary_of(rltrain.resume(run, ["train.epochs=3", "env.id=./renamed.py:make"]))["epoch"] == 3
