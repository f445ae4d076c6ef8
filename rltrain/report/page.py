"""A report's files: two CSVs, the learning curves, and one page that holds it all."""

import re
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Any

from rltrain.base.waits import duration
from rltrain.report.comparison import LEGEND, Comparison, Report, cautions
from rltrain.report.files import as_csv, document, image, table, write_files
from rltrain.report.groups import Group, typed
from rltrain.runs.console import score

CURVES = (
    "A line is the interquartile mean over seeds, and its band spans the lowest and highest. Dashed lines "
    "are baselines. Dotted lines are runs that failed (&times;) or are unfinished (&#9656;)."
)
STYLE = """
.winner { background: #e9f7ec; font-weight: 600 }
.curves { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr));
          gap: 1rem; margin: 1rem 0 }
"""


def write(report: Report, folder: Path, with_curves: bool) -> Path:
    """Returns the page's path."""
    plain = report.plain()
    files = {"groups.csv": _csv(plain["groups"]), "runs.csv": _csv(plain["runs"])}
    sections = []
    for comparison in report.comparisons:
        pictures = _pictures(comparison) if with_curves else {}
        stem = re.sub(r"[^\w.-]+", "-", comparison.env)
        while f"{stem}_steps.png".casefold() in map(str.casefold, files):
            stem += "_"
        files |= {f"{stem}_{axis}.png": png for axis, png in pictures.items()}
        sections.append(_section(comparison, pictures))
    files["report.html"] = _page(report, sections, with_curves)
    write_files(folder, files)
    return folder / "report.html"


def _pictures(comparison: Comparison) -> dict[str, bytes]:
    from rltrain.report.plots import curves

    return {"steps": curves(comparison, "env_steps"), "seconds": curves(comparison, "seconds")}


def _csv(rows: list[dict[str, Any]]) -> bytes:
    """With a column for each setting that varied."""
    flat = [{key: row[key] for key in row if key != "settings"} | row.get("settings", {}) for row in rows]
    columns = list(dict.fromkeys(key for row in flat for key in row))
    return as_csv([columns, *(map(row.get, columns) for row in flat)])


def _page(report: Report, sections: list[str], with_curves: bool) -> bytes:
    notes = "".join(f"<li>{escape(note)}</li>" for note in report.notes())
    runs = "1 run" if len(report.runs) == 1 else f"{len(report.runs)} runs"
    body = f"""<h1>Report on {runs}</h1>
<p class="quiet">{escape(LEGEND)} {CURVES if with_curves else ""}</p>
{"".join(sections)}
{f'<h2>Notes</h2><ul class="caution">{notes}</ul>' if notes else ""}
"""
    return document("rltrain report", body, STYLE)


def _section(comparison: Comparison, pictures: dict[str, bytes]) -> str:
    rows = (
        _row(
            escape(group.label) + _caution(group), comparison.cells(group), winner=group is comparison.winner
        )
        for group in comparison.groups
    )
    images = "".join(image(png, f"Return against {axis}") for axis, png in pictures.items())
    findings = "".join(f"<li>{escape(line)}</li>" for line in comparison.findings())
    runs = (row for group in comparison.groups for row in _run_rows(group))
    return f"""<h2>{escape(comparison.env)}</h2>
<p>{escape(comparison.verdict)}</p>
<div class="curves">{images}</div>
{table(("group", *comparison.headings), rows)}
{f'<ul class="caution">{findings}</ul>' if findings else ""}
<details><summary>Each run</summary>
{table(("run", "seed", "status", "score", "last", "steps", "time"), runs)}
</details>
"""


def _run_rows(group: Group) -> Iterable[str]:
    settings = " ".join(f"{key}={typed(value)}" for key, value in group.varied.items())
    for run in sorted(group.runs, key=lambda run: run.seed or 0):
        name = f'{escape(settings)}<br><span class="quiet">{escape(str(run.folder.path))}</span>'
        steps, seconds = run.summary.get("env_steps", 0), run.summary.get("seconds", 0)
        values = [run.seed, group.standing(run), score(run.score), score(run.final), f"{steps:,}"]
        yield _row(name, [*map(str, values), duration(seconds)])


def _caution(group: Group) -> str:
    return f' <span class="caution">({escape(cautions(group))})</span>' if cautions(group) else ""


def _row(name_html: str, values: list[str], winner: bool = False) -> str:
    opening = '<tr class="winner">' if winner else "<tr>"
    return f"{opening}<td>{name_html}</td>{''.join(f'<td>{escape(value)}</td>' for value in values)}</tr>\n"
