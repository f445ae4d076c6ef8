"""Defaults that give way, which a config file writes as `${usual:1000}`.

Most give way to the env. Such a key is null until the run starts, and the section `usual` holds its value for
one plain env. A few give way to another key. A plain value, wherever it was typed, is taken as it is.
"""

import re
from typing import Any

from rltrain.base.errors import ConfigError
from rltrain.config.keys import flatten_keys

Data = dict[str, Any]

# Each of these has the given value once the other key has one of its own.
FOLLOWERS = {"eval.steps": ("eval.episodes", 0), "agent.longest_horizon": ("agent.gamma", None)}
# These come from `init_from`.
INHERITED = (
    *("agent.layer_norm", "agent.critic_clock", "agent.robust_features"),
    *("agent.encoder_size", "agent.pad_images"),
)
KNOWN_WITHOUT_THE_ENV = (
    "agent.longest_horizon",
    "eval.episodes",
    "eval.target_episodes",
    "eval.test_episodes",
)


def mark(data: Data, raw: Data) -> None:
    """Lists the usual values, and puts null where the env decides. `raw` is `data` with each `${...}`."""
    texts, values = flatten_keys(raw), flatten_keys(data)

    def is_usual(key: str) -> bool:
        text = str(texts.get(key))
        tuned = [name for name in re.findall(r"\btuned\.\w+\.\w+", text) if name in texts]
        return is_usual(tuned[0]) if tuned else "${usual:" in text

    marked = {key: value for key, value in values.items() if key.count(".") == 1 and is_usual(key)}
    if data.get("init_from"):  # its networks decide
        marked |= {key: values[key] for key in INHERITED if key in values}
    if values.get("env.vector") is False:  # it only leaves out make_vec, and the env may still be one
        marked["env.vector"] = False
    # A config that was printed or stored has the section already.
    listed = {key: value for key, value in _listed(data).items() if values.get(key, ...) in (None, value)}
    data["usual"] = listed | marked
    for key in marked.keys() - KNOWN_WITHOUT_THE_ENV:
        put(data, key, None)
    give_way(data)


def give_way(data: Data) -> None:
    """Settles the usual values that depend on another key."""
    usual = data["usual"]
    for key, (leader, value) in FOLLOWERS.items():
        if key in usual and leader not in usual:
            put(data, key, value)
            del usual[key]
    if "eval.test_episodes" in usual and data["eval"].get("episodes") == 0:  # hardware may allow only one env
        data["eval"]["test_episodes"] = 0
        del usual["eval.test_episodes"]


def fill(data: Data) -> list[str]:
    """Puts each usual value in the place of its null, and gives those keys."""
    values, usual = flatten_keys(data), _listed(data)
    keys = [key for key in usual if key.count(".") == 1 and values.get(key, ...) is None]
    for key in keys:
        put(data, key, usual[key])
    return keys


def put(data: Data, key: str, value: Any) -> None:
    section, name = key.split(".")
    data[section] = data[section] | {name: value}


def _listed(data: Data) -> Data:
    listed = data.get("usual", {})
    # Only numbers, so that no code or secret can be named here, where trust.py does not look.
    if not isinstance(listed, dict) or not all(isinstance(value, int | float) for value in listed.values()):
        raise ConfigError("usual must be a mapping of keys to numbers.")
    return {str(key): value for key, value in listed.items()}
