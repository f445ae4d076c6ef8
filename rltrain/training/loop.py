"""The one loop: epochs of cycles, each a rollout and some train-steps."""

import math
import time
from contextlib import suppress
from typing import Protocol

import torch

from rltrain.base.errors import RunError
from rltrain.base.notices import notify
from rltrain.base.spec import Array, Metrics, Progress, Step
from rltrain.base.state import State, Stateful, global_state, load_global_state
from rltrain.buffers.mixture import mixed
from rltrain.buffers.ring import Ring
from rltrain.networks.policy import Policy
from rltrain.training.episodes import Abandoned
from rltrain.training.overlap import Both, side_by_side
from rltrain.training.parts import Parts
from rltrain.training.plateau import NO_REWARD, Plateau
from rltrain.training.reward_detector import RewardDetector
from rltrain.training.stats import Means, RecentLoss
from rltrain.vecenv.failures import EnvFailure


class Supervisor(Protocol):
    """The world outside the loop: clocks, signals, files and the screen."""

    def stopping(self) -> bool: ...
    def out_of_time(self) -> bool: ...
    def after_cycle(self) -> None: ...
    def after_epoch(self, metrics: Metrics) -> None: ...
    def save(self) -> None: ...


class Loop(Stateful):
    saved: tuple[str, ...] = (
        "progress",
        "stats",
        "recent",
        "agent",
        "buffer",
        "noise",
        "collector",
        "evaluator",
        "average",
        "payments",
        "plateau",
    )

    def __init__(self, parts: Parts) -> None:
        self.parts, self.config, self.policy = parts, parts.config, parts.policy
        self.agent, self.buffer, self.noise = parts.agent, parts.buffer, parts.noise
        self.collector, self.evaluator = parts.collector, parts.evaluator
        self.progress, self.stats, self.recent = Progress(), Means(), RecentLoss()
        self.demos = parts.demos
        if self.demos is not None:
            self.saved = (*self.saved, "demos")
        if self.demos is not None or self.buffer.relabels:
            self.progress.paid_at = 0  # there are rewards to learn from before the env pays any
        self.payments, self.plateau = RewardDetector(self.agent.spec), Plateau(self.config.train.patience)
        self.snapshot = self.policy.clone() if self.config.train.overlap else None
        self.average = self.policy.clone() if self.config.eval.average_steps else None
        self.unsaved = False  # whether a cycle has ended since `state_dict`
        self.collect_seconds = 0.0  # since this start

    def add_demonstration(self, episode: Step) -> None:
        assert self.demos is not None
        self.demos.add(episode)
        self.agent.observe(self.demos.to_normalize(episode.obs), warmup_over=False)
        self.agent.observe_demonstration(episode)

    def rings(self) -> dict[str, Ring]:
        shown = {} if self.demos is None else self.demos.rings()
        return self.buffer.rings() | {f"demo_{name}": ring for name, ring in shown.items()}

    def run(self, observer: Supervisor, threaded: bool) -> None:
        threaded = threaded and self.config.train.overlap and not self.collector.envs.swaps_torch
        try:
            with side_by_side(threaded) as both, suppress(Abandoned):
                while True:
                    if self.progress.cycle >= self.config.train.cycles:
                        self.end_epoch(observer)
                    if self.finished or observer.stopping() or observer.out_of_time():
                        break
                    self.cycle(both)
                    observer.after_cycle()
        except EnvFailure:
            if self.unsaved:  # otherwise the last save is as far, and resumes exactly
                self._drop_cut_off()
                with suppress(RunError):  # the env's failure is the one to report
                    observer.save()
            raise
        observer.save()
        # After the save, so that a run which is later extended never saw this evaluation.
        if self.progress.cycle and not observer.stopping():
            with suppress(Abandoned):
                self.end_epoch(observer)

    def cycle(self, both: Both) -> None:
        progress, warmup_steps = self.progress, self.config.train.warmup_steps
        learning = progress.env_steps >= warmup_steps
        for buffer in (self.buffer,) if self.demos is None else (self.buffer, self.demos):
            buffer.on_cycle(progress)
        self.agent.on_cycle(self.buffer, progress)
        self.noise.on_cycle(self.policy, self.buffer, progress)
        if self.snapshot is None:
            step = self._collect(self.policy)
            self._store(step)
            metrics = self.learn(learning)
        else:
            snapshot = self.snapshot
            snapshot.copy_from(self.policy)
            step, metrics = both(lambda: self._collect(snapshot), lambda: self.learn(learning))
            self._store(step)
        self.check(metrics)
        self.stats.add(metrics)
        self.recent.add(metrics, self.config.train.train_steps)
        seen = self.buffer.to_normalize(_decisions(step))
        self.agent.observe(seen, warmup_over=progress.env_steps >= warmup_steps)
        if self.average is not None:
            share = self.config.cycle_steps / (self.config.eval.average_steps or 1)
            self.average.move_towards(self.policy, min(1.0, share))
        progress.cycle += 1
        self.unsaved = True

    def _collect(self, policy: Policy) -> Step:
        began = time.perf_counter()
        step = self.collector.collect(policy, self.progress)
        self.collect_seconds += time.perf_counter() - began
        return step

    def _store(self, step: Step) -> None:
        if self.collector.streams.cut_off:
            self._drop_cut_off()
        transitions = step.transitions()
        if self.demos is not None:
            self.buffer.agree_with(self.demos)
        self.buffer.add(step if self.buffer.on_policy else transitions)
        if self.buffer.largest_return and self.agent.reward_scale:  # the env may not have paid yet
            self.agent.reward_scale.largest.clamp_(min=self.buffer.largest_return)
        if self.progress.paid_at is None and len(transitions.reward) and self.payments.found_in(transitions):
            self.progress.paid_at = self.progress.env_steps
        self.agent.observe_rewards(step)

    def _drop_cut_off(self) -> None:
        for streams in self.collector.take_cut_off():
            self.buffer.abandon(streams)

    def learn(self, learning: bool) -> Metrics:
        train = self.config.train
        if not (learning and train.train_steps):
            return {}
        source = mixed(
            self.buffer, self.demos, train.demo_share, train.train_steps, self.config.agent.batch_size
        )
        return {} if source is None else self.parts.learner.learn(source, train.train_steps)

    def end_epoch(self, observer: Supervisor) -> None:
        progress, metrics = self.progress, {}
        if self.config.eval.episodes:
            wrappers = self.collector.envs.statistics()
            metrics = self.evaluator.evaluate(self.judged, progress.env_steps, observer.stopping, wrappers)
        progress.cycle = 0
        progress.epochs += 1
        progress.learning_epochs += progress.env_steps > self.config.train.warmup_steps
        metrics |= self.collector.take_metrics() | self.stats.take() | self.recent.metrics()
        metrics |= self.agent.epoch_metrics()
        self.plateau.add(metrics, progress.env_steps)
        if (
            self.config.is_open_ended
            and progress.paid_at is None
            and progress.env_steps >= self.plateau.patience
        ):
            notify(f"{NO_REWARD} The run keeps looking until step {self.total_steps:,}.")
        observer.after_epoch(
            metrics | {f"noise/{name}": value for name, value in self.noise.metrics().items()}
        )

    @property
    def judged(self) -> Policy:
        """The policy that is evaluated and deployed."""
        return self.policy if self.average is None else self.average

    @property
    def finished(self) -> bool:
        return self.evaluator.reached_target or self.progress.env_steps >= self.total_steps

    @property
    def total_steps(self) -> int:
        """That of an open-ended run recedes while it improves. It always falls on an epoch's end."""
        if not self.config.is_open_ended:
            return self.config.total_steps
        epoch = self.config.train.cycles * self.config.cycle_steps
        began = self.progress.env_steps - self.progress.cycle * self.config.cycle_steps
        left = (
            max(self.plateau.end(self.progress), self.config.train.warmup_steps + self.plateau.patience)
            - began
        )
        return began + epoch * max(math.ceil(left / epoch), self.progress.cycle > 0)

    @property
    def stop_reason(self) -> str | None:
        """Why an open-ended run ended by itself."""
        is_over = self.config.is_open_ended and self.progress.env_steps >= self.total_steps
        return self.plateau.reason(self.progress) if is_over and not self.progress.cycle else None

    def check(self, metrics: Metrics) -> None:
        if not metrics:
            return
        weights = {"the policy's weights": self.policy.tensors[0].sum().item()}
        for name, value in (metrics | weights).items():
            if not math.isfinite(value):
                raise RunError(
                    f"Training diverged at step {self.progress.env_steps:,}: {name} became NaN or infinite. "
                    "Try a lower learning rate, agent.max_grad_norm or env.reward_scale."
                )

    def state_dict(self) -> State:
        self.unsaved = False
        generators = {"globals": global_state(), "torch": torch.get_rng_state()}
        return super().state_dict() | generators | self.parts.learner.state_dict()

    def load_state_dict(self, state: State) -> None:
        newer = {name: getattr(self, name).state_dict() for name in ("payments", "plateau")}
        super().load_state_dict(newer | state)  # a stored run may lack them
        load_global_state(state["globals"])
        self.collector.envs.hand_over_globals(state["collector"]["envs"])
        torch.set_rng_state(state["torch"])
        self.parts.learner.load_state_dict(state)
        self._drop_cut_off()
        for index in self.collector.broken:
            self.collector.restart(self.collector.streams.rows[index])


def _decisions(step: Step) -> Array:
    deciding = step.extras.get("active", step.extras.get("present"))
    return step.obs if deciding is None else step.obs[deciding]
