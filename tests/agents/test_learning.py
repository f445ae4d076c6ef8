"""Every learning agent masters a toy whose reward comes a step late, so that it has to bootstrap."""

import gymnasium as gym
import numpy as np
import pytest

from tests.support import learned


class Echo(gym.Env):
    """Shows one of three cues, then whether the answer fitted it, and only then pays: 1 at best.

    A policy that ignores the cue stays well under 0.8.
    """

    def __init__(self, discrete=False, image=False):
        self.discrete, self.image = discrete, image
        self.action_space = gym.spaces.Discrete(8) if discrete else gym.spaces.Box(0, 10, (1,))
        self.observation_space = (
            gym.spaces.Box(0, 255, (1, 4, 4), np.uint8) if image else gym.spaces.Box(0, 1, (4,))
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.fit = self.np_random.integers(3), None
        return self.show(self.cue, 1), {}

    def step(self, action):
        if self.fit is not None:
            return self.show(3, 0), self.fit, True, False, {}
        answer = (7, 2, 5)[self.cue]
        miss = action != answer if self.discrete else abs(action[0] - answer) / 2.5
        self.fit = 1 - float(miss)
        return self.show(3, (self.fit + 3) / 4), 0.0, False, False, {}

    def show(self, place, brightness):
        row = brightness * np.eye(4, dtype=np.float32)[place]
        return np.tile(255 * row, (1, 4, 1)).astype(np.uint8) if self.image else row


SMALL = "preset=none device=cpu agent.hidden=[32,32] agent.n_step=1 agent.gamma=0.9 agent.batch_size=32"
REPLAY = "train.rollout_steps=50 train.train_steps=50 train.warmup_steps=100"
DISCRETE, IMAGE = "+env.kwargs.discrete=true", "+env.kwargs.discrete=true +env.kwargs.image=true"
CACLA = f"agent=cacla {REPLAY} agent.lr_decay_steps=3000"
ROLLOUT = "agent=ppo train.rollout_steps=128 train.train_steps=16"
AUTO = f"agent=auto {REPLAY} noise.epsilon_steps=500"
# test_values.py has auto on every kind of action.
CASES = {
    "auto images": (f"{AUTO} {IMAGE}", 800),
    "ddpg": (f"agent=ddpg {REPLAY} train.overlap=true", 2200),
    "td3": (f"agent=td3 {REPLAY} noise=pink", 2400),
    "sac": (f"agent=sac {REPLAY}", 2000),
    "cacla": (f"{CACLA} agent.mode=cacla", 1800),
    "cacla td": (f"{CACLA} agent.mode=td", 2000),
    "cacla ptd": (f"{CACLA} agent.mode=ptd agent.critics=2 agent.target_every=20", 1600),
    "dqn parameter noise": (
        f"agent=dqn {REPLAY} {DISCRETE} agent.target_every=20 noise=parameter noise.perturb=episode "
        "train.random_steps=0",
        600,
    ),
    "dqn images": (f"agent=dqn {REPLAY} {IMAGE} agent.target_every=20 env.frame_stack=2", 400),
    "ppo continuous": (ROLLOUT, 5000),
    "ppo images": (f"{ROLLOUT} {IMAGE}", 512),
}


@pytest.mark.parametrize("case", CASES)
def test_it_learns(case):
    overrides, steps = CASES[case]
    before, after = learned(SMALL, overrides, env=Echo, steps=steps)
    assert before < 0.8 < after
