"""The state of the envs and their normalising wrappers, from format 1 to format 2."""

import re
from typing import Any

import numpy as np

from rltrain.base.state import State

# Format 1 told by these words which attributes of a wrapper hold its mean, its variance and its count.
MOMENTS = ("mean|mu|avg", "var|variance", "count|n|num|total")


def upgrade_envs(content: State) -> None:
    content["wrappers"] = _statistics(content.get("wrappers"))
    if "loop" not in content:
        return
    content["segments"]["calls"] = []
    evaluator, collector = content["loop"]["evaluator"], content["loop"]["collector"]
    evaluator["is_endless"] = False
    if evaluator["best"]:
        evaluator["best"]["wrappers"] = _statistics(evaluator["best"].get("wrappers"))
    calls = [
        {"method": method, "args": args, "seed": 0, "raised": False, "span": None}
        for method, args in collector["envs"][0].get("calls", ())
    ]
    collector["envs"] = {
        "snapshots": [_snapshot(each) for each in collector["envs"]],
        "calls": calls,
        "errors": collector.pop("env_errors", 0),
        "wrappers": _statistics(collector.pop("wrappers", None)),
    }
    collector.setdefault("info_names", [])
    collector.setdefault("memory", 0)
    collector["ages"] = None


def _snapshot(old: State) -> State:
    state = old["runner"] and _state(old["runner"])
    return {
        "episode": old["episode"],
        "failed": old.get("failed", False),
        "state": state,
        "globals": old["globals"],
    }


def _state(old: State) -> State:
    state = {name: old[name] for name in ("seed", "length", "score", "lives", "view")}
    state["log"] = {"current": old["actions"], "earlier": None, "ends": np.zeros(0, np.int64)}
    state |= {
        "resets": old.get("resets", 1),
        "called_at": old.get("called_at", []),
        "torch": old.get("torch"),
    }
    for name, key in (("statistics_at_start", "at_start"), ("statistics", "now")):
        state[name] = [_values(each) for each in old.get("normalizers", {}).get(key, [])]
    layers = [layer for layer in old["layers"] if layer]
    state |= {"layers": layers, "adapter": {}, "began": np.zeros(1, np.int64)}
    if "scores" in old:  # a vector env
        present = old["view"][3]
        waiting = None if present is None else ~present
        state["score"], state["began"] = (
            old["scores"],
            old["length"] - old["lengths"] + (0 if waiting is None else waiting),
        )
        state["adapter"] = {"waiting": waiting, "is_first": False, "pays_at_first": True}
    for index, layer in enumerate(layers):
        own = layer.get("own")
        if isinstance(own, dict) and own.keys() == {"present", "seen", "total"}:  # around a PettingZoo env
            state["layers"], state["adapter"] = layers[:index], own | {"steps": old["length"]}
    return state


def _statistics(old: State | None) -> State | None:
    if not old:
        return None
    observers = []
    for name, values in zip(old["names"], old["values"], strict=True):
        words = " ".join([name, *values]).lower()
        if old["observed"] and (
            not re.search(r"reward|\bret", words) or re.search(r"observation|\bobs?_", words)
        ):
            observers.append(name)
    values = [_values(each) for each in old["values"]]
    return {"names": old["names"], "values": values, "observers": observers, "scaling": old["scaling"]}


def _values(old: State) -> dict[str, Any]:
    """By dotted names, with the moments first."""

    def rank(path: str) -> int:
        name = path.rpartition(".")[2].lower()
        return next(
            (i for i, words in enumerate(MOMENTS) if re.search(rf"(^|_)({words})(_|$)", name)), len(MOMENTS)
        )

    return {path.removeprefix("."): old[path] for path in sorted(old, key=rank)}
