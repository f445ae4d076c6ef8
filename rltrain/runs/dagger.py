"""DAgger (Ross et al., 2011): the clone plays, and the teacher says what it would have done at each step."""

import math
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify
from rltrain.base.spec import Array, Step
from rltrain.base.state import derive_seed, globals_preserved
from rltrain.base.waits import Wait
from rltrain.buffers.demonstrations import WithLabels
from rltrain.networks.policy import Policy
from rltrain.runs.demos import Teacher, load_teacher, open_taped_arena, tape_of
from rltrain.runs.policy import LoadedPolicy
from rltrain.training.episodes import Stopping
from rltrain.training.loop import Loop
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.factory import Factory
from rltrain.vecenv.tapes import Tape, steps_of

# A clone's episode is cut at this many times the teacher's mean length, since a lost clone may never end it.
LENGTH_FACTOR = 4


class WatchedClone(Policy):
    """Acts as the clone does, and keeps the teacher's answers for the current episode."""

    def __init__(self, clone: Policy, teacher: Teacher) -> None:
        super().__init__(clone.spec, clone.normalizer, clone.network)
        self.clone_policy, self.teacher = clone, teacher
        self.labels: list[Array] = []
        self.failure: ConfigError | None = None  # the teacher's latest

    def act(self, obs: Array, mask: Array | None = None) -> Array:
        simulator, function = self.teacher.host.simulator, self.teacher.function
        if not simulator.length:
            self.labels = []
        action = self.clone_policy.act(obs, mask)
        if len(self.labels) < simulator.length:  # the teacher has failed, so its state cannot be relied on
            return action
        try:
            self.labels.append(self.teacher.act(obs, mask))
        except ConfigError as error:
            self.failure = error
        if isinstance(function, LoadedPolicy):
            function.correct(simulator.codec.decode(simulator.codec.taken(action, obs)))
        return action

    def labelled(self, tape: Tape, codec: Codec) -> Step:
        """The episode as far as the teacher answered, with the answers in place of the clone's actions."""
        count = len(self.labels)
        answered = replace(
            tape,
            observations=tape.observations[: count + 1],
            masks=tape.masks[: count + 1],
            actions=tape.actions[:count],
            rewards=tape.rewards[:count],
        )
        return replace(steps_of(answered, codec), action=np.concatenate(self.labels))


def label_episodes(loop: Loop, factory: Factory | None, stopping: Stopping) -> None:
    """One round. It has its own env and teacher, and stores all or nothing, so a resume can repeat it."""
    config, codec, buffer = loop.config, loop.collector.envs.codec, loop.buffer
    assert isinstance(buffer, WithLabels)
    train, shown = config.train, len(buffer.demos)
    wanted = max(shown, train.cycles * train.train_steps)  # short demonstrations are those that cover little
    longest = min(math.ceil(LENGTH_FACTOR * shown / train.demo_episodes), config.buffer.capacity or wanted)
    limited = config.with_values({"eval.max_steps": min(longest, config.eval.max_steps or longest)})
    function, episodes, steps = reload_teacher(loop), [], 0
    with closing(open_taped_arena(limited, factory)) as arena, Wait("Asking the teacher", wanted):
        clone = WatchedClone(loop.policy, Teacher(function, str(config.demos), arena.hosts[0]))
        while steps < wanted:
            seed = derive_seed(config.seed, 1 << 31, steps, loop.progress.epochs)
            steps += arena.play(clone, [seed], stopping)[0].length
            if clone.labels:
                episodes.append(clone.labelled(tape_of(arena), codec))
    for episode in episodes:
        buffer.own.add(episode)
    if clone.failure:
        notify(
            f"{clone.failure} The clone had led it there, and learns nothing from the rest of such episodes."
        )


def reload_teacher(loop: Loop) -> Any:
    """Leaves the run's generators as they are, whatever the teacher's module does as it is imported."""
    try:
        with globals_preserved(), torch.random.fork_rng(devices=[]):
            return load_teacher(loop.config, loop.collector.envs.codec)
    except ConfigError as error:
        raise ConfigError(f"{error}\nTo go on without the teacher, resume with train.demo_share=1.") from None
