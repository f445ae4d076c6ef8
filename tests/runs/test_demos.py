"""`demos=`, `agent=bc`, and `rltrain eval` of a function."""

import json
import math
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import rltrain
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Batch, Spec
from rltrain.buffers.demonstrations import WithDemonstrations
from rltrain.runs.demos import teach
from rltrain.training.loop import Loop
from tests.buffers.test_hindsight import Costly, Line
from tests.rigs import agent_of, buffer_of, set_table, transition
from tests.runs.test_exact_resume import TAUGHT, check_exact
from tests.support import TINY, assert_same, interrupted, parts_of, summary_of, train
from tests.toys import Counter, lean, with_spaces

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.filterwarnings("ignore:The demonstrations")]
HERE = "tests.runs.test_demos"


def taught(*overrides, env=None):
    loop = Loop(parts_of(*overrides, env=env))
    teach(loop, env)
    return loop


def stored(loop):
    return loop.buffer.demos.ring.read(0, len(loop.buffer.demos))


def test_cloning_is_squared_error_and_cross_entropy_among_the_allowed():
    agent = agent_of("bc", Spec((1,), 4, False, parts=(3,), masked=True), hidden=[], normalize="none")
    set_table(agent.actor, [[math.atanh(0.5), math.log(3), 0, 50]])
    action, mask = (
        torch.tensor([[1.0, 0], [0.5, 1]]),
        torch.tensor([[True, True, False], [True, False, False]]),
    )
    one = torch.ones(2)
    _, errors = agent.update(Batch(one[:, None], action, one, one[:, None], one, one, one, mask=mask))
    assert errors.tolist() == pytest.approx([0.25 + math.log(4 / 3), math.log(4)])


def test_each_batch_has_its_share_and_each_buffer_its_priorities():
    own, demos = (buffer_of(Spec((2,), 2, True), "prioritized", alpha=1, epsilon=0) for _ in range(2))
    demos.add(transition(reward=9))

    def source(share):
        return WithDemonstrations(own, demos, share).for_updates(3, 8)

    assert source(0.25) is None and source(1) is demos
    own.add(transition(reward=1))
    assert source(0) is own and source(0.01).sizes(8) == (7, 1)
    mixture = source(0.25)
    for batch in (*mixture.samples(3, 8), mixture.sample(8)):
        assert batch.reward.tolist() == [1] * 6 + [9] * 2
    mixture.update_priorities(batch.index, batch.reward)
    assert (own.priorities[0], demos.priorities[0]) == (1, 9)


def idle(obs):
    return [0.0]


@pytest.mark.filterwarnings("ignore:.*called once for each")
@pytest.mark.parametrize("source", [f"{HERE}:idle", "./flights"])
def test_relabelled_demonstrations_keep_the_costs_in_their_infos(source, command):
    assert command("eval", f"{HERE}:idle", f"env={HERE}:{Costly.__name__}", "--dataset", "flights")[0] == 0
    batch = taught(
        TINY, f"agent=td3 buffer=her agent.n_step=1 demos={source}", env=Costly
    ).buffer.demos.sample(99)
    achieved, desired = batch.next_obs.T
    assert (batch.reward == -1.0 * (achieved != desired) - achieved / 8).all()


def test_own_steps_learn_from_demonstrations_that_success_ends_an_episode():
    class Pushed(Line):
        def step(self, action):
            self.t = 99 if self.t and not action[0] else self.t + 1
            obs = self.observe()
            return obs, self.compute_reward(*obs.values(), {}), self.t == 99, self.t == 5, {}

    loop = taught(TINY, f"agent=td3 buffer=her agent.n_step=1 demos={HERE}:idle", env=Pushed)
    loop.cycle(None)
    batch = loop.buffer.own.sample(99)
    assert set(batch.discount[batch.reward == 0]) == {0}


class Ramp:
    """A controller with state."""

    def reset(self):
        self.push = 0

    def __call__(self, obs):
        self.push += 0.75
        return [self.push]


