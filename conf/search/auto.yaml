# Learning rates, horizon, target speed and the entropy to aim for.
agent.actor_lr: tag(log, interval(2e-4, 3e-3))
agent.critic_lr: tag(log, interval(2e-4, 3e-3))
agent.gamma: choice(0.97, 0.99, 0.995)
agent.n_step: choice(1, 2, 4)
agent.tau: tag(log, interval(0.003, 0.03))
agent.target_entropy: interval(-1.5, 0.0)
