# Learning rates, horizon, target speed and both noises.
agent.actor_lr: tag(log, interval(1e-4, 3e-3))
agent.critic_lr: tag(log, interval(2e-4, 5e-3))
agent.gamma: choice(0.95, 0.98, 0.99, 0.995)
agent.n_step: choice(1, 3, 5)
agent.tau: tag(log, interval(0.002, 0.05))
agent.target_noise: interval(0.05, 0.3)
noise.sigma: interval(0.05, 0.5)
