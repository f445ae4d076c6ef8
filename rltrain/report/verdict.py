"""Whether the seeds support calling one group the winner."""

from typing import Any

from scipy import stats

from rltrain.report.groups import Group

FEWEST_SEEDS = 3
SIGNIFICANCE = 0.05
# Keys that change what a return measures.
TASK = (
    *("env.id", "env.kwargs.", "env.vary.", "env.wrappers", "env.max_episode_steps"),
    *("eval.max_steps", "eval.seed", "constraints."),
)


def judge(groups: list[Group]) -> tuple[Group | None, str]:
    """The winner among one env's groups, which come best first, and a few sentences that say why."""
    if len(groups) < 2:
        return None, ""
    leader, *others = groups
    rivals = [group for group in others if len(group.scores) >= FEWEST_SEEDS]
    if len(leader.scores) < FEWEST_SEEDS or not rivals:
        return None, f"No winner: that takes {FEWEST_SEEDS} or more finished seeds on each side."
    if any(_by_training(rival) != _by_training(leader) for rival in rivals):
        return None, "No winner: training returns and evaluation returns cannot be compared."
    if leader.left_out["failed"]:
        return None, f"No winner: {leader.label} leads only without its failed runs."
    if leader.missing_constraints:
        return None, f"No winner: {leader.label} leads with runs that miss their constraints."
    if close := [rival for rival in rivals if not _beats(leader, rival)]:
        if leader.by_test and not close[0].by_test:
            return None, f"No winner: {close[0].label} has no held-out score to compare."
        more = f" and {len(close) - 1} more" if close[1:] else ""
        return None, f"No winner: these seeds cannot tell {leader.label} from {close[0].label}{more}."
    ours = _scored_task(leader)
    for theirs in map(_scored_task, rivals):
        if changed := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            return None, f"No winner: {changed[0]} differs, so their returns may measure different things."
    among = f", among the groups with {FEWEST_SEEDS} or more seeds" if len(rivals) < len(others) else ""
    caveat = "" if leader.by_test else " No held-out episodes have confirmed that."
    return leader, f"{leader.label} is ahead{among}.{caveat}"


def _scored_task(group: Group) -> dict[str, Any]:
    """The settings of the env that gave the scores, in which eval.env has the last word."""
    task = {key: value for key, value in group.settings.items() if key.startswith(TASK)}
    for key, value in group.settings.items():
        if key.startswith("eval.env.") and value not in (None, {}) and not _by_training(group):
            task[key.removeprefix("eval.")] = value
            for varied in ("", ".choices"):
                task.pop(key.replace("eval.env.kwargs.", "env.vary.") + varied, None)
    return task


def _by_training(group: Group) -> bool:
    return not (group.by_test or group.runs[0].evaluated)


def _beats(leader: Group, rival: Group) -> bool:
    """A bootstrap of few seeds is too sure of itself, so Welch's test must agree with it."""
    assert leader.interval and rival.interval
    if leader.interval[0] <= rival.interval[1]:
        return False
    a, b = leader.scores, rival.scores
    test = stats.ttest_ind_from_stats(
        a.mean(), a.std(ddof=1), len(a), b.mean(), b.std(ddof=1), len(b), equal_var=False
    )
    return bool(test.statistic > 0 and test.pvalue < SIGNIFICANCE)
