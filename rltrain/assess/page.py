"""An assessment's files: one page, and the episodes and steps behind it."""

import math
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from rltrain.assess.assessment import AT_BOUND, MOVED, Assessment, Interval
from rltrain.assess.traces import Trace
from rltrain.assess.verdict import OUTSIDE_SHARE, figures_of_limit, outcome_of, outcome_of_limit, verdict
from rltrain.config.keys import flatten_keys
from rltrain.config.vary import draw
from rltrain.networks.normalizer import RANGE_MARGIN
from rltrain.report.files import as_csv, document, image, table, write_files
from rltrain.runs.console import score

FILES = PAGE, EPISODES, STEPS = "assessment.html", "episodes.csv", "steps.csv"
MOST_PLOTS, MOST_ROWS = 6, 12
STYLE = """
.verdict { list-style: none; padding: 0; font-size: 1.05rem }
.verdict li { border-left: 4px solid #d0d7de; margin: .35rem 0; padding: .25rem .8rem; color: inherit }
.verdict .good { border-color: #1a7f37; background: #e9f7ec }
.verdict .bad { border-color: #cf222e; background: #ffeef0 }
.verdict .caution { border-color: #bf8700; background: #fff8e5 }
td.good { color: #1a7f37; font-weight: 600 }
td.bad { color: #cf222e; font-weight: 600 }
td.text, .scenarios th:nth-child(2) { text-align: left; white-space: normal }
.continued td { border-top: hidden }
.sides { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(38rem, 100%), 1fr)); gap: 0 3rem }
th:first-child, td:first-child { min-width: 7rem }
summary { color: inherit; font-size: 1rem; font-weight: 600 }
"""


def write(assessment: Assessment, folder: Path, with_plots: bool) -> None:
    traces = list(_traces(assessment))
    files = {
        PAGE: _page(assessment, with_plots),
        EPISODES: as_csv(_episode_rows(assessment, traces)),
        STEPS: as_csv(_step_rows(assessment, traces)),
    }
    write_files(folder, files)


def _traces(assessment: Assessment) -> Iterator[tuple[str, str, Trace]]:
    for scenario, row in zip(assessment.plan.scenarios, assessment.showings, strict=True):
        for contender, showing in zip(assessment.plan.contenders, row, strict=True):
            for trace in showing.traces:
                yield scenario.name, contender.name, trace


def _episode_rows(assessment: Assessment, traces: list[tuple[str, str, Trace]]) -> Iterator[list[Any]]:
    plan, details = assessment.plan, []
    varies = {
        x.name: config.env.vary for x, config in zip(plan.scenarios, plan.contenders[0].configs, strict=False)
    }
    limits = {scenario.name: assessment.constraints(index) for index, scenario in enumerate(plan.scenarios)}
    for scenario, _, trace in traces:
        costs = {
            f"constraints.{name}.{'excess' if each.total is None else 'total'}": cost
            for (name, each), cost in zip(limits[scenario].items(), trace.episode.costs, strict=False)
            if not trace.error or cost > 0
        }
        drawn = {f"kwargs.{name}": x for name, x in flatten_keys(draw(varies[scenario], trace.seed)).items()}
        details.append(costs | drawn | {f"info.{name}": value for name, value in trace.episode.info.items()})
    names = list(dict.fromkeys(name for each in details for name in each))
    yield ["scenario", "policy", "seed", "return", "length", "error", *names]
    for (scenario, policy, trace), each in zip(traces, details, strict=True):
        result = [None, None] if trace.error else [trace.episode.score, trace.episode.length]
        yield [scenario, policy, trace.seed, *result, trace.error, *map(each.get, names)]


def _step_rows(assessment: Assessment, traces: list[tuple[str, str, Trace]]) -> Iterator[list[Any]]:
    names = list(dict.fromkeys(name for *_, trace in traces for name in trace.info))
    signals = [*assessment.obs.columns, *assessment.actions.columns, "reward"]
    yield ["scenario", "policy", "seed", "step", *signals, *(f"info.{name}" for name in names)]
    for scenario, policy, trace in traces:
        if trace.error:
            continue
        infos = [trace.info.get(name, np.full(len(trace.rewards), math.nan)) for name in names]
        for step, row in enumerate(
            np.column_stack([trace.obs, trace.actions, trace.rewards, *infos]).tolist()
        ):
            yield [scenario, policy, trace.seed, step, *(None if math.isnan(x) else x for x in row)]