def test_a_functions_episodes_become_transitions_as_trainings_do():
    settings = "env.kwargs.length=2 env.frame_stack=2 env.reward_scale=3 agent.n_step=2 agent.gamma=0.5"
    loop = taught(TINY, f"agent=auto demos={HERE}:Ramp train.demo_episodes=2", settings, env=Counter)
    rows = stored(loop)
    assert rows["obs"].tolist() == [[0, 0], [0, 1]] * 2 and rows["next_obs"].tolist() == [[1, 2]] * 4
    assert rows["action"].ravel().tolist() == [0.75, 1] * 2
    assert (rows["reward"].tolist(), rows["discount"].tolist()) == ([4.5, 3] * 2, [0.25, 0.5] * 2)
    assert loop.agent.normalizer.mean.tolist() == [0, 0.5] and loop.agent.reward_scale.largest == 4.5


class Lock(gym.Env):
    """Opens after 12 pushes of the right signs, and pays the size of the last. A wrong one ends it."""

    observation_space, action_space = Discrete(13), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        is_right = action[0] * timid(self.t)[0] > 0
        self.t += 1
        is_open = is_right and self.t == 12
        return self.t, float(is_open * abs(action[0])), is_open or not is_right, False, {}


def timid(obs):
    return [0.4 if obs % 3 else -0.4]


@pytest.mark.parametrize(("agent", "cycles", "least", "most"), [("bc", 3, 0.37, 0.43), ("auto", 150, 0.8, 1)])
def test_bc_equals_a_mediocre_teacher_and_auto_passes_it(agent, cycles, least, most):
    settings = "agent.hidden=[32] agent.batch_size=32 train.warmup_steps=0 train.demo_episodes=2"
    loop = taught(f"agent={agent} demos={HERE}:timid", settings, env=Lock)
    for _ in range(cycles):
        loop.cycle(None)
    assert least <= loop.evaluator.arena.play(loop.policy, [0])[0].score <= most


def still(obs):
    return [0]


def test_it_resumes_exactly_with_hindsight():
    check_exact(f"agent=auto buffer=her demos={HERE}:still train.demo_episodes=3", env=Line)


def test_a_run_teaches_and_a_resume_does_not_need_it():
    teacher = train("agent=dqn env=cartpole env.frame_stack=2")
    settings = f"agent=dqn env=cartpole demos={teacher} train.demo_episodes=1"
    rows, policy = stored(taught(TINY, settings)), rltrain.load_policy(teacher)
    assert rows["action"].tolist() == [policy(obs) for obs in rows["obs"]]
    run = interrupted(32, settings)
    shutil.rmtree(teacher)
    assert summary_of(rltrain.resume(run))["status"] == "finished"


def test_eval_scores_a_function_as_a_plain_loop_does(command):
    Path("my pilot.py").write_text("from tests.toys import lean\n\ndef fly(obs):\n    return lean(obs)\n")
    code, output, _ = command(
        "eval", "./my pilot.py:fly", "env=pendulum", "--episodes=1", "--seed=3", "--json"
    )
    env, total = gym.make("Pendulum-v1"), 0
    obs, _ = env.reset(seed=3)
    for _ in range(200):
        obs, reward, *_ = env.step(lean(obs))
        total += reward
    assert code == 0 and json.loads(output)["returns"] == [pytest.approx(total)]
    assert "Name the env" in command("eval", "./my pilot.py:fly")[2]


class Cockpit(
    with_spaces(
        Dict([("view", Box(0, 255, (40, 40, 3), np.uint8)), ("dials", MultiDiscrete([2, 3]))]),
        Dict([("stick", Box(2, 6, (2,))), ("gear", Discrete(3, start=1))]),
    )
):
    def step(self, action):
        obs, reward, _, truncated, _ = super().step(action)
        return obs, reward, truncated, False, {}

    def action_masks(self):
        return np.arange(3) != self.t % 2


