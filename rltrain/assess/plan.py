"""Who plays in which scenarios."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rltrain.base.loading import extend_path, is_file_target, is_function
from rltrain.base.state import State
from rltrain.config.changes import values_of
from rltrain.config.keys import flatten_keys
from rltrain.config.paths import absolute
from rltrain.config.schema import Config
from rltrain.config.vary import draw
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.demos import load_function
from rltrain.runs.folder import RunFolder
from rltrain.runs.policy import LoadedPolicy
from rltrain.runs.scoring import TASK, config_to_play, load_to_play

KWARG = "env.kwargs."


class Scenario(NamedTuple):
    name: str
    kwargs: dict[str, Any]  # those that the command gave


@dataclass(frozen=True)
class Contender:
    """The run, or what it is compared with. A rule plays in the run's env, so it has the run's files."""

    name: str
    run: Path
    checkpoint: State  # read once, since the run may still be training
    configs: list[Config]  # for each of `Plan.names`. A rule is their `demos`
    is_rule: bool = False


class Plan(NamedTuple):
    loaded: LoadedPolicy
    scenarios: list[Scenario]
    contenders: list[Contender]  # the run first
    seeds: range
    stage: str  # of training that the run's checkpoint is from, in words
    names: list[str]  # of the scenarios, and then of the run's own env if none of them is that
    home: int  # the place of the run's own env among those


def make_plan(
    run: str,
    checkpoint: str,
    against: Sequence[str],
    overrides: Sequence[list[str]],
    seeds: range,
    trust: bool,
) -> Plan:
    """`overrides` has a list for each scenario."""
    loaded = load_to_play(RunFolder.existing(run).path, checkpoint, overrides[0], trust)
    configs = [config_to_play(loaded, each) for each in overrides]
    shared = set(overrides[0]).intersection(*overrides)
    scenarios = [_scenario(each, shared, configs[0]) for each in overrides]
    names = [each.name for each in scenarios]
    kept = [each for each in overrides[0] if each in shared and not _fixes_what_varied(each, loaded.config)]
    at_home = config_to_play(loaded, kept)
    home = next((place for place, each in enumerate(configs) if each.env == at_home.env), len(configs))
    if home == len(configs):
        changed = _scenario(kept, shared, at_home)
        configs.append(at_home)
        names.append(f"the run's own env with {changed.name}" if changed.kwargs else "the run's own env")
    own = Contender(run, loaded.origin.run, _content(loaded, checkpoint), configs)
    others = [_rule(name, own) if is_function(name) else _rival(name, own, trust) for name in against]
    return Plan(loaded, scenarios, [own, *others], seeds, _stage(own, checkpoint), names, home)


def _fixes_what_varied(override: str, config: Config) -> bool:
    varied = {f"{KWARG}{name}" for name in flatten_keys(draw(config.for_evaluation().env.vary, 0))}
    return any(key.removeprefix("eval.") in varied for key in flatten_keys(values_of([override])))


def _stage(own: Contender, checkpoint: str) -> str:
    steps, trained = own.checkpoint["env_steps"], Checkpoints(own.run).newest().get("env_steps", 0)
    if steps >= trained:
        return f"after all its {steps:,} steps of training"
    return f"at its {checkpoint} checkpoint, from step {steps:,} of the {trained:,} that it trained for"


def _scenario(overrides: list[str], shared: set[str], config: Config) -> Scenario:
    """It is named by its kwargs, and by any other key that differs among the scenarios."""
    named = [override for override in overrides if KWARG in override or override not in shared]
    name = " ".join(override.lstrip("+").removeprefix(KWARG) for override in named)
    values = {key.removeprefix("eval."): value for key, value in values_of(overrides).items()}
    kwargs = {key.removeprefix(KWARG): value for key, value in values.items() if key.startswith(KWARG)}
    return Scenario(name or config.env.label, values.get("env.kwargs", {}) | kwargs)


def _content(loaded: LoadedPolicy, checkpoint: str) -> State:
    return Checkpoints(loaded.origin.run).policy(checkpoint) | {"config": loaded.config.plain()}


def _rule(name: str, own: Contender) -> Contender:
    file, _, function = name.rpartition(":")
    target, folders = name, [str(Path.cwd())]
    if is_file_target(name):
        target, folders = f"{absolute(Path(file))}:{function}", []
    configs = [
        config.with_values({"demos": target, "eval.epsilon": 0, "code_paths": config.code_paths + folders})
        for config in own.configs
    ]
    extend_path(configs[0].code_paths)
    load_function(configs[0])  # so that a mistake shows at once
    return Contender(name, own.run, own.checkpoint, configs, is_rule=True)


def _rival(name: str, own: Contender, trust: bool) -> Contender:
    """Another run plays this run's env, and sees it through its own wrappers and stacked frames."""
    loaded = load_to_play(RunFolder.existing(name).path, "best", [], trust)
    theirs = loaded.config.for_evaluation()
    configs = []
    for config in own.configs:
        shared = (*TASK, "max_episode_steps", "vector", "on_error", "timeout_seconds", "constraints")
        task = {key: getattr(config.env, key) for key in shared}
        values = {
            "env": theirs.env.replace(**task),
            "eval.epsilon": theirs.eval.epsilon,
            "code_paths": config.code_paths + theirs.code_paths,
        }
        configs.append(config.with_values(values))
    return Contender(name, loaded.origin.run, _content(loaded, "best"), configs)
