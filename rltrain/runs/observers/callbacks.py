"""Makes a run's callbacks, calls them, and keeps their state."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from rltrain.base import archive
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.loading import extend_path, instantiate
from rltrain.base.notices import notify
from rltrain.base.spec import Metrics
from rltrain.base.state import State, derive_seed, globals_preserved, seed_globals
from rltrain.config.schema import Config
from rltrain.runs.callback import Callback
from rltrain.runs.metrics import COUNTS
from rltrain.runs.observers.base import Observer
from rltrain.runs.policy import LoadedPolicy
from rltrain.runs.restore import stays_stopped
from rltrain.runs.run import Run
from rltrain.training.collector import MOST_INFO_NAMES
from rltrain.vecenv.surroundings import Surroundings

OBJECT = "object:"  # in config.callbacks, stands for one that came from Python


def listed(config: Config, given: Sequence[Any]) -> list[Any]:
    """`config.callbacks`, with the `given` objects or classes after those that it names."""
    if not isinstance(given, Sequence) or isinstance(given, str):
        raise ConfigError("Give the callbacks as a list, as in callbacks=[MyCallback()].")
    named = [entry for entry in config.callbacks if not str(entry).startswith(OBJECT)]
    objects = [str(entry).removeprefix(OBJECT) for entry in config.callbacks if entry not in named]
    if lost := objects[len(given) :]:
        raise ConfigError(
            f"This run's callback {lost[0]} was a Python object. Pass it again, as in rltrain.resume(run, "
            "callbacks=[...]), name its file with callbacks=[./file.py:Name], or drop it with callbacks=[]."
        )
    classes = [each if isinstance(each, type) else type(each) for each in given]
    return [*named, *(OBJECT + each.__name__ for each in classes)]


def make_callbacks(config: Config, given: Sequence[Any] = ()) -> list[Callback]:
    """Those that the config names, then the `given` ones."""
    named = [entry for entry in listed(config, given) if not str(entry).startswith(OBJECT)]
    if not named and not given:
        return []
    extend_path(config.code_paths)
    with _own_generators(config, 0), Surroundings(config.env.folder):
        callbacks = [
            *map(instantiate, named),
            *(each() if isinstance(each, type) else each for each in given),
        ]
    for callback in callbacks:
        kind = type(callback)
        if not isinstance(callback, Callback):
            raise ConfigError(
                f"A callback must be a subclass of rltrain.Callback, and {kind.__name__} is not."
            )
        if kind.state_dict is not Callback.state_dict and kind.load_state_dict is Callback.load_state_dict:
            raise ConfigError(f"{kind.__name__} has a state_dict, so it needs a load_state_dict too.")
    return callbacks


class LiveRun:
    """What a callback can see of its run, and do to it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._logged: Metrics = {}
        self._names: set[str] = set()
        self._taken: set[str] = {*COUNTS, "seconds"}
        self._policy: tuple[int, LoadedPolicy] | None = None

    @property
    def folder(self) -> Path:
        return self._run.folder.path

    @property
    def env_steps(self) -> int:
        return self._run.loop.progress.env_steps

    @property
    def policy(self) -> LoadedPolicy:
        """A copy of the current policy, as `load_policy` would give it."""
        if self._policy is None or self._policy[0] != self.env_steps:
            self._policy = (
                self.env_steps,
                LoadedPolicy(self.folder, content=copy.deepcopy(self._run.policy_state())),
            )
        return self._policy[1]

    def log(self, name: str, value: float) -> None:
        """Add a number to this epoch's metrics."""
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ValueError(f"run.log needs a name on one line, not {name!r}")
        if name.lstrip()[0] in "=+-@":
            raise ValueError(f"a spreadsheet would take {name} for a formula. Choose another name")
        if name in self._taken:
            raise ValueError(f"{name} is one of rltrain's own metrics. Choose another name")
        if name in self._names or len(self._names) < MOST_INFO_NAMES:
            self._names.add(name)
            self._logged[name] = float(value)
        else:
            notify(f"run.log has had more than {MOST_INFO_NAMES} names, and further ones are not logged.")

    def stop(self) -> None:
        """Finish the run before its next cycle."""
        self._run.is_ended = True

    def call_envs(self, method: str, *args: Any) -> list[Any]:
        """Call a method of each training env, and return what each gives."""
        archive.check_storable(args, f"an argument of call_envs({method!r})")  # a resume repeats the call
        return self._run.loop.call_envs(method, args)


