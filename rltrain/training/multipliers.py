"""Between the loop and the multipliers: it adds up training's episodes, and sets the agent's `Penalty`."""

import numpy as np
import torch

from rltrain.agents import Agent
from rltrain.agents.penalty import Penalty
from rltrain.base.spec import Array, Metrics, Spec, Step
from rltrain.base.state import Stateful
from rltrain.config.schema import Config
from rltrain.training.constraints import Costs
from rltrain.training.multiplier import Multiplier

ROUND_UPDATES = 200  # between two moves of a multiplier, at least. On-policy, a round is a cycle
MOST_ROUNDS = 3  # that long episodes count for
HEAVY = 2.0  # times the largest return: a penalty beyond it has nothing more to outweigh
MOST_KEPT = 10_000  # episodes of an epoch
NO_CAP = 1e30


class Multipliers(Stateful):
    saved = (
        *("each", "open", "before", "ended", "kept"),
        *("largest_return", "worst_reward", "has_terminated", "round_began"),
    )

    def __init__(self, config: Config, spec: Spec, agent: Agent) -> None:
        self.config, self.agent, self.streams = config, agent, spec.streams
        self.each = [Multiplier(constraint) for constraint in config.constraints.values()]
        updates = config.train.train_steps
        self.round_steps = config.cycle_steps * (
            1 if agent.on_policy or not updates else ROUND_UPDATES / updates
        )
        self.count = count = len(self.each)
        self.penalty = agent.penalty = Penalty(spec, agent.device)
        # An episode is a row: its length, its return, its `Episode.costs`, and the sums of its charges.
        self.open = np.zeros((spec.streams, 2 + 2 * count))
        self.ended = np.zeros((0, 2 + 2 * count))  # in this round
        self.kept = np.zeros((0, 2 + 2 * count))  # in this epoch
        self.before = np.full((spec.streams, count), np.nan)  # each stream's latest costs
        self.largest_return, self.has_terminated, self.round_began = 0.0, False, 0
        self.worst_reward = np.inf  # of the steps inside every limit

    def add(self, step: Step, env_steps: int) -> None:
        """Turns the step's costs into the columns of `Batch.costs`, before a buffer takes it."""
        costs, present = step.extras["costs"], step.extras.get("present", np.ones(len(step.reward), bool))
        ends = step.terminated | step.truncated
        history = np.concatenate([self.before, np.where(ends[:, None], np.nan, costs)])
        before, self.before = history[: len(costs)], history[len(costs) :]
        charges = np.zeros_like(costs)
        if present.any():
            for index, each in enumerate(self.each):
                charges[present, index] = each.charges(costs[present, index], before[present, index])
        step.extras["costs"] = np.column_stack([charges, charges**2, present]).astype(np.float32)
        self._bound_rewards(step, costs, present)
        self.has_terminated |= bool(step.terminated.any())
        self._add_up(np.column_stack([present, step.reward, costs, charges]), ends)
        if len(self.ended) and env_steps >= self.round_began + self.round_steps:
            self._end_round(env_steps)

    def abandon(self, streams: Array) -> None:
        self.open[streams], self.before[streams] = 0, np.nan

    def end_epoch(self, evaluated: Costs | None, length: float | None) -> Metrics:
        """With the costs and the mean length of the evaluation's episodes. Training's stand in for none."""
        episodes, self.kept, metrics = self.kept, self.kept[:0], Metrics()
        for index, (name, each) in enumerate(zip(self.config.constraints, self.each, strict=True)):
            own = episodes[:, 2 + index]
            if evaluated and length:
                each.calibrate(np.array(evaluated)[:, index], length)
            elif len(own) and not self.config.eval.episodes:
                each.calibrate(own, float(episodes[:, 0].mean()))
            if len(own):
                metrics[f"constraints/{name}/train"] = own.mean() if each.is_total else np.mean(own > 0)
            metrics[f"constraints/{name}/multiplier"] = each.value / self.config.env.reward_scale
        return metrics

    def _bound_rewards(self, step: Step, costs: Array, present: Array) -> None:
        """Outside a max or min, a reward counts as no worse than the worst inside, and the penalty deters.

        Or the few plants that run away whatever it does would make the policy timid in all the others.
        """
        outside = (costs[:, [not each.is_total for each in self.each]] > 0).any(axis=1)
        self.worst_reward = float(step.reward[present & ~outside].min(initial=self.worst_reward))
        if self.worst_reward < np.inf:
            step.reward = np.where(outside, step.reward.clip(min=self.worst_reward), step.reward)

    def _add_up(self, rows: Array, ends: Array) -> None:
        peaks = [2 + index for index, each in enumerate(self.each) if not each.is_total]
        ended = [self.ended]
        for row, end in zip(rows.reshape(-1, *self.open.shape), ends.reshape(-1, self.streams), strict=True):
            total = self.open + row
            highest = np.maximum(self.open[:, peaks], row[:, peaks])
            total[:, peaks] = np.where(self.open[:, :1] > 0, highest, row[:, peaks])
            self.open = np.where(row[:, :1] > 0, total, self.open)
            is_over = end | (self.open[:, 0] >= self.config.eval.step_limit)
            if is_over.any():
                ended.append(self.open[is_over & (self.open[:, 0] > 0)])
                self.open[is_over] = 0
        self.ended = np.concatenate(ended)

    def _end_round(self, env_steps: int) -> None:
        episodes, self.ended = self.ended, self.ended[:0]
        rounds, self.round_began = (
            min((env_steps - self.round_began) / self.round_steps, MOST_ROUNDS),
            env_steps,
        )
        self.kept = np.concatenate([self.kept, episodes])[-MOST_KEPT:]
        lengths = episodes[:, 0]
        horizons = np.minimum(lengths, 1 / max(1 - self.agent.current_gamma, 1e-9))
        share = horizons / lengths  # of an episode's sum, that one value holds
        self.largest_return = max(self.largest_return, float(np.abs(share * episodes[:, 1]).max()))
        if not self.agent.updates:
            return
        size = self._return_size()
        for index, each in enumerate(self.each):
            each.begin(size / float(horizons.mean()))
            if each.first and env_steps > self.config.train.random_steps:
                charged = episodes[:, 2 + self.count + index] - lengths * (each.least - (each.origin or 0))
                may_rise = each.value * float(np.median(share * charged)) < HEAVY * size
                each.steer(episodes[:, 2 + index], float(lengths.mean()), rounds, may_rise)
        linear, square, constant = np.array([each.weights(self.has_terminated) for each in self.each]).T
        self.penalty.weights.copy_(torch.tensor(np.vstack([np.diag(linear), np.diag(square), constant])))
        self.penalty.most.copy_(
            torch.tensor([NO_CAP if each.is_total else HEAVY * size for each in self.each])
        )

    def _return_size(self) -> float:
        """An agent that measures its rewards leaves out their offset, and their rare disasters."""
        if self.agent.reward_scale and self.agent.reward_scale.largest:
            return self.agent.reward_unit * self.agent.value_range
        return self.largest_return or 1.0
