"""How long a run goes on."""

import math

from rltrain.base.notices import notify
from rltrain.base.spec import Metrics, Progress, Spec, Step
from rltrain.base.state import Stateful
from rltrain.config.schema import Config
from rltrain.training.plateau import NO_REWARD, Plateau
from rltrain.training.reward_detector import RewardDetector


class RunLength(Stateful):
    """The config's, or for an open-ended run one that recedes while the score improves."""

    saved = ("reward_detector", "plateau")

    def __init__(self, config: Config, spec: Spec, progress: Progress) -> None:
        self.config, self.progress = config, progress
        self.reward_detector = RewardDetector(spec)
        self.plateau = Plateau(config.train.patience, bool(config.constraints))

    def add_steps(self, transitions: Step) -> None:
        progress = self.progress
        if progress.paid_at is not None or not len(transitions.reward):
            return
        if self.reward_detector.found_in(transitions):
            progress.paid_at = progress.env_steps

    def add_epoch(self, metrics: Metrics) -> None:
        progress = self.progress
        self.plateau.add(metrics, metrics["env_steps"])
        is_searching = progress.paid_at is None and progress.env_steps >= self.plateau.patience
        if self.config.is_open_ended and is_searching:
            notify(f"{NO_REWARD} The run keeps looking until step {self.total_steps:,}.")

    @property
    def total_steps(self) -> int:
        """That of an open-ended run falls on an epoch's end."""
        config, progress = self.config, self.progress
        if not config.is_open_ended:
            return config.total_steps
        epoch = config.train.cycles * config.cycle_steps
        began = progress.env_steps - progress.cycle * config.cycle_steps
        end = max(self.plateau.end(progress), config.train.warmup_steps + self.plateau.patience)
        return began + epoch * max(math.ceil((end - began) / epoch), 1 if progress.cycle else 0)

    @property
    def stop_reason(self) -> str | None:
        """Why an open-ended run ended by itself."""
        is_over = self.config.is_open_ended and self.progress.env_steps >= self.total_steps
        return self.plateau.reason(self.progress) if is_over and not self.progress.cycle else None
