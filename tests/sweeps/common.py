from pathlib import Path

from omegaconf import OmegaConf

from rltrain.runs.checkpoints import Checkpoints
from tests.support import assert_same, rows_of

TROUBLE = Path(__file__).with_name("trouble.py")


def setting(run, key):
    return OmegaConf.select(OmegaConf.load(run / "config.yaml"), key)


def assert_same_run(run, other):
    """Weights and metrics, bit for bit."""

    def outcome(folder):
        rows = [{k: v for k, v in row.items() if "second" not in k} for row in rows_of(folder)]
        return rows, Checkpoints(folder).policy("last")["weights"]

    assert_same(outcome(run), outcome(other))
