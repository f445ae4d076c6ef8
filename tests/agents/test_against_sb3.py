"""An update of TD3, SAC and PPO equals Stable-Baselines3's, from the same weights, batch and noise."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from rltrain.base.spec import Spec
from tests.rigs import agent_of, buffer_of, random_steps

sb3 = pytest.importorskip("stable_baselines3")

BOX, CHOICE, ROWS, HIDDEN = Spec((5,), 2, False), Spec((5,), 3, True), 32, [16, 8]
OURS = {"hidden": HIDDEN, "batch_size": ROWS, "gamma": 0.9, "layer_norm": False}
OFF_POLICY = {"activation": "relu", "actor_lr": 0.01, "critic_lr": 0.01, "tau": 0.1, "critics": 2}


def peer(algorithm, spec, **keys):
    env = gym.Env()
    env.observation_space = gym.spaces.Box(-9, 9, spec.obs_shape)
    size = spec.action_size
    env.action_space = gym.spaces.Discrete(size) if spec.discrete else gym.spaces.Box(-1, 1, (size,))
    policy = {"net_arch": HIDDEN, "optimizer_kwargs": {"eps": 1e-8}}
    keys |= {"learning_rate": 0.01, "gamma": 0.9, "batch_size": ROWS, "seed": 0, "device": "cpu"}
    model = algorithm("MlpPolicy", env, policy_kwargs=policy, **keys)
    model.set_logger(sb3.common.logger.Logger(None, []))
    return model


def flat(*parts):
    """Modules and single parameters, as one vector."""
    params = [p for part in parts for p in ([part] if torch.is_tensor(part) else part.parameters())]
    return torch.cat([param.detach().ravel() for param in params])


class Pairs:
    """Our modules, each with the parts of theirs that hold the same weights in the same order."""

    def __init__(self, *pairs):
        self.pairs = pairs
        for ours, *theirs in pairs:
            pieces = flat(*theirs).split([param.numel() for param in ours.parameters()])
            for param, piece in zip(ours.parameters(), pieces, strict=True):
                param.data.copy_(piece.view_as(param))
        self.before = [flat(ours) for ours, *_ in pairs]

    def assert_moved_alike(self):
        for before, (ours, *theirs) in zip(self.before, self.pairs, strict=True):
            expected = flat(*theirs) - before
            assert expected.abs().max() > 1e-4
            torch.testing.assert_close(flat(ours) - before, expected, rtol=1e-3, atol=2e-6)


def with_history(agent, *optimizers):
    """Adam's first step shows only a gradient's sign, so both sides get a past, at their loss's scale."""
    for name, optimizer, scale in optimizers:
        getattr(agent, name).steps += 5000
        getattr(agent, name).square += 0.01
        for param in optimizer.param_groups[0]["params"]:
            moments = {
                "exp_avg": torch.zeros_like(param),
                "exp_avg_sq": torch.full_like(param, 0.01 * scale**2),
            }
            optimizer.state[param] = {"step": torch.tensor(5000.0)} | moments


def update_both(agent, model, draws, order):
    step = random_steps(BOX, ROWS, np.random.default_rng(0))
    buffer = buffer_of(BOX, gamma=0.9, capacity=ROWS)
    buffer.add(step)
    for row in range(ROWS):
        done, info = (
            step.terminated[row] | step.truncated[row],
            {"TimeLimit.truncated": not step.terminated[row]},
        )
        model.replay_buffer.add(
            step.obs[row], step.next_obs[row], step.action[row], step.reward[row], done, [info]
        )
    samples = model.replay_buffer._get_samples(np.arange(ROWS))
    model.replay_buffer.sample = lambda *_, **__: samples
    torch.manual_seed(1)
    model.train(1, ROWS)

    torch.manual_seed(1)
    noise = torch.stack([torch.randn(ROWS, 2) for _ in range(draws)])[order]
    batch = agent.tensors(buffer.batch(np.arange(ROWS), np.ones(ROWS, np.float32)))
    agent.updates += 1
    return agent.update(batch._replace(noise=noise))[0], model.logger.name_to_value


