"""A trained policy, outside the trainer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rltrain.base.errors import ConfigError
from rltrain.base.loading import extend_path
from rltrain.base.spec import Array
from rltrain.base.state import State, globals_preserved
from rltrain.config.checks import is_shipped, validate
from rltrain.config.sources import Origin, after_a_move, check_found
from rltrain.config.trust import ACTING, admit
from rltrain.engine.acting import TracedOutputs
from rltrain.networks.policy import MemoryState
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.folder import RunFolder
from rltrain.training import registry
from rltrain.vecenv.codecs.agreement import difference
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.masks import MASK
from rltrain.vecenv.codecs.members import MembersCodec, make_codec
from rltrain.vecenv.codecs.observations import Scaling
from rltrain.vecenv.codecs.spaces import first_not_finite
from rltrain.vecenv.wrappers.normalizers import FrozenStatistics, Normalizers


class LoadedPolicy:
    """From one observation of the env to one deterministic action that it accepts as it is."""

    stack: Array | None
    last: Array | None  # the action that `env.action_rate` counts from
    recall: MemoryState

    def __init__(
        self,
        run: str | Path,
        checkpoint: str = "best",
        project: str | None = None,
        content: State | None = None,
        trust: bool = False,
        sections: Sequence[str] = ACTING,
    ) -> None:
        """`project` is where the run's code is now, if it cannot be found. `content` replaces the file.

        `sections` are those of the config that the caller will act on, and that may therefore need `trust`.
        """
        folder = RunFolder.existing(run).path
        is_live, content = content is not None, content or Checkpoints(folder).policy(checkpoint)
        self.origin = Origin(folder, content["sources"] or Checkpoints(folder).sources())
        if not is_live:
            content["config"] = admit(content["config"], self.origin, sections, trust)
        with torch.random.fork_rng(devices=[]), globals_preserved():  # the caller's generators
            self._load(content, project)

    def _load(self, content: State, project: str | None) -> None:
        self.stored = validate(content["config"])
        self.config = after_a_move(self.stored, self.origin, project)
        self.spaces, self.env_steps = content["spaces"], content["env_steps"]
        self.codec, self.engine = make_codec(self.spaces, self.config.env), content["engine"]
        if not is_shipped(self.config.agent) or self.config.agent.network:
            check_found(self.config, self.origin)
            extend_path(self.config.code_paths)
        self._build(content["weights"], content["policy"])
        self.wrappers = content["wrappers"]  # the statistics of training's normalising wrappers
        if self.wrappers and self.wrappers["scaling"]:
            self.codec.scaling = Scaling(**self.wrappers["scaling"])
        self.lacks_wrappers = bool(self.wrappers and self.wrappers["observers"] and not self.codec.scaling)

    def _build(self, weights: State, policy: State) -> None:
        self.agent = registry.build_agent(
            self.config, self.codec.spec(), torch.device("cpu"), np.random.default_rng(0)
        )
        self.agent.adopt(weights)
        for part in vars(self.agent).values():
            if isinstance(part, torch.nn.Module):
                part.eval()
        self.policy = self.agent.policy()
        self.policy.load_state_dict(policy)
        # The engine that scored it, so that it rounds the same way and scores the same again.
        self.policy.accelerator = TracedOutputs if self.engine == "fused" else None
        self.reset()

    def __call__(self, obs: Any, mask: Any = None) -> Any:
        """`mask` limits a discrete choice. It takes any form that the env may give in training."""
        stack = self._encode(obs, self.stack)
        if mask is None and self.config.env.action_mask:
            self._check_holds_masks(obs)
        try:
            allowed = self.codec.allowed(mask, obs)
        except (ValueError, TypeError) as error:
            raise ValueError(f"The mask does not fit {self.codec.action_space}: {error}.") from None
        seen, codec = self._seen(stack), self.codec
        rows = self.policy.act(seen, codec.only_present(allowed, stack[:, -codec.shared.obs_size :]))
        present = (
            np.array([each.name in obs for each in codec.each]) if isinstance(codec, MembersCodec) else None
        )
        self.recall.advance(seen, rows, present)
        if codec.limit:
            rows = codec.taken(rows, stack)
            self.last = codec.limit.after(rows)
        self.stack, action = stack, codec.decode(rows)
        return action if present is None else {name: action[name] for name in obs}

    def correct(self, action: Any) -> None:
        """The env took this action, and not the one that the latest call gave."""
        rows = self.codec.encode_action(action)
        if self.codec.limit and self.stack is not None:
            rows, self.last = self.codec.chosen(rows, self.stack), self.codec.limit.after(rows)
        self.recall.correct(rows)

    def prepare(self, env: gym.Env) -> gym.Env:
        """Freeze the normalising wrappers of `env` at training's statistics, and take its observations."""
        normalizers = Normalizers(env, self.wrappers)
        self.codec.scaling, self.lacks_wrappers = normalizers.freeze(self.wrappers), False
        return FrozenStatistics(env, normalizers) if normalizers.held else env

    def resize(self, observation_space: Any, action_space: Any, max_items: int | None = None) -> None:
        """Serve an env whose sets have room for other numbers of items. PettingZoo's are Dicts by member."""
        config = self.codec.config.replace(max_items=max_items or self.codec.config.max_items)
        if isinstance(self.codec, MembersCodec):
            spaces = MembersCodec.describe_members(observation_space, action_space, config.ignore)
        else:
            spaces = Codec.describe(observation_space, action_space, ignore=config.ignore)
        codec = make_codec(self.spaces | spaces, config)
        if found := difference(self.codec, codec, any_length=True):
            raise ValueError(f"These spaces differ in more than their numbers of items: {found}.")
        self.take_lengths(codec)

    def take_lengths(self, codec: Codec) -> None:
        """Those of the sets in `codec`, which must differ in nothing else."""
        if codec.lengths == self.codec.lengths:
            return
        if self.config.agent.network:
            raise ConfigError("agent.network was built for training's numbers of items, and takes no others.")
        self.codec = make_codec(
            codec.description, self.codec.config.replace(max_items=codec.config.max_items)
        )
        with torch.random.fork_rng(devices=[]), globals_preserved():
            self._build(self.agent.weights(), self.policy.state_dict())

    def reset(self) -> None:
        """Forget the episode so far. Needed with `agent.memory`, `env.frame_stack` or `env.action_rate`."""
        self.stack = None
        self.last = self.codec.limit.start(self.codec.members) if self.codec.limit else None
        self.recall = MemoryState(self.policy, self.policy.spec.members)

    @torch.no_grad()
    def q(self, obs: Any, action: Any) -> Any:
        """The critic's value of an action: a float, or one for each member, as an array or by name."""
        codec, stack = self.codec, self._encode(obs, self.stack)
        encoded = torch.as_tensor(codec.chosen(codec.encode_action(action), stack))
        values = self.agent.q_value(torch.as_tensor(self._seen(stack)), encoded)
        values = values * self.agent.reward_unit
        if isinstance(codec, MembersCodec):
            return {
                each.name: values[row].item() for row, each in enumerate(codec.each) if each.name in action
            }
        return values.numpy() if codec.team else values.item()

    def _check_holds_masks(self, obs: Any) -> None:
        if isinstance(self.codec, MembersCodec):
            choosing = [each.name for each in self.codec.each if each.codec.has_choices and each.name in obs]
            observations, call = [obs[name] for name in choosing], "policy(observations, infos)"
        else:
            observations, call = [obs], 'policy(obs, info["action_mask"]), or policy(obs, env.action_masks())'
        if not all(isinstance(each, Mapping) and MASK in each for each in observations):
            raise ValueError(f"This policy was trained with action masks, and needs one. Call {call}.")

    def _encode(self, obs: Any, stack: Array | None) -> Array:
        if self.lacks_wrappers:
            raise ValueError(
                "This policy was trained behind normalising wrappers that it cannot apply itself. "
                "Give it the observations of env = policy.prepare(env), with those wrappers on the env."
            )
        try:
            encoded = self.codec.encode(obs, stack, self.last)
        except (ValueError, TypeError, LookupError) as error:
            raise ValueError(f"Expected one observation of {self.codec.observation_space}: {error}") from None
        if not np.isfinite(encoded).all():
            raise ValueError(f"Cannot act, since {first_not_finite(obs, self.codec.observation_space)}.")
        return encoded

    def _seen(self, encoded: Array) -> Array:
        return self.recall.see(self.policy, encoded)
