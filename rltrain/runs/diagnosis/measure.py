"""What the curves cannot tell: chance's score, the actions' range, and how true the critic's values are."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from rltrain.base import waits
from rltrain.base.spec import Array, Metrics
from rltrain.base.state import globals_preserved
from rltrain.base.waits import Abandoned, Wait
from rltrain.config.keys import flatten_keys
from rltrain.networks.own import eval_mode
from rltrain.runs.console import Summary
from rltrain.runs.diagnosis.findings import Evidence, described, diagnose, lead_of_returns
from rltrain.runs.metrics import read_rows
from rltrain.runs.run import Run
from rltrain.training.episodes import Arena, Stopping
from rltrain.training.loop import Loop
from rltrain.vecenv.failures import Failures

FEWEST_STEPS = 1000  # a shorter run is only a try of the command
FEWEST_UPDATES = 1000  # to have learned, unless the episodes show otherwise
EPISODES, STEPS = 3, 1000  # the most that the last policy plays, and of each
VALUED = 64  # steps of an episode whose values are compared
CHANCE_GROUP, CHANCE_EPISODES = 5, 15  # or as many in all as the best checkpoint played


class Trajectory(NamedTuple):
    obs: list[Array]  # each has a row for each member, and there is one more than there are rewards
    actions: list[Any]
    rewards: list[float]
    terminated: bool


def examine(run: Run) -> Summary:
    """What the diagnosis adds to a run's summary. The run has succeeded by now, so nothing here fails it."""
    summary = run.summary()
    if not summary["updates"] or summary["env_steps"] < FEWEST_STEPS:
        return {"findings": {}}
    measured, findings = Metrics(), {}
    with _logging_failure(run):
        for more in _measure(run.loop, run.halting):
            measured |= more
    with _logging_failure(run):
        rows = read_rows(run.folder)
        findings = diagnose(Evidence(flatten_keys(run.config.plain()), summary, rows, measured))
    return {"findings": findings, "measured": measured}


def is_too_short(run: Run) -> bool:
    loop, train = run.loop, run.config.train
    has_shown_skill = loop.evaluator.reached_target or run.results.get("measured", {}).get("beats_chance")
    if has_shown_skill or not (loop.agent.learns and train.train_steps):
        return False
    return loop.agent.updates < FEWEST_UPDATES or loop.progress.env_steps < train.random_steps


@contextmanager
def _logging_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except Abandoned:
        if run.stopping():  # otherwise the time is up
            raise
    except Exception:  # of a user's env under random actions, or of a user's agent
        run.display.log(f"A part of the diagnosis was skipped.\n{traceback.format_exc()}")


def _measure(loop: Loop, stopping: Stopping) -> Iterator[Metrics]:
    """Each measurement as it is made, so that a failure loses only the rest."""
    evaluator, history = loop.evaluator, loop.evaluator.history
    if history.best is None or not loop.config.eval.episodes or stopping():
        return
    own = list(history.best.returns)
    steps = (max(CHANCE_EPISODES, len(own)) + CHANCE_GROUP + EPISODES) * history.longest
    if history.steps + steps > evaluator.allowance(loop.progress.env_steps):
        return
    arena = evaluator.arena
    assert arena
    arena.is_endless = history.is_endless
    arena.prepare(loop.collector.envs.statistics())
    with arena.waiting("Scoring random actions", max(CHANCE_EPISODES, len(own))):
        chance = _chance(loop, arena, own, stopping)
    yield {
        "best": described(own),
        "chance": described(chance),
        "beats_chance": lead_of_returns(own, chance) >= 2,
    }
    first, count = loop.config.eval.seed, min(EPISODES, loop.config.eval.episodes)
    with (
        globals_preserved(),
        eval_mode(loop.judged),
        Wait("Checking the values", count * min(STEPS, history.longest)),
    ):
        played = [_follow(loop, arena, seed, stopping) for seed in range(first, first + count)]
    if size := loop.parts.spec.continuous_size:
        actions = np.concatenate([action for each in played for action in each.actions])[:, :size]
        yield {
            "at_one_bound": np.maximum(*((sign * actions > 0.98).mean(axis=0) for sign in (-1, 1))).tolist()
        }
    with suppress(NotImplementedError):  # the agent has no Q-function
        yield _values(loop, played)


