"""rltrain completion SHELL, and the answers to that shell's questions."""

import argparse
import importlib
import io
import re
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import argcomplete
from omegaconf import OmegaConf

from rltrain.base.errors import ConfigError
from rltrain.cli import COMMANDS, HELP, Parser
from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.config.keys import GROUPS, flatten_keys
from rltrain.runs.folder import RunFolder

SHELLS = ("bash", "zsh", "fish")
# How the keys that a command takes for a run may begin.
RUN_KEYS = {"resume": ("",), **dict.fromkeys(("eval", "assess", "play"), ("env.", "eval."))}


def main(argv: list[str]) -> None:
    parser = Parser(
        prog="rltrain completion",
        description='Print the code for Tab completion. In ~/.bashrc: eval "$(rltrain completion bash)"',
    )
    parser.add_argument("shell", choices=SHELLS)
    print(argcomplete.shellcode(["rltrain"], shell=parser.parse_args(argv).shell))


def answer() -> None:
    """Ends the process. The parser takes flags as plain words, since each command has its own."""
    parser = argparse.ArgumentParser(prefix_chars="\0", add_help=False)
    words: Any = parser.add_argument("words", nargs="*")
    words.completer = lambda prefix, parsed_args, **_: candidates(parsed_args.words or [], prefix)
    argcomplete.autocomplete(parser)


def candidates(words: list[str], typed: str) -> list[str]:
    """For the word that follows `words`, and begins with `typed`."""
    command = words[0] if words and words[0] in COMMANDS else None
    found: list[str] = []
    with suppress(ConfigError):  # a line that is being typed may hold any mistake
        if typed.startswith("-"):
            found = _flags(command)
        elif command == "completion":
            found = list(SHELLS)
        elif words and words[-1] in ("--against", "--config-dir", "--output", "--video"):
            found = _files(typed)
        elif command in (None, "check"):
            found = _settings(words, typed)
            if not words:
                found += COMMANDS
        elif command in RUN_KEYS and (runs := [w for w in words[1:] if Path(w, "config.yaml").is_file()]):
            keys = _assignments(RunFolder(runs[0]).read_config(), typed)
            found = [key for key in keys if key.startswith(RUN_KEYS[command])]
        else:
            found = _files(typed)
    return sorted({word for word in found if word.startswith(typed)})


def _flags(command: str | None) -> list[str]:
    text = io.StringIO(HELP[HELP.index("Flags:") :] + " --help --multirun")
    if command:
        with redirect_stdout(text := io.StringIO()), suppress(SystemExit):
            importlib.import_module(f"rltrain.cli.{COMMANDS[command]}").main(["--help"])
    return re.findall(r"--[a-z][\w-]*", text.getvalue())


def _settings(words: list[str], typed: str) -> list[str]:
    """The keys are those of the groups that the line has chosen so far."""
    folder = re.search(r"--config-dir[=\n](.+)", "\n".join(words))
    flags = ["--config-dir", str(Path(folder[1]).expanduser())] if folder else []
    key, equals, value = typed.partition("=")
    is_path = key in ("init_from", "demos", "hydra.run.dir") or typed.startswith(("env=.", "env=/"))
    if is_path and equals:
        return [f"{key}={path}" for path in _files(value)]
    if key in (*GROUPS, "search") and equals:
        earlier = value[: value.rfind(",") + 1]  # of a sweep
        return [f"{key}={earlier}{option}" for option in parse(flags).options(key)]
    chosen = [word.partition(",")[0] for word in words if word.partition("=")[0] in GROUPS]
    arguments = parse([*chosen, *flags])
    groups = [f"{group}=" for group in GROUPS]
    if words[:1] != ["check"]:
        groups += ["search=", "hydra.run.dir="]
    return groups + _assignments(OmegaConf.to_container(compose.compose(arguments)), typed)


def _assignments(tree: Any, typed: str) -> list[str]:
    values = flatten_keys({key: value for key, value in tree.items() if key not in ("hydra", "tuned")})
    key, equals, _ = typed.partition("=")
    if equals:
        is_flag = isinstance(values.get(key), bool) or values.get(key) in ("${usual:true}", "${usual:false}")
        return [f"{key}=true", f"{key}=false"] if is_flag else []
    return [f"{key}=" for key in values]


def _files(typed: str) -> list[str]:
    """Folders end in a slash."""
    folder = typed[: typed.rfind("/") + 1]
    with suppress(OSError):
        shown = [each for each in Path(folder).expanduser().iterdir() if not each.name.startswith(".")]
        return [f"{folder}{each.name}/" if each.is_dir() else f"{folder}{each.name}" for each in shown]
    return []
