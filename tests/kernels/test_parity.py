"""The fused engine against the PyTorch definition, from the same state, indices and noise."""

import copy

import numpy as np
import pytest
import torch

from rltrain.networks.adam import Adam
from rltrain.spec import Progress
from tests.support import assert_same, parts_of

PENDULUM, CARTPOLE, TAXI = "env=pendulum", "env=cartpole", "env=taxi env.action_mask=true"
WALKER = "env=walker env.max_episode_steps=20"
CASES = [
    f"agent=ddpg {WALKER} agent.actor_every=1",
    f"agent=ddpg {WALKER} agent.actor_every=1 agent.critic_input=split agent.layer_norm=true agent.action_penalty=0.3",
    f"agent=ddpg {PENDULUM} buffer=uniform agent.activation=tanh agent.hidden=[17,5,9] agent.batch_size=37",
    f"agent=ddpg {PENDULUM} agent.hidden=[] agent.max_grad_norm=0.01 agent.normalize=none agent.n_step=1",
    f"agent=td3 {WALKER} buffer=prioritized agent.target_noise=0.6 agent.batch_size=70",
    f"agent=sac {WALKER}",
    f"agent=sac {PENDULUM} buffer=prioritized agent.layer_norm=true agent.critic_input=split agent.actor_every=2",
    f"agent=sac {WALKER} agent.critics=1 agent.activation=tanh agent.max_grad_norm=0.1 agent.batch_size=5",
    f"agent=dqn {CARTPOLE} buffer=prioritized agent.target_every=2",
    f"agent=dqn {CARTPOLE} agent.dueling=false agent.double=false agent.loss=huber agent.target_every=1 agent.tau=0.1",
    f"agent=dqn {CARTPOLE} agent.target_network=false agent.layer_norm=true agent.max_grad_norm=0.1",
    f"agent=dqn {TAXI} agent.loss=huber buffer=prioritized agent.batch_size=33",
    f"agent=cacla {WALKER} agent.batch_size=16",
    f"agent=cacla {WALKER} agent.batch_size=16 agent.mode=td agent.td_scale=3 buffer=prioritized noise.epsilon_start=0.5",
    f"agent=cacla {WALKER} agent.batch_size=4 agent.mode=ptd agent.critic_lr=0.01 agent.critics=2 agent.target_every=2 "
    "agent.standardize_td=false agent.scale_rewards=false",
    f"agent=ppo {CARTPOLE} agent.entropy_weight=0.1 agent.batch_size=50 agent.clip=0.01",
    f"agent=ppo {TAXI} agent.entropy_weight=0.1 agent.activation=relu agent.layer_norm=true",
    f"agent=ppo {WALKER} agent.entropy_weight=0.1 agent.clip=0.01 agent.max_grad_norm=null agent.scale_rewards=false",
]


def twins(case):
    """A torch and a fused run in one state, with networks and priorities far from their tidy beginnings."""
    common = f"preset=none {case} train.rollout_steps=200 train.random_steps=0"
    pair = [parts_of(common, f"device.engine={engine}") for engine in ("torch", "fused")]
    pair[0].noise.on_cycle(pair[0].policy, pair[0].buffer, Progress())
    step = pair[0].collector.collect(pair[0].policy, Progress())
    for parts in pair:
        parts.buffer.add(step)
        parts.agent.observe(step.obs, warmup_over=False)
        rng = np.random.default_rng(0)
        parts.buffer.update_priorities(np.arange(100), rng.random(100, np.float32))
        for module in vars(parts.agent).values():
            for param in module.parameters() if isinstance(module, torch.nn.Module) else ():
                param.data += torch.from_numpy(0.1 * rng.standard_normal(param.shape, np.float32))
    return pair


def assert_close(actual, expected, name):
    scale = float(np.abs(np.asarray(expected)).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * scale + 1e-7, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_each_update_gives_the_same_losses_gradients_and_priorities(case):
    plain, fused = twins(case)
    assert (plain.engine, fused.engine) == ("torch", "fused")
    seen = set()
    for _ in range(12):
        expected, actual = (parts.learner.learn(parts.buffer, 1) for parts in (plain, fused))
        assert actual.keys() == expected.keys()
        seen |= actual.keys()
        for name in expected:
            assert actual[name] == pytest.approx(expected[name], rel=1e-4, abs=2e-6), name
        for name, part in vars(plain.agent).items():
            if isinstance(part, Adam):
                assert_close(getattr(fused.agent, name).grad, part.grad, f"{name}'s gradient")
            elif isinstance(part, torch.nn.Module) and name != "normalizer":
                weights = [
                    torch.nn.utils.parameters_to_vector(m.parameters())
                    for m in (getattr(fused.agent, name), part)
                ]
                # Adam's first steps magnify the rounding of a gradient near zero, so a few may differ.
                assert ((weights[0] - weights[1]).abs() > 2e-6).float().mean() < 0.01, name
        if hasattr(plain.buffer, "priorities"):
            assert_close(fused.buffer.priorities**2, plain.buffer.priorities**2, "priorities")
            fused.buffer.tree[:] = plain.buffer.tree
        fused.agent.load_state_dict(copy.deepcopy(plain.agent.state_dict()))
    assert {"loss/critic"} <= seen and ("loss/actor" in seen or "dqn" in case)


@pytest.mark.parametrize("case", [CASES[4], CASES[6], CASES[8], CASES[14]])
def test_a_cycle_in_one_call_is_its_updates_one_by_one(case):
    whole, stepwise = twins(case)[1], twins(case)[1]
    whole.learner.learn(whole.buffer, 6)
    for _ in range(6):
        stepwise.learner.learn(stepwise.buffer, 1)
    assert_same(whole.agent.state_dict(), stepwise.agent.state_dict())


@pytest.mark.parametrize("case", [CASES[1], CASES[2], CASES[16]])
@pytest.mark.parametrize("rows", [1, 3, 150])
def test_acting_gives_torchs_outputs(case, rows):
    plain, fused = twins(case)
    obs = 3 * np.random.default_rng(0).standard_normal((rows, *plain.spec.obs_shape), np.float32)
    assert_close(fused.policy.outputs(obs), plain.policy.outputs(obs), "outputs")
