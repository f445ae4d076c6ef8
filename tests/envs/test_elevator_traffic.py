"""The elevator's traffic and options."""

import numpy as np
import pytest
from omegaconf import OmegaConf

from rltrain.base.errors import ConfigError
from rltrain.envs.elevator import Elevator
from rltrain.envs.elevator.traffic import Arrivals, read_traffic

OFFICE = f"name: Tour Génévrier\narrivals: {list(range(24))}\npercent_from_lobby: 70\npercent_to_lobby: 10\n"


def sample(traffic, floors=10, start_hour=0, hours=1):
    arrivals = Arrivals(read_traffic(traffic, floors), floors, start_hour, seed=0)
    return np.array([person for half in range(2 * hours) for person in arrivals.draw(3600 * half)]).T


@pytest.mark.parametrize("floors", [2, 3, 10])
def test_uniform_traffic_makes_every_trip_equally_often(floors):
    _, origin, destination, mass = sample("uniform", floors, hours=200)
    trips = np.histogram2d(origin, destination, floors)[0]
    assert not trips.diagonal().any()
    assert trips[~np.eye(floors, dtype=bool)] == pytest.approx(288 * 200 / floors / (floors - 1), rel=0.15)
    assert (mass.mean(), mass.std()) == pytest.approx((60, 80 / 12**0.5), rel=0.02)


def test_day_traffic_follows_the_clock_past_midnight():
    step, origin, destination, mass = sample("day", start_hour=23, hours=14)
    assert (step < 7200).sum() == pytest.approx(104, abs=35)
    noon = step >= 13 * 7200
    assert noon.sum() == pytest.approx(1527, rel=0.1)
    assert ((origin[noon] == 0).mean(), (destination[noon] == 0).mean()) == pytest.approx(
        (0.54, 0.25), abs=0.04
    )
    assert (mass.mean(), mass.std()) == pytest.approx((50, 10), rel=0.03)


def test_the_start_hour_is_drawn_unless_given():
    def busy_starts(start_hour):
        env = Elevator(traffic={"arrivals": [100_000] * 12 + [0] * 12}, start_hour=start_hour)
        return {env.reset(seed=seed) and env.step([20] * 4)[4]["arrived"] > 0 for seed in range(8)}

    assert (busy_starts(None), busy_starts(3), busy_starts(15)) == ({True, False}, {True}, {False})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_traffic_file_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "bâtiment.yaml"
    path.write_text(OFFICE, encoding=encoding, newline="\r\n")
    for option in (path, str(path), OmegaConf.create(OFFICE)):
        traffic = Elevator(traffic=option).traffic
        assert traffic.arrivals.tolist() == list(range(24))
        assert (traffic.from_lobby[5], traffic.to_lobby[5]) == (0.7, 0.1)


@pytest.mark.parametrize(
    ("opening", "item", "closing"),
    [
        ("[", "{people:03},", "]"),  # which YAML takes for octal
        ("[", "'{people}',", "]"),
        ("", "{people}, ", ""),
        ("", "{people};", ""),
        ("", "{people}\t", ""),
        ("", "\n  {people}", ""),
        ("", "\n\t- {people}", ""),
        ("", "\n  {hour}: {people}", ""),
        ("", "\n  {hour:02}: {people}", ""),
        ("", "\n  {hour}:00: {people}  # people", ""),
    ],
)
def test_hourly_figures_as_people_type_them(tmp_path, opening, item, closing):
    path = tmp_path / "office.yaml"
    row = "".join(item.format(hour=hour, people=10 * hour) for hour in range(24))
    path.write_text(f"arrivals: {opening}{row}{closing}")
    assert read_traffic(path, 10).arrivals.tolist() == list(range(0, 240, 10))


@pytest.mark.parametrize(
    ("typed", "share"), [("45%", 0.45), ("45 %", 0.45), ("0.5%", 0.005), ("45 %, " * 24, 0.45), (0, 0)]
)
def test_percentages_may_carry_their_sign(typed, share):
    traffic = read_traffic({"arrivals": 9, "percent_from_lobby": typed, "percent_to_lobby": 0}, 10)
    assert traffic.from_lobby.tolist() == [share] * 24


