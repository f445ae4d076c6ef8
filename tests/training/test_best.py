"""Which policy the evaluator keeps, and how many episodes it spends on each."""

from contextlib import contextmanager
from statistics import fmean
from unittest.mock import patch

import pytest

from rltrain.base import archive
from rltrain.base.notices import channel
from rltrain.base.spec import Progress
from rltrain.migrations.checkpoints import upgrade_checkpoint
from rltrain.runs.checkpoints import Checkpoints
from rltrain.training import episodes
from rltrain.training.selection import TEST_SEED
from rltrain.training.stats import RecentLoss
from tests.store_run import STORED
from tests.support import TINY, assert_same, evaluated, parts_of, summary_of, train
from tests.toys import Counter

SCREEN = "agent=ddpg env=pendulum eval.episodes=2 eval.confirm_episodes=4 eval.seed=0"


@contextmanager
def scoring(scores):
    """Episodes score these in turn. Gives the seeds that they were played with."""
    scores, seeds = iter(scores), []

    def play(arena, policy, wanted, stopping):
        seeds.extend(wanted)
        return [episodes.Episode(next(scores), 1, False, {}) for _ in wanted]

    with patch.object(episodes.Arena, "play", play):
        yield seeds


def judge(overrides, *epochs):
    """An epoch is its episodes' scores. Gives the best epoch, its score, and each one's episodes played."""
    parts, played = parts_of(TINY, SCREEN, overrides), []
    for epoch, scores in enumerate(epochs):
        with scoring(scores) as seeds:
            evaluated(parts, epoch)
        played.append(len(seeds))
    return parts.evaluator.best.env_steps, parts.evaluator.best_return, played


def test_a_lucky_start_is_found_out_early():
    assert judge("", [10] * 6, [20, 20, -9, -9, 99, 99]) == (0, 10, [6, 4])


def test_a_better_policy_is_confirmed_and_kept():
    assert judge("", [10] * 6, [20, 20, 10, 10, 6, 6]) == (1, 12, [6, 6])


def test_hard_first_seeds_do_not_hide_a_better_policy():
    assert judge("", [0, 0, 15, 15, 15, 15], [3, 3, 30, 30, 30, 30]) == (1, 21, [6, 6])


@pytest.mark.parametrize(("unlucky", "result"), [(-1, (1, 11.75, [40, 40])), (-10, (0, 10, [40, 20]))])
def test_a_policy_plays_on_while_luck_could_explain_its_lag(unlucky, result):
    later = [20, unlucky] * 10 + [14] * 20
    assert judge("eval.episodes=20 eval.confirm_episodes=20", [10] * 40, later) == result


def test_under_the_floor_nothing_is_confirmed():
    assert judge("eval.confirm_above=50", [10] * 6, [20] * 6) == (1, 20, [2, 2])


def test_an_unconfirmed_score_never_displaces_a_confirmed_one():
    assert judge("eval.confirm_above=50", [60, 60, 0, 0, 0, 0], [39, 39, 0, 0, 0, 0]) == (0, 20, [6, 4])


def test_the_recent_loss_covers_a_thousand_updates():
    recent = RecentLoss()
    assert recent.metrics() == {}
    for loss in (100, 1, 2, 3, 6):
        recent.add({"loss/critic": loss}, updates=250)
    assert recent.metrics() == {"loss/critic_recent": 3}


def tried(*epochs, resumed=None):
    """Like `judge`, with a target of 10. Gives the evaluator, and the seeds that each epoch played."""
    parts, seeds = parts_of(TINY, SCREEN, "train.target_return=10 eval.target_episodes=30"), []
    if resumed:
        parts.evaluator.load_state_dict(resumed.state_dict())
    for epoch, scores in enumerate(epochs, start=bool(resumed)):
        with scoring(scores) as played, channel(print):
            evaluated(parts, epoch)
        seeds.append(played)
    return parts.evaluator, seeds


def test_a_target_that_was_luck_is_not_reached_and_the_luck_is_averaged_away():
    evaluator, seeds = tried([23] * 2 + [11] * 10 + [-9] * 20)
    assert (evaluator.reached_target, evaluator.best_return) == (False, (46 + 110 - 90) / 22)
    assert len(seeds[0]) == 22


