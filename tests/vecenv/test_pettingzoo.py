"""A PettingZoo ParallelEnv, under one shared policy."""

import shutil

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import rltrain
from rltrain.base.errors import ConfigError
from rltrain.training.loop import Loop
from tests.runs.test_exact_resume import check_exact
from tests.support import TINY, config_of, learned, parts_of, rows_of, train

pettingzoo = pytest.importorskip("pettingzoo")
pytestmark = pytest.mark.usefixtures("workdir")


class Crew(pettingzoo.ParallelEnv):
    """Each member is paid 1 a step for the action that the cue names for it. The best score is 8 / 3.

    The scout terminates after 1 step, the cook joins after 1, and the cook and pilot are truncated after 4.
    """

    metadata, render_mode = {"name": "crew"}, None
    possible_agents = ("pilot", "scout", "cook")

    def __init__(self, pilot="dial"):
        self.actions = {
            "pilot": {"dial": Discrete(5, start=1), "lever": Box(0, 4, (1,)), "dials": MultiDiscrete([3, 2])}[
                pilot
            ],
            "scout": Discrete(3),
            "cook": Discrete(3),
        }

    def observation_space(self, name):
        masked = Dict(action_mask=MultiBinary(3), observation=Box(0, 9, (2,)))
        return masked if name == "scout" else Box(0, 9, (2,))

    def action_space(self, name):
        return self.actions[name]

    def reset(self, seed=None, options=None):
        self.agents, self.t, self.cue = ["pilot", "scout"], 0, int(np.random.default_rng(seed).integers(2))
        return self.show(self.agents)

    def show(self, names):
        obs = dict.fromkeys(names, np.array([self.t, self.cue], np.float32))
        if "scout" in obs:
            obs["scout"] = {"action_mask": np.int8([0, 1, 1]), "observation": obs["scout"]}
        infos = {name: {"load": len(name)} for name in names}
        infos.get("cook", {})["action_mask"] = np.int8([1, 1, 0])
        return obs, infos | {"pilot": infos["pilot"] | {"action_mask": None}}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.actions[name].contains(action) for name, action in actions.items())
        assert actions.get("scout") != 0 and actions.get("cook") != 2
        wanted = {"pilot": 1 + self.cue, "scout": 2 - self.cue, "cook": self.cue}
        rewards = {name: max(0, 1 - abs(float(np.ravel(a)[0]) - wanted[name])) for name, a in actions.items()}
        self.t += 1
        names = [*self.agents, "cook"] if self.t == 1 else self.agents
        self.agents = [] if self.t == 4 else ["pilot", "cook"]
        obs, infos = self.show(names)
        return (
            obs,
            rewards,
            {name: name == "scout" for name in names},
            dict.fromkeys(names, self.t == 4),
            infos,
        )


@pytest.mark.parametrize("limit", [4, 3])
def test_each_member_has_its_own_transitions(limit):
    settings = f"agent=dqn agent.n_step=1 agent.gamma=0.5 train.rollout_steps={limit}"
    parts = parts_of(TINY, settings, "env.max_episode_steps=3" * (limit == 3), env=Crew)
    Loop(parts).cycle(None)
    batch = parts.buffer.batch(np.arange(len(parts.buffer)))
    assert parts.spec.obs_shape == (2 + 5 + 3,)
    names = [Crew.possible_agents[index] for index in batch.obs[:, -3:].argmax(axis=1)]
    times = [(obs[:, 0] + obs[:, 5]).tolist() for obs in (batch.obs, batch.next_obs)]
    assert set(zip(names, *times, batch.discount.tolist(), strict=True)) == {
        *(("pilot", t, t + 1, 0.5) for t in range(limit)),
        ("scout", 0, 1, 0),
        *(("cook", t, t + 1, 0.5) for t in range(1, limit)),
    }
    assert len(names) == 2 * limit
    assert batch.next_mask[-2:].tolist() == [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]]
    assert parts.collector.take_metrics()["train/return"] == pytest.approx(batch.reward.sum() / 3)


def test_it_learns():
    sizes = "agent=auto agent.hidden=[32] agent.batch_size=64 agent.n_step=1"
    before, after = learned(sizes, "train.warmup_steps=100 noise.epsilon_steps=500", env=Crew, steps=600)
    assert before < 2 and after > 0.9 * 8 / 3


def test_exact_resume():
    settings = "agent=ppo env.kwargs.pilot=lever env.num_envs=2 env.frame_stack=2 env.max_episode_steps=3"
    check_exact(settings, env=Crew, stop=64)


def test_the_best_of_rivals_whose_rewards_cancel_out_is_the_latest_policy():
    class Rivals(Crew):
        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            rival = "scout" if "scout" in actions else "cook"
            return obs, {"pilot": rewards["pilot"], rival: -rewards["pilot"]}, *rest

    run = train("agent=dqn train.epochs=3", env=Rivals)
    assert [row["eval/return"] for row in rows_of(run)] == [0, 0, 0]
    assert rltrain.load_policy(run).env_steps == rltrain.load_policy(run, "last").env_steps


def test_a_loaded_policy_maps_dicts_to_dicts_and_is_exported(command):
    run = train(
        "agent=ppo env.kwargs.pilot=lever env.frame_stack=2 env.action_mask=true train.epochs=1", env=Crew
    )
    policy, env = rltrain.load_policy(run), Crew("lever")
    obs, infos = env.reset(seed=0)
    while env.agents:
        obs, *_, infos = env.step(policy({name: obs[name] for name in env.agents}, infos))
    assert policy({"cook": obs["cook"]}, {"cook": [0, 0, 1]}) == {"cook": 2}
    with pytest.raises(ValueError, match="a dict whose keys are among"):
        policy({"stranger": obs["cook"]})

    if shutil.which("cc"):
        code, output, errors = command("export", run, "--output", "policy.c")
        assert code == 0 and "100% of the choices are the same" in output, errors
        assert "action_mask.cook" in output.replace("_cook", ".cook")


def test_check_takes_it(command):
    assert command("check", f"env={__name__}:Crew", "--steps", 100)[0] == 0


def test_a_turn_based_env_is_told_what_to_do():
    with pytest.raises(ConfigError, match=r"turn-based.*parallel_env"):
        train("agent=ppo", env=lambda: pettingzoo.utils.parallel_to_aec(Crew()))


def test_runs_are_named_for_the_module_of_a_parallel_env():
    assert config_of("agent=ppo env=mpe2.simple_spread_v4:parallel_env").env.label == "simple_spread_v4"
