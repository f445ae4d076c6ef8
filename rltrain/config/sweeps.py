"""The options of `hydra/launcher` and `hydra/sweeper`.

They have the names and keys of Hydra's plugins, so that config files written for those work here.
"""

from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore


@dataclass
class Joblib:
    _target_: str = "JoblibLauncher"
    n_jobs: int = -1
    # These have no effect, since each job is a process of its own.
    backend: Any = None
    prefer: Any = None
    require: Any = None
    verbose: Any = None
    timeout: Any = None
    pre_dispatch: Any = None
    batch_size: Any = None
    temp_folder: Any = None
    max_nbytes: Any = None
    mmap_mode: Any = None


@dataclass
class Submitit:
    _target_: str = "LocalLauncher"
    submitit_folder: str = "${hydra.sweep.dir}/.submitit/%j"
    name: str = "rltrain"
    timeout_min: int = 60
    cpus_per_task: int | None = None
    gpus_per_node: int | None = None
    mem_gb: int | None = None
    nodes: int = 1
    tasks_per_node: int = 1
    stderr_to_stdout: bool = False


@dataclass
class Slurm(Submitit):
    _target_: str = "SlurmLauncher"
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    comment: str | None = None
    constraint: str | None = None
    exclude: str | None = None
    gres: str | None = None
    cpus_per_gpu: int | None = None
    gpus_per_task: int | None = None
    mem_per_gpu: str | None = None
    mem_per_cpu: str | None = None
    signal_delay_s: int = 120
    max_num_timeout: int = 0
    array_parallelism: int = 256
    setup: list[str] | None = None  # shell lines that run before the job
    additional_parameters: dict[str, Any] = field(default_factory=dict)  # any other flags of sbatch


@dataclass
class Optuna:
    _target_: str = "OptunaSweeper"
    defaults: list[Any] = field(default_factory=lambda: ["_self_", {"sampler": "tpe"}])
    sampler: Any = None
    params: dict[str, str] | None = None
    n_trials: int = 20
    n_jobs: int | None = None
    max_failure_rate: float = 0.0  # 0 means no limit
    storage: str | None = None
    study_name: str | None = None
    direction: Any = "maximize"
    # A search refuses these, and says what to use instead.
    search_space: Any = None
    custom_search_space: Any = None


# Each sampler's class in Optuna, and its arguments besides the seed. Null means Optuna's default.
PARZEN = "n_startup_trials consider_prior prior_weight consider_magic_clip consider_endpoints"
SAMPLERS = {
    "tpe": ("TPESampler", f"{PARZEN} n_ei_candidates multivariate warn_independent_sampling"),
    "motpe": ("TPESampler", f"{PARZEN} n_ehvi_candidates"),
    "random": ("RandomSampler", ""),
    "grid": ("GridSampler", ""),
    "nsgaii": (
        "NSGAIISampler",
        "population_size mutation_prob crossover_prob swapping_prob constraints_func",
    ),
    "cmaes": (
        "CmaEsSampler",
        "x0 sigma0 independent_sampler warn_independent_sampling consider_pruned_trials restart_strategy "
        "inc_popsize use_separable_cma source_trials",
    ),
}


def register() -> None:
    """Call it after Hydra has looked for plugins, so that these replace any of the same name."""
    store = ConfigStore.instance().store
    for name, launcher in {"joblib": Joblib, "submitit_local": Submitit, "submitit_slurm": Slurm}.items():
        store(name, launcher, "hydra/launcher")
    store("optuna", Optuna, "hydra/sweeper")
    for name, (sampler, keys) in SAMPLERS.items():
        settings = {"_target_": f"optuna.samplers.{sampler}", **dict.fromkeys(["seed", *keys.split()])}
        store(name, settings, "hydra/sweeper/sampler")
