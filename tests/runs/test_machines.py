"""Quotas, limits, caches, power cuts and Windows."""

import errno
import math
import os
import random
import stat
import sys
import threading
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pytest
import torch
from filelock import FileLock
from gymnasium import spaces
from numba.core import caching

import rltrain
from rltrain.base import cgroups, cores, files, jit, memory, notices
from rltrain.runs import launch, threads
from tests.support import TINY, after_step, assert_same, config_of, interrupted, train, words
from tests.toys import Counter, with_spaces

pytestmark = pytest.mark.usefixtures("workdir")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "400000 100000", "job/cpu.max": "250000 100000"}, 2),
        ({"job/cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_containers_quota(limits, expected, workdir, monkeypatch):
    for name, text in (limits | {"membership": "0::/job/step"}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "ROOT", workdir)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", workdir / "membership")
    monkeypatch.setattr(cores, "allowed", lambda: set(range(8)))
    assert cores.available() == expected


def test_an_image_run_obeys_omp_num_threads(monkeypatch):
    for text, expected in {"3": 3, "2,1": 2, "99": 8, "": 8, "0": 8, "many": 8}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", text)
        assert cores.threads(8) == expected


@pytest.mark.parametrize(
    ("engine", "has_compiler", "expected"), [("torch", True, 3), ("auto", False, 3), ("auto", True, None)]
)
def test_only_an_image_run_in_pytorch_takes_several_threads(engine, has_compiler, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(jit, "IS_DISABLED", not has_compiler)
    env = with_spaces(spaces.Box(0, 255, (4, 4, 3), np.uint8))
    keys = f"device.engine={engine} device.threads=null train.total_steps=16 train.train_steps=0"
    run = launch.start(config_of(TINY, keys, env=env), None, env, cores=8)
    assert rltrain.load_policy(run).config.device.threads == expected


@linux_only
def test_spare_threads_are_held_only_on_crowded_cores_and_change_no_result(monkeypatch):
    if not hasattr(threads._torch_library(), "GOMP_parallel"):
        pytest.skip("this PyTorch has another OpenMP")
    held, released, hold = threading.Event(), threading.Event(), threads._hold_threads
    used = iter(range(10**9))

    class Release:
        def __init__(self, event):
            self.wait = lambda: (held.set(), event.wait(), released.set())

    monkeypatch.setattr(threads, "INTERVAL", 0.001)
    monkeypatch.setattr(threads, "_hold_threads", lambda spare, release: hold(spare, Release(release)))
    monkeypatch.setattr(threads, "_seconds_of_others", lambda cpus: next(used))
    monkeypatch.setattr(cores, "allowed", lambda: {0, 1})
    monkeypatch.setattr(cores, "quota", lambda: math.inf)
    values = torch.randn(1 << 18)
    with threads.torch_threads(2):
        assert held.wait(30)
        crowded = values.sum()
        assert not released.is_set()
        monkeypatch.setattr(threads, "_seconds_of_others", lambda cpus: 0)
        assert released.wait(30)
        assert values.sum() == crowded


def double(x):
    return 2 * x


def compiled_anew():
    """As in a new process. Whether the cache served it, and the notices."""
    said, function = [], jit.compiler("base/jit.py")(double)
    with notices.channel(said.append):
        assert function(21) == 42
    return bool(function.stats.cache_hits), said


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 4] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda file: file.write_bytes(b""), flip], ids=["empty", "one bit"])
def test_a_damaged_cache_mends_itself(suffix, damage, workdir, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", "cache")
    assert [compiled_anew(), compiled_anew()] == [(False, []), (True, [])]
    damage(next(workdir.rglob(f"*.{suffix}")))
    assert [compiled_anew(), compiled_anew()] == [(False, []), (True, [])]


def test_two_cold_starts_that_wrote_to_one_cache_file(workdir, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", "cache")
    function = jit.compiler("base/jit.py")(double)
    function(1), function(0.25)
    for_ints, for_floats = sorted(workdir.rglob("*.nbc"))
    for_floats.write_bytes(for_ints.read_bytes())
    assert jit.compiler("base/jit.py")(double)(0.25) == 0.5


def test_a_cache_that_cannot_be_written(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", "file/cache")
    assert files.cache_folder() is None
    assert compiled_anew() == (False, [jit.NOT_KEPT])
    monkeypatch.setenv("NUMBA_CACHE_DIR", "cache")
    with patch.object(
        caching.IndexDataCacheFile, "_open_for_write", side_effect=OSError(errno.ENOSPC, "full")
    ):
        assert compiled_anew() == (False, [jit.NOT_KEPT])


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (MemoryError(), "Out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4 TB"), "ulimit -v"),
        (ImportError("libtorch_cpu.so: failed to map segment from shared object"), "ulimit -v"),
        (OSError(errno.EMFILE, "Too many open files"), "ulimit -n"),
    ],
)
def test_a_shortage_gets_one_line(error, cause, command):
    def fail(*_):
        raise error

    for moment in (patch("rltrain.training.registry.build_agent", fail), after_step(16, fail)):
        with moment:
            code, _, errors = command(*words(TINY), "env=pendulum")
        assert (code, errors.count("\n")) == (1, 1)
        assert cause in errors


