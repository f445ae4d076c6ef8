# Learning rate, horizon, step size and entropy bonus.
agent.lr: tag(log, interval(1e-4, 3e-3))
agent.gamma: choice(0.95, 0.98, 0.99, 0.995)
agent.gae_lambda: choice(0.8, 0.9, 0.95, 0.98)
agent.clip: choice(0.1, 0.2, 0.3)
agent.entropy_weight: tag(log, interval(1e-5, 3e-2))
agent.batch_size: choice(64, 128, 256)
