"""When updates leave the engine for plain PyTorch."""

from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify
from rltrain.config.schema import DeviceConfig
from rltrain.engine.tracing.record import NeverTraceable, Untraceable

# Updates that cannot be traced run eagerly. Beyond the first few, they must be rarer than one in so many.
FREE_MISSES, UPDATES_A_MISS = 3, 100


class Fallback:
    def __init__(self, config: DeviceConfig) -> None:
        self.config = config
        self.is_eager = False
        self.gave_up: str | None = None  # why it became eager during the run
        self.misses = 0
        self.unreported: str | None = None

    def miss(self, reason: Untraceable, updates: int) -> None:
        """Before an update that has to run eagerly."""
        self.misses += 1
        if isinstance(reason, NeverTraceable) or self.config.engine == "fused":
            self.give_up(str(reason))
            return
        self.unreported = self.unreported or str(reason)
        if self.misses > FREE_MISSES + updates / UPDATES_A_MISS:
            self.give_up(self.unreported)

    def report(self) -> None:
        """After a cycle, by when it is usually clear whether the misses are rare."""
        if self.unreported and not self.is_eager:
            notify(f"Some updates run in plain PyTorch, since {self.unreported}.")
        self.unreported = None

    def give_up(self, reason: str) -> None:
        """For the rest of the run, resumed stretches included, so that a resume stays exact."""
        check_allowed(self.config, reason)
        self.is_eager, self.gave_up = True, reason
        notify(f"Updates go on in plain PyTorch, since {reason}.")


def check_allowed(config: DeviceConfig, reason: str) -> None:
    """Refuses plain PyTorch if a setting asks for what only traces can give."""
    for is_set, setting, remedy in (
        (config.engine == "fused", "engine=fused", "engine=auto"),
        (config.precision == "bfloat16", "precision=bfloat16", "precision=float32"),
        (config.cuda_graphs, "cuda_graphs=true", "cuda_graphs=false"),
    ):
        if is_set:
            raise ConfigError(f"device.{setting} cannot run this: {reason}. Use device.{remedy}.")
