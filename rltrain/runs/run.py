"""A run in progress, as its observers see it."""

import math
import platform
from functools import cache
from importlib.metadata import version

from rltrain.base.errors import RunError
from rltrain.base.secrets import variable_marks
from rltrain.base.state import State
from rltrain.config.sources import fingerprints
from rltrain.runs.budget import Budget
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.console import Display, Summary
from rltrain.runs.folder import RunFolder
from rltrain.runs.signals import Stop
from rltrain.training.constraints import results, violation_of
from rltrain.training.loop import Loop


class Run:
    def __init__(self, loop: Loop, folder: RunFolder, display: Display, stop: Stop, budget: Budget) -> None:
        self.loop, self.config, self.folder = loop, loop.config, folder
        self.display, self.stop, self.budget, self.clock = display, stop, budget, budget.clock
        self.checkpoints = Checkpoints(folder.path)
        self.sources = fingerprints(loop.config)
        self.variables = variable_marks(loop.config.plain())
        self.results: Summary = {}  # what its end adds to the summary
        self.is_ended = False  # by a callback
        self.failure: RunError | None = None  # a callback's, which is raised once the run is saved

    def stopping(self) -> bool:
        return self.stop.signal is not None or self.failure is not None

    def halting(self) -> bool:
        """For episodes that only add to the run's outputs."""
        return self.stopping() or self.budget.is_over()

    @property
    def is_out_of_time(self) -> bool:
        return self.budget.is_spent and not self.loop.finished

    def policy_state(self) -> State:
        """All that `load_policy` and `init_from` need."""
        loop, parts = self.loop, self.loop.parts
        about: State = {"config": self.config.plain(), "spaces": parts.spaces, "engine": parts.engine}
        weights = {"policy": loop.judged.state_dict(), "weights": loop.agent.weights()}
        about |= {"sources": self.sources, "wrappers": loop.collector.envs.statistics()}
        return about | weights | {"env_steps": loop.progress.env_steps}

    def summary(self) -> Summary:
        loop, config, best = self.loop, self.config, self.loop.evaluator.best
        has_target = config.train.target_return is not None
        return {
            "status": "running",
            "agent": config.agent.name,
            "env": config.env.label,
            "seed": config.seed,
            "epoch": loop.progress.epochs,
            "env_steps": loop.progress.env_steps,
            "total_steps": loop.total_steps,
            "updates": loop.agent.updates,
            "episodes": loop.progress.episodes,
            "best_return": loop.evaluator.best_return,
            "best_env_steps": best.env_steps if best else None,
            "best_episodes": best.episodes if best else 0,
            "final_return": loop.evaluator.history.last_return,
            **({"stop_reason": loop.stop_reason} if loop.stop_reason else {}),
            **({"out_of_time": True} if self.is_out_of_time else {}),
            **({"reached_target": loop.evaluator.reached_target} if has_target else {}),
            **({"variables": self.variables} if self.variables else {}),
            **({"constraints": results(config.constraints, [])} if config.constraints else {}),
            **(
                {"best_violation": violation_of(config.constraints, best.costs).size}
                if best and best.costs
                else {}
            ),
            **self.results,
            "seconds": self.clock.seconds,
            **self.clock.totals,
            "engine": loop.parts.learner.name,
            "device": loop.agent.device.type,
            "versions": _versions(),
        }

    def extension(self) -> str:
        """The overrides that let a finished run go on: each limit that it has reached, raised."""
        steps = self.loop.progress.env_steps
        overrides = []
        if steps >= self.loop.total_steps:
            overrides.append(f"train.total_steps={2 * steps}")
        if self.loop.evaluator.reached_target:
            overrides.append("train.target_return=null")
        if self.budget.is_spent:
            seconds = max(self.clock.seconds, self.config.train.max_seconds or 0)
            overrides.append(f"train.max_seconds={math.ceil(2 * seconds)}")
        return " ".join(overrides)


@cache
def _versions() -> dict[str, str]:
    libraries = ("rltrain", "torch", "gymnasium", "numpy", "numba", "hydra-core")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}
