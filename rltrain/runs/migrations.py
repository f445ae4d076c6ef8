"""Reading the checkpoints of earlier formats. Loaders know only today's form.

A change to what a released checkpoint holds raises `FORMAT`, adds a step to `STEPS`, and stores runs of the
new format with tests/store_run.py. Stored runs of released formats never change.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rltrain.base.errors import ConfigError
from rltrain.base.state import State
from rltrain.runs.format_1_envs import upgrade_envs

FORMAT = 2


def upgrade(content: State, path: Path) -> State:
    if content["format"] > FORMAT:
        raise ConfigError(
            f"{path} has format version {content['format']}, and this rltrain reads up to {FORMAT}. "
            "Upgrade rltrain."
        )
    for version in range(content["format"], FORMAT):
        content = STEPS[version](content)
    return content | {"format": FORMAT}


def _from_format_1(content: State) -> State:
    _complete_normalizers(content)
    upgrade_envs(content)
    if "loop" in content:
        content["loop"]["progress"].setdefault("paid_at", None)
        _rename_pace(content["loop"]["agent"])
        _best_as_candidate(content["loop"]["evaluator"])
        content["loop"]["evaluator"]["best_max_steps"] = content["config"]["eval"]["max_steps"]
        _nest_demos_and_length(content["loop"])
    return content


def _best_as_candidate(evaluator: State) -> None:
    """The best policy had only the keys of the stages that it had reached, and stored its means."""
    if best := evaluator["best"]:
        kept = {name: value for name, value in best.items() if name not in ("return", "earned")}
        evaluator["best"] = {"wrappers": None, "fresh_returns": []} | kept


def _complete_normalizers(tree: Any) -> None:
    """The first release kept no range of the observations, and cut off their tails."""
    if isinstance(tree, list):
        for item in tree:
            _complete_normalizers(item)
    if not isinstance(tree, dict):
        return
    for key, part in list(tree.items()):
        keys = part.keys() if isinstance(part, dict) else set()
        if str(key).endswith("normalizer.clip"):
            tree.setdefault(key.removesuffix("clip") + "tail", torch.zeros(1))
        elif key == "normalizer" and keys == {"mean", "scale", "clip"}:
            part["tail"] = torch.zeros(1)
        elif key == "moments" and keys == {"count", "mean", "variance"}:
            part["low"], part["high"] = (np.full(np.shape(part["mean"]), x) for x in (np.inf, -np.inf))
        _complete_normalizers(part)


def _rename_pace(agent: State) -> None:
    if {"pace", "discount_power"} <= agent.keys():  # it is auto, or a subclass of it
        agent["autocorrelation"] = agent.pop("pace")


def _nest_demos_and_length(loop: State) -> None:
    """The loop held these parts itself. The first release had neither a plateau nor a reward detector."""
    if "demos" in loop:
        loop["buffer"] = {"own": loop["buffer"], "demos": loop.pop("demos")}
    rows = loop.pop("payments", {"rows": None})["rows"]
    if rows is not None and rows.shape[1] > 2 + 3 * 64:  # over 64 numbers of an action are now pooled
        rows = None
    plateau = loop.pop("plateau", {"scores": {}, "bars": {}, "improved_at": 0})
    loop["length"] = {"reward_detector": {"rows": rows}, "plateau": plateau}


# STEPS[n] takes a checkpoint from format n to n + 1. Only last.pt and previous.pt have the key "loop".
STEPS: dict[int, Callable[[State], State]] = {1: _from_format_1}
