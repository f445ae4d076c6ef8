"""An agent's attributes come back from a checkpoint, whatever kind of number they became."""

import random
import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from rltrain.base import archive, redaction
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Spec
from tests.engine.agents import Plain, rig_of
from tests.rigs import agent_of
from tests.runs.test_exact_resume import check_exact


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


HOARDER = """
import collections, dataclasses, threading
import numpy as np, torch
from rltrain.agents import DQN

Pair = collections.namedtuple("Pair", "size mean")

@dataclasses.dataclass
class Average:
    value: float = 0.0

class Cooling(torch.nn.Linear):
    heat = 1.0

class Hoarder(DQN):
    def __init__(self, *args):
        super().__init__(*args)
        self.heads = [Cooling(1, 1) for _ in range(2)]
        self.learned = [*self.network.parameters(), *(x for head in self.heads for x in head.parameters())]
        self.sgd = torch.optim.SGD(self.learned, 0.01)
        self.recent, self.tables = collections.deque(maxlen=3), collections.defaultdict(list)
        self.average, self.records, self.mode, self.limit = Average(), [], "early", 5
        self.sums, self.lock = [torch.zeros(())] * 2, threading.Lock()

    def on_cycle(self, buffer, progress):
        super().on_cycle(buffer, progress)
        self.recent.append(Pair(len(buffer), np.float32(self.average.value)))
        self.tables[len(buffer) % 3, "sizes"].append(len(buffer))
        self.records.append(Average(self.average.value))
        self.heads[0].heat *= 0.9
        self.sums = [self.sums[0] + 1, self.sums[1] + 2]
        if progress.env_steps == 16:
            self.mode, self.limit = "late", None

    def update(self, batch):
        values = self.network(self.normalizer(batch.obs))[:, :1]
        error = batch.reward - sum(head(values)[:, 0] * head.heat for head in self.heads)
        error.square().mean().backward()
        self.average.value += 0.1 * (error.mean().item() - self.average.value)
        if self.updates % 7 == 0:
            self.sgd.step()
            self.sgd.zero_grad()
        return {}, error.detach()

    def epoch_metrics(self):
        sizes = sum(pair.size for pair in self.recent) + sum(map(len, self.tables.values()))
        first = self.records[0].value + float(self.sums[0] - self.sums[1])
        return {"own/sum": sizes + first + len(self.records) + len(self.mode) + (self.limit or 0)}
"""


def test_gradients_containers_and_plain_objects_resume_exactly(workdir):
    Path("hoarder.py").write_text(HOARDER)
    check_exact("agent=dqn env=cartpole agent._target_=./hoarder.py:Hoarder device.engine=fused")


def restored_own(first, later):
    old, new = (rig_of(Plain, "torch").agent for _ in range(2))
    old.extra, new.extra = later, first
    new.load_state_dict(archive.loads(archive.dumps(old.state_dict())))
    return new.extra


class Schedule:
    """Callable, with slots, beside things that no checkpoint holds."""

    __slots__ = ("device", "lock", "value")

    def __init__(self):
        self.value, self.device, self.lock = 1.0, torch.device("cpu"), threading.Lock()

    def __call__(self):
        self.value *= 0.5
        return self.value


def noisy():
    layer = nn.Linear(1, 1)
    layer.register_buffer("noise", torch.zeros(()), persistent=False)
    return layer


def switch(layer):
    return layer.train(not layer.training).training


def freeze(layer):
    return layer.requires_grad_(not layer.weight.requires_grad).weight.requires_grad


def anneal(layer):
    layer.p *= 0.5
    return layer.p


def shift(prior):
    prior.loc = prior.loc + torch.arange(2)
    return prior.mean.tolist()


def count(tables):
    tables["a"][len(tables["a"])] += 1
    return dict(tables["a"])


# How each is made, and a use that changes it.
KEPT = {
    "Python's generator": (lambda: random.Random(0), lambda x: x.gauss(0, 1)),
    "NumPy's old generator": (lambda: np.random.RandomState(0), lambda x: x.normal()),
    "torch's generator": (torch.Generator, lambda x: torch.rand((), generator=x).item()),
    "schedule": (Schedule, lambda x: x()),
    "buffer that is not persistent": (noisy, lambda x: x.noise.add_(1).item()),
    "mode": (noisy, switch),
    "frozen weights": (noisy, freeze),
    "setting of torch's layer": (nn.Dropout, anneal),
    "distribution": (lambda: torch.distributions.Normal(0, torch.ones(2)), shift),
    "nested tables": (lambda: defaultdict(lambda: defaultdict(int)), count),
}


@pytest.mark.parametrize("case", KEPT)
def test_an_attribute_goes_on_where_it_was(case):
    make, use = KEPT[case]
    use(later := make())
    resumed = restored_own(make(), later)
    assert use(resumed) == use(later)


@pytest.mark.parametrize(("kind", "content"), [("tuple", ([], None)), ("dict", ([], [])), ("object", {})])
def test_a_checkpoint_cannot_name_a_function_to_call(kind, content, monkeypatch):
    calls, agent = [], rig_of(Plain, "torch").agent
    monkeypatch.setitem(globals(), "note", lambda *arguments: calls.append(arguments))
    state = agent.state_dict()
    state["_own"]["extra"] = (kind, f"{__name__}:note", content)
    with pytest.raises(ConfigError, match="extra cannot be made again"):
        agent.load_state_dict(state)
    assert calls == []


def test_an_attribute_that_cannot_be_made_again_is_named():
    with pytest.raises(ConfigError, match=r"extra\.0 cannot be made again"):
        restored_own([], [torch.nn.Linear(1, 1)])


def test_a_secret_in_an_attribute_is_not_stored():
    redaction.watch("a-planted-token")
    assert restored_own({"token": "new"}, {"token": "a-planted-token"}) == {"token": "new"}
    agent = rig_of(Plain, "torch").agent
    agent.api_key = "from-the-environment"
    assert b"from-the-environment" not in archive.dumps(agent.state_dict())
