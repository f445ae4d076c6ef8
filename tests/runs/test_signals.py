"""A second signal quits, whatever the env is doing, and the env cannot take the first one away."""

import os
import signal
import subprocess
import sys
from unittest.mock import Mock, patch

import pytest

import rltrain
from rltrain.base.errors import Interrupted
from rltrain.runs import signals
from tests.support import after_step, summary_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize("second", signals.STOPS, ids=lambda number: number.name)
def test_a_second_signal_of_any_kind_ends_a_hang(second, monkeypatch):
    monkeypatch.setattr("rltrain.runs.launch.ECHO", -1)  # so that no signal is an echo

    def hang():
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(second)
        pytest.fail("It hangs on.")

    with after_step(32, hang), pytest.raises(Interrupted) as stop:
        train("hydra.run.dir=run", env=Counter)
    assert (stop.value.signal, rltrain.load_policy("run", "last").env_steps) == (second, 0)


def test_a_signal_is_an_echo_only_within_a_moment_of_the_first():
    requests = signals.Requests(signals.ECHO)
    with patch.object(signals, "time", Mock(**{"monotonic.side_effect": [5, 5.09, 5.11]})):
        assert [requests.is_second(signal.SIGTERM) for _ in range(3)] == [False, False, True]


def test_one_request_that_arrives_twice_still_saves(monkeypatch):
    monkeypatch.setattr("rltrain.runs.launch.ECHO", 3600)
    with (
        after_step(32, lambda: [signal.raise_signal(signal.SIGHUP) for _ in "12"]),
        pytest.raises(Interrupted),
    ):
        train("hydra.run.dir=run", env=Counter)
    assert rltrain.load_policy("run", "last").env_steps == 32


@pytest.mark.parametrize("handler", [signal.SIG_IGN, lambda *_: None], ids=["ignored", "its own"])
def test_an_env_that_replaces_the_handler(handler, workdir):
    class Grabbing(Counter):
        def reset(self, **kwargs):
            signal.signal(signal.SIGTERM, handler)
            return super().reset(**kwargs)

    before = signal.getsignal(signal.SIGTERM)
    with after_step(32, lambda: signal.raise_signal(signal.SIGTERM)), pytest.raises(Interrupted):
        train("hydra.run.dir=run", env=Grabbing)
    assert summary_of(workdir / "run")["env_steps"] == 32
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_signal_that_reaches_only_the_envs_handler_is_heard():
    stop = signals.Stop()
    with stop.listening(), stop.watched():
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.raise_signal(signal.SIGTERM)
    assert stop.signal == signal.SIGTERM


HANG = """
import ctypes
from rltrain.runs import signals
signals.GRACE, stop, libc = 0.01, signals.Stop(echo=-1), ctypes.CDLL(None)
with stop.listening(), stop.watched():
    libc.system(b"echo; cat")  # one native call, which says that it has begun and then waits
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it hangs in the C library")
def test_a_second_signal_ends_a_hang_in_native_code():
    environ = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-c", HANG], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environ
    ) as child:
        try:
            child.stdout.readline()
            child.send_signal(signal.SIGHUP)
            child.send_signal(signal.SIGTERM)
            assert child.wait(120) in (128 + signal.SIGHUP, 128 + signal.SIGTERM)
        finally:
            child.kill()
