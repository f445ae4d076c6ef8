"""What an FMU offers, and the settings that it still needs."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

from rltrain.config.env import EnvConfig
from rltrain.config.keys import quoted
from rltrain.vecenv.fmu.env import declared
from rltrain.vecenv.fmu.model import FmuModel

KINDS = ("input", "output", "parameter")  # listed first


def describe_fmu(config: EnvConfig) -> tuple[list[dict[str, Any]], list[str]]:
    """Its variables, and an override for each missing setting. What the FMU does not say is in capitals."""
    with closing(FmuModel(Path(config.id))) as model:
        variables = [
            {
                "name": each.name,
                "kind": each.causality,
                "start": each.start,
                **{attribute: declared(each, attribute) for attribute in ("unit", "min", "max")},
                "description": each.description,
            }
            for each in model.variables.values()
        ]
        variables.sort(key=lambda each: KINDS.index(each["kind"]) if each["kind"] in KINDS else len(KINDS))
        step, stop = model.suggested("stepSize"), model.suggested("stopTime")
        bounds = [f"{_escaped(name)}:{_range_of(model.variables[name])}" for name in model.names("input")]
        outputs = [name if name.isidentifier() else quoted(name) for name in model.names("output")]
        settings = {
            "step": f"{step:g}" if step else "SECONDS",
            "length": f"{stop - model.start_time:g}" if stop else "SECONDS",
            "actions": "{" + ",".join(bounds) + "}",
            "observe": f"[{','.join(outputs) or 'NAME'}]",
            "reward": "./reward.py:reward",
        }
    lacking = [name for name in settings if config.kwargs.get(name) is None]
    return variables, [f"env.kwargs.{name}={settings[name]}" for name in lacking]


def _range_of(variable: Any) -> str:
    if variable.type == "Boolean":
        return "[0,1]"
    return f"[{declared(variable, 'min') or 'LOW'},{declared(variable, 'max') or 'HIGH'}]"


def _escaped(name: str) -> str:
    """Hydra takes no quotes around a mapping's key."""
    return re.sub(r"[\\()\[\]{}:=, ]", r"\\\g<0>", name)
