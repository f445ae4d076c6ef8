"""The fused engine against the PyTorch definition, from the same state, indices and noise."""

import copy

import numpy as np
import pytest
import torch

from rltrain.base.spec import ItemSet, Progress, Spec
from rltrain.engine.acting import TracedOutputs
from rltrain.networks.adam import Adam
from rltrain.networks.flat import flatten
from tests.rigs import Rig, agent_of, buffer_of, learner_of, random_steps
from tests.support import assert_same, rows_of, train

BOX, LINE = Spec((7,), 3, False, num_envs=2), Spec((1,), 1, False)
CHOICE, MASKED = Spec((4,), 2, True, num_envs=2), Spec((9,), 5, True, masked=True)
IMAGE = Spec((2, 7, 9), 3, True, image_shape=(1, 7, 9), frame_stack=2)
LISTS = (ItemSet(1, 4, 2), ItemSet(13, 3, 1))
BESIDE_LISTS, PICK = Spec((19,), 2, False, sets=LISTS), Spec((19,), 5, True, masked=True, sets=LISTS, picks=0)

# Each agent runs once with the first value of every key, and once with the second.
NETWORKS = {
    "hidden": ([32, 32], [17, 5, 9]),
    "item_hidden": ([8], [6, 5]),
    "critic_hidden": (None, [11, 6]),
    "scale_rewards": (False, True),
    "activation": ("relu", "tanh"),
    "layer_norm": (False, True),
    "normalize": ("running", "none"),
    "obs_clip": (None, 3),
    "batch_size": (64, 37),
    "gamma": (0.99, 0.7),
    "max_grad_norm": (None, 0.05),
    "lr_decay_steps": (None, 100),
    "lr_end_factor": (1, 0.3),
}
REPLAY = NETWORKS | {"n_step": (1, 3)}
TWO_RATES = REPLAY | {"actor_lr": (1e-3, 3e-3), "critic_lr": (2e-3, 5e-4), "critics": (1, 2)}
Q_CRITICS = TWO_RATES | {"tau": (0.01, 0.3), "actor_every": (1, 2), "critic_input": ("joined", "split")}
Q_CRITICS |= {"weight_decay": (0, 0.5)}
OPTIONS = {
    "ddpg": Q_CRITICS | {"target_noise": (0, 0.6), "target_noise_clip": (0, 0.4), "action_penalty": (0, 0.3)},
    "sac": Q_CRITICS | {"temperature": (0.1, 1), "temperature_lr": (0, 0.01), "target_entropy": (-1, 0.9)},
    "dqn": REPLAY
    | {"lr": (1e-3, 3e-3), "loss": ("squared", "huber"), "double": (True, False), "dueling": (False, True)}
    | {
        "critic_hidden": (None, None),
        "target_network": (True, True),
        "target_every": (2, 1),
        "tau": (1, 0.1),
    },
    "cacla": TWO_RATES
    | {"mode": ("cacla", "td"), "target_every": (0, 2), "scale_rewards": (True, False), "td_scale": (1, 3)}
    | {"standardize_td": (False, True), "scale_by": ("horizon", "returns")},
    "ppo": NETWORKS
    | {"lr": (1e-3, 0.03), "gae_lambda": (0.95, 0.5), "clip": (0.01, 0.03), "value_weight": (0.5, 2)}
    | {"entropy_weight": (0, 0.1), "log_std": (-0.5, 0.3), "scale_rewards": (True, False)}
    | {"reward_clip": (10, None), "kl_weight": (0, 2)},
}


def case(name, column, spec, buffer, **keys):
    label = "-".join([name, buffer, str(column), *(f"{key}={value}" for key, value in keys.items())])
    keys = {key: values[column] for key, values in OPTIONS[name].items()} | keys
    return pytest.param((name, spec, buffer, keys), id=label)


CASES = [
    case("ddpg", 0, LINE, "uniform", hidden=[], batch_size=1),
    case("ddpg", 1, BOX, "prioritized", batch_size=130),
    case("ppo", 1, PICK, "rollout"),
    case("ppo", 0, CHOICE, "rollout", batch_size=500),
    case("ppo", 1, BOX, "rollout"),
    case("ddpg", 0, BESIDE_LISTS, "uniform"),
    case("sac", 0, LINE, "uniform", batch_size=5),
    case("sac", 1, BOX, "prioritized"),
    case("dqn", 0, MASKED, "uniform", dueling=True, layer_norm=True),
    case("dqn", 1, PICK, "prioritized", layer_norm=False),
    case("dqn", 0, IMAGE, "prioritized", batch_size=8, target_network=False),
    case("cacla", 0, BOX, "uniform", batch_size=16),
    case("cacla", 1, BOX, "prioritized"),
    case("cacla", 0, LINE, "uniform", mode="ptd", batch_size=4),
]


