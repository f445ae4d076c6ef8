# Learning rate, horizon, target refresh and how long to explore.
agent.lr: tag(log, interval(1e-4, 3e-3))
agent.gamma: choice(0.95, 0.98, 0.99, 0.995)
agent.n_step: choice(1, 3, 5)
agent.target_every: choice(50, 250, 1000)
noise.epsilon_end: tag(log, interval(0.01, 0.2))
noise.epsilon_steps: tag(log, int(interval(2000, 100000)))
