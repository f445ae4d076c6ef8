"""`agent.memory=gru`, from the GRU's arithmetic to an exported file."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

import rltrain
from rltrain.agents import Auto
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Progress, Spec, Step
from rltrain.buffers import Replay, Rollout
from rltrain.buffers.sequences import Sequences
from rltrain.export import c
from rltrain.export.graph import RawPolicy
from rltrain.noise import Noise
from rltrain.training.pairing import check_fit
from tests.export.test_export import PIXELS, toy_run
from tests.hidden import Combination, Cue
from tests.rigs import agent_of, changed, defaults
from tests.runs.test_exact_resume import check_exact
from tests.support import TINY, learned, parts_of, train
from tests.vecenv.test_failures import Brittle

pytestmark = pytest.mark.usefixtures("workdir")
GRU = "agent.memory=gru agent.memory_size=8 agent.memory_steps=4"


def test_a_sequence_is_torchs_gru_step_by_step_and_forgets_at_an_episodes_start():
    memory = agent_of("auto", Spec((3,), 4, False, parts=(3,)), memory="gru", memory_size=5).memory
    obs, states = torch.randn(4, 2, 3), torch.randn(4, 2, 8)
    states[..., 6], states[..., 7] = torch.randint(3, (4, 2)), 1
    states[2, 1] = 0
    features = memory.unroll(obs.flatten(0, 1), states.flatten(0, 1), 4).view(4, 2, 8)
    for sequence in range(2):
        output = states[0, sequence, :5]
        for step in range(4):
            state = states[step, sequence]
            action = torch.cat([state[5:6].clamp(-1, 1), torch.eye(3)[int(state[6])]])
            if (step, sequence) == (2, 1):
                action, output = torch.zeros(4), torch.zeros(5)
            output = memory.cell(torch.cat([obs[step, sequence], action]), output)
            torch.testing.assert_close(features[step, sequence], torch.cat([obs[step, sequence], output]))


def numbered(times, terminated=(), truncated=()):
    """Steps of two streams. At time t, stream s sees, does, is paid and remembers 100 s + t."""
    number = np.add.outer(times, [0, 100]).reshape(-1, 1).astype(np.float32)
    ends = (np.isin(number[:, 0], chosen) for chosen in (terminated, truncated))
    return Step(
        np.arange(len(number)) % 2, number, number, number[:, 0], number + 0.5, *ends, {"state": number}
    )


def test_replay_gives_each_transition_its_own_past_and_return():
    config = defaults("agent=auto")
    agent = changed(config.agent, n_step=2, gamma=0.5, memory_steps=4)
    spec, rng = Spec((1,), 1, False, num_envs=2), np.random.default_rng(0)
    buffer = Sequences(spec, changed(config.buffer, capacity=12), agent, rng, 1)
    buffer.add(numbered(range(6), terminated=[4], truncated=[103]))
    buffer.abandon(np.array([1]))
    buffer.add(numbered(range(6, 8)))  # the ring has lost times 0 and 1
    batch = buffer.sample(4000)

    sequences = {tuple(column) for column in batch.history.reshape(4, -1).T.tolist()}
    assert sequences == {
        *((2, 2, 2, 2), (2, 3, 3, 3), (2, 3, 4, 4), (2, 3, 4, 5), (3, 4, 5, 6), (4, 5, 6, 7)),
        *((102,) * 4, (102, 103, 103, 103), (102, 103, 104, 104), (102, 103, 104, 105)),
        *((106,) * 4, (106, 107, 107, 107)),
    }
    assert (batch.states == batch.history).all() and (batch.history[batch.places[0]] == batch.obs).all()
    assert (batch.history[batch.places[1]] == batch.last_action).all()
    assert (batch.last_action + 0.5 == batch.next_obs).all()
    found = set(
        map(tuple, np.column_stack([batch.obs, batch.reward, batch.discount, batch.next_obs]).tolist())
    )
    two_steps = {(t, t + (t + 1) / 2, 0.25, t + 1.5) for t in (2, 5, 6, 102, 104, 106)} | {(3, 5, 0, 4.5)}
    one_step = {(t, t, 0.5, t + 0.5) for t in (2, 3, 5, 6, 7, 102, 103, 104, 105, 106, 107)}
    assert found == two_steps | one_step | {(4, 4, 0, 4.5)}


def test_a_rollouts_sequences_follow_one_stream_and_skip_absent_rows():
    buffer = Rollout(Spec((1,), 1, False, num_envs=2), None, None, np.random.default_rng(0))
    step = numbered(range(5))
    step.extras["present"] = ~np.isin(step.reward, [1, 102, 103, 104])
    buffer.add(step)
    drawn = [(step.reward[rows], places) for rows, places in buffer.sequences(3, 3, 3)]
    assert sorted(rows.tolist() for rows, _ in drawn) == [[0, 1, 2], [2, 3, 4], [100, 101, 102]]
    assert {number for rows, places in drawn for number in rows[places]} == {0, 2, 3, 4, 100, 101}


def crew(**keys):
    return pytest.importorskip("tests.vecenv.test_pettingzoo").Crew(**keys)


@pytest.mark.parametrize(
    ("env", "overrides"),
    [
        (Brittle, "env.num_envs=2 env.on_error=skip env.kwargs.at=14"),
        (lambda: gym.vector.SyncVectorEnv([lambda: Cue(2), lambda: Cue(4)]), ""),
        (crew, ""),
    ],
    ids=["failures", "vector", "members"],
)
def test_the_state_follows_each_episode_and_no_further(env, overrides):
    parts = parts_of(TINY, GRU, "agent=ppo train.rollout_steps=60", overrides, env=env)
    step, streams = parts.collector.collect(parts.policy, Progress()), parts.spec.streams
    states, ended = step.extras["state"], (step.terminated | step.truncated)[:-streams]
    with torch.no_grad():
        features = parts.agent.seen(torch.tensor(step.obs), torch.tensor(states), len(states) // streams)
    after = parts.policy.memory.state_after(features, torch.tensor(step.action))[:-streams].numpy()
    present = step.extras.get("present", np.ones(len(states), bool))[streams:]
    assert ended[present].sum() > 2 and not states[:streams].any()
    np.testing.assert_allclose(states[streams:][present], (after * ~ended[:, None])[present], atol=1e-6)


def test_auto_learns_to_recall_a_cue():
    agent = "agent=auto agent.batch_size=32 train.warmup_steps=200 agent.critic_lr=0.01"
    settings = "agent.memory=gru agent.memory_size=32 agent.memory_steps=6 agent.hidden=[16]"
    before, after = learned(agent, settings, "env.kwargs.delay=3 device.engine=fused", env=Cue, steps=1200)
    assert before < 0.8 and after == 1


def test_ppo_learns_a_sequence_with_nothing_to_see():
    memory = "agent=ppo agent.memory=gru agent.memory_size=16 agent.memory_steps=4 agent.hidden=[16]"
    pace = "agent.lr=0.01 train.rollout_steps=256 train.train_steps=10 device.engine=torch"
    assert learned(memory, pace, env=Combination, steps=4096, episodes=1)[1] == 8


@pytest.mark.parametrize("agent", ["agent=ppo env=cartpole", "agent=auto env=pendulum"])
def test_it_resumes_exactly_and_a_loaded_policy_scores_the_same(agent, command):
    run = check_exact(agent, GRU, "env.num_envs=2 eval.test_episodes=0")
    policy, env = (
        rltrain.load_policy(run),
        gym.make(parts_of(TINY, agent).config.env.id, max_episode_steps=13),
    )
    returns = []
    for seed in (10000, 10001):
        policy.reset()
        obs, total, is_over = env.reset(seed=seed)[0], 0, False
        while not is_over:
            obs, reward, *ends, _ = env.step(policy(obs))
            total, is_over = total + reward, any(ends)
        returns.append(total)
    assert returns == pytest.approx(torch.load(run / "checkpoints/best.pt")["returns"][:2], rel=1e-9)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_files_are_checked_with_their_state(command, monkeypatch):
    run = toy_run(PIXELS, Discrete(5), f"agent=auto {GRU} env.action_mask=true env.frame_stack=2")
    notes = c.export(run, "best").notes
    assert "const bool *action_mask, const float *state, float *next_state);" in notes
    assert "states differ by at most" in notes
    run = train("agent=ppo", GRU, env=crew)
    assert "states differ by at most" in c.export(run, "best").notes

    forward = RawPolicy.forward

    def keeps_its_state(*given):
        *actions, _, status = forward(*given)
        return *actions, 1 * given[-1], status

    monkeypatch.setattr(RawPolicy, "forward", keeps_its_state)
    code, _, errors = command("export", run, "--output", "policy.c")
    assert code == 1 and "does not act like the policy" in errors and not Path("policy.c").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("agent=sac env=pendulum", "has no agent.memory. Use agent=auto or ppo"),
        ("agent=auto env=pendulum buffer=prioritized", "Use buffer=uniform"),
        ("agent=auto env=pendulum agent.memory_size=4096 buffer.capacity=1e9", "Lower agent.memory_size"),
        ("agent=auto env=pendulum noise=parameter", "Use any other noise"),
    ],
)
def test_other_pairings_are_refused_with_what_would_work(overrides, message):
    with pytest.raises(ConfigError, match=message):
        parts_of(TINY, overrides, "agent.memory=gru")


def test_a_team_that_takes_turns_is_refused():
    classes = {"agent": Auto, "buffer": Replay, "noise": Noise}
    with pytest.raises(ConfigError, match=r"Use env\.frame_stack"):
        check_fit(defaults("agent=auto", GRU), Spec((1,), 1, False, members=2, turn_based=True), classes)