def _page(assessment: Assessment, with_plots: bool) -> bytes:
    plan, own = assessment.plan, assessment.plan.contenders[0]
    about = (
        f"{plan.loaded.config.agent.name} on {assessment.config.env.label}, {plan.stage}. "
        "Every policy played the same "
        f"{len(plan.seeds):,} episodes in each scenario, from seed {plan.seeds[0]}."
    )
    statements = "".join(f'<li class="{tone}">{escape(text)}</li>\n' for tone, text in verdict(assessment))
    body = f"""<h1>Assessment of {escape(own.name)}</h1>
<p class="quiet">{escape(about)}</p>
<ul class="verdict">{statements}</ul>
{_scenarios(assessment)}
{_limits(assessment)}
{_plots(assessment) if with_plots else ""}
<div class="sides"><div>{_inputs(assessment)}</div><div>{_actions(assessment)}</div></div>
"""
    return document("rltrain assessment", body, STYLE)


def _cell(text: str, kind: str = "") -> str:
    return f'<td class="{kind}">{escape(text)}</td>'


def _interval(interval: Interval) -> str:
    span = "too few episodes"
    if math.isfinite(interval.low):
        span = f"{score(interval.low)} to {score(interval.high)}"
    return _cell(score(interval.mean)) + _cell(span, "quiet")


def _row(cells: list[str], is_continued: bool = False) -> str:
    return f'<tr class="{"continued" if is_continued else ""}">{"".join(cells)}</tr>\n'


def _scenarios(assessment: Assessment) -> str:
    plan, rows = assessment.plan, []
    headings = ["scenario", "policy", "mean return", "worst episode", "outside training"]
    if len(plan.contenders) > 1:
        headings += ["the run's lead", "95% interval", "verdict"]
    for index, (scenario, showings) in enumerate(zip(plan.scenarios, assessment.showings, strict=True)):
        own, outside = showings[0], assessment.outside(index)
        for place, (contender, showing) in enumerate(zip(plan.contenders, showings, strict=True)):
            is_own = showing is own
            cells = [
                _cell(scenario.name if is_own else ""),
                _cell("the run" if is_own else contender.name, "text"),
            ]
            if showing.counted:
                cells += [_cell(score(showing.mean_return)), _cell(score(showing.worst_return))]
            else:
                cells += [_cell("failed", "bad"), _cell("")]
            if is_own and outside:
                cells.append(
                    _cell(f"{outside[0]:.1%}", "caution" if outside[0] >= OUTSIDE_SHARE else "quiet")
                )
            else:
                cells.append(_cell(""))
            if not is_own and (lead := own.lead_over(showing)):
                tone, outcome = outcome_of(
                    lead, assessment.standings(index), assessment.standings(index, place)
                )
                cells += [
                    _interval(lead),
                    _cell(outcome if tone == "caution" else f"the run {outcome}", tone),
                ]
            else:
                cells += [_cell("")] * (len(headings) - len(cells))
            rows.append(_row(cells, is_continued=not is_own))
    return f"""<h2>Scenarios</h2>
<div class="scenarios">{table(headings, rows)}</div>
<p class="quiet">"Outside training" is the share of steps with an input or a list's length beyond the range
that training saw, by over {RANGE_MARGIN:.0%} of that range.
A lead is the mean difference in return, episode by episode.</p>"""


def _limits(assessment: Assessment) -> str:
    plan, rows = assessment.plan, []
    for index, scenario in enumerate(plan.scenarios):
        found = [
            (column, contender, each)
            for contender in range(len(plan.contenders))
            for column, each in enumerate(assessment.standings(index, contender))
        ]
        for place, (_, contender, each) in enumerate(sorted(found, key=lambda entry: entry[:2])):
            tone, outcome = outcome_of_limit(each)
            limit = each.constraint.words(assessment.label(each.name))
            if not each.is_total:
                limit += f", risk {100 * each.constraint.allowed:.3g}%"
            cells = [
                _cell("" if place else scenario.name),
                _cell(plan.contenders[contender].name if contender else "the run", "text"),
                _cell(limit),
                _cell(figures_of_limit(each)),
                _cell(outcome, tone),
            ]
            rows.append(_row(cells, is_continued=place > 0))
    if not rows:
        return ""
    return f"""<h2>Limits</h2>
<div class="scenarios">{table(("scenario", "policy", "limit", "episodes", "verdict"), rows)}</div>
<p class="quiet">A limit is met if the bound, of the share of episodes that break it or of their mean
total, lies within it. "In doubt" is beyond it in these episodes, which may be chance.</p>"""


