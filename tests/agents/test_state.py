"""An agent's attributes come back from a checkpoint, whatever kind of number they became."""

import numpy as np
import pytest
import torch

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Spec
from rltrain.runs import archive
from tests.rigs import agent_of


def restored(first, later, path):
    old, new = (agent_of("random", Spec((1,), 2, True)) for _ in range(2))
    old.extra, new.extra = later, first
    archive.write(path, old.state_dict())
    new.load_state_dict(archive.read(path))
    return new.extra


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (0.0, np.float32(0.5)),
        (0, np.int64(3)),
        (False, np.True_),
        (None, np.float32(0.5)),
        (np.zeros(()), 0.5),
        (np.zeros(1, int), np.array([0.5])),
        (torch.zeros(()), np.float32(0.5)),
        (torch.zeros(1, dtype=torch.int64), torch.tensor([0.5])),
    ],
)
def test_an_attribute_that_changed_its_kind(first, later, tmp_path):
    value = restored(first, later, tmp_path / "state.pt")
    assert (type(value), value) == (type(later), later)


def test_an_attribute_that_became_what_no_checkpoint_keeps(tmp_path):
    with pytest.raises(ConfigError, match="does not hold the agent's extra"):
        restored(7, object(), tmp_path / "state.pt")
