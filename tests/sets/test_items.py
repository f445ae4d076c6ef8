"""From lists to rows, and from rows to values that ignore their order and padding."""

from functools import cache

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiDiscrete, Sequence, Text, Tuple

from rltrain.assess.traces import Signals
from rltrain.base.errors import ConfigError
from rltrain.networks.distributions import Actions
from rltrain.networks.normalizer import Normalizer, make_moments
from rltrain.training.registry import build_agent
from rltrain.vecenv.codecs.agreement import difference
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.members import MembersCodec
from rltrain.vecenv.codecs.sets import pad, unpad
from rltrain.vecenv.codecs.spaces import first_not_finite
from tests.rigs import agent_of
from tests.support import config_of

composed = cache(config_of)
PAIR, JOB = Box(-9, 9, (2,)), Dict(kind=Discrete(2, start=1), size=Box(0, 9, ()))


def codec_of(observations, actions=PAIR, **keys):
    config = composed("env=Any-v0").env.replace(**keys)
    return Codec(Codec.describe(observations, actions, ignore=config.ignore), config)


@pytest.mark.parametrize(
    ("space", "items", "rows"),
    [
        (Sequence(PAIR), ([0, 0], [3, 4]), [[0, 0, 1], [3, 4, 1], [0, 0, 0]]),
        (Sequence(PAIR, stack=True), np.zeros((0, 2)), [[0, 0, 0]] * 3),
        (Sequence(Discrete(2)), (1,), [[0, 1, 1], [0, 0, 0], [0, 0, 0]]),
        (Sequence(JOB), ({"kind": 2, "size": 7},), [[0, 1, 7, 1], [0] * 4, [0] * 4]),
        (Sequence(JOB, stack=True), {"kind": [1, 2], "size": [5, 6]}, [[1, 0, 5, 1], [0, 1, 6, 1], [0] * 4]),
        (Box(-9, 9, (3, 2)), [[0, 1], [0, 0], [-2, 0]], [[0, 1, 1], [0, 0, 0], [-2, 0, 1]]),
    ],
)
def test_each_item_becomes_a_row_with_a_flag(space, items, rows):
    assert codec_of(space, sets=["obs"], max_items=3).encode(items).tolist() == [np.ravel(rows).tolist()]
    codec = codec_of(Tuple([space, Discrete(2)]), sets=["0"], max_items=3)
    assert codec.encode((items, 1)).tolist() == [[0, 1, *np.ravel(rows)]]
    again = unpad(pad((items, 1), codec.observation_space, codec.lengths), codec.observation_space)
    assert codec.encode(again).tolist() == [[0, 1, *np.ravel(rows)]]


def test_a_list_that_does_not_fit_is_never_cut():
    items = np.ones((5, 2))
    with pytest.raises(ValueError, match=r"obs has 5 items, and env\.max_items allows 4"):
        codec_of(Sequence(PAIR), max_items=4).encode(items)
    with pytest.raises(ValueError, match="5 items, and the action can pick among 3"):
        codec_of(Sequence(PAIR), Discrete(3), picks="obs", max_items=9).encode(items)
    with pytest.raises(ValueError, match=r"have \[2, 1\] items"):
        codec_of(Sequence(JOB, stack=True)).encode({"kind": [1, 2], "size": [5]})
    jobs = {"jobs": ({"kind": 1, "size": 1}, {"kind": 1, "size": np.nan})}
    assert first_not_finite(jobs, Dict(jobs=Sequence(JOB))) == "the observation['jobs'][1]['size'] is nan"


@pytest.mark.parametrize(
    ("observations", "actions", "keys", "message"),
    [
        (Graph(PAIR, None), PAIR, {}, "Graph space of the observation. Give its nodes as a Sequence"),
        (Dict(a=PAIR, g=Graph(PAIR, None)), PAIR, {}, r"nodes as a Sequence.*env\.ignore=\[g\]"),
        (Sequence(Text(3)), PAIR, {}, "Make each item a Box"),
        (Dict(jobs=Sequence(PAIR)), Discrete(3), {"picks": "job"}, "env.picks names job.*Did you mean jobs"),
        (PAIR, PAIR, {"sets": ["obs"]}, "cannot be a set"),
        (Box(0, 1, (5, 2)), Discrete(4), {"picks": "obs"}, "a choice for each of its 5 rows"),
        (Sequence(PAIR), MultiDiscrete([3, 3]), {"picks": "obs"}, "one discrete part"),
        (Sequence(PAIR), PAIR, {"picks": "obs"}, "one discrete part"),
        (Sequence(PAIR), MultiDiscrete([3, 3]), {"team": True}, "name it in env.sets"),
    ],
)
def test_a_refusal_says_what_would_work(observations, actions, keys, message):
    with pytest.raises(ConfigError, match=message):
        codec_of(observations, actions, **keys)


