import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn
from torch.nn import functional

import rltrain
from rltrain.export import c
from rltrain.export.c_function import Argument, CFunction
from rltrain.export.graph import ports
from rltrain.networks.policy import Policy
from rltrain.vecenv.codecs.spaces import pick
from tests.export.test_export import CASES, toy_run

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
STORED = Path(__file__).parents[1] / "stored"
STRICT = ["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Werror"]


def run_program(main):
    Path("main.c").write_text(f'#include <stdio.h>\n#include "policy.c"\nint main(void) {{ {main} }}\n')
    subprocess.run([*STRICT, "main.c", "-o", "main", "-lm"], check=True)
    return [float(word) for word in subprocess.check_output("./main").split()]


def function_of(module, *examples, outputs=1):
    inputs = [Argument(f"in{i}", x.dtype) for i, x in enumerate(examples)]
    results = [Argument(f"out{i}", torch.float32) for i in range(outputs)]
    Path("f.c").write_text(CFunction("f", module, examples, inputs, results).source())
    subprocess.run([*STRICT, "-shared", "-fPIC", "f.c", "-o", "f.so", "-lm"], check=True)
    function = ctypes.CDLL(str(Path("f.so").absolute())).f
    return lambda *tensors: function(*(ctypes.c_void_p(x.data_ptr()) for x in tensors))


