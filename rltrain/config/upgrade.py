"""Bringing a config that an earlier release stored into today's form."""

from typing import Any

# Keys that are gone, and whose values today's rules replace.
REMOVED = {"eval": ("confirm_margin", "later_wins_ties")}


def upgrade_config(stored: dict[str, Any]) -> dict[str, Any]:
    config = dict(stored)
    for section, names in REMOVED.items():
        if isinstance(config.get(section), dict):
            config[section] = {name: value for name, value in config[section].items() if name not in names}
    return config
