"""An assessment in plain words."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rltrain.assess.assessment import MOVED, Assessment, Interval, Showing
from rltrain.runs.console import score
from rltrain.training.constraints import Standing, advice_on_zero, is_unprovable

MOST_NAMED = 4
OUTSIDE_SHARE = 0.01  # of the steps; a few lie outside by chance

Tone = Literal["good", "bad", "caution", "plain"]


class Statement(NamedTuple):
    tone: Tone
    text: str


def outcome_of(lead: Interval, own: list[Standing], theirs: list[Standing]) -> Statement:
    """The limits come before the return. A lead shows nothing while only the leader may be breaking one."""
    is_beyond, are_beyond = (any(map(_is_beyond, side)) for side in (own, theirs))
    if is_beyond and not are_beyond:
        if any(each.met is False for each in own):
            return Statement("bad", "loses on the limits")
        if lead.low > 0:
            return Statement("caution", "can't tell, by the limits")
    if are_beyond and not is_beyond:
        if any(each.met is False for each in theirs):
            return Statement("good", "wins on the limits")
        if lead.high < 0:
            return Statement("caution", "can't tell, by the limits")
    if lead.low > 0:
        return Statement("good", "wins")
    if lead.high < 0:
        return Statement("bad", "loses")
    return Statement("plain", "ties") if lead.low == lead.high else Statement("caution", "can't tell")


def _is_beyond(standing: Standing) -> bool:
    """In these episodes, which may be chance."""
    return not standing.met and standing.estimate > standing.constraint.allowed


def outcome_of_limit(standing: Standing) -> Statement:
    """An episode that breaks a limit is worth knowing of, even while the share is in doubt."""
    if (met := standing.met) is not None:
        return Statement("good", "met") if met else Statement("bad", "not met")
    if _is_beyond(standing):
        return Statement("bad", "in doubt")
    return Statement("caution", "can't tell")


def figures_of_limit(standing: Standing) -> str:
    upper = standing.bounds[1]
    if standing.is_total:
        return f"mean {standing.estimate:.4g}" + (f", 95% bound {upper:.4g}" if math.isfinite(upper) else "")
    text = f"broken in {standing.broken:,} of {len(standing.costs):,}"
    if standing.broken:
        text += f" by up to {standing.costs.max():.3g}"
    return f"{text}, 95% bound {100 * upper:.3g}%"


def verdict(assessment: Assessment) -> list[Statement]:
    """The limits come before the returns, and in each, what speaks against the run comes first."""
    compared = [
        pair for index in range(1, len(assessment.plan.contenders)) for pair in _comparison(assessment, index)
    ]
    own = [*_failures(assessment), *_limits(assessment)]
    first = [each for outcome, each in compared if outcome == "loses on the limits"]
    first += [each for each in own if each.tone == "bad"]
    first += [each for outcome, each in compared if outcome == "wins on the limits"]
    rest = [each for each in (*own, *(each for _, each in compared)) if each not in first]
    rest += [*_returns(assessment), *_outside(assessment), *_reliance(assessment)]
    return first + sorted(rest, key=lambda each: ["bad", "good", "caution", "plain"].index(each.tone))


def workload(assessment: Assessment) -> str:
    """What is about to be played, and why that is more than `--episodes`."""
    plan, inputs = assessment.plan, len(assessment.inputs)
    text = (
        f"Assessing {plan.contenders[0].name} {plan.stage}. It takes {assessment.episodes_to_play:,} "
        f"episodes: {len(plan.seeds):,} for each policy ({len(plan.contenders)}) "
        f"in each scenario ({len(plan.scenarios)})"
    )
    if inputs:
        text += f", and {len(assessment.held_seeds):,} for each input ({inputs:,}) to see if the run uses it"
    if assessment.plays_home_apart:
        text += f", beside {len(assessment.held_seeds):,} with none held in its own env"
    return f"{text}."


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


def _limits(assessment: Assessment) -> Iterator[Statement]:
    for index, contender in enumerate(assessment.plan.contenders):
        groups: dict[tuple[str, Statement], list[tuple[str, Standing]]] = {}
        for place, scenario in enumerate(assessment.plan.scenarios):
            for each in assessment.standings(place, index):
                key = each.constraint.words(each.name), outcome_of_limit(each)
                groups.setdefault(key, []).append((scenario.name, each))
        who = contender.name if index else "The run"
        for (limit, (tone, outcome)), found in groups.items():
            found.sort(key=lambda pair: -pair[1].estimate)
            where = _listed([f"{name} ({figures_of_limit(each)})" for name, each in found])
            sentences = {
                "met": f"{who} keeps {limit} in {where}.",
                "not met": f"{who} does not keep {limit} in {where}.",
                "in doubt": f"{who} goes beyond {limit} in {where}. That may be chance.",
                "can't tell": f"The episodes are too few to tell whether the run keeps {limit} in {where}.",
            }
            if outcome == "can't tell":
                least = max(each.episodes_to_tell()[0] for _, each in found)
                if least > len(assessment.plan.seeds):
                    sentences[outcome] += f" That takes --episodes {least} or more."
                if all(is_unprovable(each.constraint, each.plain()) for _, each in found):
                    sentences[outcome] += f" {advice_on_zero(found[0][1].name)}"
            if not index:
                yield Statement(tone, sentences[outcome])
            elif outcome != "can't tell":  # the table has that
                yield Statement("plain", sentences[outcome])


def _comparison(assessment: Assessment, index: int) -> Iterator[tuple[str, Statement]]:
    """Each with its outcome."""
    other = assessment.plan.contenders[index]
    rows = dict(_rows(assessment))
    leads = {name: lead for name, row in rows.items() if (lead := row[0].lead_over(row[index]))}
    limits = {
        name: (assessment.standings(place), assessment.standings(place, index))
        for place, name in enumerate(rows)
    }
    groups: dict[Statement, list[str]] = {}
    for name in sorted(leads, key=lambda name: -abs(leads[name].mean)):
        groups.setdefault(outcome_of(leads[name], *limits[name]), []).append(name)
    for (tone, outcome), names in groups.items():
        margins = _listed([f"{name} ({_margin(rows[name][0], rows[name][index])})" for name in names])
        where, returns = _listed(names), f"By return alone: {margins}."
        sentences = {
            "wins on the limits": (
                f"The run beats {other.name} in {where}: it stayed within the limits, "
                f"which {other.name} does not keep. {returns}"
            ),
            "loses on the limits": (
                f"The run loses to {other.name} in {where}: it does not keep the limits, "
                f"which {other.name} stayed within. {returns}"
            ),
            "can't tell, by the limits": (
                f"The episodes are too few to tell the run from {other.name} in {where}: "
                f"the one that earns more went beyond a limit, which may be chance. {returns}"
            ),
            "wins": f"The run beats {other.name} in {margins}.",
            "loses": f"The run loses to {other.name} in {margins}.",
            "ties": f"The run and {other.name} earn the same in every episode of {where}.",
            "can't tell": f"The episodes are too few to tell the run from {other.name} in {margins}.",
        }
        yield outcome, Statement(tone, sentences[outcome])
    ours, theirs = assessment.config.env, other.configs[0].env
    for key in ("wrappers", "action_repeat", "action_rate"):
        if getattr(ours, key) != getattr(theirs, key):
            text = f"{other.name} plays with its own env.{key}, so the comparison may be unfair."
            yield "unfair", Statement("caution", text)


def _margin(own: Showing, other: Showing) -> str:
    leads = own.leads_over(other)
    lead = Interval.of(leads)
    text = f"mean {score(own.mean_return)} against {score(other.mean_return)}; lead {score(lead.mean)}"
    if math.isfinite(lead.low):
        text += f", 95% interval {score(lead.low)} to {score(lead.high)}"
    # One disaster can hide, in the interval, a lead in all the other episodes.
    return f"{text}; ahead in {sum(each > 0 for each in leads)} of {len(leads)} episodes"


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
    text = f"The run's worst episode returns {score(worst.episode.score)}, in {name} with seed {worst.seed}."
    for contender, showing in zip(assessment.plan.contenders[1:], others, strict=True):
        if showing.counted:
            text += (
                f" In that episode {contender.name} gets {score(showing.counted[worst.seed].episode.score)}."
            )
    text += f" Over all episodes in {name}, the run's mean return is {score(own.mean_return)}."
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
    """No loss of return does not show that an input is idle: it may guard against what is rare."""
    if not assessment.reliances:
        return
    failed, guarding, needed, costly, moving, still, constant = (list[str]() for _ in range(7))
    for name, each in assessment.reliances.items():
        if each is None:
            failed.append(name)
        elif not each.has_varied:
            constant.append(name)
        elif each.guards:
            guarding.append(f"{name} (with it held, {each.guards})")
        elif each.loss.low > 0:
            needed.append(f"{name} (holding it loses {score(each.loss.mean)})")
        elif each.loss.high < 0 and each.moved_steps:
            costly.append(f"{name} (holding it gains {score(-each.loss.mean)})")
        elif each.moved_steps:
            moving.append(name)
        else:
            still.append(name)
    where = assessment.plan.names[assessment.held_in]
    sentences = [f"Each input was held at its mean in {where}."]
    for names, sentence in (
        (failed, "The env failed with {} held."),
        (guarding, "The run keeps its limits less well without {}."),
        (needed, "The run relies on {}."),
        (costly, "Its actions react to {}, at a cost in these episodes."),
        (moving, "Its actions react to {}, though these episodes show no clear change in return."),
        (still, f"No action moved by over {MOVED:.0%} of its range for {{}}."),
        (constant, "Nothing is known of {}, which never varied."),
    ):
        if names:
            sentences.append(sentence.format(_listed(names)))
    if costly or moving:
        sentences.append("A reaction may guard against something that these episodes did not meet.")
    is_blind = not (guarding or needed or costly or moving)
    yield Statement("caution" if failed or is_blind else "plain", " ".join(sentences))
