"""The folders that `hydra.run.dir` and `hydra.sweep` name, which may quote the config or the command."""

from typing import Any

from omegaconf import DictConfig, OmegaConf

from rltrain.base import secrets
from rltrain.base.redaction import REFERENCE, redacted
from rltrain.config.paths import texts_in


def folder_name(composed: DictConfig, key: str, config: dict[str, Any] | list[Any]) -> str:
    """The value of `hydra.KEY`, with a mark in place of each secret that it copied from `config`."""
    hydra: Any = OmegaConf.to_container(composed.hydra)
    section, last = key.split(".")
    typed, name = str(hydra[section][last]), str(composed.hydra[section][last])
    if "${" not in typed:
        return name
    stored = secrets.hidden([config, hydra["job"]["env_set"], hydra["sweeper"]])
    references = [match[0] for text in texts_in(stored) for match in REFERENCE.finditer(text)]
    values = {str(secrets.resolved(reference)) for reference in references if reference not in typed}
    for value in sorted(values, key=len, reverse=True):
        if value not in typed and redacted(value) != value:
            name = name.replace(value, secrets.mark(value))
    return name
