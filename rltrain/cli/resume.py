"""rltrain resume DIR [key=value ...]"""

from rltrain.cli import Parser
from rltrain.runs.folder import RunFolder


def main(argv: list[str]) -> None:
    parser = Parser(prog="rltrain resume", description="Continue a run in place, exactly where it stopped.")
    parser.add_argument("dir", help="a run folder")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", default=[], help="such as train.total_steps=1e6"
    )
    arguments = parser.parse_args(argv)
    folder = RunFolder.existing(arguments.dir)

    from rltrain import launch

    launch.resume(folder.path, arguments.overrides)
