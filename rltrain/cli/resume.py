"""rltrain resume DIR [key=value ...]"""

from rltrain.cli import BEGAN, Parser
from rltrain.runs.folder import RunFolder
from rltrain.sweeps.folder import Sweep


def main(argv: list[str]) -> int | None:
    parser = Parser(
        prog="rltrain resume",
        description="Continue a run in place, exactly where it stopped, or every unfinished job of a sweep.",
    )
    parser.add_argument("dir", help="a run's or a sweep's folder")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", default=[], help="such as train.total_steps=1e6"
    )
    parser.add_trust()
    arguments = parser.parse_intermixed_args(argv)
    if Sweep(arguments.dir).exists():
        from rltrain.cli import sweep

        return sweep.resume(Sweep(arguments.dir), arguments.overrides, arguments.trust)
    path = RunFolder.existing(arguments.dir).path
    from rltrain.runs import launch  # only now, since it loads PyTorch

    launch.resume(path, arguments.overrides, trust=arguments.trust, began=BEGAN.get())
    return None
