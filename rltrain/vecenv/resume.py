"""Saving a training env in the middle of an episode, and bringing a new one back to that point."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from rltrain.base import waits
from rltrain.base.spec import Array
from rltrain.base.state import State, global_state, load_global_state
from rltrain.vecenv.action_log import LONGEST_REPLAY, LONGEST_REPLAY_BYTES
from rltrain.vecenv.calls import Backlog, EnvCall
from rltrain.vecenv.contract import View
from rltrain.vecenv.simulator import Simulator

# The attributes of a `Simulator` that are saved as they are.
SAVED = ("seed", "length", "score", "lives", "resets", "began", "called_at", "statistics_at_start")


def snapshot(simulator: Simulator) -> State:
    state = {name: copy.copy(getattr(simulator, name)) for name in SAVED}
    state["view"], state["log"] = tuple(simulator.view), simulator.log.state_dict()
    state["adapter"], state["statistics"] = simulator.adapter.state_dict(), simulator.normalizers.read()
    with simulator.surroundings:
        state["layers"] = simulator.layers.state_dict()
    torch_state = simulator.surroundings.torch_state
    state["torch"] = None if torch_state is None else torch_state.numpy()
    # A worker has global generators of its own.
    own_globals = global_state() if simulator.config.in_workers else None
    return {"episode": simulator.episode, "failed": False, "state": state, "globals": own_globals}


def restore(
    simulator: Simulator, saved: State, calls: Sequence[EnvCall] = (), steps_earlier: bool = False
) -> tuple[View, str | None]:
    """Where that fails, it begins a new episode, and gives the reason.

    With `env.reseed=false` the earlier episodes are begun again, and with `steps_earlier` also played.
    """
    episode, state = saved["episode"], saved["state"]
    if state and state["torch"] is not None:
        simulator.surroundings.torch_state = torch.tensor(state["torch"])
    if state:
        simulator.adapter.load_state_dict(state["adapter"])  # it may hold what a replay must know
    backlog = Backlog(simulator, calls, state["called_at"] if state else ())
    backlog.repeat(-1)
    if saved["failed"]:
        reason = "it failed in the last one"
    elif simulator.layers.is_complete and simulator.layers.fit(state["layers"]):
        reason = None
        simulator.rewind()
        simulator.begin(episode)
    else:
        reason = _replay(simulator, episode, state, backlog, steps_earlier)
    backlog.repeat()
    if state:  # also after a replay, or before a new episode: it may hold what outlasts an episode
        _load(simulator, state)
    if saved["globals"]:
        load_global_state(saved["globals"])
    if reason:
        return simulator.begin(episode + 1), reason
    for name in SAVED:
        setattr(simulator, name, copy.copy(state[name]))
    simulator.log.load_state_dict(state["log"])
    obs, *rest = state["view"]
    simulator.view = View(obs.reshape(simulator.view.obs.shape), *rest)
    return simulator.view, None


def has_earlier_steps(saved: State) -> bool:
    """Whether `steps_earlier` could lead to another result."""
    return not saved["failed"] and len(saved["state"]["log"]["ends"]) > 0


def take_globals(simulator: Simulator, state: State) -> None:
    load_global_state(state)


def _load(simulator: Simulator, state: State) -> None:
    with simulator.surroundings:
        simulator.layers.load_state_dict(state["layers"])
    simulator.adapter.load_state_dict(state["adapter"])
    simulator.normalizers.write(state["statistics"])
    if state["torch"] is not None:
        simulator.surroundings.torch_state = torch.tensor(state["torch"])


def _replay(
    simulator: Simulator, episode: int, state: State, backlog: Backlog, steps_earlier: bool
) -> str | None:
    """The episode's seed and actions again. Gives the reason if they do not lead to the saved point."""
    remedy = f"state_dict and load_state_dict methods on {simulator.layers.lacking} would mend this"
    if not simulator.config.replay:
        return "env.replay is off"
    log = state["log"]
    if log["current"] is None:
        most = (
            f"{LONGEST_REPLAY_BYTES / 1e6:g} MB of actions"
            if simulator.adapter.copies
            else f"{LONGEST_REPLAY:,} steps"
        )
        return f"it is replayed only up to {most} ({remedy})"
    simulator.rewind()
    played = np.split(log["earlier"], log["ends"]) if steps_earlier and len(log["ends"]) else []
    for index, earlier in enumerate(range(episode + 1 - state["resets"], episode)):
        simulator.begin(earlier)
        if played:
            _play(simulator, played[index], Backlog(simulator, ()))
    simulator.normalizers.write(state["statistics_at_start"])
    simulator.begin(episode)
    goes_on = _play(simulator, log["current"], backlog)
    is_there = goes_on and np.all(simulator.score == state["score"])
    if not (is_there and np.array_equal(simulator.view.obs.ravel(), state["view"][0].ravel())):
        return f"the same seed and actions led somewhere else ({remedy})"
    return None


def _play(simulator: Simulator, logged: Array, backlog: Backlog) -> bool:
    """Gives whether the episode goes on after them. A vector env's always does."""
    spec = simulator.codec.spec()
    rows: Array = logged.view(spec.action_dtype).reshape(-1, simulator.rows, *spec.action_shape)
    with waits.Wait("Replaying the episode", len(rows)):
        for actions in rows:
            backlog.repeat(simulator.length)
            if simulator.step(actions).ending and not simulator.adapter.copies:
                return False
            waits.tick()
    return True
