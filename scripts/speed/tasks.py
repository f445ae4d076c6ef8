"""What memory and hindsight cost, in CPU time on one thread.

python scripts/speed/tasks.py memory   # recurrent PPO's steps a second, against sb3-contrib's
python scripts/speed/tasks.py goals    # updates a second, without and with relabelling
"""

import sys
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from spaces import Turn, compare, loop_of, ours

ENVS, STEPS, BATCH, PASSES = 8, 128, 256, 10


class Point(gym.Env):
    """With the sizes of FetchPush: 25 readings, goals of 3 and actions of 4."""

    action_space = gym.spaces.Box(-1, 1, (4,))
    observation_space = gym.spaces.Dict(
        {
            name: gym.spaces.Box(-9, 9, (size,), np.float64)
            for name, size in (("achieved_goal", 3), ("desired_goal", 3), ("observation", 25))
        }
    )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-0.2, 0.2, (2, 3))
        return self.observe(), {}

    def step(self, action: Any) -> Any:
        self.place = self.place + 0.05 * action[:3]
        return self.observe(), self.compute_reward(self.place, self.goal, {}), False, False, {}

    def observe(self) -> dict[str, Any]:
        return {
            "achieved_goal": self.place,
            "desired_goal": self.goal,
            "observation": self.np_random.random(25),
        }

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > 0.05)


def contrib() -> Turn:
    """With one LSTM for both networks, its cheapest form."""
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env

    shapes = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False, "net_arch": [64, 64]}
    model = RecurrentPPO(
        "MlpLstmPolicy",
        make_vec_env("CartPole-v1", ENVS, seed=0),
        n_steps=STEPS,
        batch_size=BATCH,
        n_epochs=PASSES,
        policy_kwargs=shapes,
        device="cpu",
        seed=0,
    )

    def turn() -> int:
        model.learn(ENVS * STEPS, reset_num_timesteps=False)
        return ENVS * STEPS

    return turn


def memory() -> None:
    work = f"env.num_envs={ENVS} train.rollout_steps={ENVS * STEPS} agent.batch_size={BATCH} "
    work += f"train.train_steps={PASSES * ENVS * STEPS // BATCH} agent.memory_size=64 agent.hidden=[64,64]"
    turn = ours(f"agent=ppo env=cartpole preset=none agent.memory=gru {work}", None, 1)
    compare("recurrent PPO, steps/s", {"rltrain": turn, "sb3-contrib": contrib()})


def updates(overrides: str) -> Turn:
    loop = loop_of(f"{overrides} env.max_episode_steps=50 train.warmup_steps=10000", Point)
    while loop.agent.updates < 100:
        loop.cycle(lambda first, second: (first(), second()))

    def turn() -> int:
        for _ in range(6):
            loop.learn(True)
        return 6 * loop.config.train.train_steps

    return turn


def goals() -> None:
    warnings.filterwarnings("ignore", "The env has goals")
    for agent in ("auto", "sac", "td3"):
        turns = {name: updates(f"agent={agent} buffer={name}") for name in ("uniform", "her")}
        compare(f"{agent}, updates/s", turns)


if __name__ == "__main__":
    torch.set_num_threads(1)
    {"memory": memory, "goals": goals}.get(" ".join(sys.argv[1:]), lambda: sys.exit(__doc__))()