def rig_of(case, engine):
    """In mid-run: the ring has wrapped, and weights, moments and priorities are untidy."""
    name, spec, kind, keys = case
    agent, rng = agent_of(name, spec, **keys), np.random.default_rng(0)
    capacity = None if kind == "rollout" else 150
    buffer = buffer_of(spec, kind, agent.config.n_step, agent.config.gamma, capacity=capacity)
    step = random_steps(spec, 200, rng)
    step.extras["exploratory"] = rng.random(200) < 0.7
    buffer.add(step)
    agent.observe_rewards(step)
    buffer.update_priorities(np.arange(100), rng.random(100, np.float32))
    agent.observe(0.4 * step.obs + 0.5, warmup_over=False)
    agent.on_cycle(buffer, Progress(env_steps=50))
    for part in vars(agent).values():
        for param in part.parameters() if isinstance(part, torch.nn.Module) else ():
            param.data += torch.from_numpy(0.1 * rng.standard_normal(param.shape, np.float32))
        if isinstance(part, Adam):
            part.steps += 1000
            part.square += 1e-5
    return Rig(agent, buffer, learner_of(agent, buffer, engine))


def assert_close(actual, expected, name):
    """An element that is a small difference of large terms keeps their rounding."""
    scale = float(np.abs(np.asarray(expected)).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * scale + 1e-7, err_msg=name)


@pytest.mark.parametrize("name", OPTIONS)
def test_the_cases_vary_every_key(name):
    cases = [param.values[0] for param in CASES]
    configs = [agent_of(name, spec, **keys).config for agent, spec, _, keys in cases if agent == name]
    constant = {key for key, value in configs[0] if all(getattr(other, key) == value for other in configs)}
    memory = {"memory", "memory_size", "memory_steps"}  # they need real episodes: see below
    fixed = {"ppo": {"n_step", *memory}, "dqn": {"critic_hidden"}}.get(name, set())
    assert constant == {"name", "target", "cnn", "pad_images", "network"} | fixed


@pytest.mark.parametrize("case", CASES)
def test_updates_give_the_same_losses_gradients_weights_and_priorities(case):
    plain, fused = rig_of(case, "torch"), rig_of(case, "fused")
    assert plain.learner.fallback.is_eager and not fused.learner.fallback.is_eager
    updates = 3 if case[0] == "ppo" else 1  # a rollout's first minibatch is never clipped
    seen = set()
    for _ in range(8):
        expected, actual = plain.learn(updates), fused.learn(updates)
        assert actual == pytest.approx(expected, rel=1e-4, abs=2e-6)
        seen |= actual.keys()
        for name, part in vars(plain.agent).items():
            twin = getattr(fused.agent, name)
            if isinstance(part, Adam):
                assert_close(twin.grad, part.grad, f"{name}'s gradient")
            elif isinstance(part, torch.nn.Module) and any(True for _ in part.parameters()):
                assert_close(flatten(twin), flatten(part), name)
        if case[2] == "prioritized":
            assert_close(fused.buffer.priorities, plain.buffer.priorities, "priorities")
            fused.buffer.tree[:] = plain.buffer.tree
        fused.agent.load_state_dict(copy.deepcopy(plain.agent.state_dict()))
    assert "loss/critic" in seen and ("loss/actor" in seen or case[0] == "dqn")
    if case[0] != "ppo":
        assert_a_cycle_in_one_call_is_its_updates_one_by_one(fused)


def assert_a_cycle_in_one_call_is_its_updates_one_by_one(rig):
    start = copy.deepcopy((rig.agent.state_dict(), rig.buffer.state_dict()))
    metrics, whole = rig.learn(6), copy.deepcopy(rig.agent.state_dict())
    rig.agent.load_state_dict(start[0])
    rig.buffer.load_state_dict(start[1])
    history = [rig.learn() for _ in range(6)]
    assert_same(whole, rig.agent.state_dict())
    for name, mean in metrics.items():
        assert mean == pytest.approx(np.mean([each[name] for each in history if name in each]))


@pytest.mark.parametrize("case", CASES[:3])
def test_acting_gives_torchs_outputs(case):
    agent = rig_of(case, "torch").agent
    plain, fused = agent.policy().clone(), agent.policy().clone()
    fused.accelerator = TracedOutputs
    for rows in (1, 3, 17, 150):
        obs = 3 * np.random.default_rng(0).standard_normal((rows, *agent.spec.obs_shape), np.float32)
        assert_close(fused.outputs(obs), plain.outputs(obs), f"{rows} rows")


@pytest.mark.parametrize("agent", ["ppo", "auto"])
def test_a_run_with_memory_has_the_same_losses(workdir, agent):
    settings = f"agent={agent} env=pendulum agent.memory=gru agent.memory_size=4 agent.memory_steps=4"
    short = "train.epochs=1 eval.episodes=0 eval.test_episodes=0"
    (plain,), (fused,) = (
        rows_of(train(settings, short, f"device.engine={each}")) for each in ("torch", "fused")
    )
    for name in ("loss/critic", "loss/actor"):
        assert fused[name] == pytest.approx(plain[name], rel=1e-3, abs=1e-5)
