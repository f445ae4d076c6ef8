"""A copy of the user's code and data in the run folder, so that the run can be opened without them."""

import sys
from functools import cache
from pathlib import Path

from rltrain.base.files import atomic, write_text
from rltrain.base.notices import notify
from rltrain.base.redaction import holds_secret, is_secret_name
from rltrain.config.keys import flatten_keys
from rltrain.config.paths import SNAPSHOT, code_files, mirrored, roots_of, texts_in
from rltrain.config.sources import Origin, files_in, snapshot_of
from rltrain.runs.folder import make_unique
from rltrain.runs.observers.base import Observer
from rltrain.runs.run import Run

MOST_BYTES = 50_000_000


class Snapshot(Observer):
    """Edited files get a further copy at a resume, since the best checkpoint may need the earlier one."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.is_resumed = run.folder.config_file.exists()

    def on_start(self) -> None:
        run, folder = self.run, self.run.folder.path / SNAPSHOT
        folder.mkdir(exist_ok=True)
        write_text(folder / "packages.txt", _packages(), durable=False)
        contents, kept = self._contents(), snapshot_of(Origin(run.folder.path, run.sources))
        if not contents or (kept and all(mirrored(file, kept).is_file() for file in contents)):
            return
        copy = make_unique(folder / "files")
        for place in (*roots_of(run.config), *(file.parent for file in contents)):
            mirrored(place, copy).mkdir(parents=True, exist_ok=True)
        for file, content in contents.items():
            with atomic(mirrored(file, copy), durable=False) as written:
                written.write(content)

    def _contents(self) -> dict[Path, bytes]:
        """Code first, and then the smallest files."""
        named, files = code_files(self.run.config), files_in(self.run.sources)
        code = {file for file in files if file.suffix == ".py" or file in named}
        if self.is_resumed and not code:  # then it needed no trust, and a stranger may have named any file
            return {}
        contents, room, private = {}, MOST_BYTES, self._private_files()
        for file in sorted(filter(Path.is_file, files), key=lambda x: (x not in code, x.stat().st_size)):
            if file.stat().st_size > room:
                notify(
                    f"The run folder gets no copy of {file}, since it holds at most {MOST_BYTES // 10**6} MB."
                )
            elif file not in named and (file in private or _is_named_as_private(file)):
                notify(f"The run folder gets no copy of {file}, since it is named like a secret.")
            elif holds_secret(content := file.read_bytes()):
                notify(f"The run folder gets no copy of {file}, since it holds a secret.")
            else:
                contents[file], room = content, room - len(content)
        return contents

    def _private_files(self) -> set[Path]:
        """Those of arguments such as token_file."""
        config, files = self.run.config, set()
        arguments = [config.env.vary]
        for env in (config.env, config.eval.env):
            arguments += [env.kwargs, *(each for each in env.wrappers or () if isinstance(each, dict))]
        for each in arguments:
            for key, value in flatten_keys(each).items():
                if is_secret_name(f"{key}_value"):  # a last word such as file makes any name ordinary
                    files |= {Path(config.env.folder or "", text) for text in texts_in(value)}
        return files


def _is_named_as_private(file: Path) -> bool:
    """As credentials.py, .env, .netrc and SSH's keys are."""
    is_key = file.suffix == ".pem" or file.parent.name == ".ssh"
    return is_key or file.name.startswith(".") or is_secret_name(file.name)


@cache
def _packages() -> str:
    """As pip takes them. The folders' names tell, and reading each one's metadata would delay the start."""
    found = {info.stem for folder in sys.path for info in Path(folder).glob("*.dist-info")}
    lines = (name.replace("-", "==", 1) for name in found)
    return "".join(f"{line}\n" for line in sorted(lines, key=str.lower))
