"""The `env` section's schema. Defaults and comments stand in conf/env/base.yaml."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from rltrain.config.constraints import Constraint
from rltrain.config.fields import Count, Number, Positive, Section, Size, at_most, must_be
from rltrain.config.vary import draw, without

FACTORY_ID = "factory:"  # begins the id of an env that `rltrain.train` was given, and that cannot be imported
MOST_WORKERS, MOST_ENVS, MOST_COPIES = 512, 20_000, 1_000_000  # the last are those in a vector env
FREE_STEP, CHEAP_STEP = 0.0001, 0.001  # seconds; the two least values that a measured env.step_seconds has

# A YAML key with nothing under it is null.
Kwargs = Annotated[dict[str, Any], BeforeValidator(lambda value: value or {})]
Targets = Annotated[list[str | dict[str, Any]], BeforeValidator(lambda value: value or [])]


def is_fmu(env_id: str) -> bool:
    return env_id.lower().endswith(".fmu")


class EnvConfig(Section):
    name: str
    id: str
    game: str | None
    kwargs: Kwargs
    vary: Kwargs
    wrappers: Targets
    num_envs: Size
    workers: bool
    cluster: str | None
    lookahead: Annotated[Count, at_most(10_000)] | None
    step_seconds: Positive | None
    max_episode_steps: Size | None
    frame_stack: Annotated[Size, at_most(10_000)]
    action_repeat: Annotated[Size, at_most(100_000)]
    action_bounds: Annotated[tuple[Number, Number], PlainSerializer(list)] | None
    action_rate: Annotated[Positive | list[Positive], must_be("a number above 0, or a list of them")] | None
    action_mask: bool | None
    ignore: list[Annotated[str, BeforeValidator(str)]] | None
    sets: list[Annotated[str, BeforeValidator(str)]]
    picks: Annotated[str, BeforeValidator(str)] | None
    max_items: Annotated[Size | None, at_most(100_000)]
    obs_offsets: list[Annotated[tuple[Count, float], PlainSerializer(list)]] | None
    uses_torch: bool | None
    team: bool
    reward_scale: Positive
    reward_min: Number | None
    reward_max: Number | None
    failure_reward: Number | None
    terminal_on_life_loss: bool
    replay: bool
    joint_actions: bool
    vector: bool
    reseed: bool | None
    on_error: Literal["stop", "skip"]
    timeout_seconds: Positive | None
    folder: str | None
    # No key: whether `num_envs` was null, so that a vector env makes as many copies as it does by itself.
    has_own_count: bool = Field(False, exclude=True)
    # No key either: `Config.constraints`, for the simulator that reads them from `info`.
    constraints: dict[str, Constraint] = Field(default_factory=dict, exclude=True)

    @property
    def is_parallel(self) -> bool:
        return self.workers or bool(self.cluster)

    @property
    def in_workers(self) -> bool:
        """Only an env in another process can be stopped when it hangs."""
        return self.is_parallel or self.timeout_seconds is not None

    def for_episode(self, seed: int) -> "EnvConfig":
        """With the kwargs that `vary` draws for it."""
        return self.replace(kwargs=_merged(self.kwargs, draw(self.vary, seed)))

    def to_learn_from(self, reward: Any) -> Any:
        """An array of the env's rewards, clipped and scaled."""
        if self.reward_min is not None or self.reward_max is not None:
            reward = reward.clip(self.reward_min, self.reward_max)
        return (self.reward_scale * reward).astype("float32")

    @property
    def label(self) -> str:
        """A short name for people."""
        if self.name == "gym":
            if is_fmu(self.id):
                return Path(self.id).stem
            owner, _, name = self.id.rpartition(":")
            if name == "parallel_env":  # as every PettingZoo env is called
                return re.split(r"[./\\]", owner.removesuffix(".py"))[-1]
            return name
        return self.game or self.name


class EvalEnvConfig(Section):
    """How evaluation's env differs from training's."""

    id: str | None = None
    kwargs: Kwargs = Field(default_factory=dict)
    wrappers: list[str | dict[str, Any]] | None = None

    @property
    def differs(self) -> bool:
        return bool(self.id or self.kwargs) or self.wrappers is not None

    def over(self, env: EnvConfig) -> EnvConfig:
        wrappers = env.wrappers if self.wrappers is None else self.wrappers
        own: dict[str, Any] = {
            "id": self.id or env.id,
            "kwargs": _merged(env.kwargs, self.kwargs),
            "vary": without(env.vary, self.kwargs),
            "wrappers": wrappers,
        }
        if self.id:  # what was found of training's env need not hold for this one
            own |= {"uses_torch": None, "reseed": None if env.reseed else env.reseed}
        return env.replace(**own)


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merged(base.get(key), value) for key, value in over.items()}
