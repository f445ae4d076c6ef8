"""Following the jobs that Hydra's submitit launcher has submitted."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from rltrain.sweeps.folder import Job
from rltrain.sweeps.task import PATIENCE, Task, fail


@contextmanager
def followed(task: Task, jobs: Sequence[Job]) -> Iterator[None]:
    """The launcher keeps its handles to itself, and would give up at the first job that is killed."""
    from submitit import AutoExecutor

    submit = AutoExecutor.map_array

    def submit_and_follow(*arguments: Any) -> list[Any]:
        _follow(task, dict(zip([job.number for job in jobs], submit(*arguments), strict=True)))
        return []

    with patch.object(AutoExecutor, "map_array", submit_and_follow):
        yield


def _follow(task: Task, handles: dict[int, Any]) -> None:
    while handles:
        time.sleep(PATIENCE if task.watcher else 10 * PATIENCE)  # a shared file system has other users
        for number, handle in list(handles.items()):
            ended, job = handle.done(), task.sweep.job(number)
            if job.status == "waiting" and not task.may_run():
                handle.cancel(check=False)
            elif not ended:
                continue
            elif job.status in ("waiting", "running"):
                fail(task.sweep, job, _cause(handle))
            del handles[number]


def _cause(handle: Any) -> str:
    if handle.paths.result_pickle.exists():
        result = handle.exception() or handle.result()._return_value
        return f"{str(result).splitlines()[0]} See {handle.paths.stderr}."
    return f"The scheduler ended job {handle.job_id} as {handle.state}. See {handle.paths.stderr}."