def _chance(loop: Loop, arena: Arena, own: list[float], stopping: Stopping) -> list[float]:
    """Random actions on evaluation's seeds, until it is plain that the policy beats them."""
    config, scores = loop.config.eval, list[float]()
    at_random = Arena(arena.envs, config.model_copy(update={"epsilon": 1.0}), Failures("stop"))
    while len(scores) < max(CHANCE_EPISODES, len(own)) and (not scores or lead_of_returns(own, scores) < 4):
        seeds = range(
            config.seed + len(scores), config.seed + len(scores) + max(CHANCE_GROUP, len(scores) // 4)
        )
        scores += [episode.score for episode in at_random.play(loop.judged, seeds, stopping)]
    return scores


def _follow(loop: Loop, arena: Arena, seed: int, stopping: Stopping) -> Trajectory:
    player, floor = arena.player(loop.judged, seed), loop.config.env.failure_reward
    player.advance()
    obs, actions, rewards, terminated = [player.seen], [player.action], list[float](), False
    while len(rewards) < STEPS and not (terminated or player.episode):
        if stopping():
            raise Abandoned
        player.advance()
        waits.tick()
        assert player.outcome is not None
        if player.episode:  # the last observation has a value too
            player.act(player.outcome.view)
        rewards.append(float(np.mean(player.outcome.reward)))
        obs.append(player.seen)
        actions.append(player.action)
        terminated = bool(np.all(player.outcome.terminated)) or (floor is not None and rewards[-1] <= floor)
    return Trajectory(obs, actions, rewards, terminated)


def _values(loop: Loop, played: list[Trajectory]) -> Metrics:
    """The critic's mean value of the policy's steps, and the discounted return that followed them."""
    config, env, agent = loop.config, loop.config.env, loop.agent
    other_rewards = (
        loop.collector.envs.codec.team or env.terminal_on_life_loss or loop.collector.envs.statistics()
    )
    # The critic learned from other rewards than these.
    if other_rewards or config.eval.env.differs or config.constraints:
        return {}
    values, errors, known, largest = [], [], [], 0.0
    for each in played:
        rewards = env.to_learn_from(np.array(each.rewards))
        steps = np.unique(np.linspace(0, len(rewards) - 1, VALUED).astype(int))
        rows = [*steps, len(rewards)]
        obs = np.concatenate([each.obs[row] for row in rows])
        with torch.no_grad(), eval_mode(loop.policy):
            q = agent.reward_unit * agent.q_value(
                agent.tensor(obs), agent.tensor(np.concatenate([each.actions[row] for row in rows]))
            )
        error, share = value_errors(q.numpy(force=True), steps, rewards, each.terminated, agent.current_gamma)
        values += q[:-1].tolist()
        errors += error.tolist()
        known += share.tolist()
        largest = max(largest, float(np.abs(rewards).max()))
    if sum(known) < 0.01 * len(known):  # the episodes show too little of what the values stand for
        return {}
    value = float(np.mean(values))
    return {
        "value": value,
        "real_value": value - sum(errors) / sum(known),
        "largest_reward": largest,
        "reward_unit": agent.reward_unit,
        "gamma": agent.current_gamma,
    }


def value_errors(
    q: Array, steps: Array, rewards: Array, terminated: bool, gamma: float
) -> tuple[Array, Array]:
    """For each step, its value less its return, and the share of a constant error that this can show.

    `q` ends with the value after the last reward, which stands in for the rest of a cut-off episode.
    """
    returns, total = np.empty(len(rewards)), 0.0 if terminated else float(q[-1])
    for step in reversed(range(len(rewards))):
        returns[step] = total = rewards[step] + gamma * total
    share = np.ones(len(steps)) if terminated else 1 - gamma ** (len(rewards) - steps)
    return q[:-1] - returns[steps], share
