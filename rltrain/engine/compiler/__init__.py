"""From a trace to machine code: lower (by `ops`) -> fusion -> schedule -> kernels -> program -> runtime."""
