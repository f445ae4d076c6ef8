"""Bringing a config that an earlier release stored into today's form."""

from typing import Any

# Keys that are gone, and whose values today's rules replace.
REMOVED = {"eval": ("confirm_margin", "later_wins_ties")}
# Keys that came later, and the value that gives the earlier behaviour.
ADDED: dict[str, dict[str, Any]] = {
    "env": {"reseed": True, "ignore": None, "obs_offsets": [], "uses_torch": None}
}


def upgrade_config(stored: dict[str, Any]) -> dict[str, Any]:
    config = dict(stored)
    for section, names in REMOVED.items():
        if isinstance(config.get(section), dict):
            config[section] = {name: value for name, value in config[section].items() if name not in names}
    for section, values in ADDED.items():
        if isinstance(config.get(section), dict):
            config[section] = values | config[section]
    if isinstance(stored.get("env"), dict) and "obs_offsets" not in stored["env"]:
        _keep_ales_clipping(config["env"])
    return config


def _keep_ales_clipping(env: dict[str, Any]) -> None:
    """ALE's vector env was made with its own default, which clips rewards."""
    if env.get("vector") and str(env.get("id")).rpartition(":")[2].startswith("ALE/"):
        env["kwargs"] = {"reward_clipping": True} | (env.get("kwargs") or {})