@linux_only
def test_ulimit_v(command):
    with patch.object(psutil.Process, "rlimit", return_value=(7 * 10**8, -1)):
        code, _, errors = command("env=pendulum")
    assert (code, errors.count("\n")) == (1, 1)
    assert "ulimit -v allows 0.7 GB" in errors
    limit = psutil.Process().memory_info().vms + 10**8
    with patch.object(psutil.Process, "rlimit", return_value=(limit, limit)):
        assert memory.available() == pytest.approx(10**8, rel=0.2)


def test_a_read_only_run_folder(command):
    run = interrupted(32, "env=pendulum")
    with patch.object(FileLock, "acquire", side_effect=OSError(errno.EROFS, "Read-only file system")):
        assert command("resume", run) == (1, "", f"error: Cannot write in {run}: Read-only file system.\n")


@linux_only
def test_a_durable_file_is_synced_then_renamed_then_its_folder_is_synced(workdir):
    seen = []

    def fsync(descriptor):
        seen.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), Path("file").exists()))

    with patch("os.fsync", fsync):
        files.write_text(workdir / "file", "text")
    assert seen == [(False, False), (True, True)]


def test_windows_refuses_a_rename_while_a_reader_has_the_file(workdir, monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def refusing(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(files, "WINDOWS", True)
    monkeypatch.setattr(Path, "replace", refusing)
    files.write_text(workdir / "file", "text")
    assert {file.name: file.read_text() for file in workdir.iterdir()} == {"file": "text"}


def test_windows_cannot_unlink_a_held_lock(workdir, monkeypatch):
    locks, acquire, unlink = [], FileLock.acquire, Path.unlink

    def refusing(path, missing_ok=False):
        if path.name == ".lock" and locks[0].is_locked:
            raise PermissionError
        unlink(path, missing_ok)

    monkeypatch.setattr(
        FileLock, "acquire", lambda lock, **kwargs: (locks.append(lock), acquire(lock, **kwargs))
    )
    monkeypatch.setattr(Path, "unlink", refusing)
    with pytest.raises(rltrain.ConfigError, match="needs pictures"):
        train("eval.video_every=1", env=Counter)
    assert list(workdir.iterdir()) == []


def test_loading_a_policy_leaves_the_callers_generators_alone():
    def generators():
        return [random.getstate(), np.random.get_state(), torch.get_rng_state()]

    Path("own.py").write_text(
        "import random, numpy\nfrom rltrain.agents import DDPG\n\nclass Own(DDPG):\n"
        "    def policy(self):\n        random.random(), numpy.random.rand()\n        return super().policy()"
    )
    run, before = train("train.epochs=1 agent._target_=./own.py:Own", env=Counter), generators()
    with patch("torch.cuda.manual_seed_all") as reseed:
        rltrain.load_policy(run)
    reseed.assert_not_called()
    assert_same(generators(), before)


def test_without_box2d_its_envs_say_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    for name in [name for name in sys.modules if "envs.box2d" in name or "rltrain.envs.walker" in name]:
        monkeypatch.delitem(sys.modules, name)
    for env in ("env=walker", "agent=dqn env=lunarlander"):
        code, _, errors = command(*words(TINY, env))
        assert (code, errors.count("\n")) == (2, 1)
        assert 'pip install ".[box2d]"' in errors
