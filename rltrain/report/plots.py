"""Learning curves, and the style of every plot."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from rltrain.report.comparison import Comparison
from rltrain.report.groups import Group, iqm

COLORS = [colormaps["tab10"](index) for index in range(10)]
POINTS = 400
STYLE = {
    "text.parse_math": False,  # a user's $ is a dollar sign
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ebebeb",
    "legend.frameon": False,
    "legend.fontsize": 9,
}


@contextmanager
def styled() -> Iterator[None]:
    """Around making a figure and saving it."""
    with rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's table has the whole text
        yield


def as_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None})
    return png.getvalue()


def curves(comparison: Comparison, x: str) -> bytes:
    """A PNG of the return against `x`, for as many of the best groups as there are colours."""
    groups = comparison.groups[: len(COLORS)]
    columns = 1 if max(len(group.label) for group in groups) > 32 else 2
    labels = [textwrap.fill(_legend(group), 85) for group in groups]
    height = 3.7 + 0.2 * sum(label.count("\n") + 1 for label in labels) / columns
    with styled():
        figure = Figure(figsize=(6.4, height), dpi=140, layout="constrained")
        axes = figure.subplots()
        for rank, group in enumerate(groups):
            _draw(axes, group, x, color=COLORS[rank], zorder=20 - rank)
        title = comparison.env
        if len(groups) < len(comparison.groups):
            title += f" (the best {len(groups)} of {len(comparison.groups)})"
        axes.set_title(title, loc="left", fontweight="bold")
        axes.set(xlabel=x.replace("_", " "), ylabel="return", xlim=(0, None))
        if x == "env_steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        handles = [
            Line2D([], [], color=color, linewidth=2, linestyle="--" if _is_flat(group) else "-")
            for group, color in zip(groups, COLORS, strict=False)
        ]
        figure.legend(handles, labels, loc="outside lower center", ncols=columns)
        return as_png(figure)


def band(seeds: list[np.ndarray], x: str) -> tuple[np.ndarray, np.ndarray]:
    """A grid of `x`, and each seed's return on it. A run that ended early keeps its last value."""
    grid = np.unique(np.concatenate([curve[x] for curve in seeds]))
    grid = grid[grid >= min(max(curve[x][0] for curve in seeds), *(curve[x][-1] for curve in seeds))]
    if len(grid) > POINTS:
        grid = np.linspace(grid[0], grid[-1], POINTS)
    return grid, np.array([np.interp(grid, curve[x], curve["return"]) for curve in seeds])


def _draw(axes: Axes, group: Group, x: str, color: tuple[float, ...], zorder: int) -> None:
    if _is_flat(group):
        axes.axhline(group.iqm or 0.0, color=color, zorder=zorder, linestyle="--", linewidth=1.5)
    elif seeds := [run.curve_over(x) for run in group.counted if len(run.curve_over(x))]:
        grid, returns = band(seeds, x)
        axes.fill_between(grid, returns.min(axis=0), returns.max(axis=0), color=color, alpha=0.15, lw=0)
        axes.plot(grid, iqm(returns), "o" if len(grid) == 1 else "-", color=color, zorder=zorder, lw=2)
    for run in group.runs:
        if run.status != "finished" and len(curve := run.curve_over(x)):
            end = "x" if run.status == "failed" else ">"
            axes.plot(curve[x], curve["return"], f":{end}", color=color, lw=1.2, markevery=[-1])


def _is_flat(group: Group) -> bool:
    """A baseline, which is a level to beat rather than a curve."""
    idle = group.settings.get("train.train_steps") == 0 or group.settings["agent.name"] in ("random", "rule")
    return bool(group.counted) and idle


def _legend(group: Group) -> str:
    seeds = len(group.counted)
    if not seeds:
        return f"{group.label}, none finished"
    return f"{group.label}, 1 seed" if seeds == 1 else f"{group.label}, {seeds} seeds"
