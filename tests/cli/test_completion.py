import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rltrain.cli.completion import candidates

RUN = Path(__file__).parents[1] / "stored/format-1-sac"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("re", "report resume"),
        ("agent=ppo re", ""),
        ("agent=d", "agent=ddpg agent=dqn"),
        ("-m agent=sac,t", "agent=sac,td3"),
        ("agent=ppo agent.gae", "agent.gae_lambda="),
        ("agent=dqn env=./missing.py:Env agent.gae", ""),
        ("agent=dqn noise.epsilon_sta", "noise.epsilon_start="),
        ("agent=nonsense env.", ""),
        ("check env.workers=", "env.workers=false env.workers=true"),
        ("check env=./c", "env=./conf/"),
        ("--config-dir conf agent=mi", "agent=mine"),
        ("--config-dir=conf agent=mine agent.own", "agent.own_key="),
        ("--config-d", "--config-dir"),
        ("export RUN --", "--checkpoint --help --output --trust"),
        ("eval c", "conf/"),
        ("resume RUN train.tot", "train.total_steps="),
        ("eval RUN train.tot", ""),
    ],
)
def test_what_a_tab_offers(line, expected, workdir):
    (workdir / "conf/agent").mkdir(parents=True)
    (workdir / "conf/agent/mine.yaml").write_text(
        "# @package _global_\ndefaults: [sac, _self_]\nagent: {own_key: 1}"
    )
    *words, typed = (str(RUN) if word == "RUN" else word for word in line.split())
    assert candidates(words, typed) == expected.split()


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_after_an_equals_sign_and_torch_stays_unloaded(command, workdir):
    (workdir / "torch.py").write_text("raise SystemExit('too slow for a Tab')")
    script = f"""
        rltrain() {{ "{sys.executable}" -m rltrain; }}
        {command("completion", "bash")[1]}
        COMP_LINE="rltrain agent=ppo env.workers=t"; COMP_POINT=${{#COMP_LINE}}
        $(complete -p rltrain | sed 's/.*-F \\([^ ]*\\).*/\\1/') rltrain
        echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.check_output(["bash", "-c", script], env=environment, text=True).split() == ["true"]
