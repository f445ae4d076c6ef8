"""Demonstrations: those of a dataset, or episodes that a function or a run's policy plays."""

import copy
import inspect
import math
import statistics
import traceback
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

from torch import nn

from rltrain.base import waits
from rltrain.base.errors import ConfigError
from rltrain.base.loading import is_function, locate, making
from rltrain.base.notices import notify
from rltrain.base.spec import Array
from rltrain.base.state import derive_seed
from rltrain.buffers.demonstrations import WithDemonstrations, hindsight_of
from rltrain.config.schema import Config
from rltrain.networks.normalizer import Normalizer
from rltrain.networks.policy import Policy
from rltrain.runs import datasets
from rltrain.runs.console import score
from rltrain.runs.folder import RunFolder
from rltrain.runs.policy import LoadedPolicy
from rltrain.training.episodes import Arena, Episode, open_arena
from rltrain.training.loop import Loop
from rltrain.vecenv.codecs.agreement import difference
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.members import make_codec
from rltrain.vecenv.factory import Factory
from rltrain.vecenv.hosts import Host
from rltrain.vecenv.surroundings import Surroundings
from rltrain.vecenv.tapes import Tape, TapedSimulator, encode_action, steps_of


def load_function(config: Config) -> Callable[..., Any]:
    """The one that `demos` names. Of a class, an instance."""
    target = str(config.demos)
    with Surroundings(config.env.folder), making(target):
        found = locate(target)
        found = found() if inspect.isclass(found) else found
    if not callable(found):
        raise ConfigError(f"{target} must be a function from an observation to an action.")
    return found


class Teacher(Policy):
    """Asks a function, which sees the env's own observations. Its `reset` is called as an episode begins."""

    def __init__(self, function: Callable[..., Any], name: str, host: Host) -> None:
        spec = host.simulator.codec.spec()
        super().__init__(spec, Normalizer(spec), nn.Identity())
        self.ask, self.name, self.host = partial(_ask, function), name, host

    @property
    def function(self) -> Callable[..., Any]:
        return self.ask.args[0]

    def act(self, obs: Array, mask: Array | None = None) -> Array:
        simulator = self.host.simulator
        try:
            with simulator.surroundings:
                action = self.ask(copy.deepcopy(simulator.adapter.own_obs()), mask, not simulator.length)
        except Exception as cause:  # or it would count as the env's failure
            line = traceback.extract_tb(cause.__traceback__)[-1]
            raise ConfigError(
                f"{self.name} raised {cause!r} ({line.filename}, line {line.lineno})."
            ) from None
        try:
            return simulator.codec.chosen(encode_action(simulator.codec, action), simulator.view.obs)
        except ValueError as error:
            raise ConfigError(f"{self.name} must give an action for an observation, and {error}.") from None


def _ask(function: Any, obs: Any, mask: Array | None, is_first: bool) -> Any:
    if is_first and hasattr(function, "reset"):
        function.reset()
    return function(obs, mask) if isinstance(function, LoadedPolicy) else function(obs)


def record(arena: Arena, policy: Policy, seeds: Sequence[int]) -> tuple[list[Episode], datasets.Recording]:
    played = [(arena.play(policy, [seed])[0], tape_of(arena)) for seed in seeds]
    recording = datasets.Recording([tape for _, tape in played], datasets.name_of(arena.hosts[0]))
    return [episode for episode, _ in played], recording


def tape_of(arena: Arena) -> Tape:
    simulator = arena.hosts[0].simulator
    assert isinstance(simulator, TapedSimulator)
    return simulator.tape


def teach(loop: Loop, factory: Factory | None, deadline: float = math.inf) -> None:
    """Give a new run the demonstrations that it gets by then. From then on its checkpoints hold them."""
    config, codec, returns, steps = loop.config, loop.collector.envs.codec, [], 0
    buffer = loop.buffer
    assert config.demos and isinstance(buffer, WithDemonstrations)
    with (
        waits.Wait("Demonstrations", deadline=deadline),
        closing(_tapes(loop, config.demos, factory)) as tapes,
    ):
        for number, tape in enumerate(tapes):
            if not tape.actions:
                continue
            returns.append(float(sum(tape.rewards)))
            if (steps := steps + len(tape.actions)) > (config.buffer.capacity or 0):
                raise ConfigError(
                    f"demos={config.demos} has more steps than buffer.capacity={config.buffer.capacity}."
                )
            try:
                episode = steps_of(tape, codec, keeps_infos=hindsight_of(buffer) is not None)
                buffer.demos.add(episode)
                loop.agent.observe_demonstration(buffer, episode)
            except (ValueError, TypeError) as error:
                raise ConfigError(
                    f"Episode {number} of demos={config.demos} cannot be used: {error}."
                ) from None
            if waits.is_late():
                notify("The demonstrations were cut short, to leave half of train.max_seconds for training.")
                break
    if not returns:
        raise ConfigError(f"demos={config.demos} has no steps.")
    notify(
        f"The demonstrations have {steps:,} steps in {len(returns):,} episodes, with a mean return of "
        f"{score(statistics.fmean(returns))}."
    )


def _tapes(loop: Loop, source: str, factory: Factory | None) -> Generator[Tape, None, None]:
    """Each is read or played only when it is asked for."""
    config, codec = loop.config, loop.collector.envs.codec
    if not (is_function(source) or RunFolder(source).holds_run):
        if config.asks_teacher:
            raise ConfigError("A dataset cannot label the clone's steps, so it needs train.demo_share=1.")
        for tape in datasets.read(source, codec, datasets.name_of(loop.collector.envs.hosts[0])):
            waits.tick(len(tape.actions))
            yield tape
        return
    function = load_teacher(config, codec)
    with (
        closing(open_taped_arena(config, factory)) as arena,
        arena.waiting("Demonstrations", config.train.demo_episodes),
    ):
        teacher = Teacher(function, source, arena.hosts[0])
        for number in range(config.train.demo_episodes):
            with suppress(waits.Abandoned):  # its steps so far are kept
                seed = derive_seed(config.seed, 1 << 31, number)
                arena.play(teacher, [seed], lambda: waits.is_late() and tape_of(arena).actions)
            yield tape_of(arena)


def load_teacher(config: Config, codec: Codec) -> Callable[..., Any]:
    """The function or the run's policy that `demos` names."""
    source = str(config.demos)
    if is_function(source):
        return load_function(config)
    policy = LoadedPolicy(source)
    # It stacks frames, limits its actions and reads lists itself.
    itself = {"frame_stack", "action_rate", "sets", "picks", "max_items"}
    own = policy.config.env.replace(**config.env.model_dump(include=itself))
    if found := difference(make_codec(policy.spaces, own), codec):
        raise ConfigError(f"demos={source} was trained on other spaces. In this env, {found}.")
    return policy


def open_taped_arena(config: Config, factory: Factory | None) -> Arena:
    """One training env in this process, played without random actions."""
    return open_arena(config.with_values({"eval.epsilon": 0}), factory, TapedSimulator)
