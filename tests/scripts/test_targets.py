from math import inf
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("own", "peer", "expected"),
    [
        ([4, 5, inf], [20, inf, 10], (4, "")),
        ([5, 5, 5], [20, inf, inf], (120, "over ")),
        ([5, inf, inf], [inf, inf, inf], (0, "")),
    ],
)
def test_a_peers_miss_gives_only_a_bound_and_our_own_gives_nothing(own, peer, expected, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts/speed")
    from targets import ratio

    assert ratio(own, peer, cap=600) == expected


@pytest.mark.parametrize(("target", "expected"), [(27.3, False), (27.4, True)])
def test_a_policy_is_given_up_only_if_it_is_surely_below_the_target(target, expected, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts/speed")
    from target_tasks import is_hopeless

    # A mean of 5 and an error of 1. With two degrees of freedom, t is 22.33 at 99.9%.
    assert is_hopeless([4, 4, 7], target) is expected
