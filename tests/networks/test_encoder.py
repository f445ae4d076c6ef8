"""auto's one CNN for all networks."""

import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box
from torch import nn

from rltrain.base.spec import ItemSet, Progress, Spec
from rltrain.networks.cnn import CNN, shifted
from rltrain.networks.sets import SetEncoder
from tests.engine.test_programs import compiled
from tests.rigs import agent_of, buffer_of, defaults, random_steps
from tests.support import train
from tests.toys import with_spaces


def camera(side):
    return Spec((1, side, side), 2, False, image_shape=(1, side, side))


def test_each_image_is_shifted_by_its_own_pixels():
    images, shifts = torch.arange(1.0, 10).view(3, 3).repeat(2, 1, 1, 1), torch.tensor([[1, 0], [-1, 1]])
    expected = [[[[4, 5, 6], [7, 8, 9], [0, 0, 0]]], [[[0, 0, 0], [2, 3, 0], [5, 6, 0]]]]
    assert shifted(images, shifts, 1).tolist() == expected
    assert compiled(lambda: ({}, shifted(images, shifts, 1)), wholly=True)[0].tolist() == expected


@pytest.mark.parametrize(("side", "reach"), [(7, 0), (35, 0), (64, 3), (84, 4)])
def test_shifts_grow_with_the_image_and_spare_a_grid(side, reach):
    shifts = agent_of("auto", camera(side)).draw_noise(3)[..., -2:]
    assert set(shifts.ravel()) == set(range(-reach, reach + 1))


@pytest.mark.parametrize(
    ("side", "steps", "reach"), [(84, 20_000, 4), (84, 40_000, 2), (84, 10**6, 1), (7, 10**6, 0)]
)
def test_shifts_shrink_to_a_pixel_as_steps_add_up(side, steps, reach):
    agent = agent_of("auto", camera(side))
    agent.on_cycle(buffer_of(camera(side)), Progress(env_steps=steps))
    assert set(agent.draw_noise(3)[..., -2:].ravel()) == set(range(-reach, reach + 1))


def test_the_critics_train_the_cnn_and_the_policy_sees_it():
    agent = agent_of("auto", camera(8))
    policy, weights = agent.policy(), list(agent.encoder.parameters())
    behind = [*agent.actor.modules(), *agent.critics.modules(), *agent.tail.modules()]
    assert not any(isinstance(module, nn.Conv2d) for module in behind)
    assert set(weights) <= set(agent.critic_optimizer.params) - set(agent.actor_optimizer.params)
    agent.critic_optimizer.flat.fill_(7)
    assert (policy.tensors[0] == 7).sum() == sum(weight.numel() for weight in weights)


def test_an_update_trains_the_cnn_on_both_images_shifted():
    buffer = buffer_of(camera(40), capacity=200)
    buffer.add(random_steps(camera(40), 8, np.random.default_rng(0)))
    batch, errors = buffer.sample(4), []
    for moved in (None, 0, 1):
        torch.manual_seed(0)
        agent = agent_of("auto", camera(40), batch_size=4)
        agent.critic_optimizer.flat.normal_(0, 0.1)  # values begin the same for all images
        agent.target_critics.load_state_dict(agent.critics.state_dict())
        noise = np.zeros((2, 4, 4), np.float32)
        if moved is not None:
            noise[moved, :, -2:] = 2
        errors.append(agent.update(agent.tensors(batch._replace(noise=noise)))[1].tolist())
    assert errors[0] != errors[1] != errors[2] != errors[0]
    state, _ = agent.situations(agent.tensors(batch._replace(noise=noise)))
    assert all(grad.any() for grad in torch.autograd.grad(state.obs[0, 0], list(agent.encoder.parameters())))


@pytest.mark.parametrize("kind", ["small", "nature"])
def test_the_cnn_sees_every_pixel_of_any_size(kind):
    config = defaults("agent=dqn", f"agent.cnn={kind}").agent
    for side in range(33, 46):
        shape = (1, side, side + 3)
        cnn = CNN(Spec(shape, 2, False, image_shape=shape), config).requires_grad_(False)
        for weight in cnn.parameters():
            weight.fill_(1)
        image = torch.ones(1, *shape, requires_grad=True)
        assert torch.autograd.grad(cnn(image).sum(), image)[0].all()


def test_a_run_that_starts_from_an_unpadded_cnn_keeps_it(workdir):
    env, keys = with_spaces(Box(0, 255, (40, 40), np.uint8)), "agent=td3 device.engine=torch"
    first = train(keys, "agent.pad_images=false hydra.run.dir=first", env=env)
    second = train(keys, f"init_from={first} hydra.run.dir=second", env=env)
    assert yaml.safe_load((second / "config.yaml").read_text())["agent"]["pad_images"] is False


def test_a_hot_pixel_does_not_shrink_what_is_being_learned_from():
    agent, codes = agent_of("auto", camera(7), memory="gru"), np.full((9, 1, 7, 7), 5, np.uint8)
    agent.observe(codes, warmup_over=True)
    agent.updates, codes[0, 0, 0, 0] = 1, 255
    agent.on_cycle(buffer_of(camera(7)), Progress())
    agent.observe(codes, warmup_over=True)
    assert (agent.normalizer.scale == 51 / 64).all()


def test_a_list_beside_an_image_keeps_the_networks_for_lists():
    spec = Spec((64 + 8,), 2, False, image_shape=(1, 8, 8), sets=(ItemSet(start=64, most=2, width=3),))
    assert any(isinstance(module, SetEncoder) for module in agent_of("auto", spec).actor.modules())


def test_a_grid_of_small_codes_looks_like_a_bright_one():
    codes = np.random.default_rng(0).integers(6, size=(50, 1, 7, 7), dtype=np.uint8)
    seen = []
    for images in (codes, 51 * codes):
        agent = agent_of("auto", camera(7))
        agent.observe(images, warmup_over=False)
        seen.append(agent.normalizer(torch.from_numpy(images)))
    torch.testing.assert_close(*seen)
    assert seen[0].std() == pytest.approx(51 * codes.std() / 64, rel=0.05)