class Callbacks(Observer):
    key = "callbacks"

    def __init__(self, run: Run, callbacks: list[Callback]) -> None:
        super().__init__(run)
        self.controls, names = LiveRun(run), [type(callback).__name__ for callback in callbacks]
        # By class, so that each finds its state after another was added or dropped.
        self.callbacks = {f"{name}#{names[:i].count(name)}": callbacks[i] for i, name in enumerate(names)}
        self.states: State = {}
        self.surroundings = Surroundings(run.config.env.folder)

    def state_dict(self) -> State:
        for name, callback in self.callbacks.items():
            with self._guarded(callback, "state_dict"):  # its last good state stands
                state = callback.state_dict()
                archive.check_storable(state, "its state")
                self.states[name] = copy.deepcopy(state)
        return {"states": self.states, "logged": dict(self.controls._logged), "stopped": self.run.is_ended}

    def rewind(self, state: State) -> None:
        self.states, self.controls._logged = state.get("states", {}), state.get("logged", {})
        if state.get("stopped") and stays_stopped(self.run):
            self.run.is_ended = True
        for name, callback in self.callbacks.items():
            if name in self.states:
                with self._guarded(callback, "load_state_dict"):
                    callback.load_state_dict(copy.deepcopy(self.states[name]))
        if self.run.failure:  # before a save could replace the state that it failed to take
            raise self.run.failure

    def on_start(self) -> None:
        self._call("on_start")

    def on_epoch(self, row: Metrics) -> None:
        """Adds to `row`, so it comes before the observers that write it."""
        self.controls._taken |= row.keys()
        for callback in self.callbacks.values():
            with self._guarded(callback, "on_epoch"):
                callback.on_epoch(self.controls, row | self.controls._logged)
        if (best := self.run.loop.evaluator.best) and best.env_steps == row["env_steps"]:
            self._call("on_best")
        row |= {name: value for name, value in self.controls._logged.items() if name not in row}
        self.controls._logged = {}

    def on_finish(self) -> None:
        self.run.folder.write_summary(self.run.summary() | {"status": "finished"}, provisional=True)
        self._call("on_end")
        if self.controls._logged:
            self.run.results["logged"] = self.controls._logged

    def _call(self, hook: str) -> None:
        for callback in self.callbacks.values():
            with self._guarded(callback, hook):
                getattr(callback, hook)(self.controls)

    @contextmanager
    def _guarded(self, callback: Callback, hook: str) -> Iterator[None]:
        """A failure waits in `run.failure` until the epoch is written and the run is saved."""
        steps = self.controls.env_steps
        try:
            with _own_generators(self.run.config, steps), self.surroundings:
                yield
        except (Exception, SystemExit) as cause:
            error = RunError.of(cause).within(f"{type(callback).__name__}.{hook} failed at step {steps:,}")
            self.run.display.log("".join(getattr(error, "__notes__", ())))
            self.run.failure = self.run.failure or error


@contextmanager
def _own_generators(config: Config, env_steps: int) -> Iterator[None]:
    """What a callback draws follows from the run's seed, and leaves the agent's and the envs' draws alone."""
    with globals_preserved(), torch.random.fork_rng(devices=[]):
        seed_globals(seed := derive_seed(config.seed, env_steps, 2**32))
        torch.default_generator.manual_seed(seed)
        yield
