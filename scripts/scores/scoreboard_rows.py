"""What the scoreboard runs. Nothing is tuned on these training seeds or episode seeds."""

from dataclasses import dataclass

FIRST_SEED, FIRST_EPISODE_SEED = 201, 1_000_000


@dataclass(frozen=True)
class Row:
    arguments: str
    published: str = ""
    seeds: int = 3
    episodes: int = 100
    remark: str = ""  # the key of an episode's last `info` whose mean is shown beside the score

    @property
    def scored_on(self) -> list[str]:
        """The walker is scored on Gymnasium's own class."""
        return ["env.id=BipedalWalker-v3"] if "env=walker" in self.arguments.split() else []


def pendulum(arguments: str, published: str = "") -> Row:
    return Row(f"{arguments} env=pendulum", published, episodes=1000)


ROWS = {
    "ddpg_walker": Row("agent=ddpg env=walker", "197 at 1M", seeds=10),
    "ddpg_walker_balls": Row("agent=ddpg env=walker_balls", seeds=5),
    "ddpg_pendulum": pendulum("agent=ddpg"),
    "td3_walker": Row("agent=td3 env=walker", "306 at 1M", seeds=5),
    "td3_pendulum": pendulum("agent=td3", "-152 at 20k"),
    "sac_walker": Row("agent=sac env=walker", "298 at 500k", seeds=5),
    "sac_walker2d": Row("agent=sac env=walker2d", "3,863 at 1M", seeds=1),
    "sac_pendulum": pendulum("agent=sac"),
    "cacla_walker": Row("agent=cacla env=walker"),
    "cacla_pendulum": pendulum("agent=cacla"),
    "cacla_td_pendulum": pendulum("agent=cacla agent.mode=td"),
    "cacla_ptd_pendulum": pendulum("agent=cacla agent.mode=ptd"),
    "ppo_cartpole": Row("agent=ppo env=cartpole", "500 at 100k"),
    "ppo_lunarlander": Row("agent=ppo env=lunarlander", "242 at 1M"),
    "ppo_walker": Row("agent=ppo env=walker", "288 at 5M", seeds=1),
    "dqn_cartpole": Row("agent=dqn env=cartpole", "500 at 50k"),
    "dqn_lunarlander": Row("agent=dqn env=lunarlander", "154 at 100k"),
    "dqn_taxi": Row("agent=dqn env=taxi", "optimum about 7.9", episodes=2000),
    "dqn_blackjack": Row("agent=dqn env=blackjack", "optimum about -0.045", episodes=100_000),
    "dqn_gridworld": Row("agent=dqn env=gridworld", remark="is_success"),
    "dqn_pong": Row("agent=dqn env=pong", "classic DQN: 20 at about 3M", seeds=1, episodes=10),
    "dqn_elevator": Row("agent=dqn env=elevator"),
    "rule_elevator": Row("agent=rule env=elevator", "LiftSim's rule: -0.68", seeds=1),
}

# Envs without a preset, for each agent's general defaults, with Gymnasium's threshold for solving each.
UNTUNED = {
    "InvertedPendulum-v5": ("solved at 950", ["ddpg", "td3", "sac", "cacla", "ppo"]),
    "LunarLanderContinuous-v3": ("solved at 200", ["ddpg", "td3", "sac"]),
    "Reacher-v5": ("solved at -3.75", ["ddpg", "cacla"]),
    "Acrobot-v1": ("solved at -100", ["dqn", "ppo"]),
    "FrozenLake-v1": ("solved at 0.7", ["dqn"]),
}
ROWS |= {
    f"{agent}_{env}": Row(f"agent={agent} env={env}", solved)
    for env, (solved, agents) in UNTUNED.items()
    for agent in agents
}


@dataclass(frozen=True)
class Task:
    """A row of scoreboard_auto.py."""

    env: str
    steps: int
    goal: float | None = None
    published: str = ""  # {} stands for the score of the `rule` beside a simulator
    episodes: int = 100


def by_name(*tasks: Task) -> dict[str, Task]:
    return {task.env.rpartition(":")[2].partition("-")[0]: task for task in tasks}


# RL Zoo's figures are those of its tuned SAC or DQN.
TUNED_ON = by_name(
    Task("CartPole-v1", 50_000, 495, "500 at 50k"),
    Task("Acrobot-v1", 100_000, -80, "-77 at 100k"),
    Task("MountainCar-v0", 120_000, -110, "-101 at 120k"),
    Task("LunarLander-v3", 200_000, 250, "154 at 100k"),
    Task("Taxi-v4", 100_000, 7.5, episodes=2000),
    Task("FrozenLake-v1", 100_000, 0.7, episodes=2000),
    Task("Pendulum-v1", 20_000, -160, "-157 at 20k", episodes=1000),
    Task("MountainCarContinuous-v0", 50_000, 93, "94.7 at 50k"),
    Task("Reacher-v5", 100_000, -4.5, episodes=1000),
    Task("LunarLanderContinuous-v3", 200_000, 270, "260 at 500k"),
    Task("BipedalWalker-v3", 300_000, 305, "298 at 500k"),
    Task("Hopper-v5", 300_000, 3300, "2,326 at 1M"),
    Task("Walker2d-v5", 300_000, 4400, "3,863 at 1M"),
    Task("HalfCheetah-v5", 300_000, 8000, "9,535 at 1M"),
    Task("Ant-v5", 300_000, 3500, "4,616 at 1M"),
    Task("Swimmer-v5", 300_000, 250, "346 at 1M"),
)
HELD_OUT = by_name(
    Task("InvertedDoublePendulum-v5", 50_000, published="solved at 9,100"),
    Task("./examples/battery.py:Battery", 50_000, published="storing the surplus: {}"),
    Task("./examples/pump.py:Pump", 50_000, published="a threshold on the sensors: {}"),
)
