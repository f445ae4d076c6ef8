"""A search of format 1, which has no id, and whose trials have no labels."""

import json
import uuid
from pathlib import Path
from typing import Any

from rltrain.base.files import write_text


def upgrade_search(folder: Path, study: Any, storage: Any) -> None:
    """In place. `study` and `storage` are Optuna's."""
    plan = json.loads((folder / "sweep.json").read_bytes())
    if "id" in plan["search"]:
        return
    plan["search"]["id"] = uuid.uuid4().hex[:8]
    jobs = {file: json.loads(file.read_bytes()) for file in folder.glob(".jobs/*.json")}
    _label_open_trials(study, storage, plan["search"]["id"], list(jobs.values()))
    # Where a command named no agent, it got ddpg if that suited the env.
    agents = {job["config"]["agent"]["name"] for job in jobs.values() if job["config"]}
    if agents == {"ddpg"} and not any(each.lstrip("+").startswith("agent=") for each in plan["overrides"]):
        plan["overrides"].insert(0, "agent=ddpg")
        for file, job in jobs.items():
            write_text(file, json.dumps(job | {"overrides": ["agent=ddpg", *job["overrides"]]}))
    write_text(folder / "sweep.json", json.dumps(plan, indent=2) + "\n")


def _label_open_trials(study: Any, storage: Any, search_id: str, jobs: list[dict[str, Any]]) -> None:
    """A trial's job is known by its values."""
    newest_first = sorted(jobs, key=lambda job: -job["number"])
    study_id = storage.get_study_id_from_name(study.study_name)
    for trial in reversed(study.get_trials()):
        chosen = {f"{key}={value}" for key, value in trial.params.items()}
        job = next((job for job in newest_first if chosen and chosen <= set(job["overrides"])), None)
        if job and trial.state.name == "RUNNING":
            newest_first.remove(job)  # two trials may have the same values
            trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
            storage.set_trial_user_attr(trial_id, "rltrain_job", f"{search_id}/{job['number']}")