def test_a_stored_run_that_left_a_sequence_out_still_does():
    codec = codec_of(Dict(at=PAIR, jobs=Sequence(PAIR)), ignore=None)
    assert not codec.spec().sets and codec.encode({"at": [1, 2], "jobs": ([3, 4],)}).tolist() == [[1, 2]]


def test_absent_items_are_masked_together_with_the_envs_own_mask():
    codec = codec_of(Sequence(PAIR), Discrete(5), picks="obs", max_items=3)
    frames = codec.encode(np.ones((2, 2)))
    assert codec.only_present(None, frames).tolist() == [[1, 1, 0, 1, 1]]
    assert codec.only_present(np.array([[0, 1, 1, 1, 0]], bool), frames).tolist() == [[0, 1, 0, 1, 0]]


@pytest.mark.parametrize("mask", [Box(0, 1, (3,)), Dict(job=Box(0, 1, (3,)))])
def test_a_mask_in_the_observation_is_no_input_since_it_follows_the_order(mask):
    space = Dict(jobs=Sequence(PAIR), action_mask=mask)
    assert codec_of(space, Dict(job=Discrete(3)), picks="jobs").spec().obs_size == 3 * (2 + 1)


def test_choices_cannot_learn_from_their_neighbours():
    with pytest.raises(ConfigError, match="choice_smoothing=0"):
        agent_of("auto", codec_of(Sequence(PAIR), Discrete(3), picks="obs").spec(), choice_smoothing=0.2)


def test_an_empty_list_has_no_entropy_whatever_its_room():
    actions = Actions(codec_of(Sequence(PAIR), Discrete(9), picks="obs").spec())
    goal = actions.log_softmax(torch.zeros(3, 9), torch.arange(9) < torch.tensor([[0], [1], [4]]))
    assert actions.cross_entropy(goal, goal).tolist() == pytest.approx([0, 0, np.log(4)])


def test_the_value_of_an_empty_list_is_learned_without_a_dueling_head():
    codec = codec_of(Sequence(PAIR), Discrete(3), picks="obs")
    agent = agent_of("dqn", codec.spec(), dueling=False, lr=0.01)
    empty = torch.tensor(codec.encode(())), torch.tensor([0])
    for _ in range(20):
        agent.optimizer.minimize((agent.q_value(*empty) - 1).square().sum())
    assert agent.q_value(*empty).item() > 0.5


def test_a_policy_fits_other_numbers_of_items_but_no_other_items_or_choices():
    def codec(item=PAIR, choices=4, most=3):
        return codec_of(Sequence(item), Discrete(choices), picks="obs", max_items=most)

    assert difference(codec(), codec(choices=7, most=6), any_length=True) is None
    assert "room for 6 items, not 3" in difference(codec(), codec(choices=7, most=6))
    assert "4 choices beyond the items" in difference(codec(), codec(choices=7), any_length=True)
    assert "an item of obs is" in difference(codec(), codec(JOB), any_length=True)


def test_an_assessment_reads_the_item_that_each_member_picked():
    def read(codec, obs, actions):
        signals = Signals(codec.observation_space, "obs", codec=codec)
        found = dict(zip(signals.names, signals.read(obs, np.array(actions)), strict=True))
        return {name: value for name, value in found.items() if "picked" in name and not np.isnan(value)}

    jobs, items = Dict(jobs=Sequence(JOB)), {"jobs": ({"kind": 1, "size": 4}, {"kind": 2, "size": 7})}
    mixed = codec_of(jobs, Tuple([Discrete(3), PAIR]), picks="jobs")
    assert read(mixed, items, [[0.5, 0, 1]]) == {"jobs.kind.picked": 2, "jobs.size.picked": 7}
    assert not read(mixed, items, [[0.5, 0, 2]])
    description = MembersCodec.describe_members(
        {"a": jobs, "b": jobs}, Dict(a=Discrete(3), b=Discrete(3)), ()
    )
    members = MembersCodec(description, mixed.config)
    assert read(members, {"b": items}, [1, 0]) == {"b.jobs.kind.picked": 1, "b.jobs.size.picked": 4}
    assert members.set_names == ["jobs"]
    team = codec_of(Box(0, 9, (2, 2, 1)), MultiDiscrete([2, 2]), picks="obs", team=True)
    assert read(team, [[[3], [4]], [[5], [0]]], [1, 1]) == {"obs.0.picked": 4}


