"""The `env` section's schema. Defaults and comments stand in conf/env/base.yaml."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainSerializer

from rltrain.config.fields import Number, Positive, Section, Size, at_most

FACTORY_ID = "factory:"  # begins the id of an env that `rltrain.train` was given, and that cannot be imported


class EnvConfig(Section):
    name: str
    id: str
    game: str | None
    # A YAML key with nothing under it is null.
    kwargs: Annotated[dict[str, Any], BeforeValidator(lambda value: value or {})]
    wrappers: Annotated[list[str | dict[str, Any]], BeforeValidator(lambda value: value or [])]
    num_envs: Annotated[Size, at_most(20_000)]
    workers: bool
    max_episode_steps: Size | None
    frame_stack: Annotated[Size, at_most(10_000)]
    action_repeat: Annotated[Size, at_most(100_000)]
    action_bounds: Annotated[tuple[Number, Number], PlainSerializer(list)] | None
    action_mask: bool
    team: bool
    reward_scale: Positive
    reward_min: Number | None
    reward_max: Number | None
    failure_reward: Number | None
    terminal_on_life_loss: bool
    replay: bool
    reseed: bool = True
    on_error: Literal["stop", "skip"] = "stop"
    timeout_seconds: Positive | None = None
    folder: str | None = None

    @property
    def in_workers(self) -> bool:
        """Only an env in another process can be stopped when it hangs."""
        return self.workers or self.timeout_seconds is not None

    @property
    def label(self) -> str:
        """A short name for people."""
        if self.name == "gym":
            return self.id.rpartition(":")[2]
        return self.game or self.name
