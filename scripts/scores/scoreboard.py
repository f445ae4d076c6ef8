"""Train the tuned presets, score their best checkpoints on unseen episodes, and write the table of scores."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Collection
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock
from scoreboard_rows import FIRST_EPISODE_SEED, FIRST_SEED, ROWS, Row

import rltrain
from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.runs.folder import RunFolder
from rltrain.runs.scoring import open_player
from rltrain.training import registry

ROOT = Path(__file__).resolve().parents[2]
HEADER = (
    "| `rltrain` with | median | worst | each seed ± its episodes' deviation "
    "| episodes | steps | published |\n"
    "|---|---|---|---|---|---|---|\n"
)


def trained(arguments: list[str], folder: Path) -> None:
    """Leave a finished run in `folder`, reusing whatever is there."""
    if not folder.exists():
        rltrain.train([*arguments, f"hydra.run.dir='{folder}'"])
        return
    parsed, run = parse(arguments), RunFolder.existing(folder)
    with closing(registry.build(compose.to_config(compose.compose(parsed), parsed))) as parts:
        wanted, stored = parts.config.plain(), run.read_config()  # both with what the env decides
    for group in ("agent", "env", "buffer", "noise", "train", "eval"):
        for key, value in stored[group].items():
            # What is null was left for the env to tell.
            if key != "folder" and wanted[group].get(key) not in (value, None):
                sys.exit(f"{folder} was trained with another {group}.{key}. Remove it to train anew.")
    if run.read_summary()["status"] != "finished":
        rltrain.resume(folder)


def kept(file: Path, find: Callable[[], Any]) -> Any:
    """What the JSON file holds, or else what `find` gives, which it then keeps."""
    if not file.exists():
        file.write_text(json.dumps(find()))
    return json.loads(file.read_text())


def scored(row: Row, seed: int, folder: Path) -> dict[str, Any]:
    trained([*row.arguments.split(), f"seed={seed}"], folder)
    file = folder / f"score-{row.episodes}.json"
    if not file.exists():
        with open_player(folder, "best", row.scored_on) as policy:
            episodes = policy.play(range(FIRST_EPISODE_SEED, FIRST_EPISODE_SEED + row.episodes))
        scores = [episode.score for episode in episodes]
        info = {key: statistics.fmean(episode.info[key] for episode in episodes) for key in episodes[0].info}
        file.write_text(
            json.dumps({"mean": statistics.fmean(scores), "std": statistics.pstdev(scores)} | info)
        )
    return RunFolder.existing(folder).read_summary() | json.loads(file.read_text())


def line(row: Row, results: list[dict[str, Any]]) -> str:
    cells = ["unmeasured", "", "", "", ""]
    if results:
        score, steps = (statistics.median(result[key] for result in results) for key in ("mean", "env_steps"))
        worst = min(result["mean"] for result in results)
        digits = 3 if abs(score) < 1 else 2 if abs(score) < 10 else 1 if abs(score) < 1000 else 0
        seeds = [
            f"{result['mean']:,.{digits}f} ± {result['std']:.{max(0, digits - 1)}f}"
            + (f" ({row.remark} {result[row.remark]:.0%})" if row.remark else "")
            for result in results
        ]
        cells = [f"**{score:,.{digits}f}**", f"{worst:,.{digits}f}", "; ".join(seeds)]
        cells += [f"{row.episodes:,}", f"{steps:,.0f}"]
    return f"| `{row.arguments}` | {' | '.join(cells)} | {row.published} |\n"


def replace_line(page: Path, header: str, new: str, blanks: dict[str, str]) -> None:
    """Keeps the table's other lines. `blanks` orders them by name, and stands in for those it lacks."""
    before, after = page.read_text("utf-8").split(header)
    table, rest = f"\n{after}".split("\n\n", 1)
    lines = {each.split("`")[1]: f"{each}\n" for each in f"{table}\n{new}".splitlines()[1:]}
    table = "".join(lines.get(name, blank) for name, blank in blanks.items())
    page.write_text(f"{before}{header}{table}\n{rest}", "utf-8")


def rewrite(page: Path, row: Row, results: list[dict[str, Any]]) -> None:
    replace_line(page, HEADER, line(row, results), {each.arguments: line(each, []) for each in ROWS.values()})


def parse_command(
    parser: argparse.ArgumentParser, names: Collection[str], page: str = ""
) -> argparse.Namespace:
    """With what every scoreboard takes: which of these rows, and where the runs and the table are."""
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--runs", type=Path, default=ROOT / "runs/scoreboard", help="where runs are kept")
    if page:
        parser.add_argument("--page", type=Path, default=ROOT / page, help="the page with the table")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"unknown row {unknown.pop()}")
    arguments.rows = arguments.rows or list(names)
    return arguments


def main() -> None:
    arguments = parse_command(argparse.ArgumentParser(description=__doc__), ROWS, "docs/scores.md")
    for name in arguments.rows:
        row, seeds = ROWS[name], range(FIRST_SEED, FIRST_SEED + ROWS[name].seeds)
        results = [scored(row, seed, arguments.runs / name / str(seed)) for seed in seeds]
        print(line(row, results), end="", flush=True)
        with FileLock(arguments.runs / "page.lock"):  # rows may run side by side
            rewrite(arguments.page, row, results)


if __name__ == "__main__":
    main()
