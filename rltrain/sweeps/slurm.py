"""Questions and requests to Slurm, through its commands."""

import os
import re
import subprocess
from collections.abc import Collection

from submitit.slurm.slurm import SlurmInfoWatcher

from rltrain.sweeps.launchers import Launcher

ENDS = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
USUAL_ARRAY_LIMIT = 1001


class Scheduler:
    def __init__(self, launcher: Launcher) -> None:
        cluster = launcher["additional_parameters"].get("clusters")
        self.flags = [f"--clusters={cluster}"] if cluster else []

    def queued(self) -> set[str] | None:
        """This user's jobs that have yet to end, or None if Slurm does not answer."""
        # Not by --jobs, which is an error once Slurm has forgotten the job.
        answer = self._ask("squeue", "--noheader", "--all", "--array", "--format=%i", f"--user={os.getuid()}")
        return None if answer is None else set(answer.split())

    def final_states(self, job_ids: Collection[str]) -> dict[str, str]:
        """How each job ended. That is empty if the cluster keeps no accounts, or they lag behind."""
        if not job_ids:
            return {}
        answer = self._ask("sacct", "--format=JobID,State", "--parsable2", "-j", ",".join(_arrays(job_ids)))
        accounts = SlurmInfoWatcher().read_info(answer or "")
        states = {job_id: accounts.get(job_id, {}).get("State", "").partition(" ")[0] for job_id in job_ids}
        return {job_id: state if state in ENDS.split() else "" for job_id, state in states.items()}

    def cancel_idle(self, job_ids: Collection[str]) -> None:
        """Cancels those that are not running, and so cannot notice that they should stop."""
        for state in ("PENDING", "SUSPENDED"):
            self._ask("scancel", f"--state={state}", *_arrays(job_ids))

    def largest_array(self) -> int:
        settings = self._ask("scontrol", "show", "config") or ""
        limits = re.findall(r"(?:MaxArraySize|max_array_tasks) *= *(\d+)", settings)
        return max(1, min(map(int, limits), default=USUAL_ARRAY_LIMIT))

    def _ask(self, program: str, *words: str) -> str | None:
        # A user's SQUEUE_PARTITION or the like would hide jobs.
        environ = {
            key: value for key, value in os.environ.items() if not key.startswith(f"{program.upper()}_")
        }
        try:
            return subprocess.check_output(
                [program, *self.flags, *words], env=environ, stderr=subprocess.DEVNULL, text=True
            )
        except (OSError, subprocess.CalledProcessError):
            return None


def _arrays(job_ids: Collection[str]) -> list[str]:
    """Slurm answers for a whole array far sooner than for each of its jobs."""
    return sorted({job_id.partition("_")[0] for job_id in job_ids})
