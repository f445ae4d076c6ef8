"""rltrain check env=... [key=value ...]"""

import statistics
import sys
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from rich.table import Table
from rich.text import Text

from rltrain.base import secrets, waits
from rltrain.base.cores import available
from rltrain.base.errors import ConfigError
from rltrain.base.json_text import to_json
from rltrain.base.redaction import redacted
from rltrain.base.shell import command_line
from rltrain.cli import Parser
from rltrain.cli.evaluate import at_least
from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.config.env import is_fmu
from rltrain.config.keys import hidden_override
from rltrain.runs.console import Display, make_console, score

SLOW = 500  # steps a second; below it, workers repay their cost
MOST_LOCALS = 30  # of an FMU's inner variables, in the table
FMU_START = """
Write the reward as a function of the variables, in reward.py:
  def reward(v):
      return -abs(v["NAME"] - TARGET)

Then fill in the words in capitals, if any, and check again:"""


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="rltrain check",
        description="Play an env at random, and exit with 1 if it has something that would spoil a run.",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", default=[], help="as for training")
    parser.add_argument("--config-dir", metavar="DIR", help="look for your own YAML files there too")
    parser.add_argument("--steps", type=at_least(1), default=10_000, help="to play (default: %(default)s)")
    parser.add_argument(
        "--seconds", type=at_least(1), default=3, help="or as many as fit in (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    flags = parser.parse_intermixed_args(argv)
    keys = {override.partition("=")[0] for override in flags.overrides}
    if not keys & {"env", "env.id"}:
        raise ConfigError("Name the env to check, as in rltrain check env=./reach.py:Reach.")
    words = flags.overrides if "agent" in keys else ["agent=auto", *flags.overrides]
    if flags.config_dir:
        words += ["--config-dir", flags.config_dir]
    arguments, words = parse(words), list(map(hidden_override, words))
    config = compose.to_config(compose.compose(arguments), arguments)

    from rltrain.check.examination import Examination
    from rltrain.check.fmu import describe_fmu

    of_fmu = {}
    if is_fmu(config.env.id):
        with redirect_stdout(sys.stderr):
            of_fmu["variables"], lacking = describe_fmu(config.env)
        if not flags.json:
            _show_variables(of_fmu["variables"])
        if lacking:
            command = command_line(["rltrain", "check", *map(hidden_override, flags.overrides), *lacking])
            print(to_json(of_fmu | {"command": command}) if flags.json else f"{FMU_START}\n  {command}")
            return 0

    # Whatever the env prints must not end up in the JSON.
    with redirect_stdout(sys.stderr), waits.channel(Display(stderr=True).show_wait):
        found = Examination(config, flags.steps, flags.seconds)
    words += [finding.override for finding in found.findings if finding.override]
    may_copy = config.eval.episodes and config.env.replay and not found.is_vector  # nor is it hardware
    is_slow, is_chosen = 0 < found.steps_per_second < SLOW, keys & {"env.workers", "env.num_envs"}
    if is_slow and may_copy and not is_chosen and available() > 1:
        words += ["env.workers=true", f"env.num_envs={available()}"]
    returns = found.survey.returns if found.survey else []
    with np.printoptions(threshold=8, edgeitems=2, precision=3):
        observations, actions = (
            (" ".join(str(space).split()) for space in found.spaces) if found.spaces else (None, None)
        )
    result = {
        "env": config.env.label,
        "ok": not found.has_problems,
        "observation_space": observations,
        "action_space": actions,
        "steps": found.survey.steps if found.survey else 0,
        "steps_per_second": found.steps_per_second or None,
        "vector": found.is_vector,
        "episodes": len(returns),
        "mean_length": statistics.fmean(map(len, found.survey.rewards[:-1]))
        if found.survey and returns
        else None,
        "chance_return": statistics.fmean(returns) if returns else None,
        "chance_std": statistics.pstdev(returns) if returns else None,
        "problems": [each._asdict() for each in found.findings if each.is_problem],
        "notes": [each._asdict() for each in found.findings if not each.is_problem],
        "command": command_line(["rltrain", *words]),
        **of_fmu,
    }
    for finding in (*result["problems"], *result["notes"]):  # type: ignore[misc]
        del finding["is_problem"]
    result = secrets.map_texts(redacted, result)
    if flags.json:
        print(to_json(result))
    else:
        _show(result)
    return int(found.has_problems)


def _show_variables(variables: list[dict[str, Any]]) -> None:
    table, console = Table(box=None, pad_edge=False), make_console()
    columns = ("kind", "name", "unit", "start", "min", "max", "description")
    for column in columns:
        table.add_column(column.title(), overflow="fold")
    count = sum(each["kind"] in ("input", "output", "parameter") for each in variables) + MOST_LOCALS
    for variable in variables[:count]:
        table.add_row(*(Text(variable[column] or "") for column in columns))
    console.print(table)
    if len(variables) > count:
        console.print(f"--json lists {len(variables) - count:,} more.")


def _show(result: dict[str, Any]) -> None:
    console = make_console()

    def row(label: str, text: str, style: str = "bold") -> None:
        console.print(Text.assemble((f"{label:<14}", style), text))

    if result["observation_space"]:
        row("Observations", result["observation_space"])
        row("Actions", result["action_space"])
    if speed := result["steps_per_second"]:
        unit = "steps/s, for each copy" if result["vector"] else "steps/s"
        row("Speed", f"{speed:,.{0 if speed >= 10 else 2}f} {unit}")
    if result["episodes"]:
        chance = f"{score(result['chance_return'])} ± {score(result['chance_std'])}"
        episodes = f"{result['episodes']:,} episodes" if result["episodes"] > 1 else "1 episode"
        row("Chance", f"{chance}, over {episodes} of about {result['mean_length']:,.0f} steps")
    for label, style, key in (("Problem", "bold red", "problems"), ("Note", "bold yellow", "notes")):
        for finding in result[key]:
            console.print()
            if finding["traceback"]:
                console.print(finding["traceback"].rstrip())
            row(label, finding["message"], style)
    verdict = (
        "Found nothing that spoils a run. To train:" if result["ok"] else "Once that is mended, train with:"
    )
    console.print(f"\n{verdict}\n  {result['command']}")
