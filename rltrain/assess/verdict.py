"""An assessment in plain words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from rltrain.assess.assessment import Assessment, Interval, Showing
from rltrain.runs.console import score

MOST_NAMED = 4
OUTSIDE_SHARE = 0.01  # of the steps; a few lie outside by chance

Tone = Literal["good", "bad", "caution", "plain"]


class Statement(NamedTuple):
    tone: Tone
    text: str


def outcome_of(lead: Interval) -> Statement:
    if lead.low > 0:
        return Statement("good", "wins")
    if lead.high < 0:
        return Statement("bad", "loses")
    return Statement("plain", "ties") if lead.low == lead.high else Statement("caution", "can't tell")


def verdict(assessment: Assessment) -> list[Statement]:
    """What speaks against the run comes first."""
    found = [*_failures(assessment)]
    for contender in range(1, len(assessment.plan.contenders)):
        found += _comparison(assessment, contender)
    found += [*_returns(assessment), *_outside(assessment), *_reliance(assessment)]
    return sorted(found, key=lambda each: ["bad", "good", "caution", "plain"].index(each.tone))


def _listed(names: list[str]) -> str:
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _rows(assessment: Assessment) -> Iterator[tuple[str, list[Showing]]]:
    return zip((scenario.name for scenario in assessment.plan.scenarios), assessment.showings, strict=True)


def _failures(assessment: Assessment) -> Iterator[Statement]:
    for index, contender in enumerate(assessment.plan.contenders):
        who = contender.name if index else "The run"
        for is_scored in (False, True):
            failed = {
                name: row[index]
                for name, row in _rows(assessment)
                if row[index].failures and bool(row[index].counted) == is_scored
            }
            if not failed:
                continue
            where = [f"{name} ({len(x.failures)} of {len(x.traces)} episodes)" for name, x in failed.items()]
            first = next(iter(failed.values())).failures[0]
            result = "env.on_error=skip leaves those out for all" if is_scored else "it has no score there"
            yield Statement(
                "caution" if index else "bad",
                f"{who} did not finish in {_listed(where)}, so {result}. Seed {first.seed}: {first.error}",
            )
    traces = [trace for row in assessment.showings for showing in row for trace in showing.ranked]
    if cut := sum(trace.episode.cut for trace in traces):
        limit = assessment.config.eval.step_limit
        yield Statement("plain", f"eval.max_steps={limit} stopped {cut} of the episodes.")


def _comparison(assessment: Assessment, index: int) -> Iterator[Statement]:
    other = assessment.plan.contenders[index]
    leads = {name: lead for name, row in _rows(assessment) if (lead := row[0].lead_over(row[index]))}
    groups: dict[Statement, list[str]] = {}
    for name in sorted(leads, key=lambda name: -abs(leads[name].mean)):
        groups.setdefault(outcome_of(leads[name]), []).append(name)
    for (tone, outcome), names in groups.items():
        margins = _listed([f"{name} (by {score(abs(leads[name].mean))})" for name in names])
        sentences = {
            "wins": f"The run beats {other.name} in {margins}.",
            "loses": f"The run loses to {other.name} in {margins}.",
            "ties": f"The run and {other.name} earn the same in every episode of {_listed(names)}.",
            "can't tell": f"The episodes are too few to tell the run from {other.name} in {_listed(names)}.",
        }
        yield Statement(tone, sentences[outcome])
    ours, theirs = assessment.config.env, other.configs[0].env
    for key in ("wrappers", "action_repeat", "action_rate"):
        if getattr(ours, key) != getattr(theirs, key):
            text = f"{other.name} plays with its own env.{key}, so the comparison may be unfair."
            yield Statement("caution", text)


def _returns(assessment: Assessment) -> Iterator[Statement]:
    rows = {name: row for name, row in _rows(assessment) if row[0].counted}
    if not rows:
        return
    repeats = [row[0].ranked for row in rows.values()]
    if all(len(each) > 1 and each[0].episode.score == each[-1].episode.score for each in repeats):
        text = "The run has the same return in every episode of a scenario. env.vary can make them differ."
        yield Statement("caution", text)
    name = min(rows, key=lambda name: rows[name][0].ranked[0].episode.score)
    own, *others = rows[name]
    worst = own.ranked[0]
    text = (
        f"The run's worst episode returns {score(worst.episode.score)}, in {name} with seed {worst.seed}. "
        f"Its mean there is {score(own.mean_return)}."
    )
    for contender, showing in zip(assessment.plan.contenders[1:], others, strict=True):
        if showing.counted:
            text += (
                f" In that episode {contender.name} gets {score(showing.counted[worst.seed].episode.score)}."
            )
    yield Statement("plain", text)


def _outside(assessment: Assessment) -> Iterator[Statement]:
    names = [scenario.name for scenario in assessment.plan.scenarios]
    found = [(*outside, name) for index, name in enumerate(names) if (outside := assessment.outside(index))]
    where = [
        f"{name} ({share:.0%} of steps, mostly {commonest})"
        for share, commonest, name in sorted(found, reverse=True)
        if share >= OUTSIDE_SHARE
    ]
    if where:
        yield Statement("caution", f"The run's inputs leave the range that training saw in {_listed(where)}.")


def _reliance(assessment: Assessment) -> Iterator[Statement]:
    losses = {name: loss for name, loss in assessment.losses.items() if loss}
    if not losses:
        return
    needed = sorted((name for name in losses if losses[name].low > 0), key=lambda name: -losses[name].mean)
    where = assessment.plan.scenarios[assessment.held_in].name
    if not needed:
        yield Statement("caution", f"The episodes in {where} show no input that the run relies on.")
        return
    text = f"In {where}, the run relies on {_listed(needed)}."
    if others := [name for name in losses if name not in needed]:
        text += f" These episodes show no need of {_listed(others)}."
    yield Statement("plain", text)
