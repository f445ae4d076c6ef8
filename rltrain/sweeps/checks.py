"""What only building a job shows: an unknown env, an agent that cannot serve it, too little memory."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout

from hydra.core.utils import env_override

from rltrain.base.errors import ConfigError
from rltrain.config.checks import validate
from rltrain.sweeps import launchers
from rltrain.sweeps.folder import Job, Plan


@contextmanager
def naming(job: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{error} (In the job {job}.)" if job else str(error)) from None


def check_all(jobs: Sequence[Job], plan: Plan) -> None:
    from rltrain.base import memory

    here, needs, buffers = launchers.is_here(plan.launcher), {}, []
    for job in jobs:
        kind = json.dumps(job.config | {"seed": None})
        if kind not in needs:
            with naming(job.name if len(jobs) > 1 else ""):
                needs[kind] = _build(job, here)
        buffers.append(needs[kind])
    if plan.search:
        buffers = [max(buffers)] * plan.search["n_jobs"]
    largest, free = (
        sorted(buffers)[::-1][: launchers.at_once(plan.launcher, len(buffers))],
        memory.available(),
    )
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
    from rltrain.training import registry

    config = validate(job.config)
    wanted, light = config.device.name, config.model_copy(deep=True)
    light.device.name, light.env.workers = "cpu", False  # holds no GPU, and a login node may have none
    if not here and light.buffer.capacity:
        light.buffer.capacity = min(light.buffer.capacity, 10_000)
    try:
        with (
            env_override(job.environ),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            launch.torch_threads(1),
            closing(registry.build(light, None, launch.initial_weights(light))) as parts,
        ):
            if here and wanted != "auto":
                choice.choose_device(config, parts.spec)
            return parts.buffer.bytes_needed(parts.spec, config.buffer)
    except ConfigError:
        raise
    except (Exception, SystemExit):
        return 0  # a fault in the user's code: the job will meet and report it, and the others still run
