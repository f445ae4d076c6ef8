"""Upgrading a stored checkpoint."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from rltrain.base.state import State
from rltrain.migrations import versions_from
from rltrain.migrations.configs import upgrade_config
from rltrain.migrations.envs import upgrade_envs


def upgrade_checkpoint(content: State, file: Path) -> State:
    for version in versions_from(content["format"], file):
        content = STEPS[version](content) | {"format": version + 1}
    return content | {"config": upgrade_config(content["config"], file)}


def _from_format_1(content: State) -> State:
    content.setdefault("sources", {})
    _complete_normalizers(content)
    _forget_warmup_range(content)
    upgrade_envs(content)
    if "loop" in content:
        content["loop"]["progress"].setdefault("paid_at", None)
        _rename_pace(content["loop"]["agent"])
        if floor := content["config"]["agent"].get("obs_min_std", 1e-6):
            content["loop"]["agent"]["obs_min_std"] = floor
        _best_as_candidate(content["loop"]["evaluator"])
        content["loop"]["evaluator"]["best_max_steps"] = content["config"]["eval"]["max_steps"]
        _complete_history(content["loop"])
        _nest_demos_and_length(content["loop"])
        content["metrics"]["rows"] += len(content["metrics"].pop("waiting", []))  # metrics.py finds those
    return content


def _best_as_candidate(evaluator: State) -> None:
    """The best policy had only the keys of the stages that it had reached, and stored its means."""
    if best := evaluator["best"]:
        kept = {name: value for name, value in best.items() if name not in ("return", "earned")}
        evaluator["best"] = {"wrappers": None, "fresh_returns": []} | kept


def _complete_history(loop: State) -> None:
    """No evaluation was ever pending, and the mean of its fresh returns earned a policy the target."""
    evaluator = loop["evaluator"]
    if evaluator["best"] and (fresh := evaluator["best"]["fresh_returns"]):
        evaluator["best"] |= {"attempt": 1, "bound": fmean(fresh)}
    evaluator |= {"pending": None, "length": 1.0, "scored_at": loop["progress"]["env_steps"]}
    evaluator |= {"attempts": 0, "lowest": np.inf, "longest": 0, "steps": 0, "errors": 0}
    loop["row"] = None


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


def _forget_warmup_range(content: State) -> None:
    """With `normalize: warmup`, the range of the observations was only that of the warm-up."""
    if content["config"]["agent"].get("normalize") != "warmup":
        return
    best = content["loop"]["evaluator"]["best"] if "loop" in content else None
    for policy in filter(None, (content, best)):
        moments = policy["weights"]["moments"]
        varies = moments["variance"] > 0  # the range of a constant feature decides its scale
        policy["weights"]["moments"] = moments | {
            "low": np.where(varies, np.inf, moments["low"]),
            "high": np.where(varies, -np.inf, moments["high"]),
        }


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
