"""Stand-ins for what other systems do. scripts/platforms/ runs the real ones."""

import errno
import fcntl
import os
import runpy
import signal
import socket
import subprocess
import threading
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from rltrain.base import files, locks, shell
from rltrain.base.errors import ConfigError
from rltrain.runs import signals
from rltrain.runs.folder import RunFolder
from tests.support import train


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=["Lustre", "NFS"])
def no_flock(request):
    with patch.object(fcntl, "flock", side_effect=OSError(request.param, os.strerror(request.param))):
        yield


def test_without_flock_a_job_that_was_killed_on_another_node_holds_no_lock(workdir, no_flock, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.1)
    monkeypatch.setattr(locks, "PATIENCE", 600)  # it waits only until the lease runs out
    monkeypatch.setattr(locks, "_exit_at_once", None)
    folder = RunFolder(workdir)
    with patch.object(socket, "gethostname", lambda: "node17"), folder.locked():
        left_behind = {file: file.read_bytes() for file in workdir.iterdir()}
    assert any(b"node17" in content for content in left_behind.values())
    for file, content in left_behind.items():
        file.write_bytes(content)
    with folder.locked():
        assert not any(b"node17" in file.read_bytes() for file in workdir.iterdir())


def test_without_flock_a_live_job_keeps_its_lock(workdir, no_flock, monkeypatch):
    # A lease that cannot run out, however busy the machine, and a contender that does not wait for it.
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3600)
    monkeypatch.setattr(locks, "PATIENCE", 0)
    folder = RunFolder(workdir)
    with folder.locked(), pytest.raises(ConfigError, match="Another process"), folder.locked():
        pass


def test_without_flock_a_job_that_has_lost_its_lock_ends(workdir, no_flock, monkeypatch, capsys):
    ended = threading.Event()
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.03)
    monkeypatch.setattr(locks, "os", SimpleNamespace(_exit=lambda code: ended.set()))
    with RunFolder(workdir).locked():
        (workdir / ".lock.lease").unlink()  # as a job that takes over does
        assert ended.wait(60)
    assert "has lost its lock" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "calls"), [(None, ["full"] * 2), (errno.ENOTSUP, ["full", "fsync"] * 2)], ids=["disk", "share"]
)
def test_macos_flushes_the_drive_for_a_file_and_its_folder(workdir, monkeypatch, fault, calls):
    seen = []

    def control(descriptor, request):
        seen.append({51: "full"}[request])
        if fault:
            raise OSError(fault, os.strerror(fault))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    with patch.object(fcntl, "fcntl", control), patch("os.fsync", lambda descriptor: seen.append("fsync")):
        files.write_text(workdir / "file", "text")
    assert seen == calls


def test_ctrl_break_asks_for_a_stop(monkeypatch):
    monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR1, raising=False)
    stop = runpy.run_path(signals.__file__)["Stop"]()
    with stop.listening():
        assert signal.getsignal(signal.SIGUSR1) == stop.request


FOR_CMD = {
    "agent.hidden=64,64": "agent.hidden=64,64",
    "C:\\runs\\é": "C:\\runs\\é",
    "my run": '"my run"',
    "env='./a,b.py:Env'": "\"env='./a,b.py:Env'\"",
    "a&b|c>d^(e)": '"a&b|c>d^(e)"',
    "my runs\\": '"my runs\\\\"',
    "%PATH% $HOME": '^%"PATH"^%" $HOME"',
    'say "a&b"': '"say ""a&b"""',
    "": '""',
}


def test_commands_are_quoted_for_cmd_on_windows(monkeypatch):
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="win32"))
    assert {word: shell.quote(word) for word in FOR_CMD} == FOR_CMD


def test_a_posix_shell_reads_back_what_was_quoted():
    printed = subprocess.check_output(["sh", "-c", shell.command_line(["printf", "%s\n", *FOR_CMD])])
    assert printed.decode().splitlines() == list(FOR_CMD)


def test_the_hint_after_writing_a_dataset_can_be_pasted(command):
    code, out, _ = command("eval", train("env=pendulum"), "--episodes=1", "--dataset", "my data")
    assert code == 0 and "add demos='my data'." in out
