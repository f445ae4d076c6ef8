"""Each rule looks for one fault, and names the key to try. docs/learning.md states them."""

import math
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from rltrain.base.spec import Array, Metrics
from rltrain.runs.console import Summary, score

FEWEST_SECONDS = 2.0
EXPLORATION = (
    "noise.delta",
    "noise.sigma",
    "noise.epsilon_end",
    "agent.target_entropy",
    "agent.entropy_weight",
)

Scores = dict[str, float]  # the mean, std and episodes of some returns


@dataclass
class Evidence:
    settings: dict[str, Any]  # by dotted key
    summary: Summary
    rows: list[Metrics]
    measured: Metrics  # by measure.py

    def column(self, *names: str) -> Array:
        """The epochs that have all of these, as a row for each name."""
        rows = [[row.get(name, math.nan) for name in names] for row in self.rows]
        return np.array([row for row in rows if math.isfinite(sum(row))]).reshape(-1, len(names)).T

    def keys(self, *wanted: str) -> list[str]:
        """Those that this run has."""
        return [key for key in wanted if key in self.settings]

    def lower(self, *keys: str) -> str:
        """An override that divides the first of these which the run has by three."""
        key = next(iter(self.keys(*keys)), None)
        return f"{key}={float(self.settings[key]) / 3:.2g}" if key else "a lower learning rate"


def diagnose(evidence: Evidence) -> dict[str, str]:
    """Each finding's text by its kind, the gravest first."""
    return {rule.__name__: text for rule in RULES if (text := rule(evidence))}


def described(scores: list[float]) -> Scores:
    return {"mean": fmean(scores), "std": pstdev(scores), "episodes": len(scores)}


def lead(own: Scores, chance: Scores) -> float:
    """How far the first mean lies above the second, in standard errors."""
    spread = own["std"] if own["episodes"] > 1 else chance["std"]
    error = math.sqrt(chance["std"] ** 2 / (chance["episodes"] - 1) + spread**2 / max(1, own["episodes"] - 1))
    gap = own["mean"] - chance["mean"]
    if error:
        return gap / error
    return math.inf if gap > 0 else 0.0


def lead_of_returns(own: list[float], chance: list[float]) -> float:
    """Where the mean is higher, ranks count too, since one disaster can swell a spread beyond any gap."""
    by_means = lead(described(own), described(chance))
    if by_means <= 0:
        return by_means
    ordered = np.sort(own + chance)
    ranks = (ordered.searchsorted(own + chance, "left") + ordered.searchsorted(own + chance, "right")) / 2
    # Mann and Whitney's test, with ties.
    error = ranks.std() * math.sqrt(len(chance) / len(own) / (len(ranks) - 1))
    by_ranks = (ranks[: len(own)].mean() - ranks.mean()) / error if error else 0.0
    return max(by_means, float(by_ranks))


def no_better_than_chance(run: Evidence) -> str | None:
    own, chance = run.measured.get("best"), run.measured.get("chance")
    if not own or not chance or run.measured["beats_chance"]:
        return None
    if "constraints" in run.summary:  # which chance is free to break
        return None
    if "test_return" in run.summary:
        mean, std, episodes = (run.summary[f"test_{name}"] for name in ("return", "std", "episodes"))
        if lead({"mean": mean, "std": std, "episodes": episodes}, chance) >= 2:
            return None
    other = "" if run.settings["agent.name"] == "auto" else "agent=auto, or "
    return (
        f"No better than chance: the best policy scores {score(own['mean'])}, with no clear lead over the "
        f"{score(chance['mean'])} of random actions. Run `rltrain check` on the env. "
        f"Then try {other}a larger train.total_steps."
    )


def values_drift(run: Evidence) -> str | None:
    value, real = run.measured.get("value"), run.measured.get("real_value")
    if value is None or real is None:
        return None
    horizon = 1 / max(1 - run.measured["gamma"], 1e-6)
    # A value may be as large as any return that training saw, with SAC's bonus for entropy on top.
    rewards, (lengths,) = np.abs(run.column("train/reward")), run.column("train/episode_length")
    seen = rewards.max(initial=0) * min(horizon, lengths.max(initial=0) or horizon)
    bonus = horizon * np.abs(run.column("train/temperature", "train/entropy").prod(axis=0)).max(initial=0)
    bonus *= run.measured["reward_unit"]
    usual = max(abs(real), seen * run.settings["env.reward_scale"], run.measured["largest_reward"]) + bonus
    if not run.measured["largest_reward"] or abs(value - real) <= usual or abs(value) <= usual:
        return None
    remedies = [run.lower("agent.critic_lr", "agent.lr")]
    if run.settings.get("agent.critics") == 1:
        remedies.append("agent.critics=2")
    if run.settings.get("agent.double") is False:
        remedies.append("agent.double=true")
    return (
        f"Values have drifted from real returns: the critic expects {score(value)}, and the discounted "
        f"return that follows is {score(real)}. Try {', '.join(remedies)} or a lower agent.gamma."
    )


