"""A run's checkpoints/ folder. docs/runs.md describes the format."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.state import State
from rltrain.buffers.ring import Ring
from rltrain.runs import archive, migrations
from rltrain.runs.archive import Damaged

SEGMENT_BYTES = 64 << 20

Segments = dict[str, list[tuple[int, int]]]  # for each ring, the row numbers that each file holds
Notice = Callable[[str], None]


class Checkpoints:
    """The last two whole states, the best policy, and the replay rows that the two states need.

    Each replay row is written once, so a save costs what is new, whatever the buffer's size.
    """

    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"
        self.best, self.last, self.previous = (
            self.folder / f"{name}.pt" for name in ("best", "last", "previous")
        )
        self.replay = self.folder / "replay"
        self.segments: Segments = {}

    def write(self, path: Path, content: State) -> None:
        if not archive.all_finite([content["policy"], content["weights"]]):
            raise RunError(
                "Training diverged: the weights hold NaN, and were not saved. Try a lower learning rate."
            )
        self.folder.mkdir(exist_ok=True)
        archive.write(path, {"format": migrations.FORMAT} | content)

    def save(self, content: State, rings: dict[str, Ring]) -> None:
        segments = {name: self._write_new_rows(name, ring) for name, ring in rings.items()}
        newest = self.folder / "next.pt"
        self.write(newest, content | {"segments": segments})
        if self.last.exists():
            self.last.replace(self.previous)
        newest.replace(self.last)
        needed = {
            self._file(name, span)
            for kept in (segments, self.segments)
            for name in kept
            for span in kept[name]
        }
        for file in set(self.replay.glob("*")) - needed:
            file.unlink()
        self.segments = segments

    def candidates(self) -> list[Path]:
        """The whole states, newest first."""
        return [path for path in (self.last, self.previous) if path.exists()]

    def check_format(self) -> None:
        """Refuse a newer release's run as such, before its config is refused for an unknown key."""
        for path in self.candidates():
            with suppress(Damaged):
                read(path)
                return

    def fill(self, rings: dict[str, Ring], segments: Segments) -> None:
        for name, ring in rings.items():
            ring.written = 0
            for span in segments[name]:
                ring.written = span[0]
                ring.append(archive.read(self._file(name, span)))
        self.segments = segments

    def continue_from(self, path: Path) -> None:
        """Make `path` the newest, so that a damaged one never pushes it out."""
        path.replace(self.last)

    def policy(self, which: str, notice: Notice) -> State:
        """`best`, `last`, or one that was kept, such as `epoch-20`. Without a best, that means last."""
        kept = sorted(path.stem for path in self.folder.glob("epoch-*.pt"))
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
                notice(f"{error}; using the copy in the last checkpoint.")
        for path in self.candidates():
            try:
                content = read(path)
            except Damaged as error:
                notice(f"{error}; using the checkpoint before it.")
                continue
            return content | ((content["loop"]["evaluator"]["best"] or {}) if which == "best" else {})
        raise RunError(f"{self.folder} holds no whole checkpoint.")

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
    return migrations.upgrade(content, path)
