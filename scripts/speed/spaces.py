"""Speeds with many-part actions and with a vector env, in steps per CPU-second on one thread.

python scripts/speed/spaces.py parts    # ten parts of ten choices, against one part
python scripts/speed/spaces.py vector   # PPO on 1,024 copies, against Stable-Baselines3 (benchmark extra)

The contestants take turns in one process, and each figure is the median of its turns after the first.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AutoresetMode

from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.training import registry
from rltrain.training.loop import Loop

TURNS = 8
COPIES, STEPS, BATCH, PASSES = 1024, 32, 4096, 4
Turn = Callable[[], int]  # trains for a while, and gives the env steps that it took


class Dials(gym.Env):
    """Costs almost nothing, so that the trainer's share shows."""

    observation_space = gym.spaces.Box(0, 1, (10,))

    def __init__(self, parts: int) -> None:
        self.action_space = gym.spaces.MultiDiscrete([10] * parts)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.obs = self.np_random.random(10, np.float32)
        return self.obs, {}

    def step(self, action: Any) -> Any:
        reward = -float(np.abs(action / 9 - self.obs[: len(action)]).mean())
        self.obs = self.np_random.random(10, np.float32)
        return self.obs, reward, False, False, {}


class CartPoles(CartPoleVectorEnv):
    """Gymnasium's NumPy CartPole. It resets in the same step, as Stable-Baselines3 needs."""

    metadata = CartPoleVectorEnv.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP}

    def step(self, action: Any) -> Any:
        final, reward, terminated, truncated, _ = super().step(action)
        ended, state = self.prev_done.copy(), np.asarray(self.state)
        state[:, ended] = self.np_random.uniform(self.low, self.high, (4, ended.sum()))
        self.steps[ended], self.prev_done[:] = 0, False
        return state.T.astype(np.float32), reward, terminated, truncated, {"final_obs": final}


def loop_of(overrides: str, env: Any) -> Loop:
    arguments = parse(f"{overrides} device=cpu eval.episodes=0".split(), env)
    return Loop(registry.build(compose.to_config(compose.compose(arguments), arguments), env))


def ours(overrides: str, env: Any, cycles: int) -> Turn:
    loop = loop_of(overrides, env)

    def turn() -> int:
        for _ in range(cycles):
            loop.cycle(lambda first, second: (first(), second()))
        return cycles * loop.config.cycle_steps

    return turn


def theirs(batch: int, passes: int) -> Turn:
    """Through the least that a VecEnv must do: a dict for each copy, and only the ended ones filled."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecEnv

    env = CartPoles(COPIES)

    class Adapter(VecEnv):
        def reset(self) -> Any:
            return env.reset(seed=0)[0]

        def step_async(self, actions: Any) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            obs, reward, terminated, truncated, info = env.step(self.actions)
            ended, infos = terminated | truncated, [dict[str, Any]()] * COPIES
            for copy in np.flatnonzero(ended):
                infos[copy] = {
                    "terminal_observation": info["final_obs"][copy],
                    "TimeLimit.truncated": not terminated[copy],
                }
            return obs, reward, ended, infos

        def get_attr(self, *_: Any, **__: Any) -> Any:
            return [None] * COPIES

        close = env_is_wrapped = env_method = set_attr = get_attr

    adapter = Adapter(COPIES, env.single_observation_space, env.single_action_space)
    model = PPO("MlpPolicy", adapter, n_steps=STEPS, batch_size=batch, n_epochs=passes, device="cpu", seed=0)

    def turn() -> int:
        model.learn(COPIES * STEPS, reset_num_timesteps=False)
        return COPIES * STEPS

    return turn


def compare(title: str, turns: dict[str, Turn]) -> None:
    rates: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(TURNS):
        for name, turn in turns.items():
            began = time.process_time()
            rates[name].append(turn() / (time.process_time() - began))
    medians = {name: statistics.median(each[1:]) for name, each in rates.items()}
    first, second = medians.values()
    figures = ", ".join(f"{name} {rate:,.0f}" for name, rate in medians.items())
    print(f"{title}: {figures}; ratio {first / second:.2f}")


def main() -> None:
    torch.set_num_threads(1)
    if sys.argv[1:] == ["parts"]:
        for agent, cycles in (("auto", 30), ("dqn", 100), ("ppo", 10)):
            settings = f"agent={agent} env.max_episode_steps=100 env.kwargs.parts="
            compare(
                agent,
                {
                    "ten parts": ours(settings + "10", Dials, cycles),
                    "one": ours(settings + "1", Dials, cycles),
                },
            )
    elif sys.argv[1:] == ["vector"]:
        for batch, passes in ((BATCH, PASSES), (1024, PASSES), (256, PASSES)):
            work = (
                f"train.rollout_steps={COPIES * STEPS} train.train_steps={passes * COPIES * STEPS // batch}"
            )
            turn = ours(f"agent=ppo env.num_envs={COPIES} agent.batch_size={batch} {work}", CartPoles, 2)
            compare(
                f"batch {batch}, {passes} passes",
                {"rltrain": turn, "Stable-Baselines3": theirs(batch, passes)},
            )
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
