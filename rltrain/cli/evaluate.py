"""rltrain eval RUN"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from contextlib import redirect_stdout

from rltrain.base.notices import printable
from rltrain.cli import Parser
from rltrain.runs.console import score
from rltrain.runs.folder import RunFolder

UNSEEN_SEED = 1_000_000  # far from the seeds that pick the best checkpoint


def at_least(lowest: int, limit: int | None = None) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdigit() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be a whole number, {lowest} or more")
        if limit and int(text) > limit:
            raise argparse.ArgumentTypeError(f"is beyond the limit of {limit:,}")
        return int(text)

    return whole_number


def policy_parser(command: str, description: str, episodes: int) -> Parser:
    """The arguments of the commands that play episodes."""
    parser = Parser(prog=f"rltrain {command}", description=description)
    parser.add_argument("run", help="a run folder")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", default=[], help="env.* and eval.* settings to change"
    )
    parser.add_argument(
        "--checkpoint", default="best", help="best (default), last, or a kept one such as epoch-20"
    )
    parser.add_argument(
        "--episodes", type=at_least(1, 1_000_000), default=episodes, help="default: %(default)s"
    )
    parser.add_argument(
        "--seed",
        type=at_least(0),
        default=UNSEEN_SEED,
        help="episode i resets with SEED+i (default: %(default)s)",
    )
    return parser


def main(argv: list[str]) -> None:
    parser = policy_parser("eval", "Score a policy on the env's true reward.", episodes=10)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments = parser.parse_intermixed_args(argv)
    folder = RunFolder.existing(arguments.run)

    from rltrain.runs.scoring import open_player

    # Whatever the env prints must not end up in the JSON.
    with (
        redirect_stdout(sys.stderr),
        open_player(folder.path, arguments.checkpoint, arguments.overrides) as player,
    ):
        episodes = player.play(range(arguments.seed, arguments.seed + arguments.episodes))
    returns = [episode.score for episode in episodes]
    names = dict.fromkeys(name for episode in episodes for name in episode.info)
    info = {name: statistics.fmean(e.info[name] for e in episodes if name in e.info) for name in names}
    result = {
        "mean_return": statistics.fmean(returns),
        "std_return": statistics.pstdev(returns),
        "returns": returns,
        "lengths": [episode.length for episode in episodes],
        "final_info": info,
        "checkpoint": arguments.checkpoint,
        "env_steps": player.loaded.env_steps,
        "seed": arguments.seed,
        "env_kwargs": player.config.env.kwargs,
    }
    if cut := sum(episode.cut for episode in episodes):
        limit = player.config.eval.max_steps
        print(f"eval.max_steps={limit} stopped {cut} of the episodes.", file=sys.stderr)
    if arguments.json:
        print(json.dumps(result))
        return
    outcome = (
        f"Mean return {score(statistics.fmean(returns))} ± {score(statistics.pstdev(returns))} "
        f"over {len(returns)} episodes (from {score(min(returns))} to {score(max(returns))})"
        if len(returns) > 1
        else f"Return {score(returns[0])} in one episode"
    )
    print(f"{outcome}; {arguments.checkpoint} checkpoint, at step {player.loaded.env_steps:,}.")
    if info:
        values = ", ".join(f"{name} {score(value)}" for name, value in info.items())
        print(printable(f"At an episode's end: {values}"))
