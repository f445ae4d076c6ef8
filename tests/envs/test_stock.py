import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rltrain.envs  # noqa: F401 (registers the ids)
from rltrain.envs import stock


def test_it_is_a_sound_env():
    check_env(gym.make("rltrain/Stock-v0").unwrapped, skip_render_check=True)


def test_orders_arrive_after_their_lead_times_and_share_the_room(monkeypatch):
    env = stock.Stock(capacity=122)
    env.reset(seed=0)
    env.stock[:] = [100, 0, 0, 0, 0]
    monkeypatch.setattr(stock, "WEEK", np.zeros(7))
    days = [env.step(np.array(cases)) for cases in ([1, 2, 3, 0, 0], [0] * 5, [0] * 5)]
    # On the third day 32 units of volume meet room for 16.
    assert [obs["stock"].tolist()[:3] for obs, *_ in days] == [[100, 0, 0], [106, 0, 0], [106, 4, 6]]
    assert [reward for _, reward, *_ in days] == pytest.approx([-5 - 3, -5.3, -6.1 - 8])


def test_demand_that_is_not_met_costs_its_margin():
    env = stock.Stock()
    env.reset(seed=0)
    env.stock[:] = 0
    costs = [-env.step(np.zeros(5, int))[1] for _ in range(700)]
    assert np.mean(costs) == pytest.approx(12 + 12 + 12 + 12 + 12, rel=0.02)
