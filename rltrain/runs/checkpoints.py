"""A run's checkpoints/ folder. docs/runs.md describes the format."""

from contextlib import suppress
from pathlib import Path

from rltrain.base import archive, files
from rltrain.base.archive import Damaged
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import notify
from rltrain.base.state import State
from rltrain.buffers.ring import Ring
from rltrain.migrations import FORMAT
from rltrain.migrations.checkpoints import upgrade_checkpoint

SEGMENT_BYTES = 64 << 20

Segments = dict[str, list[tuple[int, int]]]  # for each ring, the row numbers that each file holds


class Checkpoints:
    """The last two whole states, the best policy, and the replay rows that the two states need.

    Each replay row is written once, so a save costs what is new, whatever the buffer's size.
    A file is replaced only by a better or newer one; any other is set aside first.
    """

    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"
        self.best, self.next, self.last, self.previous = (
            self.folder / f"{name}.pt" for name in ("best", "next", "last", "previous")
        )
        self.replay = self.folder / "replay"
        self.segments: Segments = {}

    def write(self, path: Path, content: State) -> None:
        if not archive.all_finite([content["policy"], content["weights"]]):
            raise RunError(
                "Training diverged: the weights hold NaN, and were not saved. Try a lower learning rate."
            )
        self.folder.mkdir(exist_ok=True)
        archive.write(path, {"format": FORMAT} | content)

    def write_epoch(self, epoch: int, content: State) -> None:
        path = self.folder / f"epoch-{epoch}.pt"
        if peek(path).get("env_steps", 0) > content["env_steps"]:
            self.set_aside(path)
        self.write(path, content)

    def set_aside(self, path: Path) -> Path:
        """A copy that nothing replaces, such as best-at-6000.pt."""
        content = peek(path)
        return files.keep_copy(path, f"at-{content['env_steps']}" if content else "damaged")

    def save(self, content: State, rings: dict[str, Ring]) -> None:
        segments = {name: self._write_new_rows(name, ring) for name, ring in rings.items()}
        self.write(self.next, content | {"segments": segments})
        self._rotate()
        needed = {
            self._file(name, span)
            for kept in (segments, self.segments)
            for name in kept
            for span in kept[name]
        }
        for file in set(self.replay.glob("*.pt*")) - needed:
            with suppress(PermissionError):  # on Windows a reader has it open; the next save tries again
                file.unlink()
        self.segments = segments

    def candidates(self) -> list[Path]:
        """The whole states, newest first. next.pt is there only if a save was cut short."""
        return [path for path in (self.next, self.last, self.previous) if path.exists()]

    def fill(self, rings: dict[str, Ring], segments: Segments) -> None:
        for name, ring in rings.items():
            ring.written = 0
            for span in segments[name]:
                ring.written = span[0]
                ring.append(archive.read(self._file(name, span)))
        self.segments = segments

    def continue_from(self, path: Path) -> None:
        """Make `path` the newest, so that one which cannot be resumed never pushes it out."""
        candidates = self.candidates()
        for newer in candidates[: candidates.index(path)]:
            notify(f"{newer.name} is kept as {self.set_aside(newer).name}.")
            newer.unlink()
        if path == self.next:
            self._rotate()
        elif path == self.previous:
            files.replace(path, self.last)

    def policy(self, which: str) -> State:
        """`best`, `last`, or one that was kept, such as `epoch-20`. Without a best, that means last."""
        kept = sorted(path.stem for path in self.folder.glob("*-*.pt"))
        if which not in ("best", "last", *kept):
            raise ConfigError(
                f"There is no checkpoint {which}. Choose from: {', '.join(['best', 'last', *kept])}."
            )
        if which in kept:
            return read(self.folder / f"{which}.pt")
        if which == "best" and self.best.exists():
            try:
                return read(self.best)
            except Damaged as error:
                notify(f"{error}; using the copy in the last checkpoint.")
        for path in self.candidates():
            try:
                content = read(path)
            except Damaged as error:
                notify(f"{error}; using the checkpoint before it.")
                continue
            return content | ((content["loop"]["evaluator"]["best"] or {}) if which == "best" else {})
        raise RunError(f"{self.folder} holds no whole checkpoint.")

    def newest(self) -> State:
        """The last whole state. Empty if there is none."""
        return next(filter(None, map(peek, self.candidates())), {})

    def sources(self) -> dict[str, str]:
        """The fingerprints of the run's code and data at its last save."""
        return self.newest().get("sources", {})

    def _rotate(self) -> None:
        if self.last.exists():
            files.replace(self.last, self.previous, durable=False)
        files.replace(self.next, self.last)

    def _write_new_rows(self, name: str, ring: Ring) -> list[tuple[int, int]]:
        spans = [span for span in self.segments.get(name, []) if span[1] > ring.oldest]
        rows = max(1, SEGMENT_BYTES // sum(column[0].nbytes for column in ring.columns.values()))
        self.replay.mkdir(parents=True, exist_ok=True)
        for start in range(spans[-1][1] if spans else ring.oldest, ring.written, rows):
            spans.append((start, min(start + rows, ring.written)))
            archive.write(self._file(name, spans[-1]), ring.read(*spans[-1]))
        return spans

    def _file(self, name: str, span: tuple[int, int]) -> Path:
        return self.replay / f"{name}-{span[0]}-{span[1]}.pt"


def read(path: Path) -> State:
    content = archive.read(path)
    if not isinstance(content, dict) or "format" not in content:
        raise Damaged(f"{path} is no checkpoint of rltrain's")
    return upgrade_checkpoint(content, path)


def peek(path: Path) -> State:
    """Empty if the file is missing or damaged."""
    try:
        return read(path)
    except Damaged:
        return {}
