"""A trained policy, outside the trainer."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from rltrain.base.loading import extend_path
from rltrain.base.spec import Array
from rltrain.config.checks import is_shipped, validate
from rltrain.config.paths import after_a_move
from rltrain.engine.kernels.acting import accelerate
from rltrain.envs.codec import Codec
from rltrain.envs.spaces import first_not_finite
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.folder import RunFolder
from rltrain.training import registry


class LoadedPolicy:
    """From one observation of the env to one deterministic action that it accepts as it is."""

    def __init__(self, run: str | Path, checkpoint: str = "best") -> None:
        content = Checkpoints(RunFolder.existing(run).path).policy(checkpoint)
        self.config, self.spaces, self.env_steps = (
            after_a_move(validate(content["config"])),
            content["spaces"],
            content["env_steps"],
        )
        self.codec = Codec(self.spaces, self.config.env)
        if not is_shipped(self.config.agent) or self.config.agent.network:
            extend_path(self.config.code_paths)
        with torch.random.fork_rng(devices=[]):
            self.agent = registry.build_agent(
                self.config, self.codec.spec(), torch.device("cpu"), np.random.default_rng(0)
            )
        self.agent.adopt(content["weights"])
        for part in vars(self.agent).values():
            if isinstance(part, torch.nn.Module):
                part.eval()
        self.policy = self.agent.policy()
        self.policy.load_state_dict(content["policy"])
        # The engine that scored it, so that it rounds the same way and scores the same again.
        self.policy.accelerator = accelerate if content["engine"] == "fused" else None
        self.stack: Array | None = None

    def __call__(self, obs: Any, mask: Any = None) -> Any:
        """`mask` limits a discrete choice, as `info["action_mask"]` does in training."""
        self.stack = self._encode(obs, self.stack)
        allowed = (
            None
            if mask is None
            else np.asarray(mask, bool).reshape(self.codec.members, self.codec.actions.size)
        )
        return self.codec.decode(self.policy.act(self._rows(self.stack), allowed))

    def reset(self) -> None:
        """Forget the earlier frames. Needed at each episode's start if `env.frame_stack` is above 1."""
        self.stack = None

    @torch.no_grad()
    def q(self, obs: Any, action: Any) -> Any:
        """The critic's value of an action: a float, or for a team an array with one for each member."""
        codec = self.codec
        actions = codec.members_of(action, codec.action_space) if codec.team else [action]
        encoded = torch.as_tensor(np.array([codec.actions.encode(action) for action in actions]))
        values = self.agent.q_value(torch.as_tensor(self._rows(self._encode(obs, self.stack))), encoded)
        return values.numpy() if codec.team else values.item()

    def _encode(self, obs: Any, stack: Array | None) -> Array:
        try:
            encoded = self.codec.encode(obs, stack)
        except (ValueError, TypeError, LookupError) as error:
            raise ValueError(f"Expected one observation of {self.codec.observation_space}: {error}") from None
        if not np.isfinite(encoded).all():
            raise ValueError(f"Cannot act, since {first_not_finite(obs, self.codec.observation_space)}.")
        return encoded

    def _rows(self, encoded: Array) -> Array:
        return encoded.reshape(-1, *self.policy.spec.obs_shape)
