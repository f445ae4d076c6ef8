import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import ndimage

import rltrain.envs  # noqa: F401
from rltrain.base.errors import ConfigError
from rltrain.envs.gridworld import AGENT_COLOR, CELL_PIXELS, FLOOR, GOAL, TRAP, WALL, GridWorld

UP, RIGHT, DOWN, LEFT = range(4)


def play(env, seed):
    history = [env.reset(seed=seed)]
    for action in np.random.default_rng(seed).integers(4, size=100):
        history.append(env.step(action))
        if history[-1][2]:
            break
    return history


def test_it_passes_gymnasiums_checks():
    check_env(gym.make("rltrain/GridWorld-v0").unwrapped)


def test_the_layout_seed_alone_fixes_the_map():
    env = GridWorld()
    env.reset(seed=5)
    assert env.cells == GridWorld().cells != GridWorld(layout_seed=1).cells
    assert [env.cells.count(cell) for cell in (FLOOR, WALL, TRAP, GOAL)] == [79, 10, 10, 1]


@pytest.mark.parametrize("walls", [0.1, 0.5])
def test_starts_are_the_floor_cells_that_reach_the_goal(walls):
    for layout_seed in range(20):
        env = GridWorld(layout_seed=layout_seed, walls=walls)
        cells = np.array(env.cells)
        rooms = ndimage.label(cells.reshape(10, 10) != WALL)[0].ravel()
        assert env.starts == list(np.flatnonzero((rooms == rooms[cells == GOAL]) & (cells == FLOOR)))


def test_each_episode_draws_its_start():
    env = GridWorld(size=4)
    assert {env.reset(seed=seed)[0] for seed in range(200)} == set(env.starts)


def test_a_worked_walk():
    env = GridWorld(size=3, bump_cost=0.25)
    env.cells = [FLOOR, TRAP, FLOOR, WALL, FLOOR, GOAL, FLOOR, FLOOR, FLOOR]
    env.position = 0
    walk = [
        (LEFT, 0, -0.25),  # the edge
        (DOWN, 0, -0.25),  # a wall
        (RIGHT, 1, -1.0),
        (UP, 1, -0.25),  # a bump on a trap doesn't enter it again
        (RIGHT, 2, 0.0),
        (RIGHT, 2, -0.25),  # no wrapping into the next row
    ]
    for action, cell, reward in walk:
        assert env.step(action) == (cell, reward, False, False, {"is_success": False})
    assert env.step(DOWN) == (5, 5.0, True, False, {"is_success": True})


def test_running_out_of_time_is_a_reported_failure():
    env = gym.make("rltrain/GridWorld-v0")
    env.reset(seed=0)
    steps = [env.step(UP) for _ in range(100)]
    assert not any(truncated for _, _, _, truncated, _ in steps[:-1])
    assert steps[-1][2:] == (False, True, {"is_success": False})


def test_episodes_depend_on_seed_and_actions_alone():
    used = GridWorld()
    for seed in range(10):
        assert play(used, seed) == play(GridWorld(), seed)


def test_the_agent_is_drawn_in_its_cell():
    env = GridWorld(render_mode="rgb_array")
    row, column = divmod(env.reset(seed=3)[0], 10)
    pixels = np.argwhere((env.render() == AGENT_COLOR).all(axis=-1))
    assert np.unique(pixels // CELL_PIXELS, axis=0).tolist() == [[row, column]]


@pytest.mark.parametrize(
    "kwargs", [{"size": 1}, {"layout_seed": -1}, {"walls": 0.95}, {"traps": -0.1}, {"size": 2, "walls": 0.75}]
)
def test_impossible_maps_are_refused(kwargs):
    with pytest.raises(ConfigError):
        GridWorld(**kwargs)


def test_a_negative_action_is_refused():
    with pytest.raises(ValueError, match="Discrete"):
        GridWorld().step(-1)
