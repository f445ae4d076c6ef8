"""The examples of docs/extending.md, as they stand there."""

import json
import re
import shlex
from pathlib import Path

import pytest
from gymnasium import spaces

import rltrain
from scripts.resume.kill_test import differences
from tests.support import interrupted, rows_of, summary_of, train
from tests.toys import Counter

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text("utf-8")
ENV, AGENT, PARTS = (
    shlex.split(block.replace("\\\n", ""))[1:] for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
)


@pytest.fixture(autouse=True)
def files(workdir):
    for name, content in re.findall(r'```\w+ title="(.+?)"\n(.*?)```', PAGE, re.DOTALL):
        (workdir / name).parent.mkdir(parents=True, exist_ok=True)
        (workdir / name).write_text(content)


def test_the_env_is_learned(command):
    assert command(*ENV, "hydra.run.dir=run")[0] == 0
    result = json.loads(command("eval", "run", "--episodes", 20, "--json")[1])
    assert result["final_info"]["is_success"] >= 0.9


def test_the_agent_learns():
    class Parity(Counter):
        action_space, observation_space = spaces.Discrete(2), spaces.Discrete(2)

        def observe(self):
            return self.t % 2

        def step(self, action):
            right = action == self.observe()
            obs, _, *rest = super().step(action)
            return obs, float(right), *rest

    arguments = [word for word in AGENT if not word.startswith("env=")]
    settings = "train.total_steps=96 train.train_steps=30 agent.n_step=1 agent.gamma=0 agent.lr=0.01"
    summary = summary_of(train(*arguments, settings, "device.engine=auto", env=Parity))
    assert (summary["final_return"], summary["engine"]) == (10, "fused")


def test_own_parts_resume_exactly_from_elsewhere(workdir, monkeypatch):
    arguments = [*PARTS, "train.total_steps=96", "device.engine=auto"]
    unbroken, run = train(*arguments), interrupted(32, *arguments)
    monkeypatch.chdir(workdir / "conf")
    assert differences(unbroken, rltrain.resume(run)) == []
    assert summary_of(run)["engine"] == "fused"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent.lr=-1", "must be a number above 0"),
        ("+agent.lrr=1", "Did you mean agent.lr"),
        ("env=taxi env.action_mask=true", "ignores masks"),
    ],
)
def test_the_declared_keys_and_the_check(override, message):
    with pytest.raises(rltrain.ConfigError, match=message):
        train(*AGENT, "agent._target_=./checked.py:Checked", override)


def test_the_own_noise_and_network_are_the_ones_used():
    run = train(*PARTS)
    assert rows_of(run)[-1]["noise/width"] == pytest.approx(0.999**96)
    assert [tuple(param.shape) for param in rltrain.load_policy(run).policy.parameters()] == [(1, 3)]


def test_a_torch_optimiser_and_a_module_beside_the_config(workdir, monkeypatch):
    source = (
        (workdir / "q_learning.py")
        .read_text()
        .replace("Adam(self.q,", "torch.optim.RMSprop(self.q.parameters(),")
    )
    step = "self.optimizer.zero_grad(); loss.backward(); self.optimizer.step()"
    (workdir / "conf/rms_agent.py").write_text(source.replace("self.optimizer.minimize(loss)", step))
    arguments = [*AGENT, "train.total_steps=96", "agent._target_=rms_agent.QLearning"]
    unbroken, run = train(*arguments), interrupted(32, *arguments)
    monkeypatch.chdir(workdir / "conf")
    assert differences(unbroken, rltrain.resume(run)) == []


def test_a_subclass_runs_its_own_update_and_never_a_kernel(workdir):
    (workdir / "mine.py").write_text(
        "from rltrain.agents import DDPG\n"
        "class MyDDPG(DDPG):\n"
        "    def update(self, batch):\n"
        "        return {'own/size': len(batch.obs)}, super().update(batch)[1]\n"
    )
    run = train("agent=ddpg env=pendulum device.engine=auto agent._target_=./mine.py:MyDDPG")
    assert (summary_of(run)["engine"], rows_of(run)[0]["own/size"]) == ("fused", 8)
