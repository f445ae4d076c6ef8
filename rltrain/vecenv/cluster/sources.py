"""The user's code for an env, on its way to another machine."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rltrain.base.imports import preferred_folders
from rltrain.base.secrets import map_texts
from rltrain.config.env import EnvConfig, is_fmu
from rltrain.config.local_imports import local_imports
from rltrain.config.paths import file_of, mirrored


class Places(NamedTuple):
    """Where an env finds things on another machine."""

    files: dict[str, str]  # those that are not where they were
    folders: list[str]  # to import from
    working_folder: str | None

    def config_there(self, config: EnvConfig) -> EnvConfig:
        def target(text: str) -> str:
            file = str(file_of(text))
            return self.files[file] + text.removeprefix(file) if file in self.files else text

        named: dict[str, Any] = {"id": config.id, "wrappers": config.wrappers, "kwargs": config.kwargs}
        return config.replace(**map_texts(target, named), folder=self.working_folder)


class Sources(NamedTuple):
    """Only code and FMUs travel. A data file may be large, or hold a secret."""

    files: dict[str, bytes]
    folders: list[str]  # that they are imported from
    working_folder: str | None

    @classmethod
    def of(cls, config: EnvConfig, modules: Sequence[str]) -> "Sources":
        """With all of the user's files that they import. `modules` are those of objects from Python."""
        entries = [config.id, *config.wrappers, config.kwargs.get("reward") if is_fmu(config.id) else None]
        targets = [str(each.get("_target_") if isinstance(each, dict) else each) for each in entries if each]
        names = [target.rpartition(":" if ":" in target else ".")[0] for target in targets]
        folders = preferred_folders()
        named = [file for file in map(file_of, targets) if file and file.is_file()]
        files = local_imports(named, [*names, *modules], folders)
        used = [str(folder) for folder in folders if any(file.is_relative_to(folder) for file in files)]
        return cls({str(file): file.read_bytes() for file in files}, used, config.folder)

    def unpack(self, root: Path) -> Places:
        """Into `root`, unless a shared file system has the very files, and so also the data beside them."""
        files, folders, working = {}, self.folders, self.working_folder
        if not all(
            Path(file).is_file() and Path(file).read_bytes() == self.files[file] for file in self.files
        ):
            for file, content in self.files.items():
                copy = mirrored(Path(file), root)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
                files[file] = str(copy)
            folders = [str(mirrored(Path(folder), root)) for folder in folders]
        if working and not Path(working).is_dir():
            working = str(mirrored(Path(working), root))
            Path(working).mkdir(parents=True, exist_ok=True)
        return Places(files, folders, working)
