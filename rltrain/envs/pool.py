"""The training envs, in this process or in workers, behind Gymnasium's vector API."""

import signal
import traceback
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Array
from rltrain.base.state import State, derive_seed, global_state, load_global_state
from rltrain.config.env import EnvConfig
from rltrain.envs.factory import Factory, make_env
from rltrain.envs.runner import Outcome, Runner, View


class Ending(NamedTuple):
    score: float
    length: int
    view: View  # of the episode that follows


class Failure(NamedTuple):
    """An error as a value, which crosses from a worker without ending it."""

    error: ConfigError | RunError
    trace: str


class TrainingEnv(gym.Wrapper):
    """Resets itself, since a vector env's autoreset passes no seed."""

    def __init__(self, config: EnvConfig, factory: Factory | None, seed: int, index: int) -> None:
        super().__init__(make_env(config, factory, seed=seed))
        self.runner = Runner(self.env, config)
        self.config, self.run_seed, self.index, self.episode = config, seed, index, 0
        self.rows = slice(index * self.runner.codec.members, (index + 1) * self.runner.codec.members)

    def attempt(self, method: str, *args: Any) -> Any:
        try:
            return getattr(self, method)(*args)
        except (ConfigError, RunError) as error:
            return Failure(error, "")
        except (Exception, SystemExit) as error:  # as when its window is closed
            return Failure(RunError(f"it raised {error!r}"), traceback.format_exc())

    def ignore_signals(self) -> None:
        """A terminal or a scheduler signals the whole group, and a worker must outlive the save."""
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), signal.SIG_IGN)

    def close(self) -> None:
        self.runner.close()

    def describe(self) -> State:
        return self.runner.description

    def begin(self) -> View:
        self.episode += 1
        return self.runner.reset(derive_seed(self.run_seed, self.index, self.episode))

    def advance(self, actions: Array) -> tuple[Outcome, Ending | None]:
        runner, config = self.runner, self.config
        outcome = runner.step(actions[self.rows])
        if config.failure_reward is not None and runner.reward <= config.failure_reward:
            outcome = outcome._replace(terminated=True)
        if outcome.terminated or outcome.truncated:
            return outcome, Ending(runner.score, runner.length, self.begin())
        if config.terminal_on_life_loss and runner.lost_life:
            outcome = outcome._replace(terminated=True)
        return outcome, None

    def snapshot(self) -> State:
        state = {"episode": self.episode, "runner": self.runner.state_dict()}
        # A worker has global generators of its own.
        return state | {"globals": global_state() if self.config.workers else None}

    def restore(self, states: list[State]) -> tuple[View, str | None]:
        state = states[self.index]
        self.episode = state["episode"]
        reason = self.runner.restore(state["runner"])
        if state["globals"]:
            load_global_state(state["globals"])
        return self.begin() if reason else self.runner.view, reason


class EnvPool:
    def __init__(self, config: EnvConfig, factory: Factory | None, seed: int) -> None:
        makers = [partial(TrainingEnv, config, factory, seed, index) for index in range(config.num_envs)]
        self.vector: AsyncVectorEnv | SyncVectorEnv
        self.local: list[Any] = []
        if config.workers:
            self.vector = AsyncVectorEnv(makers, shared_memory=False, autoreset_mode=AutoresetMode.DISABLED)
            self.call("ignore_signals")
        else:
            self.vector = SyncVectorEnv(makers, autoreset_mode=AutoresetMode.DISABLED)
            self.local = list(self.vector.envs)
        self.description = self.call("describe")[0]

    def call(self, method: str, *args: Any) -> list[Any]:
        """A method of `TrainingEnv` on every env. Raises the first failure."""
        if self.local:
            results = [env.attempt(method, *args) for env in self.local]
        else:
            try:
                results = list(self.vector.call("attempt", method, *args))
            except (EOFError, OSError):
                raise RunError("its worker process died") from None
        for result in results:
            if type(result) is Failure:
                if result.trace:
                    result.error.add_note(result.trace)
                raise result.error
        return results

    def close(self) -> None:
        if isinstance(self.vector, SyncVectorEnv):
            self.vector.close()
            return
        with suppress(Exception):  # dead or stuck workers, or a call cut short
            self.vector.call_async("attempt", "close")
            self.vector.call_wait(timeout=5)
        # Gymnasium would end them with SIGTERM, which they ignore.
        for process in self.vector.processes:
            process.kill()
            process.join()
        self.vector.closed = True