def test_a_feature_is_standardised_over_all_items_that_are_present():
    codec = codec_of(Dict(at=Box(0, 99, ()), jobs=Sequence(Box(0, 99, ()))), max_items=3)
    obs = np.concatenate(
        [codec.encode({"at": at, "jobs": jobs}) for at, jobs in ((0, (11, 9, 9)), (4, (11,)))]
    )
    moments, normalizer = make_moments(codec.spec()), Normalizer(codec.spec())
    moments.add(obs)
    normalizer.fit(moments)
    seen = normalizer(torch.tensor(obs))
    assert seen[0].tolist() == pytest.approx([-1, 1, 1, -1, 1, -1, 1])
    assert seen[1, [0, 1, 2, 4, 6]].tolist() == pytest.approx([1, 1, 1, 0, 0])
    assert moments.low[1::2].tolist() == [9] * 3 and moments.high[1::2].tolist() == [11] * 3
    low, high = moments.range_with_margin(1)
    assert (low[:2].tolist(), high[:2].tolist()) == (pytest.approx([-0.2, 8.9]), pytest.approx([4.2, 11.1]))
    assert np.ravel(moments.lengths.range_with_margin(1)).tolist() == pytest.approx([0.9, 3.1])


@pytest.mark.parametrize(
    ("name", "is_mixed"), [("auto", False), ("auto", True), ("ppo", True), ("dqn", False)]
)
def test_order_and_padding_change_no_value_and_no_choice(name, is_mixed):
    config, rng = composed(f"agent={name} env=Any-v0 agent.hidden=[16]"), np.random.default_rng(0)

    def build(most):
        space = Dict(at=PAIR, jobs=Box(-9, 9, (most, 2)), cars=Sequence(PAIR))
        actions = Tuple([PAIR, Discrete(most + 1)]) if is_mixed else Discrete(most + 1)
        codec = codec_of(space, actions, picks="jobs", max_items=most)
        return codec, build_agent(config, codec.spec(), torch.device("cpu"), rng)

    @torch.no_grad()
    def judge(codec, agent, at, jobs, cars):
        """The values of the jobs and of waiting, the continuous action, and the chosen job or None."""
        most = codec.lengths["jobs",]
        places, table = rng.permutation(most)[: len(jobs)], np.zeros((most, 2))
        table[places] = jobs
        obs = codec.encode({"at": at, "jobs": table, "cars": rng.permutation(cars)})
        *numbers, choice = np.ravel(agent.policy().act(obs, codec.only_present(None, obs)))
        actions = torch.tensor([*places, most])
        rows = torch.tensor(obs).expand(len(actions), -1)
        if is_mixed:
            actions = torch.column_stack([torch.full((len(actions), 2), 0.5), actions])
        if name == "ppo":
            mask = torch.tensor(codec.only_present(None, rows.numpy()))
            values = sum(agent.assess(rows, actions, mask)[1:])
        else:
            values = agent.q_value(rows, actions)
        return values.numpy(), numbers, None if choice == most else places.tolist().index(choice)

    few, many = build(4), build(9)
    few[1].observe(
        few[0].encode({"at": [1, 2], "jobs": rng.normal(3, 2, (4, 2)), "cars": [[1, 5], [3, 2]]}), True
    )
    for part in few[1].weights():
        for param in getattr(getattr(few[1], part), "parameters", list)():
            param.data.copy_(torch.tensor(rng.normal(0, 0.3, param.shape)))
    many[1].adopt(few[1].weights())
    choices = set()
    for case in range(15):
        at, jobs, cars = (rng.normal(3, 2, (*count, 2)) for count in ((), (case % 5,), (case % 3,)))
        values, numbers, choice = judge(*few, at, jobs, cars)
        for other in (few, many):
            again = judge(*other, at, jobs, cars)
            assert again[0] == pytest.approx(values, rel=1e-4, abs=1e-4)
            assert again[1] == pytest.approx(numbers, abs=1e-4) and again[2] == choice
        choices.add(choice)
    assert len(choices) > 2

    # The gap between two jobs depends on all else.
    gap = np.diff(values[:2])
    for changed in ((-at, jobs, cars), (at, jobs[:3], cars), (at, jobs, -cars)):
        assert np.diff(judge(*few, *changed)[0][:2]) != pytest.approx(gap, rel=1e-3)