def test_a_policy_that_earns_the_target_displaces_a_luckier_one_and_a_second_attempt_takes_longer():
    evaluator, seeds = tried([99] * 2 + [9] * 10, [10] * 200)
    assert (evaluator.reached_target, evaluator.best.env_steps, evaluator.best_return) == (True, 1, 10)
    assert len({*seeds[0], *seeds[1]}) == 2 + 10 + 144
    assert len(tried([10] * 200)[1][0]) == 2 + 111


def test_the_fresh_episodes_of_a_missed_attempt_count_in_its_score():
    assert tried([12] * 2 + [0] * 10, [9] * 6)[0].best.env_steps == 1
    assert tried([9] * 6, [12] * 2 + [0] * 10)[0].best.env_steps == 0
    assert tried([12] * 2 + [0] * 10, [11] * 2 + [9] * 10)[0].best.env_steps == 1


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        ([50] * 30 + [11] * 200, (0, 50)),
        ([50] * 30 + [60] * 2 + [0] * 10, (0, 50)),
        ([0] * 10 + [11] * 200, (1, 11)),
    ],
)
def test_a_best_from_before_the_target_was_set_gets_its_own_attempt(scores, best):
    earlier = parts_of(TINY, SCREEN)
    with scoring([50] * 6):
        evaluated(earlier)
    evaluator, _ = tried(scores, resumed=earlier.evaluator)
    assert evaluator.reached_target and (evaluator.best.env_steps, evaluator.best_return) == best


def test_under_the_target_no_fresh_episode_is_played():
    evaluator, seeds = tried([9] * 6)
    assert (evaluator.reached_target, seeds) == (False, [list(range(6))])


def test_a_tie_goes_to_the_later_policy_once_it_is_confirmed():
    assert judge("", [10] * 6, [10] * 6, [10, 10, 10, 9]) == (1, 10, [6, 6, 4])


def test_the_best_of_a_run_whose_evaluations_all_tie_is_its_last_policy(workdir):
    run = train("train.epochs=4", env=Counter)
    assert summary_of(run)["best_env_steps"] == 192
    assert_same(*(Checkpoints(run).policy(which)["policy"] for which in ("best", "last")))


def test_a_candidate_plays_with_its_own_weights_and_never_with_the_live_policy():
    parts = parts_of(TINY, SCREEN, f"eval.seed={TEST_SEED} eval.confirm_episodes=0 eval.test_episodes=2")
    evaluator, policy = parts.evaluator, parts.policy
    expected = fmean(each.score for each in evaluator.arena.play(policy, [TEST_SEED + 2, TEST_SEED + 3]))
    with channel(print), patch.object(policy, "act", None), patch.object(policy, "load_state_dict", None):
        evaluated(parts)
        policy.tensors[0].add_(1)
        evaluator.begin_test(policy, Progress(), None)
        evaluator.wait(lambda: False)
        assert evaluator.take()["test_return"] == expected


@pytest.mark.parametrize(
    ("stages", "reached"),
    [
        ({}, False),
        ({"fresh_returns": [8.0] * 10}, False),
        ({"fresh_returns": [11.0] * 30, "earned": 11.0}, True),
    ],
)
def test_a_best_of_format_1_keeps_its_stage(stages, reached):
    stored = archive.read(STORED / "format-1-ddpg/checkpoints/last.pt")
    stored["loop"]["evaluator"]["best"] |= {"returns": [12.0] * 6} | stages
    evaluator = parts_of(TINY, SCREEN, "train.target_return=10 eval.target_episodes=30").evaluator
    evaluator.load_state_dict(upgrade_checkpoint(stored, STORED)["loop"]["evaluator"])
    assert evaluator.reached_target is reached
    assert evaluator.best_return == fmean([12] * 6 + stages.get("fresh_returns", []))


def test_short_episodes_are_played_more_often():
    assert judge("eval.steps=6", [10] * 18, [20, 20, 0, 0, 0, 0]) == (0, 10, [18, 6])


def test_short_first_episodes_do_not_make_it_overshoot():
    parts, played = parts_of(TINY, SCREEN, "eval.steps=2000 eval.confirm_episodes=0"), []

    def play(arena, policy, seeds, stopping):
        played.extend(1 if seed < 2 else 500 for seed in seeds)
        return [episodes.Episode(0, length, False, {}) for length in played[-len(seeds) :]]

    with patch.object(episodes.Arena, "play", play):
        evaluated(parts)
    assert sum(played) == 2002
