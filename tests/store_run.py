"""Store a tiny run of each agent under tests/stored/, with the values that its test expects.

    python -m tests.store_run [--replace] [NAME ...]

It records whichever rltrain it imports, so PYTHONPATH can point to a release.
Replace a run only while its checkpoint format is unreleased.
"""

import argparse
import json
import pkgutil
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch

import rltrain
from rltrain.config import compose
from rltrain.migrations import FORMAT
from rltrain.networks.adam import Adam
from rltrain.networks.flat import views
from rltrain.runs import checkpoints
from tests import kinds

STORED = Path(__file__).resolve().parent / "stored"
# Each ends inside an episode and inside an epoch, with a best checkpoint from before that.
TINY = (
    "agent.hidden=[8,8] agent.batch_size=8 train.total_steps=60 train.cycles=2 train.rollout_steps=20 "
    "train.train_steps=5 env.num_envs=1 env.max_episode_steps=25 eval.episodes=1 eval.confirm_episodes=1 "
    "device=cpu device.threads=1"
)
REPLAY = "buffer.capacity=100 train.warmup_steps=20 train.random_steps=20"
AUTO = f"agent=auto agent.atoms=7 eval.steps=0 eval.test_episodes=1 {REPLAY}"
MEMORY = "agent.memory=gru agent.memory_size=4 agent.memory_steps=4"
DEMOS = "demos=numpy:mean train.demo_episodes=1"  # any function will do as a teacher
COPIES = "env.num_envs=3 env.max_episode_steps=null train.rollout_steps=21 train.total_steps=63"
MASKS = "env.action_mask=true env.ignore=[mission]"
RUNS = {
    "ddpg": f"agent=ddpg env=walker {REPLAY}",
    "td3": f"agent=td3 env=pendulum agent.layer_norm=true {REPLAY}",
    "sac": f"agent=sac env=pendulum {REPLAY}",
    "cacla": f"agent=cacla env=pendulum agent.critics=2 {REPLAY}",
    "dqn": f"agent=dqn env=cartpole buffer=prioritized {REPLAY}",
    "ppo": "agent=ppo env=pendulum",
    "ppo-discrete": "agent=ppo env=cartpole",
    "image": f"agent=dqn env=Dot-v0 env.frame_stack=2 agent.hidden=[4] {REPLAY}",
    "elevator": f"agent=dqn env=elevator agent.hidden=[4] {REPLAY} train.rollout_steps=100 "
    "train.total_steps=300 env.max_episode_steps=125 eval.average_steps=200",
    "rule": "agent=rule env=elevator",
    "auto": f"{AUTO} env=pendulum {DEMOS}",
    "auto-memory": f"{AUTO} env=cartpole {MEMORY}",
    "auto-goals": f"{AUTO} env=Goal-v0 buffer=her",
    "ppo-memory": f"agent=ppo env=cartpole {MEMORY}",
    "bc": f"agent=bc env=pendulum {DEMOS} buffer.capacity=100",
    "team": f"{AUTO} env=tests.kinds:Pair env.team=true env.action_mask=true env.frame_stack=2",
    "pettingzoo": f"agent=dqn env=tests.kinds:Crew env.frame_stack=2 env.max_episode_steps=6 {REPLAY}",
    "vector": f"agent=sac env=tests.kinds:copies env.frame_stack=2 {COPIES} {REPLAY}",
    "vector-masks": f"agent=ppo env=tests.kinds:masked_copies env.kwargs.mode=SameStep {COPIES} {MASKS}",
    "normalizers": f"agent=td3 env=tests.kinds:normalized env.num_envs=2 {REPLAY}",
    "own-normalizer": "agent=ppo env=tests.kinds:standardized",
    "old-gym": f"agent=dqn env=tests.kinds:Old env.workers=true {REPLAY}",
    "ignored-masks": f"{AUTO} env=tests.kinds:Masked env.reseed=false env.ignore=[mission]",
    "calls": f"agent=ddpg env=tests.kinds:Windy callbacks=[tests.kinds:Gusts] {REPLAY}",
}
SAMPLES = 12  # entries of each tensor


