"""Making a job from its overrides, and checking what only building it shows."""

import io
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout

from hydra.core.utils import env_override

from rltrain.base import secrets
from rltrain.base.errors import ConfigError
from rltrain.base.redaction import redacted
from rltrain.config import compose
from rltrain.config.arguments import Arguments
from rltrain.config.checks import validate
from rltrain.config.folder_names import folder_name
from rltrain.sweeps import launchers
from rltrain.sweeps.folder import Job, Plan
from rltrain.sweeps.overrides import key_of

WHOLE_SWEEP = ("hydra.launcher", "hydra.sweeper", "hydra/sweeper/")  # keys that a job has no use for


def make_job(number: int, name: str, overrides: list[str], arguments: Arguments) -> Job:
    """`name` is its folder's, unless `hydra.sweep.subdir` is set."""
    own = arguments.for_job([each for each in overrides if not key_of(each).startswith(WHOLE_SWEEP)])
    composed = compose.compose(own)
    composed.hydra.job.num, composed.hydra.job.id = number, str(number)
    config = compose.to_config(composed, own)
    subdir = folder_name(composed, own, "sweep.subdir", config.plain())
    with compose.resolving(composed, own):
        environ = compose.environment(composed)
    return Job(number, redacted(name if subdir is None else subdir), overrides, config.plain(), environ)


@contextmanager
def blaming(job: str) -> Iterator[None]:
    """A mistake that is found within it names the job."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{error} (In the job {job}.)" if job else str(error)) from None


def check_all(jobs: Sequence[Job], plan: Plan) -> None:
    """Refuses an unknown env, an agent that cannot serve it, and buffers that memory cannot hold."""
    from rltrain.base import memory

    here, needs, buffers = launchers.kind(plan.launcher) != "slurm", {}, []
    for job in jobs:
        kind = json.dumps(job.config | {"seed": None})
        if kind not in needs:
            with blaming(job.name if len(jobs) > 1 else ""):
                needs[kind] = _build(job, here)
        buffers.append(needs[kind])
    if plan.search:
        buffers = [max(buffers)] * plan.search["n_jobs"]
    largest = sorted(buffers, reverse=True)[: launchers.at_once(plan.launcher, len(buffers))]
    free = memory.available()
    if here and sum(largest) > free:
        fewer = "hydra.launcher.n_jobs" if launchers.kind(plan.launcher) == "joblib" else "the number of jobs"
        raise ConfigError(
            f"The buffers of {len(largest)} jobs at once need {sum(largest) / 1e9:.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB is available. "
            f"Lower buffer.capacity, or {fewer} to {max(1, free // largest[0])}."
        )


def _build(job: Job, here: bool) -> int:
    """The bytes that its buffer needs."""
    from rltrain.engine import choice
    from rltrain.runs import launch
    from rltrain.runs.observers.callbacks import make_callbacks
    from rltrain.runs.trackers.sender import check_usable
    from rltrain.training import registry

    config = validate(job.config)
    wanted = config.device.name
    # It holds no GPU, and a login node may have none.
    light = config.with_values({"device.name": "cpu", "env.workers": False, "env.cluster": None})
    if not here and light.buffer.capacity:
        light = light.with_values({"buffer.capacity": min(light.buffer.capacity, 10_000)})
        light = light.replace(null_keys=[key for key in light.null_keys if key != "buffer.capacity"])
    path = list(sys.path)
    try:
        with (
            env_override(secrets.resolved(job.environ)),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            launch.torch_threads(1),
            closing(registry.build(light, None, launch.initial_weights(light))) as parts,
        ):
            make_callbacks(light)
            check_usable(light.tracker)
            if here and wanted != "auto":
                choice.choose_device(config, parts.spec)
            return parts.buffer.bytes_needed(parts.spec, parts.config.buffer)
    except ConfigError:
        raise
    except (Exception, SystemExit):
        return 0  # a fault in the user's code: the job will meet and report it, and the others still run
    finally:
        sys.path[:] = path  # workers start with it, and must not see another job's folders
