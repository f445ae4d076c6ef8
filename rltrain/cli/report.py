"""rltrain report DIR..."""

import sys
from importlib.util import find_spec
from pathlib import Path

from rltrain.base.errors import ConfigError, install_hint
from rltrain.base.json_text import to_json
from rltrain.cli import Parser
from rltrain.runs.admission import grant_run
from rltrain.runs.console import shown


def main(argv: list[str]) -> None:
    parser = Parser(
        prog="rltrain report", description="Compare runs, grouped by what differs apart from the seed."
    )
    parser.add_argument("dirs", nargs="+", metavar="DIR", help="a run, or a folder to search for runs")
    parser.add_argument(
        "--output", metavar="DIR", type=Path, help="for the page, the CSVs and the PNGs (default: report)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, and write files only with --output")
    parser.add_trust("record every run that is found as trusted; the report itself imports nothing")
    arguments = parser.parse_intermixed_args(argv)

    from rltrain.report import page
    from rltrain.report.comparison import Report

    report = Report(arguments.dirs)
    if not report.comparisons:
        missing = "readable run" if report.runs else "run"
        raise ConfigError(f"There is no {missing} in {', '.join(arguments.dirs)}.")
    if arguments.trust:
        for run in report.runs:
            if run.settings:
                grant_run(run.folder)
    if arguments.json and not arguments.output:
        print(to_json(report.plain()))
        return
    # The files come first, since a reader such as `head` may end the command as it prints.
    output = (arguments.output or Path("report")).expanduser()
    if not arguments.output and output.is_symlink():  # as in a folder from someone else
        raise ConfigError("./report is a link to another folder. To write there, add --output report.")
    with_curves = find_spec("matplotlib") is not None
    try:
        page_file = page.write(report, output, with_curves)
    except OSError as error:
        raise ConfigError(f"Cannot write the report to {output}: {error.strerror}.") from None
    if arguments.json:
        print(to_json(report.plain()))
    else:
        report.print()
        others = "CSVs and PNGs" if with_curves else "CSVs"
        print(f"\nWrote {shown(page_file)}, and beside it the {others}.")
    if not with_curves:
        print(f"Learning curves need the report extra. {install_hint('report')}", file=sys.stderr)