def test_td3():
    agent = agent_of("td3", BOX, **OURS, **OFF_POLICY, actor_every=1, target_noise=0.4, action_penalty=0)
    model = peer(sb3.TD3, BOX, buffer_size=99, tau=0.1, policy_delay=1, target_policy_noise=0.4)
    for param in [*model.actor_target.parameters(), *model.critic_target.parameters()]:
        param.data += 0.1 * torch.randn_like(param)
    pairs = Pairs(
        (agent.actor, model.actor),
        (agent.critics, model.critic),
        (agent.target_actor, model.actor_target),
        (agent.target_critics, model.critic_target),
    )
    with_history(
        agent, ("actor_optimizer", model.actor.optimizer, 1), ("critic_optimizer", model.critic.optimizer, 1)
    )
    ours, theirs = update_both(agent, model, 1, 0)
    assert ours["loss/critic"] == pytest.approx(theirs["train/critic_loss"], rel=1e-4)
    assert ours["loss/actor"] == pytest.approx(theirs["train/actor_loss"], rel=1e-4)
    pairs.assert_moved_alike()


def test_sac():
    keys = {"actor_every": 1, "temperature_lr": 0.01, "target_entropy": -1}
    agent = agent_of("sac", BOX, **OURS, **OFF_POLICY, **keys)
    model = peer(sb3.SAC, BOX, buffer_size=99, tau=0.1, ent_coef="auto_0.3")
    for param in model.critic_target.parameters():
        param.data += 0.1 * torch.randn_like(param)
    actor = model.actor
    pairs = Pairs(
        (
            agent.actor,
            actor.latent_pi,
            actor.mu.weight,
            actor.log_std.weight,
            actor.mu.bias,
            actor.log_std.bias,
        ),
        (agent.critics, model.critic),
        (agent.target_critics, model.critic_target),
        (agent.log_temperature, model.log_ent_coef),
    )
    with_history(
        agent,
        ("actor_optimizer", actor.optimizer, 1),
        ("critic_optimizer", model.critic.optimizer, 0.5),  # they halve this loss
        ("temperature_optimizer", model.ent_coef_optimizer, 1),
    )
    ours, theirs = update_both(agent, model, 2, [1, 0])  # they draw for the current observations first
    assert ours["loss/critic"] == pytest.approx(2 * theirs["train/critic_loss"], rel=1e-4)
    assert ours["loss/actor"] == pytest.approx(theirs["train/actor_loss"], rel=1e-4)
    pairs.assert_moved_alike()


@pytest.mark.parametrize("spec", [BOX, CHOICE], ids=["continuous", "discrete"])
def test_ppo(spec):
    """Four passes, so that the clip comes into play."""
    keys = {"gae_lambda": 0.8, "max_grad_norm": 0.5}
    ours = {"activation": "tanh", "lr": 0.01, "clip": 0.001, "value_weight": 0.4, "entropy_weight": 0.05}
    agent = agent_of("ppo", spec, **OURS, **keys, **ours, scale_rewards=False)
    model = peer(
        sb3.PPO, spec, **keys, n_steps=ROWS, n_epochs=4, clip_range=0.001, vf_coef=0.4, ent_coef=0.05
    )
    policy, bodies = model.policy, model.policy.mlp_extractor
    log_std = [] if spec.discrete else [policy.log_std]
    pairs = Pairs(
        (agent.actor, *log_std, bodies.policy_net, policy.action_net),
        (agent.critic, bodies.value_net, policy.value_net),
    )
    with_history(agent, ("optimizer", policy.optimizer, 1))

    step = random_steps(spec, ROWS, np.random.default_rng(0))
    done = step.terminated | step.truncated
    step.next_obs[:-1][~done[:-1]] = step.obs[1:][~done[:-1]]
    with torch.no_grad():
        value, log_prob, _ = policy.evaluate_actions(torch.tensor(step.obs), torch.tensor(step.action))
        next_value = policy.predict_values(torch.tensor(step.next_obs))
    # Their collector adds the bootstrap of a truncated step to its reward.
    reward = step.reward + 0.9 * next_value.numpy()[:, 0] * (done & ~step.terminated)
    for row in range(ROWS):
        began = row == 0 or done[row - 1]
        model.rollout_buffer.add(
            step.obs[row], step.action[row], reward[row], began, value[row], log_prob[row]
        )
    model.rollout_buffer.compute_returns_and_advantage(next_value[-1], done[-1:])
    model.train()

    rollout = buffer_of(spec, "rollout")
    rollout.add(step)
    metrics, theirs = agent.learn(rollout, 4), model.logger.name_to_value
    assert theirs["train/clip_fraction"] > 0.1
    assert metrics["loss/critic"] == pytest.approx(theirs["train/value_loss"], rel=1e-4)
    assert metrics["loss/actor"] == pytest.approx(theirs["train/policy_gradient_loss"], rel=1e-4, abs=1e-6)
    assert metrics["train/entropy"] == pytest.approx(-theirs["train/entropy_loss"], rel=1e-4)
    pairs.assert_moved_alike()
