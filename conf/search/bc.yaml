# Learning rate, batch and the network's shape.
agent.lr: tag(log, interval(1e-4, 1e-2))
agent.batch_size: choice(64, 128, 256)
agent.activation: choice(relu, tanh, gelu)
agent.layer_norm: choice(true, false)
agent.max_grad_norm: tag(log, interval(0.1, 10))
