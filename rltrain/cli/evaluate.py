"""rltrain eval RUN, and rltrain eval ./file.py:function env=..."""

import argparse
import statistics
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from typing import Any

from rltrain.base import waits
from rltrain.base.errors import ConfigError
from rltrain.base.imports import imports_restored
from rltrain.base.json_text import to_json
from rltrain.base.loading import extend_path, is_function
from rltrain.base.notices import printable
from rltrain.base.shell import quote
from rltrain.cli import Parser
from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.config.schema import Config
from rltrain.runs.console import Display, score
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
    run = "a run folder, or ./file.py:function with env=..." if command == "eval" else "a run folder"
    parser.add_argument("run", help=run)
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
    parser.add_trust()
    return parser


def main(argv: list[str]) -> None:
    parser = policy_parser("eval", "Score a policy on the env's true reward.", episodes=10)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--dataset", metavar="DIR", help="write the episodes there, as a Minari dataset")
    arguments = parser.parse_intermixed_args(argv)
    from rltrain.training.constraints import results, sentence
    from rltrain.training.selection import summarize  # after --help, since it loads PyTorch

    is_run = not is_function(arguments.run)
    # Whatever the env prints must not end up in the JSON.
    with redirect_stdout(sys.stderr), waits.channel(Display(stderr=True).show_wait):
        episodes, config, env_steps = _play(arguments, RunFolder.existing(arguments.run) if is_run else None)
    returns = [episode.score for episode in episodes]
    names = dict.fromkeys(name for episode in episodes for name in episode.info)
    info = {name: statistics.fmean(e.info[name] for e in episodes if name in e.info) for name in names}
    if "is_success" in info:  # an env may give it only when it is true
        info["is_success"] = summarize(episodes)["eval/success_rate"]
    result = {
        "mean_return": statistics.fmean(returns),
        "std_return": statistics.pstdev(returns),
        "returns": returns,
        "lengths": [episode.length for episode in episodes],
        "final_info": info,
        "constraints": (found := results(config.constraints, [episode.costs for episode in episodes])),
        "checkpoint": arguments.checkpoint if is_run else None,
        "env_steps": env_steps,
        "seed": arguments.seed,
        "env_kwargs": config.env.kwargs,
    }
    if cut := sum(episode.cut for episode in episodes):
        limit = config.eval.step_limit
        print(f"eval.max_steps={limit} stopped {cut} of the episodes.", file=sys.stderr)
    if arguments.json:
        print(to_json(result))
        return
    outcome = (
        f"Mean return {score(statistics.fmean(returns))} over {len(returns)} episodes "
        f"(standard deviation {score(statistics.pstdev(returns))}, "
        f"from {score(min(returns))} to {score(max(returns))})"
        if len(returns) > 1
        else f"Return {score(returns[0])} in one episode"
    )
    print(
        f"{outcome}; {arguments.checkpoint} checkpoint, at step {env_steps:,}." if is_run else f"{outcome}."
    )
    if info:
        values = ", ".join(f"{name} {score(value)}" for name, value in info.items())
        print(printable(f"At an episode's end: {values}"))
    for name, constraint in config.constraints.items():
        print(printable(sentence(name, constraint, found[name])))
    if arguments.dataset:
        dataset = quote(arguments.dataset)
        print(printable(f"Wrote {dataset}. To learn from it, add demos={dataset}."))


def _play(arguments: argparse.Namespace, run: RunFolder | None) -> tuple[list[Any], Config, int | None]:
    """The episodes, the config that they were played with, and the checkpoint's step."""
    config = None if run else _config_for(arguments)

    from rltrain.runs import datasets, demos
    from rltrain.runs.scoring import open_player
    from rltrain.training.episodes import open_arena
    from rltrain.vecenv.tapes import TapedSimulator

    seeds = range(arguments.seed, arguments.seed + arguments.episodes)
    dataset = None if arguments.dataset is None else Path(arguments.dataset).expanduser().absolute()
    if dataset:
        datasets.check_writable(dataset)
    with ExitStack() as stack:
        if run:
            taped = TapedSimulator if dataset else None
            player = stack.enter_context(
                open_player(run.path, arguments.checkpoint, arguments.overrides, taped, arguments.trust)
            )
            arena, policy, config = player.arena, player.loaded.policy, player.config
        else:
            assert config
            stack.enter_context(imports_restored())
            extend_path(config.code_paths)
            function = demos.load_function(config)
            arena = stack.enter_context(closing(open_arena(config, None, TapedSimulator)))
            policy = demos.Teacher(function, arguments.run, arena.hosts[0])
        stack.enter_context(arena.waiting("Playing", len(seeds)))
        if dataset:
            episodes, tapes = demos.record(arena, policy, seeds)
            datasets.write(dataset, tapes, arena.envs.codec, Path(arguments.run).name)
        else:
            episodes = arena.play(policy, seeds)
    return episodes, config, player.loaded.env_steps if run else None


def _config_for(arguments: argparse.Namespace) -> Config:
    """A function has no env of its own."""
    if not {override.partition("=")[0] for override in arguments.overrides} & {"env", "env.id"}:
        raise ConfigError(f"Name the env to play, as in rltrain eval {arguments.run} env=./reach.py:Reach.")
    parsed = parse(["agent=bc", *arguments.overrides, f"demos={arguments.run}"])
    return compose.to_config(compose.compose(parsed), parsed).for_evaluation()