@pytest.mark.parametrize("case", CASES)
def test_a_program_gets_the_policys_action_with_no_warning(case, command):
    observation_space, action_space, _ = CASES[case]
    run = toy_run(*CASES[case])
    code, output, _ = command("export", run, "--output", "policy.c")
    assert code == 0 and "Checked against the policy with cc. On 200 observations" in output

    policy = rltrain.load_policy(run)
    observation_space.seed(3)
    obs, depth = observation_space.sample(), policy.config.env.frame_stack
    values = [np.array([pick(obs, path)] * depth) for _, path, _ in ports(observation_space, "obs")]
    mask = None
    if policy.config.env.action_mask:
        values.append(mask := np.broadcast_to(np.arange(5) % 2 == 1, (*(action_space.shape or ()), 5)))
    expected = [np.ravel(pick(policy(obs, mask), path)) for _, path, _ in ports(action_space, "action")]

    signature = next(line for line in output.splitlines() if "policy_act(" in line)
    types = [each.rpartition(" ")[0] for each in signature[signature.index("(") + 1 :].split(", ")]
    numbers = [", ".join(map(str, (1 * value).ravel().tolist())) for value in values]
    arguments = [
        n if kind == "int" else f"({kind}[]){{{n}}}" for kind, n in zip(types, numbers, strict=False)
    ]
    if signature.startswith("int"):
        main = f'printf("%d", policy_act({", ".join(arguments)}));'
    else:
        main = "".join(f"{kind} a{i}[64];" for i, kind in enumerate(types[len(values) :]))
        main += f"policy_act({', '.join(arguments + [f'a{i}' for i in range(len(expected))])});"
        for i, part in enumerate(expected):
            main += "".join(f'printf("%.9g ", (double)a{i}[{j}]);' for j in range(part.size))
    np.testing.assert_allclose(run_program(main), np.concatenate(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("agent", "signature"),
    [
        ("sac", "void policy_act(const float *obs, float *action);"),
        ("dqn", "int policy_act(const float *obs);"),
    ],
)
def test_the_signature(agent, signature, command):
    assert command("export", STORED / f"format-1-{agent}", "--output", "policy.c")[0] == 0
    assert f"\n{signature}\n" in Path("policy.c").read_text()


def test_a_users_names_cannot_break_the_file(command):
    space = Dict({"a b": Discrete(2), "a-b": Box(0, 1, dtype=np.float64), "*/ é??/": Box(0, 1)})
    run = toy_run(space, Discrete(3), "agent=ppo ++env.name='*/??/'")
    assert command("export", run, "--output", "policy.c")[0] == 0
    assert "(const float *obs_, int obs_a_b, const float *obs_a_b_2);" in Path("policy.c").read_text("ascii")
    assert run_program("return 0;") == []


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.memory, self.head = kind(3, 5), nn.Linear(5, 2)

    def forward(self, obs, state):
        state = self.memory(obs, state)
        state = state[1] if isinstance(state, tuple) else state
        return self.head(state).tanh(), state


@pytest.mark.parametrize("kind", [nn.GRUCell, nn.GRU])
def test_a_recurrent_state_can_be_updated_in_place(kind, workdir):
    torch.manual_seed(0)
    module, state, expected = Recurrent(kind), torch.zeros(1, 5), torch.zeros(1, 5)
    function, action = function_of(module, torch.zeros(1, 3), torch.zeros(1, 5), outputs=2), torch.zeros(1, 2)
    for obs in torch.randn(20, 1, 3):
        function(obs, state, action, state)
        wanted, expected = module(obs, expected)
        torch.testing.assert_close((action, state), (wanted, expected))


class Unusual(nn.Module):
    """What no shipped network has."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(2, 4, 3, stride=2, padding=2, dilation=2, groups=2)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.embedding = nn.Embedding(3, 4)
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x):
        tokens = self.norm(self.convolution(x.view(1, 2, 6))).transpose(1, 2)
        tokens = tokens + self.embedding(x[:, :3].argmax(1))
        mixed = self.attention(tokens).flatten(1)
        image = functional.group_norm(x.view(1, 2, 2, 3), 2)
        whole = (3 * x).round().long()
        parts = [
            *(functional.max_pool2d(image, 2, 1, 1).flatten(1), functional.avg_pool2d(image, 2).flatten(1)),
            *(functional.gelu(mixed), functional.mish(x), x.softmax(1), x.flip(1), x.cumsum(1)),
            *(
                x.topk(3).values,
                torch.maximum(x, x.sin() * 2),
                x.abs() ** 1.5,
                x % 0.3,
                whole % 3,
                whole // 2,
            ),
            *((x > 0) ^ (x < 1), ~(x > 0) | x.isnan(), whole & 3, functional.one_hot(x.argmin(1), 12)),
        ]
        return (torch.cat([part.float() for part in parts], 1),)


def test_a_network_that_no_agent_ships(workdir):
    torch.manual_seed(0)
    module = Unusual().eval()
    function = function_of(module, torch.randn(1, 12))
    for x in torch.randn(10, 1, 12):
        (expected,) = module(x)
        function(x, result := torch.zeros_like(expected))
        torch.testing.assert_close(result, expected)


class Own(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.last = function, torch.zeros(1, 4)

    def forward(self, x):
        return (self.function(self, x),)


def remembers(module, x):
    module.last = module.last + x
    return module.last


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, x: x if x.sum() > 0 else -x, r"test_c.py:\d+ branches on a tensor's values"),
        (lambda _, x: x.digamma(), r"test_c.py:\d+ uses aten.digamma"),
        (lambda _, x: x + torch.randn_like(x), "uses aten.randn_like"),
        (lambda _, x: torch.tensor(x.numpy() * 2), "copies a tensor's values to Python or NumPy"),
        (remembers, "changes its own state"),
    ],
)
def test_what_a_trace_would_freeze_is_refused(function, message, workdir):
    with pytest.raises(rltrain.ConfigError, match=message):
        function_of(Own(function), torch.ones(1, 4))


def test_a_file_that_acts_otherwise_is_not_written_and_one_that_cannot_be_checked_says_so(
    command, monkeypatch
):
    run, act = STORED / "format-1-ddpg", Policy.act
    monkeypatch.setattr(Policy, "act", lambda *arguments: act(*arguments) + 0.01)
    code, _, error = command("export", run, "--output", "policy.c")
    assert code == 1 and "does not act like the policy" in error and not Path("policy.c").exists()
    monkeypatch.setattr(c, "COMPILERS", ("no-such-compiler", "false"))
    code, output, _ = command("export", run, "--output", "policy.c")
    assert code == 0 and "Not checked" in output and Path("policy.c").exists()
