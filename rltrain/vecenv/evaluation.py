"""The envs that a policy is scored on."""

from functools import partial
from typing import Any

from rltrain.base.notices import notify
from rltrain.base.state import globals_preserved
from rltrain.config.env import EnvConfig
from rltrain.vecenv import seeding
from rltrain.vecenv.codec import Codec
from rltrain.vecenv.factory import Factory
from rltrain.vecenv.hosts import Host, make_host
from rltrain.vecenv.pool import open_hosts
from rltrain.vecenv.runner import Runner, View


class EvaluationRunner(Runner):
    """Every evaluation plays the same seeds, so it is here that an env which ignores them shows."""

    first: tuple[int, Any] | None = None

    def reset(self, seed: int) -> View:
        view = super().reset(seed)
        self.normalizers.check_frozen()
        if self.first is None:
            self.first = (seed, seeding.opening(self))
        elif seed == self.first[0] and self.resets == 1 and seeding.opening(self) != self.first[1]:
            notify(
                "The env ignores its seed in part: two evaluation episodes with the same seed began "
                f"differently, so scores may not repeat. {seeding.USE_THE_SEED}"
            )
        return view

    def tally(self) -> tuple[float, int]:
        return self.score, self.length

    def check_rewinding(self) -> None:
        seeding.check_rewinding(self)


def open_evaluation(
    config: EnvConfig, factory: Factory | None, seed: int, episodes: int, known: Codec | None = None
) -> tuple[list[Host], Codec]:
    """One env, or with workers as many as training has, if there are episodes for them."""
    # With env.reseed=false an episode follows from the one before.
    count = min(config.num_envs, episodes) if config.workers and config.reseed and not config.vector else 1
    hosts = [make_host(partial(EvaluationRunner, config, factory, seed), config) for _ in range(count)]
    with globals_preserved():
        return hosts, open_hosts(hosts, config, known)