def test_three_decimals_are_decimals_beside_others_and_in_percentages():
    table = {"arrivals": "1.200 2.5 " * 12, "percent_from_lobby": "12.500", "percent_to_lobby": 0}
    traffic = read_traffic(table, 10)
    assert (traffic.arrivals[0], traffic.from_lobby[0]) == (1.2, 0.125)


def test_a_tower_needs_no_percentages():
    assert read_traffic({"arrivals": 9}, 200).from_lobby[0] == 0.005


@pytest.mark.parametrize(("typed", "hour"), [("08", 8), ("8:30", 8.5), ("17:15", 17.25)])
def test_the_start_hour_as_a_clock_shows_it(typed, hour):
    assert Elevator(start_hour=typed).start_hour == hour


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "needs arrivals"),
        (b"- 1\n- 2", "must hold a mapping"),
        (b"arrivals: [1, 2", "line 1"),
        (b"arrivals: 1\narrivals: 2", "duplicate key"),
        (b"arrivals: 1,5", "not '1,5'"),
        (b"arrivals: 1,200", "not '1,200'"),
        (b"arrivals: 900 1.200" + b" 500" * 22, "Write 1200, or 1.2000"),
        (b"arrivals: [900, 1.200" + b", 500" * 22 + b"]", "thousands separator"),
        (b"arrivals: 12.000", "Write 12000"),
        (b"arrivals: 900 1,200" + b" 500" * 21, "comma within 1,200"),
        (b"arrivals: 900, 1,200" + b", 500" * 21, "comma within 1,200"),
        (b"arrivals: 12,5" + b";500" * 22, "comma within 12,5"),
        pytest.param(b"arrivals: 9\n" + b"#" * 50_000, "limit of 50 kB", id="large"),
        pytest.param(b"arrivals: " + b"[" * 400 + b"]" * 400, "nests too deeply", id="deep"),
        (b"name: &a [1, 1]\narrivals: [*a, *a]", "nests too deeply"),
        (b"arrivals: 10%", "not '10%'"),
        (b"arrivals: 1, 2, 3", "has 3"),
        (b"arrivals: {7: 900, 8: 1200}", "lacks 0, 1, 2, 3, 4, 5, 6, 9,"),
        (b"arrivals: {7: 900, 07:00: 1200}", "cannot take 07:00"),
        (b"arrivals: {7:30: 900}", "cannot take 7:30"),
        (b"arrivals: {24: 900}", "cannot take 24"),
        (b"arrivals: {7am: 900}", "an hour must be .* not '7am'"),
        (b"arrivals: 9\npercent_from_lobby: 0.45\npercent_to_lobby: 0.4", "look like fractions"),
        (b"floors: 12\narrivals: 9", "env.kwargs.floors"),
        (OFFICE.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_bad_traffic_file_is_named_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "office.yaml"
    path.write_bytes(content)
    with pytest.raises(ConfigError, match=rf"office\.yaml.*{cause}"):
        Elevator(traffic=path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"floors": 1}, "floors must be a number from 2"),
        ({"cars": 2.5}, "cars must be a whole number"),
        ({"cars": True}, "cars must be a number"),
        ({"start_hour": 25}, "start_hour"),
        ({"render_mode": "human"}, "rgb_array"),
        ({"weights": "economics"}, "Did you mean economic"),
        ({"weights": {"enrgy": 1}}, "Did you mean energy"),
        ({"weights": {"time": float("nan")}}, "weights.time"),
        ({"traffic": "unifrom"}, "Did you mean uniform"),
        ({"traffic": 3}, "traffic must be"),
        ({"traffic": {"arivals": 3}}, "Did you mean arrivals"),
        ({"traffic": {"arrivals": [1] * 23}}, "24 numbers.* has 23"),
        ({"traffic": {"arrivals": [1] * 23 + [-1]}}, "at hour 23"),
        ({"traffic": {"arrivals": 1, "percent_to_lobby": 50}}, "needs both"),
        ({"traffic": {"arrivals": 1, "percent_from_lobby": 60, "percent_to_lobby": 50}}, "add up to 110"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ConfigError, match=cause):
        Elevator(**options)
