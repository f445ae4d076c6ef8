"""A report's files: two CSVs, the learning curves, and one page that holds it all."""

import base64
import csv
import io
import re
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Any

from rltrain.base import records
from rltrain.base.files import atomic
from rltrain.report.comparison import LEGEND, Comparison, Report, cautions
from rltrain.report.groups import Group, typed
from rltrain.runs.console import duration, score

CURVES = (
    "A line is the interquartile mean over seeds, and its band spans the lowest and highest. Dashed lines "
    "are baselines. Dotted lines are runs that failed (&times;) or are unfinished (&#9656;)."
)
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 76rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin-bottom: 0 }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .4rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #e3e6ea; text-align: right; white-space: nowrap }
th { color: #59636e; font-weight: 600 }
th:first-child, td:first-child { text-align: left; white-space: normal; min-width: 12rem }
.winner { background: #e9f7ec; font-weight: 600 }
.caution { color: #9a5b00 }
.quiet, summary { color: #59636e; font-size: .9rem }
.curves { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr));
          gap: 1rem; margin: 1rem 0 }
img { width: 100% }
summary { cursor: pointer; margin-top: .6rem }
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
    files["report.html"] = _page(report, sections, with_curves).encode(errors="replace")
    for name in files:
        records.check_replaceable(folder / name)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with atomic(folder / name, durable=False) as file:
            file.write(content)
        records.add_output(content)
    return folder / "report.html"


def _pictures(comparison: Comparison) -> dict[str, bytes]:
    from rltrain.report.plots import curves

    return {"steps": curves(comparison, "env_steps"), "seconds": curves(comparison, "seconds")}


def _csv(rows: list[dict[str, Any]]) -> bytes:
    """With a column for each setting that varied, and the byte-order mark that Excel needs for UTF-8."""
    flat = [{key: row[key] for key in row if key != "settings"} | row.get("settings", {}) for row in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in flat for key in row)))
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in flat)
    return text.getvalue().encode("utf-8-sig", "replace")


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return typed(value) if isinstance(value, list | dict) else value


def _page(report: Report, sections: list[str], with_curves: bool) -> str:
    notes = "".join(f"<li>{escape(note)}</li>" for note in report.notes())
    runs = "1 run" if len(report.runs) == 1 else f"{len(report.runs)} runs"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>rltrain report</title>
<style>{STYLE}</style>
<h1>Report on {runs}</h1>
<p class="quiet">{escape(LEGEND)} {CURVES if with_curves else ""}</p>
{"".join(sections)}
{f'<h2>Notes</h2><ul class="caution">{notes}</ul>' if notes else ""}
</html>
"""


def _section(comparison: Comparison, pictures: dict[str, bytes]) -> str:
    rows = (
        _row(
            escape(group.label) + _caution(group), comparison.cells(group), winner=group is comparison.winner
        )
        for group in comparison.groups
    )
    images = "".join(
        f'<img alt="Return against {axis}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        for axis, png in pictures.items()
    )
    findings = "".join(f"<li>{escape(line)}</li>" for line in comparison.findings())
    runs = (row for group in comparison.groups for row in _run_rows(group))
    return f"""<h2>{escape(comparison.env)}</h2>
<p>{escape(comparison.verdict)}</p>
<div class="curves">{images}</div>
{_table(("group", *comparison.headings), rows)}
{f'<ul class="caution">{findings}</ul>' if findings else ""}
<details><summary>Each run</summary>
{_table(("run", "seed", "status", "score", "last", "steps", "time"), runs)}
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


def _table(headings: Iterable[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    return f'<div class="scroll"><table>\n<tr>{head}</tr>\n{"".join(rows)}</table></div>'


def _row(name_html: str, values: list[str], winner: bool = False) -> str:
    opening = '<tr class="winner">' if winner else "<tr>"
    return f"{opening}<td>{name_html}</td>{''.join(f'<td>{escape(value)}</td>' for value in values)}</tr>\n"
