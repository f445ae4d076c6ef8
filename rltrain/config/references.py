"""Which values of a config stay references to the environment, when Hydra resolves the rest."""

import re
from contextlib import suppress
from typing import Any

from rltrain.base import secrets
from rltrain.base.errors import ConfigError
from rltrain.base.redaction import REFERENCE, SHORTEST, is_secret_name
from rltrain.config.paths import texts_in
from rltrain.config.schema import AgentConfig

# Values that rltrain only passes on. It needs its own settings, such as the seed, to open the run again.
PASSED_ON = re.compile(
    r"((eval\.)?env\.(kwargs|wrappers\.\d+)|callbacks\.\d+|agent\.network)\.(?!_target_$).+"
    r"|tracker\.(uri|project)|hydra\.sweeper\.storage"
    r"|hydra\.(job\.env_set|sweeper\.params|launcher\.(setup|additional_parameters))\..+"
)
OF_A_PART = re.compile(r"(agent|buffer|noise)\.(?!_target_$)(?P<name>\w+).*")


def with_references(values: Any, typed: Any, key: str = "") -> Any:
    """`values` without secrets. `typed` is the same tree before Hydra resolved it, and `key` its place."""
    typed, known = secrets.hidden(typed), {}
    for text in texts_in(typed):
        for match in REFERENCE.finditer(text):
            with suppress(ConfigError):
                known[str(secrets.resolved(match[0]))] = match[0]

    def restore(value: Any, source: Any, path: str) -> Any:
        is_interpolated = isinstance(source, str) and "${" in source
        if is_interpolated and _may_refer(path, value, values):
            if "${" not in secrets.blanked(source):
                return source
            if isinstance(value, str):  # it copies other keys, which may hold a secret
                copied = [text for text in known if len(text) >= SHORTEST]
                pattern = "|".join(map(re.escape, sorted(copied, key=len, reverse=True)))
                return re.sub(pattern, lambda match: known[match[0]], value) if copied else value
        if isinstance(value, dict | list):
            children = {
                name: restore(
                    child, source if is_interpolated else source[name], f"{path}.{name}".lstrip(".")
                )
                for name, child in (value.items() if isinstance(value, dict) else enumerate(value))
            }
            return children if isinstance(value, dict) else list(children.values())
        return value

    return secrets.hidden(restore(values, typed, key) if known else values)


def _may_refer(key: str, value: Any, config: Any) -> bool:
    if PASSED_ON.fullmatch(key):
        return True
    match = OF_A_PART.fullmatch(key)
    if not match or match["name"] in AgentConfig.model_fields:
        return False
    # Of a user's own agent, buffer or noise. A number may be a setting of the class that it builds on.
    is_setting = re.fullmatch(r"[-+.\de]+|true|false|none", str(value), re.IGNORECASE)
    is_own = not str(config[match[1]].get("_target_")).startswith("rltrain.")
    return is_own and (is_secret_name(match["name"]) or not is_setting)
