"""Users' code shares the process with the trainer: its folder, its modules and its generators."""

import os
import random
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml

import rltrain
from rltrain.base import notices
from rltrain.base.imports import imports_restored
from rltrain.base.loading import extend_path, locate
from rltrain.check.examination import Examination
from scripts.resume.kill_test import differences
from tests.support import (
    TINY,
    config_of,
    evaluated,
    interrupted,
    parts_of,
    rows_of,
    sigterm_at,
    summary_of,
    train,
)
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")
PAYING = "from tests.toys import Counter\nclass Shop(Counter):\n    def reward(self): return {}\n"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_each_env_keeps_the_folder_that_it_moves_to(workdir):
    class Scratching(Counter):
        def __init__(self):
            super().__init__()
            self.scratch = tempfile.TemporaryDirectory(dir="sim")
            self.folder = Path(self.scratch.name).absolute()
            os.chdir(self.folder)

        def reward(self):
            return Path.cwd() == self.folder

        def close(self):
            self.scratch.cleanup()

    Path("sim").mkdir()
    run = train("env.num_envs=2 hydra.run.dir=run", env=Scratching)
    assert (run, Path.cwd()) == (workdir / "run", workdir)
    assert (rows_of(run)[0]["train/return"], summary_of(run)["best_return"]) == (10, 10)


def test_a_file_that_changes_folder_as_it_is_imported(workdir):
    write("sim/pay.txt", "3")
    write("sim/shop.py", "import os\nos.chdir('sim')\n" + PAYING.format("len(os.listdir())"))
    parts = parts_of(TINY, "env=./sim/shop.py:Shop")
    assert evaluated(parts)["eval/return"] == 20
    assert Path.cwd() == workdir


def test_each_env_and_wrapper_gets_its_own_kwargs():
    popped = []
    write("tag.py", "def wrap(env, options):\n    options.pop('tag')\n    return env")
    settings = "env.kwargs.config={price:5} env.wrappers=[{_target_:./tag.py:wrap,options:{tag:1}}]"
    config = parts_of(
        TINY, settings, env=lambda config: popped.append(config.pop("price")) or Counter()
    ).config
    assert (popped, config.env.kwargs) == ([5, 5, 5], {"config": {"price": 5}})


MARKET = """\
from pathlib import Path
from unittest.mock import patch
from tests.toys import Counter
FEE = float(Path("fee.txt").read_text())
class Market(Counter):
    path_kwargs = ["prices"]
    def __init__(self, prices):
        super().__init__()
        self.prices = Path(prices)
    def reward(self):
        return float(self.prices.read_text()) - FEE - float(Path("fee.txt").read_text())
"""


def test_relative_paths_and_an_edited_data_file(command, workdir, monkeypatch):
    for name, text in {"market.py": MARKET, "fee.txt": "1", "prices.txt": "5", "away/low.txt": "3"}.items():
        write(name, text)
    run = interrupted(32, "env=./market.py:Market env.kwargs.prices=prices.txt")
    assert yaml.safe_load((run / "config.yaml").read_text())["env"]["kwargs"] == {
        "prices": f"{workdir}/prices.txt"
    }
    write("prices.txt", "7")
    monkeypatch.chdir("away")
    output = command("resume", run)[1]
    assert [line.split()[0] for line in output.splitlines() if "was edited" in line] == [
        f"{workdir}/prices.txt"
    ]
    assert summary_of(run)["best_return"] == 50
    write("fee.txt", "1")
    assert command("eval", run, "env.kwargs.prices=low.txt")[1].startswith("Mean return 10 ")


@pytest.mark.parametrize("name", ["./shops.py:Shop", "shops:Shop"])
def test_a_strangers_file_is_never_taken(name, command, workdir, monkeypatch):
    write("ours/shops.py", PAYING.format(2))
    write("theirs/shops.py", PAYING.format(9))
    monkeypatch.chdir("ours")
    interrupted(48, f"env={name}")
    monkeypatch.chdir(workdir / "theirs")
    shutil.copytree(workdir / "ours", workdir / "copy")
    shutil.rmtree(workdir / "ours")
    assert command("eval", workdir / "copy/run")[1].startswith("Mean return 20 ")
    shutil.move(workdir / "copy/run", "run")
    assert command("eval", "run")[1].startswith("Mean return 20 ")
    shutil.rmtree("run/snapshot")
    for verb in ("eval", "resume"):
        code, _, errors = command(verb, "run")
        assert (code, "env.folder=DIR" in errors) == (2, True)
    assert command("resume", "run", f"env.folder={workdir}/copy")[0] == 0
    assert summary_of(Path("run"))["best_return"] == 20


def test_a_file_gets_its_own_neighbours(workdir):
    source = "import shop_rules, statistics\ndef late():\n    import shop_late\n    return shop_late.WHOSE"
    for folder in (".", "a", "b"):
        write(f"{folder}/shop.py", source)
        for module in ("shop_rules", "shop_late"):
            write(f"{folder}/{module}.py", f"WHOSE = {folder!r}")
    write("b/statistics.py", "WHOSE = 'b'")
    extend_path([str(workdir)])
    callers, library = locate("shop_rules"), locate("statistics")
    with imports_restored():
        first = locate(f"{workdir}/a/shop.py:")
        assert (first.shop_rules.WHOSE, first.late(), first.statistics) == ("a", "a", library)
        second = locate(f"{workdir}/b/shop.py:")
        assert (second.shop_rules.WHOSE, second.late(), second.statistics.WHOSE) == ("b", "b", "b")
    assert (sys.modules["shop_rules"], sys.modules["statistics"]) == (callers, library)


