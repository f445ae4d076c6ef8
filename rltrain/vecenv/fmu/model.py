"""An FMU's variables and its solver, through FMPy, with the same calls for FMI 2 and 3."""

import math
import os
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from ctypes import byref
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from rltrain.base.errors import ConfigError, RunError, nearest, require

WARNING, DISCARD, FATAL = 1, 2, 4  # FMI's statuses
NOT_NUMBERS = ("String", "Binary", "Clock")
STOPPED = (
    "it discarded the step and stopped the simulation. "
    "If that is the model's own end, and no failure of its solver, set env.kwargs.may_end=true."
)
MOST_NAMES = 20  # in a message
_messages: deque[str] = deque(maxlen=3)  # the latest warnings and errors; FMPy has one logger for all FMUs


class Variables(dict[str, Any]):
    """Values by name: numbers, and arrays for FMI 3's."""

    def __missing__(self, name: str) -> Any:
        raise unknown_name("env.kwargs.reward", name, "variable", list(self))


def unknown_name(key: str, name: str, kind: str, valid: list[str]) -> ConfigError:
    if match := nearest(str(name), valid):
        hint = f"Did you mean {match}?"
    elif len(valid) > MOST_NAMES:
        hint = "`rltrain check` lists them."
    else:
        hint = f"It has {', '.join(valid) or 'none'}."
    return ConfigError(f"{key} names {name}, which is no {kind} of the FMU. {hint}")


