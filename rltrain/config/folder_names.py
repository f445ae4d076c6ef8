"""The folders that `hydra.run.dir` and `hydra.sweep` name, which may quote the config or the command."""

from typing import Any

from omegaconf import DictConfig, OmegaConf

from rltrain.base import secrets
from rltrain.base.redaction import REFERENCE, redacted
from rltrain.config.arguments import Arguments
from rltrain.config.compose import resolving
from rltrain.config.paths import texts_in

HYDRAS_DEFAULTS = {
    "run.dir": "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "sweep.dir": "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "sweep.subdir": "${hydra.job.num}",
}


def folder_name(composed: DictConfig, arguments: Arguments, key: str, config: Any) -> str | None:
    """`hydra.KEY` if it was set, with a mark in place of each secret that it copied from `config`."""
    hydra: Any = OmegaConf.to_container(composed.hydra)
    section, last = key.split(".")
    if (typed := str(hydra[section][last])) == HYDRAS_DEFAULTS[key]:
        return None
    with resolving(composed, arguments):
        name = str(composed.hydra[section][last])
    if "${" not in typed:
        return name
    stored = secrets.hidden([config, hydra["job"]["env_set"], hydra["sweeper"]])
    references = [match[0] for text in texts_in(stored) for match in REFERENCE.finditer(text)]
    values = {str(secrets.resolved(reference)) for reference in references if reference not in typed}
    for value in sorted(values, key=len, reverse=True):
        if value not in typed and redacted(value) != value:
            name = name.replace(value, secrets.mark(value))
    return name