class Torchy(Counter):
    def __init__(self):
        super().__init__()
        self.layout = torch.rand(1)

    def observe(self):
        return (self.layout + torch.rand(1)).numpy()


def test_an_env_that_draws_from_torch():
    resumed = rltrain.resume(interrupted(32, "env.num_envs=2", env=Torchy), ["env.workers=true"], env=Torchy)
    assert "new episode" not in (resumed / "train.log").read_text()
    torch.rand(1)
    found = differences(train("env.num_envs=2 eval.episodes=2", env=Torchy), resumed)
    assert [name for name in found if not any(word in name for word in ("globals", "best", "eval"))] == []


def test_copies_that_draw_from_torch_are_not_disturbed_by_evaluation():
    def copies():
        return gym.vector.SyncVectorEnv([Torchy] * 2)

    found = differences(*(train(f"eval.episodes={count}", env=copies) for count in (1, 2)))
    assert [name for name in found if not any(word in name for word in ("best", "eval"))] == []


class Noisy(Counter):
    def observe(self):
        return np.float32([np.random.random()])

    def state_dict(self):
        return {"t": self.t}

    def load_state_dict(self, state):
        self.t = state["t"]


def test_global_generators_follow_an_env_into_a_worker_and_out(capsys):
    unbroken = train(env=Noisy)
    run = interrupted(16, env=Noisy, folder="moving")
    with sigterm_at(32):
        rltrain.resume(run, ["env.workers=true"], env=Noisy)
    rltrain.resume(run, ["env.workers=false"], env=Noisy)
    assert [name for name in differences(unbroken, run) if "/globals" not in name] == []
    assert "differs from an unbroken one" not in capsys.readouterr().out
    rltrain.resume(interrupted(32, "env.num_envs=2", env=Noisy), ["env.workers=true"], env=Noisy)
    assert "differs from an unbroken one" in capsys.readouterr().out


def test_the_trainers_own_generators_are_seeded_when_the_envs_are_in_workers():
    def drawn(seed):
        parts_of(TINY, f"env.workers=true eval.episodes=0 seed={seed}", env=Counter).close()
        return np.array([random.random(), np.random.random()])

    first = drawn(1)
    assert (first == drawn(1)).all() and (first != drawn(2)).all()


def notices_of(*overrides):
    said = []
    with notices.channel(said.append):
        parts = parts_of(TINY, "agent=random noise=none", *overrides)
        for _ in range(2):
            evaluated(parts)
        parts.close()
    return said


def problems_of(env):
    with patch.object(sys.modules[__name__], "Checked", env, create=True):
        config = config_of(f"agent=auto env={__name__}:Checked")
        return " ".join(
            each.message for each in Examination(config, 20, 60).findings if each.check == "seeds"
        )


@pytest.mark.parametrize(
    ("make", "notice"),
    [
        (np.random.default_rng, "Own.rng is a generator"),
        (np.random.RandomState, "Own.rng is a"),
        (random.Random, "same seeds"),
    ],
)
def test_a_generator_that_no_seed_reaches(make, notice):
    class Own(Counter):
        def __init__(self):
            super().__init__()
            self.rng = make()

        def reward(self):
            return self.rng.random()

    class Reseeded(Own):
        def reset(self, *, seed=None, options=None):
            self.rng = make(seed)
            return super().reset(seed=seed)

    assert notice in problems_of(Own)
    assert notice in problems_of(lambda: gym.vector.SyncVectorEnv([Own] * 2))
    assert problems_of(Reseeded) == ""


@pytest.mark.parametrize(
    "name", ["walker", "blackjack", "gridworld", "tests.vecenv.test_shared_process:Careless"]
)
def test_envs_that_obey_their_seed_get_no_notice(name):
    assert notices_of(f"env={name} env.max_episode_steps=20") == []


def test_an_episode_that_evaluation_cuts_gets_one():
    said = notices_of("env=pendulum env.max_episode_steps=21")
    assert said == ["An evaluation episode was stopped at eval.max_steps=20."]


class Careless(Counter):
    def reset(self, *, seed=None, options=None):
        return self.np_random.random(1), {}


class Weeks(Counter):
    week = 0

    def reset(self, *, seed=None, options=None):
        self.week = self.week + 1 if seed is None else 0
        return super().reset(seed=seed)

    def observe(self):
        return np.float32([self.week, self.np_random.random()])

    def reward(self):
        return self.week

    observation_space = Counter.observation_space.__class__(0, 99, (2,))


def test_seeding_only_the_first_reset(capsys):
    run = train("env.reseed=false eval.episodes=3 eval.confirm_episodes=0", env=Weeks)
    assert [(row["train/return"], row["eval/return"]) for row in rows_of(run)] == [(15, 10), (60, 10)]
    assert "seed" not in capsys.readouterr().out.replace("seed=0", "").replace(str(Path.cwd()), "")
