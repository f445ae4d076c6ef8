"""Record what a seed gives on each kind of env, in tests/stored/transitions.npz.

    python -m tests.record_transitions

It records whichever rltrain it imports, so PYTHONPATH can point to a release. Actions are random, so the
result does not depend on how a CPU rounds.
"""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from rltrain.base.spec import Progress
from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.training import registry

FILE = Path(__file__).resolve().parent / "stored" / "transitions.npz"
COMMON = (
    "agent=random preset=none seed=3 train.rollout_steps=24 train.random_steps=1000 eval.episodes=2 "
    "eval.epsilon=1 eval.max_steps=30 device=cpu device.engine=torch"
)
MODES = ("NextStep", "SameStep", "Disabled")
KINDS = {
    "plain": "env=tests.kinds:Drift",
    "several": "env=tests.kinds:Drift env.num_envs=3 env.frame_stack=3 env.max_episode_steps=5",
    "workers": "env=tests.kinds:Drift env.num_envs=2 env.workers=true",
    "options": "env=tests.kinds:Drift env.action_repeat=2 env.failure_reward=-3 env.reward_min=-2",
    "lives": "env=tests.kinds:Drift env.terminal_on_life_loss=true env.reward_scale=2",
    "global generator": "env=tests.kinds:Careless env.num_envs=2",
    "first seed only": "env=tests.kinds:Drift env.reseed=false",
    "masks": "env=tests.kinds:Masked env.action_mask=true env.num_envs=2 env.ignore=[mission]",
    "joint": "env=tests.kinds:Masked env.action_mask=true env.joint_actions=true env.ignore=[mission]",
    "old gym": "env=tests.kinds:Old env.max_episode_steps=6",
    "team": "env=tests.kinds:Pair env.team=true env.action_mask=true env.num_envs=2 env.frame_stack=2",
    "pettingzoo": "env=tests.kinds:Crew env.num_envs=2 env.frame_stack=2",
    "pettingzoo, cut off": "env=tests.kinds:Crew env.max_episode_steps=4",
    "normalised": "env=tests.kinds:normalized env.num_envs=2",
    "normalised copies": "env=tests.kinds:normalized_copies",
    **{
        f"copies, {mode}": f"env=tests.kinds:copies env.kwargs.mode={mode} env.frame_stack=2"
        for mode in MODES
    },
    **{
        f"masked copies, {mode}": f"env=tests.kinds:masked_copies env.kwargs.mode={mode} "
        "env.action_mask=true env.ignore=[mission]"
        for mode in MODES
    },
    "make_vec": "env=CartPole-v1 env.vector=true env.num_envs=2",
    "taxi": "env=taxi env.action_mask=true env.max_episode_steps=9",
    "images": "env=Dot-v0 env.frame_stack=2 env.max_episode_steps=9",
}


def record(settings: str) -> dict[str, Any]:
    """Two cycles' steps, their metrics, and two episodes of evaluation."""
    import tests.store_run  # noqa: F401 (registers Dot-v0)

    arguments = parse(f"{COMMON} {settings}".split())
    with closing(registry.build(compose.to_config(compose.compose(arguments), arguments))) as parts:
        progress, found = Progress(), {}
        for cycle in range(2):
            columns = vars(parts.collector.collect(parts.policy, progress).transitions()).copy()
            columns |= columns.pop("extras")
            found |= {f"{cycle}/{name}": column for name, column in columns.items()}
        found |= parts.collector.take_metrics() | {"episodes": progress.episodes}
        arena = parts.evaluator.arena
        assert arena is not None
        arena.prepare(parts.collector.envs.statistics())
        return found | {"evaluation": [episode[:2] for episode in arena.play(parts.policy, [7, 8])]}


def main() -> None:
    found = {}
    for kind, settings in KINDS.items():
        found |= {f"{kind}:{name}": value for name, value in record(settings).items()}
    np.savez_compressed(FILE, **found)


if __name__ == "__main__":
    main()