def _plots(assessment: Assessment) -> str:
    from rltrain.assess.plots import MOST_ACTIONS, MOST_INPUTS, episodes

    def standing(scenario: int) -> tuple[float, float]:
        """How far the run is from its limits. Then its smallest lead, or without one its worst return."""
        own, *others = assessment.showings[scenario]
        leads = [lead.mean for lead in map(own.lead_over, others) if lead]
        violation = sum(each.violation.size for each in assessment.standings(scenario))
        return -violation, min(leads, default=own.ranked[0].episode.score)

    played = sorted((i for i, row in enumerate(assessment.showings) if row[0].counted), key=standing)
    parts = [
        f"<details{' open' if scenario == played[0] else ''}>"
        f"<summary>{escape(assessment.plan.scenarios[scenario].name)}</summary>"
        f"{image(episodes(assessment, scenario), 'Inputs, actions and return over time')}</details>\n"
        for scenario in played[:MOST_PLOTS]
    ]
    return f"""<h2>Over time</h2>
<p class="quiet">The run's median and worst episodes, with its weakest scenario first. Actions are shaded, and
their bounds dotted. Limits are dashed, and the worst episode is the one farthest beyond one, if any is.
It shows up to {MOST_PLOTS} scenarios, {MOST_INPUTS} inputs and {MOST_ACTIONS} actions;
{STEPS} has the other episodes and inputs, but for images, long parts and items that were not picked.</p>
{"".join(parts)}"""


def _inputs(assessment: Assessment) -> str:
    if not assessment.reliances:
        return ""
    headings, rows = ("input", "return lost", "95% interval", "largest shift", "steps moved"), []
    for name, reliance in assessment.reliances.items():
        if reliance is None:
            cells = [_cell("the env failed", "bad"), *[_cell("")] * 3]
        elif not reliance.has_varied:
            cells = [_cell("never varied", "quiet"), *[_cell("")] * 3]
        else:
            shares = reliance.largest_shift, reliance.moved_steps
            cells = [_interval(reliance.loss), *(_cell(f"{share:.1%}") for share in shares)]
        rows.append(_row([_cell(name), *cells]))
    where = escape(assessment.plan.names[assessment.held_in])
    return f"""<h2>Inputs that it relies on</h2>
{_folded(headings, rows)}
<p class="quiet">The run played {len(assessment.held_seeds):,} episodes in {where} as it is, and again
with each input in turn held at its mean. A shift is how far that moved an action in one step, as a share of
its range; another choice counts as 100%. "Steps moved" had a shift above {MOVED:.0%}. An input that moves the
actions and loses no return may guard against something that these episodes did not meet.</p>"""


def _actions(assessment: Assessment) -> str:
    rows = []
    for column, name in enumerate(assessment.actions.names):
        for index, contender in enumerate(assessment.plan.contenders):
            if (movement := assessment.movement(index, column)) is None:
                continue
            figures = [f"{movement.change:.1%} of steps", "-"]
            if movement.at_bounds is not None:
                figures = [score(movement.change), f"{movement.at_bounds:.1%}"]
            who = _cell(contender.name if index else "the run", "text")
            what = _cell("" if index else assessment.label(name))
            rows.append(_row([what, who, *map(_cell, figures)], is_continued=index > 0))
    return f"""<h2>How the actions move</h2>
<div class="scenarios">{_folded(("action", "policy", "change in a step", "at a bound"), rows)}</div>
<p class="quiet">Means over all scenarios, in the env's units. "At a bound" is the share of steps within
{AT_BOUND:.0%} of the range from either end.</p>"""


def _folded(headings: tuple[str, ...], rows: list[str]) -> str:
    first, rest = table(headings, rows[:MOST_ROWS]), rows[MOST_ROWS:]
    if not rest:
        return first
    return f"{first}<details><summary>{len(rest)} more</summary>{table(headings, rest)}</details>"
