"""A vector env in training: every copy at once, on arrays."""

from typing import Any

import numpy as np

from rltrain.base.errors import RunError
from rltrain.base.spec import Array
from rltrain.base.state import State
from rltrain.config.env import EnvConfig
from rltrain.vecenv.copies import Copies
from rltrain.vecenv.factory import Factory
from rltrain.vecenv.infos import means_in
from rltrain.vecenv.observations import push_rows
from rltrain.vecenv.runner import LARGEST, Outcome, View
from rltrain.vecenv.spaces import assemble, first_not_finite
from rltrain.vecenv.training import Ending, TrainingRunner
from rltrain.vecenv.wrappers import layers_of

LONGEST_REPLAY_BYTES = 16e6  # of actions, which every checkpoint holds


class VectorRunner(TrainingRunner):
    """Its copies begin their own episodes. To a resume, the whole run since `begin` is one episode."""

    takes_all_copies = True

    def __init__(self, config: EnvConfig, factory: Factory | None, seed: int, index: int) -> None:
        super().__init__(config, factory, seed, index)
        self.copies = next(layer for layer in layers_of(self.env) if isinstance(layer, Copies))
        self.streams = count = self.copies.count
        self.scores, self.lengths = np.zeros(count), np.zeros(count, np.int64)
        self.everyone = np.ones(count, bool)

    def reset(self, seed: int) -> View:
        self.scores[:], self.lengths[:] = 0, 0
        return super().reset(seed)

    def advance(self, actions: Array) -> tuple[Outcome, Ending | None]:
        codec, before = self.codec.actions, self.view
        result: Any = self.env.step(assemble(codec.space, iter(codec.columns(actions))))
        obs, reward, terminated, truncated, self.info = result
        true_reward = self.normalizers.true_rewards() if self.normalizers.taps else reward
        if not np.abs(reward).max() < LARGEST:
            copy = int(np.argmin(np.abs(reward) < LARGEST))
            raise RunError(f"the reward of copy {copy} is {reward[copy]}")
        present = self.everyone if before.present is None else before.present
        if before.present is not None:  # the others were only reset
            terminated, truncated, true_reward = (
                terminated & present,
                truncated & present,
                true_reward * present,
            )
        self.scores += true_reward
        self.lengths += present
        self.score, self.length = self.score + float(true_reward.sum()), self.length + 1
        self._keep(actions)

        ended, final = terminated | truncated, self.copies.final
        fresh = ended if final else None if before.present is None else ~present
        last = self.view = self._view(obs, self.info, before.obs, ended, fresh)
        info = means_in(self.info, present) if self.info else {}
        if not ended.any():
            return Outcome(last, reward, terminated, truncated, info), None
        if final:
            last = self._last_view(before, ended, *final)
        else:
            self.view = last._replace(present=~ended)
        ending = self._ending(ended, final.info if final else self.info)
        return Outcome(last, reward, terminated, truncated, info), ending

    def _keep(self, actions: Array) -> None:
        if self.actions is not None:
            self.actions += actions.tobytes()
            if len(self.actions) > LONGEST_REPLAY_BYTES:
                self.actions = None

    def _ending(self, ended: Array, info: dict[str, Any]) -> Ending:
        rows, numbers = np.flatnonzero(ended), means_in(info, ended)
        if "is_success" in numbers and np.ndim(info["is_success"]):  # an episode without it is a failure
            numbers["is_success"] = float((info["is_success"] * info.get("_is_success", 1))[rows].mean())
        score, length = (sum(each[rows].tolist()) / len(rows) for each in (self.scores, self.lengths))
        self.scores[rows], self.lengths[rows] = 0, 0
        return Ending(score, length, self.view, rows, numbers)

    def _view(
        self, raw: Any, info: dict[str, Any], before: Array | None, ended: Any, fresh: Any = None
    ) -> View:
        obs = push_rows(before, self._encode(raw, self.streams), self.config.frame_stack, fresh)
        if not self.config.action_mask:
            return View(obs, None, None)
        mask = self._masks(info, self.mask_method)
        if mask is None and (self.copies.final or not np.all(ended)):
            raise RunError('env.action_mask=true needs info["action_mask"], or an action_masks() method')
        return View(
            obs, np.ones((self.streams, self.codec.masks.shape[1]), bool) if mask is None else mask, None
        )

    def _last_view(self, before: View, ended: Array, raw: Any, info: dict[str, Any]) -> View:
        """The current view, with each ended copy as it was before its reset."""
        obs, mask = self.view.obs.copy(), self.view.mask
        obs[ended] = push_rows(
            before.obs[ended], self._encode(raw, int(ended.sum())), self.config.frame_stack
        )
        if mask is not None:
            own = None if info is self.info else self._masks(info, None)
            mask = np.where(ended[:, None], True if own is None else own, mask)
        return View(obs, mask, None)

    def _encode(self, raw: Any, count: int) -> Array:
        try:
            frames = self.codec.observations.encode_rows(raw, count)
        except (ValueError, TypeError, LookupError) as error:
            cause = error if isinstance(error, ValueError) else repr(error)
            raise RunError(f"the observations do not fit the single observation space: {cause}") from None
        if frames.dtype.kind == "f" and not np.isfinite(frames).all():
            raise RunError(first_not_finite(raw, self.codec.observation_space))
        return frames

    def _masks(self, info: dict[str, Any], method: Any) -> Array | None:
        masks, given = info.get("action_mask"), info.get("_action_mask")
        if masks is None and method is not None:
            with self.surroundings:
                masks = method() if callable(method) else method
        if masks is None:
            return None
        with self._reading_masks():
            flags = self.codec.masks.read_batch(masks, self.streams)
        return flags if given is None else flags | ~given[:, None]

    def snapshot(self) -> State:
        snapshot = super().snapshot()
        snapshot["runner"] |= {"scores": self.scores.copy(), "lengths": self.lengths.copy()}
        return snapshot

    def _load(self, state: State) -> None:
        super()._load(state)
        self.scores[:], self.lengths[:] = state["scores"], state["lengths"]

    def _step_again(self, action: Array) -> bool:
        self.advance(action)
        return False

    def _why_not_kept(self) -> str:
        return (
            f"a vector env is replayed only up to {LONGEST_REPLAY_BYTES / 1e6:g} MB of actions "
            f"(state_dict and load_state_dict methods on {self.layers.lacking} would mend this)"
        )
