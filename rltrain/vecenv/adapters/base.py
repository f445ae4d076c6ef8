"""What an adapter must do, and what it gets for free."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.loading import instantiate
from rltrain.base.spec import Array
from rltrain.base.state import State
from rltrain.config.env import EnvConfig
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.masks import MASK, MaskError
from rltrain.vecenv.codecs.spaces import Description
from rltrain.vecenv.contract import Outcome, View
from rltrain.vecenv.costs import costs_of
from rltrain.vecenv.wrappers.layers import attribute_of

NO_MASK = (
    'it gave no action mask. Give one at every reset and step, in info["action_mask"], in '
    'obs["action_mask"] or from an action_masks() method. Or set env.action_mask=false'
)
LATE_MASK = (
    "The env gave an action mask, but none at its first reset. Give one at every reset and step, and "
    "set env.action_mask=true. Or ignore them with env.action_mask=false."
)
# Keys that only some adapters serve, and the value at which each does nothing.
OPTIONAL_KEYS: dict[str, Any] = {
    "wrappers": [],
    "max_episode_steps": None,
    "action_repeat": 1,
    "team": False,
    "terminal_on_life_loss": False,
    "failure_reward": None,
}


class Adapter:
    """Turns one kind of env into rows. A subclass writes `accepts`, `reset` and `step`.

    `Simulator` does the rest: seeds, frame stacks, checks, episode totals and the next episode's reset.
    """

    priority = 1  # decides among the adapters that accept an env
    serves: Collection[str] = ()  # of `OPTIONAL_KEYS`
    copies: int | None = None  # the rows of a vector env, whose copies each begin their own episodes
    codec: Codec  # set after the first reset, since an env may learn its spaces only then
    obs: Any  # the env's own, of the latest reset or step
    info: Any

    @classmethod
    def accepts(cls, env: Any, config: EnvConfig) -> bool:
        raise NotImplementedError

    def __init__(self, env: Any, config: EnvConfig) -> None:
        self.env, self.config = env, config
        self.mask_method = attribute_of(env, "action_masks")

    def reset(self, seed: int | None) -> None:
        """Begin an episode, and set `obs` and `info`."""
        raise NotImplementedError

    def step(self, actions: Array) -> Outcome:
        """Take a row of `actions` for each stream, and set `obs` and `info`."""
        raise NotImplementedError

    def seed_generator(self, seed: int) -> None:
        """Before a reset that may get no seed, with `env.reseed=false`."""

    def spaces(self) -> tuple[Space, Space]:
        return self.env.observation_space, self.env.action_space

    def describe(self) -> Description:
        return Codec.describe(*self.spaces(), self.mask_method is not None, self.config.ignore)

    def use(self, codec: Codec) -> None:
        self.codec, self.config = codec, codec.config
        self.watches_for_masks = codec.has_choices and self.config.action_mask is None

    def view(self, is_last: bool = False) -> View:
        """Of `obs` and `info`. No action follows an episode's last step, so that needs no mask."""
        frames = self.frames(self.obs)
        return View(frames, self.codec.only_present(self.mask(is_last), frames))

    def frames(self, obs: Any, copies: int | None = None) -> Array:
        try:
            return self.codec.frames(obs, copies)
        except (ValueError, TypeError, LookupError) as error:
            cause = error if isinstance(error, ValueError) else repr(error)
            raise RunError(f"the observation does not fit the observation space: {cause}") from None

    def given_mask(self, is_last: bool = False) -> Any:
        """In the env's own form, or None."""
        mask = self.info.get(MASK)
        if mask is None and self.mask_method is not None:
            try:
                mask = self.mask_method() if callable(self.mask_method) else self.mask_method
            except Exception:
                if not is_last:
                    raise
        if mask is None and isinstance(self.obs, Mapping):
            mask = self.obs.get(MASK)
        return mask

    def mask(self, is_last: bool) -> Array | None:
        if not self.config.action_mask:
            if self.watches_for_masks and self.info.get(MASK) is not None:
                raise ConfigError(LATE_MASK)
            return None
        given = self.given_mask(is_last)
        if given is None and not is_last:
            raise RunError(NO_MASK)
        return self.flags_of(given)

    def flags_of(self, given: Any) -> Array | None:
        try:
            return self.read_mask(given)
        except MaskError:
            raise
        except (ValueError, TypeError) as error:
            raise RunError(f"the action mask does not fit {self.codec.action_space}: {error}") from None

    def read_mask(self, given: Any) -> Array:
        """None allows everything."""
        return np.ones(self.codec.masks.shape, bool) if given is None else self.codec.masks.read(given)

    def costs(self) -> Array:
        """Of the latest step, for `Outcome.costs`."""
        return costs_of(self.config.constraints, self.info)

    def own_obs(self) -> Any:
        """The latest observation, as one agent's own code would get it."""
        return self.obs

    def state_dict(self) -> State:
        """What the adapter itself knows of the episode, for a resume."""
        return {}

    def load_state_dict(self, state: State) -> None:
        pass

    def render(self) -> Any:
        return self.env.render() if hasattr(self.env, "render") else None

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


def wrapped(env: Any, wrapper: str | dict[str, Any], kind: type = object) -> Any:
    """In an entry of `env.wrappers`."""
    env = instantiate(wrapper, env)
    if not (isinstance(env, kind) and hasattr(env, "step")):
        raise ConfigError(f"{wrapper} of env.wrappers gave a {type(env).__name__}, not the wrapped env.")
    return env
