"""The tank of tank2.py for FMI 3, with units and an array."""

import numpy as np
from pythonfmu3 import (
    Boolean,
    DefaultExperiment,
    Dimension,
    Float64,
    Fmi3Causality,
    Fmi3Slave,
    Fmi3StepResult,
    Fmi3Variability,
)


class Tank3(Fmi3Slave):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.default_experiment = DefaultExperiment(start_time=0, stop_time=50, step_size=10)
        self.power, self.lid, self.T, self.ends = 0.0, False, 20.0, np.zeros(2)
        self.loss, self.fails_at, self.ends_at = 0.005, 1e9, 1e9
        self.register_variable(Float64("power", causality=Fmi3Causality.input, unit="W"))
        self.register_variable(
            Boolean("lid", causality=Fmi3Causality.input, variability=Fmi3Variability.discrete)
        )
        self.register_variable(
            Float64("ends", causality=Fmi3Causality.output, dimensions=[Dimension(start="2")])
        )
        self.register_variable(Float64("T", causality=Fmi3Causality.output, unit="degC"))
        fixed = {"causality": Fmi3Causality.parameter, "variability": Fmi3Variability.fixed}
        self.register_variable(Float64("fails_at", **fixed))
        self.register_variable(Float64("ends_at", **fixed))
        self.register_variable(
            Float64("wall.loss", getter=lambda: self.loss, setter=lambda x: setattr(self, "loss", x), **fixed)
        )

    def do_step(self, current_time, step_size):
        if current_time >= self.fails_at:
            raise ArithmeticError("the step size became too small")
        self.T += step_size * (self.power / 4000 - self.loss * (self.T - 20))
        self.ends = np.array([self.T - 1, self.T + 1])
        return Fmi3StepResult(terminateSimulation=current_time + step_size >= self.ends_at)
