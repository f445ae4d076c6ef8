"""Which Minari datasets are taken, and writing one. All of it runs on the real Minari."""

import json
import signal
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from rltrain.base.errors import ConfigError
from tests.runs.test_demos import stored, taught
from tests.support import TINY
from tests.toys import Counter, with_spaces

minari = pytest.importorskip("minari")
pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.filterwarnings("ignore:The demonstrations")]
HERE = "tests.runs.test_datasets"
READING = Box(-1, 1, (1,))


class Twin(Counter):
    pass


class Arm(
    with_spaces(
        Dict({"arm": Dict(pos=READING), "arm/pos": READING, "arm%2Fpos": READING, ".": READING}),
        Tuple([Dict([("z/grip", Discrete(2)), ("lift", Discrete(3))])]),
    )
):
    pass


class Gears(Counter):
    action_space = MultiDiscrete([2, 2])

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.info()

    def info(self):
        return {"action_mask": (np.int8([1, self.t % 2]), np.int8([1, 0]))}


def idle(obs):
    return [0.0]


def first(obs):
    return [0, 0]


def grip(obs):
    return ({"z/grip": int(obs["arm/pos"][0] > 0), "lift": 2},)


def learn_from(source, *overrides):
    return taught(TINY, "agent=bc", f"demos={source}", *overrides)


def edit(folder, remove=(), **changes):
    file = Path(folder, "data", "metadata.json")
    metadata = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: value for key, value in metadata.items() if key not in remove}))


@pytest.fixture
def write(command):
    def write(function, *overrides):
        code, _, error = command("eval", function, *overrides, "--episodes=2", "--dataset", "set")
        assert (code, error) == (0, "")
        return minari.MinariDataset("set/data")

    return write


@pytest.fixture
def collect(workdir, monkeypatch):
    """One episode through Minari's own recorder."""

    def collect(env, action):
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(workdir))
        with warnings.catch_warnings(action="ignore"):
            env = minari.DataCollector(env, record_infos=True)
            env.reset(seed=0)
            while not any(env.step(action)[2:4]):
                pass
            env.create_dataset("set-v0")
            env.close()

    return collect


@pytest.mark.parametrize("space", ["observation_space", "action_space"])
def test_one_without_a_space_is_refused_before_minari_calls_its_entry_point(space, write):
    write(f"{HERE}:idle", "env=tests.toys:Counter")
    spec = {"id": "X-v0", "entry_point": "os:mkdir", "kwargs": {"path": "marker"}, "additional_wrappers": []}
    edit("set", [space], env_spec=json.dumps(spec))
    with pytest.raises(ConfigError, match=f"has no {space}"):
        learn_from("set", "env=tests.toys:Counter")
    assert not Path("marker").exists()


def test_ours_record_their_env_and_action_repeat(write):
    write(f"{HERE}:idle", "env=tests.toys:Counter", "env.action_repeat=5")
    same = "env=tests.toys:Counter env.action_repeat=5"
    assert stored(learn_from("set", same, "agent.n_step=1"))["reward"].tolist() == [5] * 4
    with pytest.raises(ConfigError, match=r"recorded with env\.action_repeat=5, and this run has .*=1"):
        learn_from("set", "env=tests.toys:Counter")
    with pytest.raises(ConfigError, match="recorded on toys:Counter, and this env is test_datasets:Twin"):
        learn_from("set", f"env={HERE}:Twin env.action_repeat=5")
    edit("set", ["action_repeat"])
    with pytest.raises(ConfigError, match='set "action_repeat": 5'):
        learn_from("set", same)


def test_minaris_own_name_their_env_too(collect):
    collect(gym.make("CartPole-v1"), 0)
    as_class = "env=gymnasium.envs.classic_control:CartPoleEnv"
    assert {len(learn_from("set-v0", env).buffer.demos) for env in ("env=cartpole", as_class)} == {11}
    edit("set-v0", env_spec=gym.spec("Acrobot-v1").to_json())
    with pytest.raises(ConfigError, match=r'recorded on Acrobot-v1, .* set "env_id": "CartPole-v1"'):
        learn_from("set-v0", "env=cartpole")
    edit("set-v0", env_id="CartPole-v1")
    assert len(learn_from("set-v0", "env=cartpole").buffer.demos) == 11


def test_minari_recovers_a_registered_env_and_plays_our_episodes_again(write):
    dataset = write("tests.toys:lean", "env=pendulum")
    env, episode = dataset.recover_environment(), dataset[1]
    env.reset(seed=next(iter(dataset.storage.get_episode_metadata([1])))["seed"])
    assert [env.step(action)[1] for action in episode.actions] == episode.rewards.tolist()
    assert episode.truncations[-1] and dataset.total_steps == 400


def test_kwargs_stay_out_of_it(write):
    assert write("tests.toys:lean", "env=pendulum", "env.kwargs.g=9.8765").env_spec is None
    assert "9.8765" not in Path("set/data/metadata.json").read_text()


def test_a_masked_env_needs_masks(write):
    write(f"{HERE}:first", f"env={HERE}:Gears", "env.action_mask=false")
    with pytest.raises(ConfigError, match=r"The env has action masks, and .* has none"):
        learn_from("set", f"env={HERE}:Gears env.action_mask=true")


def test_masks_of_several_parts_are_read(collect):
    collect(Gears(), np.zeros(2, np.int64))
    masks = stored(learn_from("set-v0", f"env={HERE}:Gears env.action_mask=true"))["mask"]
    assert masks[:2].tolist() == [[True, False, True, False], [True, True, True, False]]


def test_keys_that_look_like_paths_stay_apart(write, monkeypatch):
    episode = write(f"{HERE}:grip", f"env={HERE}:Arm")[0]
    assert episode.observations.keys() == {"arm", "arm%2Fpos", "arm%2Fpos_", "._"}
    monkeypatch.setattr("rltrain.runs.demos.derive_seed", lambda *path: 1_000_000 + path[-1])
    read, played = (
        stored(learn_from(source, f"env={HERE}:Arm train.demo_episodes=2"))
        for source in ("set", f"{HERE}:grip")
    )
    for column in ("obs", "action"):
        assert read[column].tolist() == played[column].tolist()


def test_a_full_disk_gets_one_line_and_leaves_nothing(command):
    resource = pytest.importorskip("resource")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))  # pytest's own files must still grow
    try:
        code, _, error = command("eval", f"{HERE}:idle", f"env={HERE}:Wide", "--dataset", "sets/full")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert code == 1 and error.endswith("full: File too large.\n") and error.count("\n") == 1
    assert not list(Path("sets").iterdir())


class Wide(with_spaces(Box(-1, 1, (10_000,)))):
    pass