def actions_stuck(run: Evidence) -> str | None:
    shares = run.measured.get("at_one_bound", [])
    stuck = [str(index) for index, share in enumerate(shares) if share >= 0.95]
    if not stuck or 2 * len(stuck) < len(shares):
        return None
    remedies = [f"a larger {key}" for key in run.keys("agent.action_penalty")]
    remedies.append(run.lower("agent.actor_lr", "agent.lr"))
    which = "the action stays" if len(shares) == 1 else f"dimensions {', '.join(stuck[:8])} stay"
    return (
        f"Actions are stuck at their bounds: {which} at one end of the range in 95% of the last policy's "
        f"steps or more. Unless that is the best action, try {' or '.join(remedies)}."
    )


def train_and_eval_apart(run: Evidence) -> str | None:
    both = run.column("train/return", "eval/return")
    if both.shape[1] < 3:
        return None
    train, evaluated = both[:, -max(3, both.shape[1] // 3) :]
    gap, gaps = fmean(train - evaluated), train - evaluated
    # The same few seeds serve every evaluation, so their luck never averages out.
    luck = run.measured.get("best", {}).get("std", 0) / math.sqrt(run.settings["eval.episodes"] or 1)
    span = max(np.ptp(both), 0.2 * np.abs(both).max())
    # Exploring always costs something, so training may lag further than evaluation.
    if abs(gap) <= max((0.5 if gap > 0 else 0.8) * span, 3 * luck) or (gap * gaps <= 0).any():
        return None
    facts = (
        f"Training and evaluation are far apart: {score(fmean(train))} and {score(fmean(evaluated))} lately."
    )
    if any(key.startswith("eval.env.") and value not in (None, {}) for key, value in run.settings.items()):
        facts += " Evaluation has an env of its own, set by eval.env."
        if gap > 0:
            facts += " If the two are equally hard, give training more variety through env.kwargs."
        return facts
    if (run.column("eval/episode_length") == (run.settings["eval.max_steps"] or 10_000)).any():
        return f"{facts} Evaluation's episodes were cut short: raise eval.max_steps."
    if gap > 0:
        return (
            f"{facts} Without its exploration the policy may be caught in a loop: try eval.epsilon=0.05, "
            "and env.frame_stack=4 if the observation hides part of the state."
        )
    keys = run.keys(*EXPLORATION)
    remedy = f"a lower {keys[0]}" if keys else "noise=none"
    return f"{facts} Exploring costs training nearly all of its return: try {remedy}."


def still_improving(run: Evidence) -> str | None:
    (curve,) = run.column("eval/return" if run.settings.get("eval.episodes") else "train/return")
    target, half = run.settings.get("train.target_return"), max(2, len(curve) // 6)
    if len(curve) < 5 or (target is not None and run.summary["env_steps"] < run.summary["total_steps"]):
        return None
    before, lately = curve[-2 * half : -half], curve[-half:]
    noise = np.diff(curve[-max(5, len(curve) // 2) :]).std() / math.sqrt(2)  # around a steady slope
    rise = lately.mean() - before.mean()
    if rise <= max(0.05 * np.ptp(curve), 2 * noise * math.sqrt(2 / half)):
        return None
    if lately.mean() <= curve[: -2 * half].max():  # only back from a dip
        return None
    more = f"train.total_steps={2 * run.summary['env_steps']}"
    if run.summary["env_steps"] < run.summary["total_steps"]:
        more = "a larger train.max_seconds" if run.settings.get("train.max_seconds") else "the same settings"
    return (
        f"Still improving: the return rose from {score(before.mean())} to {score(lately.mean())} over the "
        f"last {2 * half} epochs. Resume it with {more}."
    )


def time_in_env(run: Evidence) -> str | None:
    spent, seconds = run.summary["collect_seconds"], run.summary["train_seconds"]
    share, each = spent / (seconds or 1), spent / run.summary["env_steps"]
    # A quicker env gains nothing from workers, whose messages cost as much.
    if share < 0.7 or each < 5e-4 or seconds < FEWEST_SECONDS:
        return None
    envs = run.settings["env.num_envs"]
    parallel = (
        f"env.num_envs={2 * envs}"
        if run.settings["env.workers"]
        else f"env.workers=true env.num_envs={max(4, envs)}"
    )
    return (
        f"Stepping the env took {share:.0%} of the training time. If you have cores to spare, or it mostly "
        f"waits for another program, try {parallel}."
    )


def time_in_evaluation(run: Evidence) -> str | None:
    spent, training = run.summary["eval_seconds"], run.summary["train_seconds"]
    if spent <= 1.5 * training or spent < FEWEST_SECONDS:
        return None
    return (
        f"Evaluation took {spent / (spent + training):.0%} of the time. Evaluate less often with "
        f"train.cycles={3 * run.settings['train.cycles']} train.total_steps={run.summary['total_steps']}, or "
        "lower eval.episodes and eval.confirm_episodes."
    )


RULES = (
    no_better_than_chance,
    values_drift,
    actions_stuck,
    train_and_eval_apart,
    still_improving,
    time_in_env,
    time_in_evaluation,
)
