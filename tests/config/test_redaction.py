"""Keeping secrets out of messages must not spoil the messages."""

from rltrain.base.redaction import redacted
from tests.support import TINY, words


def test_an_ordinary_variable_garbles_nothing(command, monkeypatch):
    monkeypatch.setenv("MODE", "train")
    monkeypatch.setenv("TASK", "Uphill-v12")
    settings = words(TINY, "agent=dqn env=cartpole +hydra.job.env_set.A=${oc.env:MODE}/${oc.env:TASK}")
    assert "rltrain play runs/Uphill-v12" in command(*settings, "hydra.run.dir=runs/Uphill-v12")[1]
    assert redacted("train.log has no Uphill-v12") == "train.log has no ***"


def test_a_password_that_no_config_named():
    assert (
        redacted("GET https://me:a@b!@host/x?token=abc&page=2")
        == "GET https://me:***@host/x?token=***&page=2"
    )
