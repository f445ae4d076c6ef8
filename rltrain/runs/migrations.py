"""Reading what earlier releases wrote.

- A new config key gets a default in config/schema.py: the value that gives the earlier behaviour. Stored
  configs lack the key and take that default, while new runs take the one in conf/.
- Any other change to what a checkpoint holds raises `FORMAT`, adds a step to `STEPS`, and stores a run of the
  new format with scripts/store_run.py. Stored runs of released formats never change.
"""

from collections.abc import Callable
from pathlib import Path

from rltrain.base.errors import ConfigError
from rltrain.base.state import State

FORMAT = 1

# STEPS[n] takes a checkpoint from format n to n + 1. Only last.pt and previous.pt have the key "loop".
STEPS: dict[int, Callable[[State], State]] = {}


def upgrade(content: State, path: Path) -> State:
    if content["format"] > FORMAT:
        raise ConfigError(
            f"{path} has format version {content['format']}, and this rltrain reads up to {FORMAT}. "
            "Upgrade rltrain."
        )
    for version in range(content["format"], FORMAT):
        content = STEPS[version](content)
    return content | {"format": FORMAT}
