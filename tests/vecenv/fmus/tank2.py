"""A heated tank for FMI 2. Its solver fails at the time `fails_at`."""

from pythonfmu import Boolean, Fmi2Causality, Fmi2Slave, Fmi2Variability, Real


class Tank2(Fmi2Slave):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.power, self.lid, self.T = 0.0, False, 20.0
        self.loss, self.fails_at, self.ends_at = 0.005, 1e9, 1e9
        self.register_variable(Real("power", causality=Fmi2Causality.input))
        self.register_variable(
            Boolean("lid", causality=Fmi2Causality.input, variability=Fmi2Variability.discrete)
        )
        self.register_variable(Real("T", causality=Fmi2Causality.output))
        fixed = {"causality": Fmi2Causality.parameter, "variability": Fmi2Variability.fixed}
        self.register_variable(Real("fails_at", **fixed))
        self.register_variable(Real("ends_at", **fixed))
        self.register_variable(
            Real("wall.loss", getter=lambda: self.loss, setter=lambda x: setattr(self, "loss", x), **fixed)
        )

    def do_step(self, current_time, step_size):
        if current_time >= self.fails_at:
            raise ArithmeticError("the step size became too small")
        self.T += step_size * (self.power / 4000 - self.loss * (self.T - 20))
        return current_time + step_size < self.ends_at
