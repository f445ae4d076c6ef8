"""Pages and CSV files, in which users' text stays text."""

import base64
import csv
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rltrain.base import records
from rltrain.base.files import atomic
from rltrain.report.groups import typed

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
.caution { color: #9a5b00 }
.quiet, summary { color: #59636e; font-size: .9rem }
img { width: 100% }
summary { cursor: pointer; margin-top: .6rem }
"""


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    """None of them, if one would replace a file that is the user's own."""
    for name in files:
        records.check_replaceable(folder / name)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with atomic(folder / name, durable=False) as file:
            file.write(content)
        records.add_output(content)


def as_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    """With the byte-order mark that Excel needs for UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig", "replace")


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return typed(value) if isinstance(value, list | dict) else value


def document(title: str, body: str, style: str) -> bytes:
    """One file that needs no other. These functions take HTML, so their callers escape what they put in."""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{STYLE}{style}</style>
{body}</html>
""".encode(errors="replace")


def table(headings: Iterable[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    return f'<div class="scroll"><table>\n<tr>{head}</tr>\n{"".join(rows)}</table></div>'


def image(png: bytes, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
