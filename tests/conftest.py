import gc
import hashlib
import importlib
import io
import os
import signal
import sys
from functools import cache
from tempfile import TemporaryDirectory
from unittest.mock import patch

import omegaconf.base
import pytest
from hydra._internal import defaults_list

from rltrain.cli import main

gc.set_threshold(50_000)
# A background job or nohup ignores these, and so would the runs that the tests send them to.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
# OmegaConf parses each ${...} anew whenever it is read, and thousands of configs have the same ones.
omegaconf.base.parse = cache(omegaconf.base.parse)

# The record of trusted runs and typed secrets must not be the real user's.
HOME = TemporaryDirectory(prefix="rltrain-home")
os.environ["RLTRAIN_HOME"] = HOME.name


def pytest_collection_finish():
    import torch  # only here, since xdist's controller needs none, and its workers would wait for it

    torch.set_num_threads(1)  # on a busy machine, more threads make tiny updates a hundred times slower
    gc.freeze()  # or each full collection walks all that torch imported


@pytest.fixture(autouse=True, scope="session")
def no_unused_choices():
    """Hydra makes a config of the choices for each file, which only a ${...} in its defaults reads."""
    build = defaults_list._create_interpolation_map

    def if_needed(overrides, defaults, self_added):
        if any(default.is_interpolation() for default in defaults):
            return build(overrides, defaults, self_added)
        return None

    with patch.object(defaults_list, "_create_interpolation_map", if_needed):
        yield


@pytest.fixture(autouse=True, scope="session")
def vetted_once():
    """PyTorch's safe unpickler is slow, so bytes that it has accepted before go to Python's own."""
    import torch

    load, accepted = torch.load, set()

    def quick_load(file, **options):
        if not (isinstance(file, io.BytesIO) and options.get("weights_only")):
            return load(file, **options)
        digest = hashlib.sha256(file.getvalue()).digest()
        content = load(file, **options | {"weights_only": digest not in accepted})
        accepted.add(digest)
        return content

    with patch.object(torch, "load", quick_load):
        yield


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """However slow the machine, no stop is forced or remarked on, and no run or env is found slow."""
    monkeypatch.setattr("rltrain.vecenv.probe.perf_counter", lambda: 0)
    monkeypatch.setattr("rltrain.runs.signals.GRACE", 600)
    monkeypatch.setattr("rltrain.runs.signals.PATIENCE", 600)
    monkeypatch.setattr("rltrain.runs.recorder.LONG_CYCLE", 86400)
    monkeypatch.setattr("rltrain.runs.budget.LEAST_FOR_PROBE", 86400)
    monkeypatch.setattr("rltrain.base.waits.INTERVAL", 86400)
    monkeypatch.setattr("rltrain.training.evaluation.WORTH_HELPERS", 86400)
    monkeypatch.setattr("rltrain.runs.diagnosis.findings.FEWEST_SECONDS", 86400)


@pytest.fixture(autouse=True)
def unsynced(monkeypatch):
    """No test can cut the power, and a tiny run would wait for the drive dozens of times."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty working directory. Runs add their code paths to `sys.path`, so that is restored too."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "path_importer_cache", {})  # or each run would go through all earlier folders
    return tmp_path


@pytest.fixture
def command(workdir, capsys):
    """Runs the command line in this process, and gives its exit code, output and errors."""

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def session():
    """PyTorch would build its table of ONNX operations anew for each export, which is half of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        runtime = pytest.importorskip("onnxruntime")
        table = importlib.import_module("torch.onnx._internal.exporter._registration").ONNXRegistry
        patch.setattr(table, "from_torchlib", staticmethod(cache(table.from_torchlib)))
        yield runtime.InferenceSession
