"""What the loop asks of an agent."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.agents.attributes import LEFT_OUT, AttributeLoader, AttributeSaver
from rltrain.agents.penalty import Penalty
from rltrain.agents.returns import RewardScale
from rltrain.agents.updater import MAKE_UPDATER, Updater
from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify
from rltrain.base.spec import Array, Batch, Metrics, Progress, Rows, Spec, Step, linear
from rltrain.base.state import State, Stateful
from rltrain.buffers import Buffer
from rltrain.buffers.demonstrations import hindsight_of
from rltrain.config.checks import is_shipped
from rltrain.config.schema import AgentConfig, Config
from rltrain.networks.adam import Adam
from rltrain.networks.normalizer import InputRange, Moments, Normalizer, SetMoments, make_moments
from rltrain.networks.policy import Policy

TINY = 1e-18  # keeps a division from zero; float32 cannot hold the square of much less


class Agent(Stateful):
    """A subclass gives `policy` and `update`.

    Checkpoints keep its public attributes, but for functions, files and the like.
    """

    config_class: type[AgentConfig] = AgentConfig
    actions: tuple[str, ...] = ("continuous", "discrete")  # of `ACTION_KINDS`
    features: tuple[str, ...] = ("vector", "teams", "turns", "goals", "demos")  # of `FEATURES`
    on_policy = False
    learns = True
    only_imitates = False
    value_range = 25.0  # the size that `scale_rewards` gives the largest return
    obs_min_std = 0.0  # an earlier release's checkpoint may bring another
    penalty: Penalty | None = None  # a run with constraints sets it

    def __init__(self, spec: Spec, config: Any, rng: np.random.Generator) -> None:
        self.spec, self.config, self.rng = spec, config, rng
        self.device = torch.get_default_device()
        self.normalizer = Normalizer(spec, config.obs_clip)
        self.moments = make_moments(spec)
        self.normalizer_fixed = False
        self.updates = 0
        self.reward_scale: RewardScale | None = None
        if config.measures_rewards and not self.on_policy:
            self.reward_scale, self.reward_sums = RewardScale(self.value_range), np.zeros(spec.streams)

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        """Raises a `ConfigError` for an env or a setting that this agent cannot work with."""
        if cls.on_policy:
            _check_on_policy(spec, config)

    def policy(self) -> Policy:
        """A policy on the agent's live networks."""
        raise NotImplementedError

    def update(self, batch: Batch[Tensor]) -> tuple[Metrics, Tensor]:
        """Update number `self.updates`, counted from 1. Returns metrics and each row's TD error."""
        raise NotImplementedError

    def learn(self, buffer: Any, train_steps: int) -> Metrics:
        """A whole cycle of updates, and the means of their metrics."""
        self.fit_reward_unit()
        update = self.updater(self._scaled_update if self.reward_scale or self.penalty else self.update)
        update.replay(buffer, train_steps)
        metrics = update.metrics()
        if "train/q" in metrics:
            metrics["train/q"] *= self.reward_unit
        return metrics

    def _scaled_update(self, batch: Batch[Tensor]) -> tuple[Metrics, Tensor]:
        reward = batch.reward
        if self.penalty and batch.costs is not None:
            reward = reward - self.penalty(batch.costs)
        return self.update(batch._replace(reward=self.scaled(reward)))

    def scaled(self, reward: Tensor) -> Tensor:
        return reward / self.reward_scale.unit if self.reward_scale else reward

    def fit_reward_unit(self) -> None:
        """Left to `learn`, so that the unit stays 1 for one that takes its rewards as they are."""
        if self.reward_scale:
            self.reward_scale.fit()

    @property
    def reward_unit(self) -> float:
        """What a value of 1 in `update` and `q_value` is worth in the env."""
        return self.reward_scale.unit.item() if self.reward_scale else 1.0

    def updater(self, method: Callable[..., Any]) -> Updater:
        """For a `learn` of one's own: runs `method` on the engine."""
        return MAKE_UPDATER.get()(self, method)

    def draw_noise(self, *updates: int) -> Array | None:
        """The random numbers of an update, drawn apart from it so that every engine gets the same."""
        return None

    def q_value(self, obs: Tensor, action: Tensor) -> Tensor:
        """Q for observations that are not yet normalised."""
        raise NotImplementedError(f"agent={self.config.name} learns no Q-function.")

    def epoch_metrics(self) -> Metrics:
        """Logged at each epoch's end. Must leave the agent as it is."""
        return {}

    def on_cycle(self, buffer: Buffer, progress: Progress) -> None:
        """Called before each cycle."""
        factor = linear(1.0, self.config.lr_end_factor, progress.env_steps, self.config.lr_decay_steps)
        for part in vars(self).values():
            if isinstance(part, Adam):
                part.on_cycle(factor)

    def before_store(self, buffer: Buffer, step: Step) -> Step:
        """Gives a cycle's steps as the buffer should take them."""
        return step

    def on_store(self, buffer: Buffer, step: Step) -> None:
        """Called once the buffer has taken a cycle's steps."""
        hindsight = hindsight_of(buffer)
        if hindsight is not None and self.reward_scale:  # the env may not have paid yet
            self.reward_scale.largest.clamp_(min=hindsight.largest_return)
        self.observe_rewards(step)

    def after_cycle(self, buffer: Buffer, step: Step, warmup_over: bool) -> None:
        """Called after the cycle's updates, which thus see observations as the policy did when it acted."""
        deciding = step.extras.get("active", step.extras.get("present"))
        obs = step.obs if deciding is None else step.obs[deciding]
        if (hindsight := hindsight_of(buffer)) is not None:
            obs = hindsight.with_relabelled(
                obs
            )  # what is achieved may lie far from all that the env asks for
        self.observe(obs, warmup_over)

    def observe(self, obs: Array, warmup_over: bool) -> None:
        """Fit the normaliser to a cycle's observations, and keep their range."""
        mode = self.config.normalize
        if not len(obs):
            return
        if obs.ndim == 2 and obs.shape[1] <= 16 and len(obs) > 2000:
            obs = np.asfortranarray(obs)  # NumPy is slow to reduce over many short rows
        is_fitting = mode == "running" and self.moments.count
        if not (is_fitting or self.spec.only_pixels):  # an export and an assessment tell what lies beyond
            self.moments.widen(obs)
        if mode == "none":
            return
        if self.normalizer_fixed and not self.moments.count:
            notify("Observations are not normalised, since the networks of init_from learned on raw ones.")
            return
        # A running normaliser is fixed only by init_from, until the networks begin to change with it.
        if not self.normalizer_fixed or (mode == "running" and self.updates):
            self.moments.add(obs)
            self.normalizer.fit(self.moments, self.obs_min_std)
            self.normalizer_fixed = mode == "warmup" and warmup_over
        elif mode == "warmup":
            self.normalizer.fit_late_features(obs, self.moments)
        self.normalizer.report_losses(obs, self.moments)

    def training_range(self) -> InputRange | None:
        """So far, if it is known. Pixels have no limits."""
        depth = self.spec.frame_stack
        low, high = self.moments.range_with_margin(depth)
        is_pixel = self.normalizer.is_pixel.reshape(depth, -1)[0]
        low[is_pixel], high[is_pixel] = -np.inf, np.inf
        if is_pixel.all() or (low > high).any():
            return None
        if isinstance(self.moments, SetMoments):
            return InputRange(low, high, *self.moments.lengths.range_with_margin(depth))
        return InputRange(low, high, np.zeros(0), np.zeros(0))

    @property
    def current_gamma(self) -> float:
        return self.config.gamma

    def observe_rewards(self, step: Step) -> None:
        if self.reward_scale:
            self.reward_scale.add(self.reward_sums, step, self.current_gamma)

    def observe_demonstration(self, buffer: Buffer, episode: Step) -> None:
        """Called before the first cycle."""
        self.after_cycle(buffer, episode, warmup_over=False)
        if self.reward_scale:
            self.reward_scale.add(np.zeros(1), episode, self.current_gamma)

    def weights(self) -> State:
        """The networks and the normaliser, without optimisers or counters."""
        return {
            name: part.state_dict()
            for name, part in vars(self).items()
            if isinstance(part, nn.Module | Moments)
        }

    def adopt(self, weights: State) -> None:
        """Start from another agent's `weights()`."""
        if self.reward_scale and "reward_scale" not in weights:
            notify("Rewards are not scaled, since the networks of init_from learned on raw ones.")
            fixed = self.reward_scale.state_dict() | {"largest": torch.tensor(math.inf)}
            weights = weights | {"reward_scale": fixed}
        elif "reward_scale" in weights and not self.reward_scale and self.learns and not self.only_imitates:
            key = "scale_by=returns" if self.config.scale_rewards else "scale_rewards=true"
            raise ConfigError(f"The values of init_from are in the unit of scaled rewards. Set agent.{key}.")
        for name in self.weights():
            getattr(self, name).load_state_dict(weights[name])
        if self.reward_scale:
            self.reward_scale.inherit()
        self.normalizer_fixed = True

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def tensors(self, batch: Any) -> Any:
        """From `Rows`, an array, or a named tuple of arrays."""
        batch = batch.gather() if isinstance(batch, Rows) else batch
        if isinstance(batch, tuple):
            return type(batch)(*map(self.tensors, batch))
        return None if batch is None else self.tensor(batch)

    @property
    def saved(self) -> list[str]:  # type: ignore[override]
        kinds = Tensor | np.ndarray | np.random.Generator | np.number | np.bool_ | int | float
        return [
            name
            for name, value in vars(self).items()
            if not name.startswith("_") and (hasattr(value, "state_dict") or isinstance(value, kinds))
        ]

    def state_dict(self) -> State:
        state = super().state_dict()
        if self._has_users_parts():
            state["_own"] = AttributeSaver(self).state()
        return state

    def load_state_dict(self, state: State) -> None:
        state = dict(state)
        own = state.pop("_own", {})
        if not self._has_users_parts():
            own = {}
        for name in (own.keys() - state.keys()) & set(self.saved):  # such as a number that has become None
            if own[name][0] != LEFT_OUT[0]:
                delattr(self, name)
        # An attribute that an update creates is in the checkpoint, but not yet in a new agent.
        vars(self).update({name: state[name] for name in state.keys() - set(self.saved)})
        if lacking := [name for name in self.saved if name not in state]:
            raise ConfigError(
                f"The checkpoint does not hold the agent's {lacking[0]}, so the run cannot go on as it was. "
                "If the agent's code has changed, start a new run with init_from. An attribute that need not "
                "be saved can have a name that begins with an underscore."
            )
        super().load_state_dict(state)
        AttributeLoader(self).load(own)

    def _has_users_parts(self) -> bool:
        return bool(self.config.network) or not type(self).__module__.startswith("rltrain.")


def _check_on_policy(spec: Spec, config: Config) -> None:
    name, train = f"agent={config.agent.name}", config.train
    for wrong, fix in (
        (train.overlap, "train.overlap=false"),
        (train.warmup_steps, "train.warmup_steps=0"),
        (train.random_steps, "train.random_steps=0"),
        (config.agent.n_step != 1, "agent.n_step=1"),
        (config.buffer.capacity is not None, "buffer.capacity=null"),
        (is_shipped(config.noise) and config.noise.name != "none", "noise=none"),
    ):
        if wrong:
            raise ConfigError(f"{name} learns from whole rollouts of its current policy, so it needs {fix}.")
    if spec.turn_based:
        raise ConfigError(
            f"{name} cannot serve a team whose members can be inactive. Use an agent with replay."
        )