def fly(obs):
    return {"stick": 2 + obs["dials"], "gear": 3}


def test_a_written_dataset_teaches_what_its_function_does(command, workdir, monkeypatch):
    minari = pytest.importorskip("minari")
    env = f"env={HERE}:Cockpit", "env.action_mask=true"
    assert command("eval", f"{HERE}:fly", *env, "--episodes=2", "--dataset", "sets/é flights")[0] == 0
    dataset = minari.MinariDataset("sets/é flights/data")
    assert (dataset.total_episodes, dataset.total_steps) == (2, 20)
    assert dataset[1].terminations.tolist() == [False] * 9 + [True]
    assert "exists already" in command("eval", f"{HERE}:fly", *env, "--dataset", "sets/é flights")[2]

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(workdir / "sets"))
    Path("sets/é flights").rename("sets/flights-v0")
    monkeypatch.setattr("rltrain.runs.demos.derive_seed", lambda *path: 1_000_000 + path[-1])
    loops = [
        taught(TINY, "agent=bc train.demo_episodes=2", *env, f"demos={source}")
        for source in (f"{HERE}:fly", "sets/flights-v0", "flights-v0")
    ]
    batches = [loop.buffer.demos.batch(np.arange(20))._asdict() for loop in loops]
    assert batches[0]["mask"][:2].tolist() == [[False, True, True], [True, False, True]]
    assert_same(batches[:2], batches[1:])
    with pytest.raises(
        ConfigError, match=r"(?s)dataset has observations Dict.*env has Box.*and Discrete\(2\)"
    ):
        train("agent=bc env=cartpole demos=flights-v0")
    with pytest.raises(ConfigError, match="minari download other-v0"):
        train("agent=bc env=cartpole demos=other-v0")
    with pytest.raises(ConfigError, match="Minari cannot read it"):
        train("agent=bc env=cartpole demos=sets")


def test_too_many_demonstrations_are_refused_as_the_limit_is_passed():
    env = with_spaces()
    with pytest.raises(ConfigError, match=r"more steps than buffer\.capacity=25"):
        taught(
            TINY,
            f"agent=bc demos={HERE}:idle train.demo_episodes=300 buffer.capacity=25 env.replay=false",
            env=env,
        )
    assert len(env.seen) == 30


def test_a_runs_episodes_are_written_with_their_scores(command):
    minari, run = pytest.importorskip("minari"), train("agent=dqn env=cartpole")
    plain, taped = (command("eval", run, "--json", *more)[1] for more in ([], ["--dataset", "played"]))
    rewards = [episode.rewards.sum() for episode in minari.MinariDataset("played/data")]
    assert plain == taped and rewards == json.loads(plain)["returns"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("agent=bc env=pendulum", "needs demos=SOURCE"),
        ("agent=bc env=pendulum demos=./pilot.py", "Name the function too"),
        ("agent=bc env=pendulum demos=./gone", "names no folder"),
        ("agent=bc env=pendulum demos=gone.csv", r"names no folder.*here\.$"),
        (f"agent=bc env=pendulum demos={Path(__file__).parents[2] / 'README.md'}", "README.md is a file"),
        (f"agent=ppo env=pendulum {TAUGHT}", "Use agent=auto, bc, ddpg, sac or td3"),
        (f"agent=auto env=pendulum agent.memory=gru {TAUGHT}", "does not work with demos"),
        (f"agent=bc env=pendulum {TAUGHT} buffer.capacity=30", "more steps than buffer.capacity=30"),
        (f"agent=bc env=cartpole demos={HERE}:Ramp", r"\[0.75\] is no action of Discrete\(2\)"),
        (f"agent=bc env=pendulum demos={HERE}:fly", r"fly raised IndexError.*test_demos.py, line"),
    ],
)
def test_mistakes_are_named_and_leave_no_run(overrides, message):
    with pytest.raises(ConfigError, match=message):
        train(overrides)
    assert not Path("runs").exists()
