"""Upgrading a stored config: that of a run, of a checkpoint, or of a sweep's job."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rltrain.base.errors import ConfigError
from rltrain.migrations import versions_from

Data = dict[str, Any]

# Listed in `usual`: the env is asked for `env.num_envs` copies, and may make another number.
ASKED_COPIES = "asked_copies"

# Keys that a config of format 1 may lack, at the values that mean what it did.
ADDED: dict[str, Data] = {
    "agent": {
        **{"critic_hidden": None, "obs_clip": 5.0, "scale_rewards": False, "item_hidden": [32, 32]},
        "pad_images": False,
    },
    "env": {
        **{"reseed": None, "ignore": None, "obs_offsets": [], "uses_torch": None, "joint_actions": True},
        **{"sets": [], "picks": None, "max_items": None},
        **{"vector": False, "on_error": "stop", "timeout_seconds": None, "vary": {}, "action_rate": None},
        "step_seconds": 0.001,
        "cluster": None,
        "lookahead": 0,
    },
    "train": {"patience": 50_000, "demo_episodes": 20, "demo_share": 0.5, "rough_steps": 0},
    "eval": {
        **{"steps": 0, "target_episodes": 0, "test_episodes": 0},
        "env": {"id": None, "kwargs": {}, "wrappers": None},
    },
    "device": {"precision": "float32"},
    "tracker": {"name": "none", "project": "rltrain", "uri": None},
}
# The same for single agents. Each is known by a key that only it has, since a subclass may have any name.
ADDED_TO_AGENTS: dict[str, Data] = {
    "atoms": {
        "centre_on_best": False,
        "choice_smoothing": 0.0,
        "horizon_doubling": None,
        "critic_clock": False,
        "most_temperature": None,
        "robust_features": False,
        "tail_hidden": None,
        "encoder_size": None,
    },
    "critic_input": {"weight_decay": 0.0},
    "gae_lambda": {
        "reward_clip": 10.0,
        "memory": "none",
        "memory_size": 64,
        "memory_steps": 32,
        "kl_weight": 0.0,
    },
    "td_scale": {"scale_by": "horizon"},
}


def upgrade_config(stored: Data, file: Path) -> Data:
    """`file` is where it was read from."""
    config = copy.deepcopy(stored)
    for version in versions_from(config.get("format", 1), file):
        try:
            STEPS[version](config)
        except (KeyError, TypeError, AttributeError) as error:
            raise ConfigError(f"{file} holds no whole config: {error}.") from None
        config["format"] = version + 1
    return config


def upgrade_job_config(stored: Data, file: Path) -> Data:
    """A job's config has not met its env.

    In format 1, a schedule at its default grew with a vector env, which could also ignore `env.num_envs`.
    """
    config = upgrade_config(stored, file)
    if "format" not in stored and "demos" in stored:  # the first release had no vector envs
        for key, default in _default_schedules(config["agent"]["name"], config["noise"]["name"]).items():
            section, name = key.split(".")
            if config[section].get(name) == default:
                config[section][name], config["usual"][key] = None, default
        if "env.num_envs" not in config["usual"]:
            config["usual"][ASKED_COPIES] = config["env"]["num_envs"]
    return config


def _from_format_1(config: Data) -> None:
    """A key that an edit has removed stays missing: a report can do without it."""
    agent, env, evaluation = config["agent"], config["env"], config.setdefault("eval", {})
    if env.get("vector") and env["id"].rpartition(":")[2].startswith("ALE/"):  # by its own default
        env["kwargs"] = {"reward_clipping": True} | env["kwargs"]
    folders = config.get("code_paths", [])
    env.setdefault("folder", folders[0] if len(folders) == 1 else None)  # where the run was started
    _keep_buffer_layout(config.get("buffer", {}), is_first_release="demos" not in config)
    config.setdefault("demos", None)
    config.setdefault("callbacks", [])
    config.setdefault("constraints", {})
    for section, added in ADDED.items():
        _add(config.setdefault(section, {}), added)
    for key, added in ADDED_TO_AGENTS.items():
        if key in agent:
            _add(agent, added)
    if "fade_steps" in config.get("noise", {}):  # it is bursts, or a subclass of it
        for key in ("near_policy", "ends_returns"):
            config["noise"].setdefault(key, False)
    if env["reseed"]:  # the default, under which an env that rewinds showed only its first episode
        env["reseed"] = None
    agent.pop("obs_min_std", None)  # its checkpoints carry it on
    evaluation.pop("confirm_margin", None)
    evaluation.pop("later_wins_ties", None)
    config["usual"] = _usual_values(config, keeps_copies=env.pop("keep_copies", False))


def _add(section: Data, added: Data) -> None:
    for key, value in added.items():
        section.setdefault(key, copy.deepcopy(value))


def _keep_buffer_layout(buffer: Data, is_first_release: bool) -> None:
    """Replay could hold images beside a vector as floats. Packed, the same rows might not all fit."""
    is_replay = "pack_images" in buffer or (
        is_first_release and buffer.get("name") in ("uniform", "prioritized")
    )
    if is_replay:
        buffer.setdefault("recency", 0)
        if not buffer.pop("pack_images", False) and "relabel" not in buffer:
            buffer["float_images"] = True


def _usual_values(config: Data, keeps_copies: bool) -> Data:
    """These gave way to a new `eval.episodes` or `agent.gamma`, and still do."""
    agent, evaluation, usual = config["agent"], config["eval"], {}
    if keeps_copies:
        usual["env.num_envs"] = config["env"]["num_envs"]
    if evaluation.get("episodes"):
        usual |= {f"eval.{key}": evaluation[key] for key in ("episodes", "steps", "test_episodes")}
    if agent.get("longest_horizon"):
        usual |= {f"agent.{key}": agent[key] for key in ("gamma", "longest_horizon")}
    return usual


def _default_schedules(agent: str, noise: str) -> Data:
    defaults = {
        **{"train.warmup_steps": 1000, "train.random_steps": 1000, "train.patience": 50_000},
        **{"noise.after": 5000, "noise.fade_steps": 10_000, "buffer.beta_steps": 1_000_000},
        "noise.epsilon_steps": {"bursts": 40_000, "epsilon": 20_000}.get(noise, 100_000),
        "buffer.capacity": 20_000 if agent == "cacla" else 300_000,
    }
    own = {
        "auto": {"train.random_steps": 5000, "agent.lr_decay_steps": 300_000, "eval.average_steps": 2000},
        "ppo": {"train.rollout_steps": 1024, "agent.batch_size": 256},
    }
    return defaults | own.get(agent, {})


# STEPS[n] takes a config from format n to n + 1.
STEPS: dict[int, Callable[[Data], None]] = {1: _from_format_1}
