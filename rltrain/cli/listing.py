"""rltrain list"""

from pathlib import Path

from rich.table import Table

from rltrain.base.spec import ACTION_KINDS
from rltrain.cli import Parser
from rltrain.config.abilities import ABILITIES, FEATURES
from rltrain.config.arguments import CONF, own_folder
from rltrain.runs.console import make_console

GROUPS = {
    "agent": "agents",
    "env": "envs",
    "buffer": "buffers",
    "noise": "noises",
    "tracker": "trackers",
    "preset": "presets",
}


def main(argv: list[str]) -> None:
    parser = Parser(prog="rltrain list", description="Show what there is, and what goes together.")
    parser.add_argument("--config-dir", help="list your own YAML files too")
    own = parser.parse_args(argv).config_dir
    folders = [CONF, own_folder(own)] if own else [CONF]
    options = {
        group: {
            file.stem: file
            for folder in folders
            for file in sorted((folder / group).glob("*.yaml"))
            if file.stem != "base"
        }
        for group in GROUPS
    }
    tuned = {f"{agent}_{env}": (agent, env) for agent in options["agent"] for env in options["env"]}
    console = make_console()
    for group, title in GROUPS.items():
        table = Table(box=None, pad_edge=False, header_style="bold cyan")
        table.add_column(title, style="bold", no_wrap=True, min_width=16)
        table.add_column()
        for name, file in options[group].items():
            agents = [
                agent for preset, (agent, env) in tuned.items() if env == name and preset in options["preset"]
            ]
            about = _about(file)
            if agents and group == "env":
                about += f" Tuned for {', '.join(agents)}."
            if name not in tuned:
                table.add_row(name, about)
        console.print(table, "", sep="\n", soft_wrap=False)
        if group == "agent":
            console.print(_what_each_takes(), "", sep="\n", soft_wrap=False)
    console.print(
        "A tuned preset, <agent>_<env>, applies by itself. "
        "env= also takes a Gymnasium id, or ./file.py:Name.",
        soft_wrap=False,
    )


def _what_each_takes() -> Table:
    legend = "; ".join(f"{name}: {meaning}" for name, meaning in FEATURES.items())
    table = Table(box=None, pad_edge=False, header_style="bold cyan", caption_justify="left")
    table.caption = f"The first four are kinds of actions; {legend}."
    table.add_column("takes", style="bold", no_wrap=True)
    for agent in ABILITIES:
        table.add_column(agent, justify="center")
    for name in (*ACTION_KINDS, *FEATURES):
        cells = ["yes" if name in actions + features else "-" for actions, features in ABILITIES.values()]
        table.add_row(name, *cells)
    return table


def _about(file: Path) -> str:
    """A config's first comment."""
    comments = (
        line[1:].strip()
        for line in file.read_text("utf-8-sig", "replace").splitlines()
        if line.startswith("#")
    )
    return next((comment for comment in comments if not comment.startswith("@")), "")
