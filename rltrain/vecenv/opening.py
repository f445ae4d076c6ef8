"""Opening envs: making them, resetting them once, and probing the first."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rltrain.base.errors import ConfigError
from rltrain.base.state import State, globals_preserved
from rltrain.config.env import MOST_COPIES, MOST_ENVS, MOST_WORKERS, EnvConfig
from rltrain.vecenv.cluster.host import ClusterHost
from rltrain.vecenv.codecs.agreement import difference
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.members import make_codec
from rltrain.vecenv.factory import Factory
from rltrain.vecenv.facts import Facts, resolve_env
from rltrain.vecenv.failures import Failures
from rltrain.vecenv.hosts import ENV_ERRORS, Host, result_of, run_all
from rltrain.vecenv.probe import needs_probe, probe
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.workers import WorkerHost, count_threads, may_fork

MakeSimulator = Callable[[EnvConfig, Factory | None, int], Simulator]  # the last is the run's seed


class OpenEnvs(NamedTuple):
    """They have had their first reset, and wait for `Simulator.configure`."""

    hosts: list[Host]
    facts: Facts
    config: EnvConfig  # resolved

    @property
    def codec(self) -> Codec:
        return make_codec(self.facts.description, self.config)

    def close(self) -> None:
        for host in self.hosts:
            host.close()


def make_host(make: "partial[Simulator]", config: EnvConfig) -> Host:
    if config.cluster:
        return ClusterHost(make, config)
    return WorkerHost(make, config.timeout_seconds) if config.in_workers else Host(make)


def start_all(hosts: Sequence[Host], failures: Failures, statistics: State | None = None) -> list[Facts]:
    """Make their envs, and reset them."""
    with ExitStack() as on_failure:
        for host in hosts:
            on_failure.callback(host.close)
        for made in [host.open() for host in hosts]:
            result_of(made)
        facts = []
        for host, started in [(host, host.submit(Simulator.start, 1, statistics)) for host in hosts]:
            try:
                facts.append(started())
            except ENV_ERRORS as error:
                facts.append(_start_anew(host, error, failures, statistics))
        on_failure.pop_all()
    return facts


def _start_anew(host: Host, error: BaseException, failures: Failures, statistics: State | None) -> Facts:
    episodes = iter(range(2, 100))
    context = "The env failed at its first reset"
    return failures.replace(
        host, error, context, 0, lambda: host.run(Simulator.start, next(episodes), statistics)
    )[0]


def open_training(
    config: EnvConfig,
    factory: Factory | None,
    seed: int,
    failures: Failures,
    statistics: State | None = None,
    is_only_env: bool = False,
    scale_out: Callable[[EnvConfig], EnvConfig] = lambda config: config,
) -> OpenEnvs:
    """With `is_only_env` no second one may be made, as with real hardware, so the probe takes no steps.

    `scale_out` may give the resolved config more envs, and workers.
    """

    def host_for(index: int, config: EnvConfig) -> Host:
        return make_host(partial(Simulator, config, factory, seed, index), config)

    threads = count_threads()
    with ExitStack() as on_failure:
        first = on_failure.enter_context(closing(host_for(0, config)))
        (facts,) = start_all([first], failures, statistics)
        is_probed = needs_probe(config, facts)
        if is_probed:
            facts = probe(first, config, facts, may_step=not is_only_env)
        resolved, was_moved = scale_out(resolve_env(config, facts)), is_probed and config.replay
        if resolved.in_workers and not config.in_workers:
            first.close()
            if not may_fork(config.id, threads):
                resolved = resolve_env(config, facts)
        _check_count(resolved)
        is_outdated = resolved.vector != config.vector or resolved.in_workers != config.in_workers
        if is_outdated or (was_moved and not is_only_env):
            first.close()
        elif was_moved and first.is_open:
            first.run(Simulator.configure, resolved)
            first.run(Simulator.start, 1, statistics)
        hosts = [first] if first.is_open else [host_for(0, resolved)]
        if not resolved.vector:
            hosts += [host_for(index, resolved) for index in range(1, resolved.num_envs)]
        found = [facts] if first.is_open else []
        found += start_all([host for host in hosts if not host.is_open], failures, statistics)
        on_failure.enter_context(closing(envs := OpenEnvs(hosts, found[0], resolved)))
        check_agreement(found, envs.codec)
        on_failure.pop_all()
    return envs


def _check_count(config: EnvConfig) -> None:
    if config.vector:
        most, what = MOST_COPIES, "copies in a vector env"
    elif config.in_workers and not config.cluster:
        most, what = MOST_WORKERS, "worker processes"
    else:
        most, what = MOST_ENVS, f"envs. A vector env may have {MOST_COPIES:,} copies"
    if config.num_envs > most:
        raise ConfigError(f"env.num_envs={config.num_envs} is beyond the limit of {most:,} {what}.")


def open_evaluation(
    config: EnvConfig,
    factory: Factory | None,
    seed: int,
    failures: Failures,
    most: int = 1,
    make: MakeSimulator = Simulator,
) -> OpenEnvs:
    """Ready to play episodes: one env, or with workers as many as training has, up to `most`."""
    # With env.reseed=false an episode follows from the one before.
    is_parallel = config.is_parallel and config.reseed and not config.vector
    count = min(config.num_envs, most) if is_parallel else 1
    with globals_preserved(), ExitStack() as on_failure:
        hosts = [make_host(partial(make, config, factory, seed), config) for _ in range(count)]
        found = start_all(hosts, failures)
        for host in hosts:
            on_failure.callback(host.close)
        facts = found[0]
        if needs_probe(config, facts):
            facts = probe(hosts[0], config, facts, may_step=True)
            if config.replay or not hosts[0].is_open:
                found[0] = start_all(hosts[:1], failures)[0]
        envs = OpenEnvs(hosts, replace(facts, identity=found[0].identity), resolve_env(config, facts))
        check_agreement(found, envs.codec)
        run_all(hosts, Simulator.configure, envs.config)
        run_all(hosts, Simulator.rewind)
        on_failure.pop_all()
    return envs


def check_agreement(facts: list[Facts], known: Codec) -> None:
    name = known.config.id
    for each in facts:
        if found := difference(known, make_codec(each.description, known.config)):
            raise ConfigError(f"Each copy of {name} must have the same spaces, but in one {found}.")
    if len({each.identity for each in facts}) < len(facts):
        raise ConfigError(f"{name} gave the same env twice. It must make a new one at each call.")
