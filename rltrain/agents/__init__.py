"""One algorithm a file, in plain PyTorch."""

from rltrain.agents.auto import Auto
from rltrain.agents.base import Agent
from rltrain.agents.baselines import Random, Rule
from rltrain.agents.bc import BC
from rltrain.agents.cacla import CACLA
from rltrain.agents.ddpg import DDPG
from rltrain.agents.dqn import DQN
from rltrain.agents.ppo import PPO
from rltrain.agents.sac import SAC
from rltrain.config.schema import AgentConfig

__all__ = ["BC", "CACLA", "DDPG", "DQN", "PPO", "SAC", "Agent", "AgentConfig", "Auto", "Random", "Rule"]
