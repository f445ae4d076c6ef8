"""Our keys for the names that people bring from Stable-Baselines3 and its Zoo.

docs/sb3.md shows this table with notes, and a test keeps the two the same.
"""

from collections.abc import Collection

OUR_KEYS = {
    "algo": "agent",
    "policy": "agent.hidden agent.cnn agent.network",
    "policy_kwargs": "agent.hidden agent.activation agent.network",
    "net_arch": "agent.hidden",
    "activation_fn": "agent.activation",
    "features_extractor_class": "agent.network",
    "n_critics": "agent.critics",
    "log_std_init": "agent.log_std",
    "learning_rate": "agent.lr agent.actor_lr agent.critic_lr",
    "ent_coef": "agent.entropy_weight agent.temperature",
    "vf_coef": "agent.value_weight",
    "clip_range": "agent.clip",
    "policy_delay": "agent.actor_every",
    "target_policy_noise": "agent.target_noise",
    "target_update_interval": "agent.target_every agent.tau",
    "norm_obs": "agent.normalize",
    "clip_obs": "agent.obs_clip",
    "norm_reward": "agent.scale_rewards env.reward_scale",
    "clip_reward": "agent.reward_clip env.reward_max",
    "buffer_size": "buffer.capacity",
    "replay_buffer_class": "buffer",
    "action_noise": "noise",
    "noise_type": "noise",
    "use_sde": "noise",
    "noise_std": "noise.sigma",
    "exploration_fraction": "noise.epsilon_steps",
    "exploration_initial_eps": "noise.epsilon_start",
    "exploration_final_eps": "noise.epsilon_end",
    "total_timesteps": "train.total_steps",
    "n_timesteps": "train.total_steps",
    "learning_starts": "train.warmup_steps",
    "n_steps": "train.rollout_steps agent.n_step",
    "train_freq": "train.rollout_steps",
    "gradient_steps": "train.train_steps",
    "n_epochs": "train.train_steps",
    "reward_threshold": "train.target_return",
    "eval_freq": "train.cycles",
    "n_eval_episodes": "eval.episodes",
    "save_freq": "checkpoint.every_seconds checkpoint.keep_every_epochs",
    "tensorboard_log": "hydra.run.dir",
    "n_envs": "env.num_envs",
    "vec_env_cls": "env.workers",
    "n_stack": "env.frame_stack",
    "env_kwargs": "env.kwargs",
    "env_wrapper": "env.wrappers",
}


def translations(name: str, valid: Collection[str]) -> list[str]:
    """Without the keys of other agents, if this one has any."""
    keys = OUR_KEYS.get(name, "").split()
    return [key for key in keys if key in valid or not key.startswith("agent.")] or keys
