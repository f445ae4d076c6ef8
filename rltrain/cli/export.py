"""rltrain export RUN --output FILE [key=value ...]"""

import importlib
from pathlib import Path

from rltrain.base.notices import printable
from rltrain.cli import Parser
from rltrain.cli.outputs import output_file, size_of, write
from rltrain.runs.admission import grant_run
from rltrain.runs.console import shown
from rltrain.runs.folder import RunFolder


def main(argv: list[str]) -> None:
    parser = Parser(
        prog="rltrain export",
        description="Write a policy as one ONNX or C file: raw observations in, the env's own actions out.",
    )
    parser.add_argument("run", help="a run folder")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", default=[], help="env.* settings, as for longer lists"
    )
    parser.add_argument("--output", metavar="FILE", type=Path, required=True, help="FILE.onnx or FILE.c")
    parser.add_argument(
        "--checkpoint", default="best", help="best (default), last, or a kept one such as epoch-20"
    )
    parser.add_trust()
    arguments = parser.parse_intermixed_args(argv)
    folder = RunFolder.existing(arguments.run)
    output = output_file(arguments.output, ".onnx", ".c")
    if arguments.trust:
        grant_run(folder, arguments.checkpoint)
    exported = importlib.import_module(f"rltrain.export{output.suffix.lower()}").export(
        folder.path, arguments.checkpoint, arguments.overrides
    )
    write(output, exported.content)
    for kind, entries in (("input", exported.inputs), ("output", exported.outputs)):
        for entry in entries:
            line = f"{kind:<8}{entry['name']}: {entry['dtype']}"
            if entry["shape"]:
                line += f" [{', '.join(map(str, entry['shape']))}]"
            print(printable(line))
    print(exported.notes)
    print(f"Wrote {shown(output)} ({size_of(output)}).")