class Dot(gym.Env):
    """Move a bright pixel along a small picture's diagonal."""

    observation_space = gym.spaces.Box(0, 255, (4, 4, 1), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.at = int(self.np_random.integers(4))
        return self.step(0)[0], {}

    def step(self, action: int) -> Any:
        self.at = (self.at + action) % 4
        picture = self.np_random.integers(0, 100, (4, 4, 1), np.uint8)
        picture[self.at, self.at] = 255
        return picture, float(self.at == 3), False, False, {}


class Goal(gym.Env):
    """Move along a line, to a goal."""

    action_space = gym.spaces.Box(-1, 1, (1,))
    observation_space = gym.spaces.Dict(
        {name: gym.spaces.Box(-99, 99, (1,), np.float64) for name in ("achieved_goal", "desired_goal")}
    )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.uniform(-3, 3, (2, 1))
        return self.step(0)[0], {}

    def step(self, action: Any) -> Any:
        self.at = self.at + action
        reward = float(self.compute_reward(self.at, self.goal, {}))
        return {"achieved_goal": self.at, "desired_goal": self.goal}, reward, False, False, {}

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        return -1.0 * (np.abs(achieved - desired).sum(axis=-1) > 0.5)


gym.register("Dot-v0", lambda **_: Dot())
gym.register("Goal-v0", lambda **_: Goal())


def behaviour(run: Path, checkpoint: str) -> dict[str, Any]:
    """A policy's actions for fixed observations. Q-values too, since a discrete action hides much."""
    policy = rltrain.load_policy(run, checkpoint)
    seen, values = [], []
    for obs, mask in _observations(policy.config.env):
        action = policy(obs, mask if policy.config.env.action_mask else None)
        seen.append(_numbers(action))
        if policy.config.agent.name in ("ddpg", "td3", "sac", "dqn", "auto"):
            values.append(_numbers(policy.q(obs, action)))
    return {f"{checkpoint}.actions": seen, f"{checkpoint}.q": values}


def _numbers(value: Any) -> list[float]:
    return np.ravel(list(value.values()) if isinstance(value, dict) else value).tolist()


def _observations(config: Any) -> Iterator[tuple[Any, Any]]:
    """Some of the raw env's, with their masks."""
    env = _raw_env(config)
    if isinstance(env, kinds.Crew):
        yield from ((env.reset(seed)[0], None) for seed in range(5))
        return
    if isinstance(env, kinds.Old):
        yield from (([x], None) for x in (-1, 0, 1))
        return
    obs, info = env.reset(seed=5)
    env.action_space.seed(5)
    for step in range(40):
        if step % 8 == 7:
            yield obs, info.get("action_mask")
        obs, _, terminated, _, info = env.step(env.action_space.sample())
        if terminated:
            obs, info = env.reset()


def _raw_env(config: Any) -> Any:
    from rltrain.envs.elevator import LearnerView

    if config.id.startswith("tests.kinds:"):
        env = pkgutil.resolve_name(config.id)(**config.kwargs)
        env = env.envs[0] if isinstance(env, gym.vector.SyncVectorEnv) else env
        return getattr(env, "unwrapped", env)
    env = gym.make(config.id, disable_env_checker=True, **config.kwargs)
    return LearnerView(env) if config.wrappers else env


def tensors(run: Path) -> dict[str, dict[str, list[float]]]:
    """The weights and Adam's moments by parameter name, as an agent holds them once it has loaded `run`."""
    agent = rltrain.load_policy(run, "last").agent
    agent.load_state_dict(checkpoints.read(run / "checkpoints/last.pt")["loop"]["agent"])
    names = {
        parameter: f"{owner}.{name}"
        for owner, module in vars(agent).items()
        if isinstance(module, torch.nn.Module)
        for name, parameter in module.named_parameters()
    }
    found = {"weights": {name: _sample(parameter) for parameter, name in names.items()}, "moments": {}}
    for adam in (part for part in vars(agent).values() if isinstance(part, Adam)):
        for moment in ("mean", "square"):
            for parameter, view in zip(adam.params, views(getattr(adam, moment), adam.params), strict=True):
                found["moments"][f"{names[parameter]}.{moment}"] = _sample(view)
    return found


def _sample(tensor: torch.Tensor) -> list[float]:
    flat = tensor.detach().flatten().numpy()
    chosen = np.linspace(0, len(flat) - 1, min(SAMPLES, len(flat))).round().astype(int)
    return [float(f"{value:.8g}") for value in flat[chosen]]


def extend(run: Path) -> Path:
    """On the torch engine, which defines each agent."""
    steps = 2 * checkpoints.read(run / "checkpoints/last.pt")["env_steps"]
    return rltrain.resume(run, [f"train.total_steps={steps}", "device.engine=torch"], trust=True)


def store(overrides: str, target: Path) -> None:
    to_config = compose.to_config

    def without_paths(*arguments: Any) -> Any:
        return to_config(*arguments).with_values({"code_paths": [], "env.folder": None})

    # Neither this machine's folders nor its name, which TensorBoard puts in its file's.
    with tempfile.TemporaryDirectory() as folder, chdir(folder), patch("socket.gethostname", lambda: "host"):
        no_sources = patch("rltrain.runs.run.fingerprints", return_value={})
        with patch.object(compose, "to_config", without_paths), no_sources:
            run = rltrain.train([*TINY.split(), *overrides.split(), "hydra.run.dir=run"])
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(run, target, ignore=shutil.ignore_patterns(".lock", "previous.pt"))
        expected = {"behaviour": behaviour(run, "best") | behaviour(run, "last")} | tensors(run)
        expected["resumed"] = tensors(extend(run))["weights"]
    (target / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(RUNS)}")
    parser.add_argument("--replace", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.names or RUNS:
        target = STORED / f"format-{FORMAT}-{name}"
        if target.exists() and not arguments.replace:
            print(f"Kept {target}. Add --replace if its format is unreleased.")
        else:
            store(RUNS[name], target)


if __name__ == "__main__":
    main()
