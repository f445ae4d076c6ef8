"""A typical episode and the worst one, over time."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from rltrain.assess.assessment import Assessment
from rltrain.assess.traces import COUNT, PICKED, Trace
from rltrain.base.spec import Array
from rltrain.config.constraints import Constraint
from rltrain.report.plots import COLORS, as_png, styled
from rltrain.runs.console import score

MOST_INPUTS, MOST_ACTIONS = 6, 4


def episodes(assessment: Assessment, scenario: int) -> bytes:
    """A PNG with a column for each episode, and a row for each input, action and limit, and the return."""
    showings = assessment.showings[scenario]
    ranked = showings[0].ranked
    chosen = {"Typical": ranked[len(ranked) // 2], "Worst": assessment.worst(scenario)}
    limits = assessment.constraints(scenario)
    inputs = _inputs_shown(assessment, _limited_inputs(list(chosen.values()), limits))
    actions = list(range(len(assessment.actions.names)))[:MOST_ACTIONS]
    labels = [assessment.obs.names[column] for column in inputs]
    labels += [assessment.actions.names[column] for column in actions]
    labels += [name if each.total is None else f"{name} so far" for name, each in limits.items()]
    labels.append("return so far")
    names = ["the run", *(contender.name for contender in assessment.plan.contenders[1:])]
    with styled():
        figure = Figure(figsize=(12, 0.8 + 1.15 * len(labels)), dpi=110, layout="constrained")
        grid = figure.subplots(len(labels), len(chosen), sharex="col", squeeze=False)
        legend = {}
        for panels, (title, own) in zip(grid.T, chosen.items(), strict=True):
            for index, showing in enumerate(showings):
                if trace := showing.counted.get(own.seed):
                    style = {"color": COLORS[index % len(COLORS)], "lw": 1.1 if index else 1.7}
                    legend[index] = Line2D([], [], **style)  # type: ignore[arg-type]
                    lines = [*trace.obs.T[inputs], *trace.actions.T[actions], *_limited(trace, limits)]
                    lines.append(np.cumsum(trace.rewards))
                    for row, (axes, line) in enumerate(zip(panels, lines, strict=True)):
                        drawn = "steps-post" if 0 <= row - len(inputs) < len(actions) else "default"
                        axes.plot(line, drawstyle=drawn, zorder=2 if index else 3, **style)
            for axes, column in zip(panels[len(inputs) :], actions, strict=False):
                axes.set_facecolor("#f6f8fa")
                for bound in assessment.bounds[column] or ():
                    axes.axhline(bound, color="#777", lw=0.8, linestyle=":")
                if assessment.bounds[column] is None:
                    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
            for axes, each in zip(panels[len(inputs) + len(actions) :], limits.values(), strict=False):
                for limit in (each.max, each.min, each.total):
                    if limit is not None:
                        axes.axhline(limit, color="#cf222e", lw=1.2, linestyle="--")
            for axes in panels:
                axes.ticklabel_format(axis="y", useOffset=False)
            heading = f"{title} episode: return {score(own.episode.score)}, seed {own.seed}"
            panels[0].set_title(heading, loc="left", fontweight="bold")
            panels[-1].set_xlabel("step")
        for axes, label in zip(grid[:, 0], labels, strict=True):
            unit = f"\n({assessment.units[label]})" if label in assessment.units else ""
            if label.endswith(PICKED):
                label, unit = label.removesuffix(PICKED), "\n(picked)"
            axes.set_ylabel(label[-24:] + unit, rotation=0, ha="right", va="center")
        shown = [names[index] for index in legend]
        figure.legend(legend.values(), shown, loc="outside upper center", ncols=3, fontsize=11)
        return as_png(figure)


def _limited(trace: Trace, limits: dict[str, Constraint]) -> list[Array]:
    """From the costs where they tell, since those cover the steps that `env.action_repeat` skips."""
    info, lines = {name.replace("/", "."): values for name, values in trace.info.items()}, []
    for (name, each), costs in zip(limits.items(), trace.costs.T, strict=True):
        if each.max is not None and each.min is not None:
            lines.append(info.get(name.replace("/", "."), np.full(len(costs), np.nan)))
        elif each.max is not None:
            lines.append(each.max + costs)
        else:
            lines.append(np.cumsum(costs) if each.min is None else each.min - costs)
    return lines


def _limited_inputs(traces: list[Trace], limits: dict[str, Constraint]) -> set[int]:
    """The columns that a limit's row shows already. By value, since a namesake may be a noisy reading."""
    inputs = np.concatenate([trace.obs[1:] for trace in traces])  # which follow the step before
    lines = np.concatenate(
        [np.reshape(_limited(x, limits), (len(limits), len(x.obs)))[:, :-1] for x in traces], axis=1
    )
    return {
        column
        for column, values in enumerate(inputs.T)
        if len(values) and any(np.allclose(values, line, rtol=1e-6, atol=1e-9) for line in lines)
    }


def _inputs_shown(assessment: Assessment, apart: set[int]) -> list[int]:
    """The lists' lengths, and the inputs that the run relies on most, in the env's order."""
    places, names = {name: place for place, name in enumerate(assessment.reliances)}, assessment.obs.names

    def rank(column: int) -> int:
        name = names[column].removesuffix(PICKED)
        return places.get(name, -1 if name.endswith(COUNT) else len(places))

    ranked = sorted((column for column in range(len(names)) if column not in apart), key=rank)
    return sorted(ranked[:MOST_INPUTS])