class FmuModel:
    """Each has its own copy of the binary, since some allow only one instance in a process."""

    def __init__(self, file: Path) -> None:
        self.fmpy, self.name = require("fmpy", "fmu"), file.name
        self.description = self._describe(file)
        self.is_fmi2 = self.description.fmiVersion == "2.0"
        self.variables = {each.name: each for each in self.description.modelVariables}
        self.numbers = {name: each for name, each in self.variables.items() if each.type not in NOT_NUMBERS}
        self.by_type = defaultdict(list)
        for variable in self.numbers.values():
            self.by_type[self._type_of(variable)].append(variable)
        # Categories beside those for failures may log every call. Only then is the log narrowed down,
        # since that also drops a message that has no category.
        categories = [each.name for each in self.description.logCategories if each.name != "logAll"]
        of_failures = [name for name in categories if name.startswith("logStatus")]
        self.logged = of_failures if of_failures != categories else []
        self.start_time = self.suggested("startTime") or 0.0
        self.folder = TemporaryDirectory(prefix="rltrain-fmu-", ignore_cleanup_errors=True)
        self.fmu = self._load(file)

    def suggested(self, name: str) -> float | None:
        """A setting of the experiment that the FMU comes with."""
        value = getattr(self.description.defaultExperiment, name, None)
        return None if value is None else float(value)

    def names(self, causality: str) -> list[str]:
        return [name for name, each in self.numbers.items() if each.causality == causality]

    def settable(self) -> list[str]:
        """Parameters, inputs and the start values of states."""
        allows = self.fmpy.simulation.settable_in_instantiated
        variables = self.variables.items()
        return [name for name, each in variables if allows(each) and each.causality != "structuralParameter"]

    def start(self, values: dict[str, Any]) -> None:
        """On a new instance, since many exporters' own reset leaves state behind."""
        fmu, tolerance = self.fmu, self.suggested("tolerance")
        self._free()
        with self._reporting("as it was initialised"):
            if self.is_fmi2:
                fmu.instantiate(callbacks=_callbacks(), loggingOn=True)
            else:
                fmu.instantiate(logMessage=_log, loggingOn=True)
            if self.logged:
                fmu.setDebugLogging(True, self.logged)
            self.write(values)
            if self.is_fmi2:
                fmu.setupExperiment(tolerance, self.start_time)
                fmu.enterInitializationMode()
            else:
                fmu.enterInitializationMode(tolerance, self.start_time)
            fmu.exitInitializationMode()

    def advance(self, inputs: dict[str, Any], time: float, seconds: float, may_end: bool) -> bool:
        """Gives whether the model has ended the simulation."""
        with self._reporting(f"in the step from {time:g} s"):
            self.write(inputs)
            try:
                result = self.fmu.doStep(time, seconds)
            except self.fmpy.fmi1.FMICallException as error:
                if not (error.status == DISCARD and self.is_fmi2 and self._has_terminated()):
                    raise
                if not may_end:  # FMI 2 gives a model's own end the status of a solver that gave up
                    raise RuntimeError(STOPPED) from None
                return True
        return not self.is_fmi2 and result[1]

    def write(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            variable = self.variables[name]
            elements = np.broadcast_to(value, variable.shape).ravel().tolist() if variable.shape else [value]
            if variable.type not in ("Real", "Float64", "Float32", "String"):
                elements = [round(element) for element in elements]
            getattr(self.fmu, f"set{self._type_of(variable)}")([variable.valueReference], elements)

    def read(self) -> Variables:
        values = Variables()
        for kind, variables in self.by_type.items():
            references = [each.valueReference for each in variables]
            count = [] if self.is_fmi2 else [sum(math.prod(each.shape or ()) for each in variables)]
            with self._reporting("as its variables were read"):
                numbers = iter(getattr(self.fmu, f"get{kind}")(references, *count))
            for each in variables:
                if each.shape:
                    values[each.name] = np.fromiter(numbers, float, math.prod(each.shape)).reshape(each.shape)
                else:
                    values[each.name] = next(numbers)
        return values

    def close(self) -> None:
        if self.fmu:
            self._free()
            self.fmu.freeLibrary()
        self.fmu = None
        self.folder.cleanup()

    def _describe(self, file: Path) -> Any:
        if not file.is_file():
            raise ConfigError(f"There is no file {file}.")
        try:
            description = self.fmpy.read_model_description(file, validate=False)
        except Exception as error:  # FMPy raises no narrower kind
            raise ConfigError(f"{file} cannot be read as an FMU: {error}.") from None
        if description.fmiVersion == "1.0":
            raise ConfigError(f"{self.name} is of FMI 1. Export it for FMI 2 or 3.")
        if not description.coSimulation:
            kind = "model exchange" if description.modelExchange else "scheduled execution"
            raise ConfigError(
                f"{self.name} is only for {kind}, so it cannot step itself. Export it for co-simulation."
            )
        if all(each.causality != "input" for each in description.modelVariables):
            raise ConfigError(f"{self.name} has no input for a policy to set. Export it with one.")
        return description

    def _load(self, file: Path) -> Any:
        fmpy, identifier = self.fmpy, self.description.coSimulation.modelIdentifier
        folder = fmpy.extract(file, self.folder.name)
        platform = fmpy.platform if self.is_fmi2 else fmpy.platform_tuple
        present = sorted({each.parent.name for each in folder.glob("binaries/*/*")})
        if platform not in present:
            raise ConfigError(
                f"{self.name} has no binary for this platform, {platform}. "
                f"It has {', '.join(present) or 'none'}. Export it for {platform}, or compile it here with "
                "`fmpy compile` if it holds its sources."
            )
        kind = fmpy.fmi2.FMU2Slave if self.is_fmi2 else fmpy.fmi3.FMU3Slave
        try:
            with chdir(os.curdir):  # after a failure, FMPy stays in the binary's folder
                return kind(guid=self.description.guid, unzipDirectory=folder, modelIdentifier=identifier)
        except Exception as error:
            raise ConfigError(f"The binary of {self.name} cannot be loaded: {error}") from None

    def _type_of(self, variable: Any) -> str:
        if variable.type == "Enumeration":
            return "Integer" if self.is_fmi2 else "Int64"
        return str(variable.type)

    def _has_terminated(self) -> bool:
        with suppress(self.fmpy.fmi1.FMICallException):  # an FMU need not answer
            return bool(self.fmu.getBooleanStatus(self.fmpy.fmi2.fmi2Terminated))
        return False

    def _free(self) -> None:
        if instance := self.fmu.component:
            (self.fmu.fmi2FreeInstance if self.is_fmi2 else self.fmu.fmi3FreeInstance)(instance)
            self.fmu.component = None

    @contextmanager
    def _reporting(self, when: str) -> Iterator[None]:
        """A failure, with what the FMU logged about it."""
        _messages.clear()
        try:
            yield
        except Exception as error:
            if getattr(error, "status", None) == FATAL:  # which forbids any further call
                self.fmu = None
            logged = f" It logged: {' '.join(_messages)}" if _messages else ""
            raise RunError(f"{self.name} failed {when}: {error}{logged}".rstrip(".")) from None


def _log(*arguments: Any) -> None:
    status, _, message = arguments[-3:]  # the versions differ in what comes before
    if status >= WARNING and message:
        _messages.append(message.decode(errors="replace").strip())


@cache
def _callbacks() -> Any:
    """FMI 2's. They must outlive every instance."""
    from fmpy import fmi2

    callbacks = fmi2.fmi2CallbackFunctions.from_buffer_copy(fmi2.defaultCallbacks)
    callbacks.logger = fmi2.fmi2CallbackLoggerTYPE(_log)
    if hasattr(fmi2, "addLoggerProxy"):  # it fills in a message's arguments, and is not built for ARM Linux
        fmi2.addLoggerProxy(byref(callbacks))
    return callbacks
