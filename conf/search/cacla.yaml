# Learning rates, horizon and the size of the noise.
agent.actor_lr: tag(log, interval(1e-4, 3e-3))
agent.critic_lr: tag(log, interval(2e-4, 5e-3))
agent.gamma: choice(0.9, 0.95, 0.98, 0.99)
agent.critics: choice(1, 2, 3)
noise.sigma: interval(0.1, 0.8)
