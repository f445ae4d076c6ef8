"""A training command's arguments, as Hydra needs them."""

import argparse
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from rltrain.base.errors import ConfigError, nearest
from rltrain.config.env import FACTORY_ID, is_fmu
from rltrain.config.keys import GROUPS, as_typed, parse_override, quoted

PACKAGE = Path(__file__).parents[1]
# A wheel holds conf/ inside the package, and a checkout beside it.
CONF = next(folder for folder in (PACKAGE / "conf", PACKAGE.parent / "conf") if folder.is_dir())


@dataclass
class Arguments:
    overrides: list[str]
    flags: argparse.Namespace

    @property
    def primary_dir(self) -> Path:
        return _folder(self.flags.config_path, "--config-path") if self.flags.config_path else CONF

    @property
    def user_dir(self) -> Path | None:
        return own_folder(self.flags.config_dir) if self.flags.config_dir else None

    @property
    def may_change_parts(self) -> bool:
        """Whether the agent, buffer or noise may hold values that no shipped file gives it."""
        changes = re.compile(r"[+~]*(preset|tuned|(agent|buffer|noise)(\.|=\{))")
        return bool(self.config_flags()) or any(map(changes.match, self.overrides))

    @property
    def config_name(self) -> str:
        return self.flags.config_name or "config"

    def options(self, group: str) -> list[str]:
        folders = filter(None, (self.primary_dir, self.user_dir))
        return sorted(
            {file.stem for folder in folders for file in (folder / group).glob("*.yaml")} - {"base"}
        )

    def config_flags(self) -> list[str]:
        """Those that find the same config files from any directory."""
        flags = {
            "--config-path": self.flags.config_path and self.primary_dir,
            "--config-name": self.flags.config_name,
            "--config-dir": self.user_dir,
        }
        return [f"{flag}={value}" for flag, value in flags.items() if value]

    def for_job(self, overrides: Sequence[str]) -> "Arguments":
        """These flags with one job's overrides, where `env=` may be any env."""
        keys = {override.partition("=")[0] for override in overrides}
        if "env.id" in keys and "env" not in keys and not (self.flags.config_path or self.flags.config_name):
            overrides = ["env=gym", *overrides]  # or it would get the default env's name and preset
        expanded = [_env(each[4:], self) if each.startswith("env=") else [each] for each in overrides]
        return Arguments([override for each in expanded for override in each], self.flags)


class TrainingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = "Settings have no dashes, as in seed=1. " if message.startswith("unrecognized") else ""
        raise ConfigError(f"{message[0].upper()}{message[1:]}. {hint}See `rltrain --help`.")


def make_parser() -> TrainingParser:
    """The flags of a Hydra app, and --trust."""
    parser = TrainingParser(prog="rltrain", add_help=False)
    add = parser.add_argument
    add("overrides", nargs="*", help="key=value settings")
    add("--multirun", "-m", action="store_true", help="sweep over the values that the settings list")
    add("--config-dir", "-cd", help="a folder of your own config files, beside the shipped ones")
    add("--config-path", "-cp", help="a folder of config files in place of the shipped ones")
    add("--config-name", "-cn", help="the file to start from (default: config)")
    add("--cfg", "-c", choices=("job", "hydra", "all"), help="print the config instead of training")
    add("--package", "-p", help="with --cfg, print only this section")
    add("--resolve", action="store_true", help="with --cfg, fill in each ${...}")
    topics = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
    add("--info", "-i", nargs="?", const="all", choices=topics, help="show how Hydra composes the config")
    add("--hydra-help", action="store_true", help="print this text")
    add("--trust", action="store_true", help="let a run folder from elsewhere import the code that it names")
    return parser


def parse(argv: Sequence[str], factory: Callable[..., Any] | None = None) -> Arguments:
    if isinstance(argv, str):
        raise ConfigError(f"Give the arguments as a list, as in {argv.split()}.")
    flags = make_parser().parse_intermixed_args([str(argument) for argument in argv])
    flags.multirun |= "hydra.mode=MULTIRUN" in flags.overrides
    overrides = _without_params(flags.overrides, flags.multirun)
    arguments = Arguments([as_typed(override, flags.multirun) for override in overrides], flags)
    if not flags.multirun:
        arguments = arguments.for_job(arguments.overrides)
    if factory is not None:
        arguments.overrides = ["env=gym", *arguments.overrides, f"env.id={quoted(_factory_id(factory))}"]
    return arguments


def _without_params(overrides: list[str], multirun: bool) -> list[str]:
    """An entry of `hydra.sweeper.params` is an override, over which the command's others win."""
    params, others = list[str](), []
    for override in overrides:
        if not (match := re.fullmatch(r"\+*hydra\.sweeper\.params(?:\.([^=]+)=(.*)|=\{.*)", override)):
            others.append(override)
        elif not multirun:
            raise ConfigError("hydra.sweeper.params describes a sweep. Add -m.")
        elif match[1]:
            params.append(match[1] + "=" + re.sub(r"^(['\"])(.*)\1$", r"\2", match[2]))
        else:
            mapping: Any = parse_override(as_typed(override)).value()
            params += [f"{key}={value}" for key, value in mapping.items()]
    return params + others


def check_not_a_file(group: str, name: str) -> None:
    if name.endswith((".yaml", ".yml")):
        stem = Path(name).stem
        raise ConfigError(f"Save it as DIR/{group}/{stem}.yaml, and give --config-dir DIR {group}={stem}.")


def _env(value: str, arguments: Arguments) -> list[str]:
    """`env=` takes a shipped name, a Gymnasium id or a file."""
    shipped, parsed = arguments.options("env"), parse_override(f"env={value}")
    if parsed.is_sweep_override():
        raise ConfigError(f"env={value} gives several values. Add -m to sweep over them.")
    name = str(parsed.value())
    if name in shipped:
        return [f"env={name}"]
    check_not_a_file("env", name)
    if name.endswith(".py"):
        raise ConfigError(f"Name the class or function in the file too, as in env={name}:MyEnv.")
    is_id_or_path = re.search(r"[:/]|-v\d+$", name) or is_fmu(name)
    if not is_id_or_path and (match := nearest(name, shipped, cutoff=0.7)):
        raise ConfigError(f"Unknown env {name}. Did you mean {match}?")
    return ["env=gym", f"env.id={quoted(name)}"]


def _factory_id(factory: Callable[..., Any]) -> str:
    if not callable(factory):
        raise ConfigError(
            "env must be a class or function that makes the env, such as lambda: gym.make(...)."
        )
    module, name = (
        getattr(factory, "__module__", "__main__"),
        getattr(factory, "__qualname__", type(factory).__name__),
    )
    importable = module != "__main__" and name.isidentifier() and hasattr(factory, "__qualname__")
    return f"{module}:{name}" if importable else FACTORY_ID + name.rpartition(".")[2].strip("<>")


def own_folder(path: str) -> Path:
    """What `--config-dir` names."""
    folder = _folder(path, "--config-dir")
    for file in (file for group in GROUPS for file in (folder / group).glob("*")):
        match = re.fullmatch(r"(.+?)\.ya?ml(\.txt)?", file.name, re.IGNORECASE)
        if match and file.suffix != ".yaml":
            raise ConfigError(f"Rename {file} to {match[1]}.yaml, since Hydra reads no other suffix.")
    return folder


def _folder(path: str, flag: str) -> Path:
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise ConfigError(f"{flag}: there is no folder {path}.")
    return folder
