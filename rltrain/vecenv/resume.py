"""Saving a training env in the middle of an episode, and bringing a new one back to that point."""

from collections.abc import Sequence

import numpy as np
import torch

from rltrain.base.state import State, global_state, load_global_state
from rltrain.vecenv.calls import Backlog, Call
from rltrain.vecenv.contract import View
from rltrain.vecenv.simulator import LONGEST_REPLAY, LONGEST_REPLAY_BYTES, Simulator


def snapshot(simulator: Simulator) -> State:
    state = {name: getattr(simulator, name) for name in ("seed", "length", "lives", "resets")}
    state |= {
        "score": np.copy(simulator.score),
        "began": simulator.began.copy(),
        "view": tuple(simulator.view),
    }
    state |= {"called_at": list(simulator.called_at), "adapter": simulator.adapter.state_dict()}
    state |= {
        "statistics_at_start": simulator.statistics_at_start,
        "statistics": simulator.normalizers.read(),
    }
    state["actions"] = (
        None if simulator.actions is None else np.frombuffer(bytes(simulator.actions), np.uint8)
    )
    with simulator.surroundings:
        state["layers"] = simulator.layers.state_dict()
    torch_state = simulator.surroundings.torch_state
    state["torch"] = None if torch_state is None else torch_state.numpy()
    # A worker has global generators of its own.
    own_globals = global_state() if simulator.config.in_workers else None
    return {"episode": simulator.episode, "failed": False, "state": state, "globals": own_globals}


def restore(simulator: Simulator, saved: State, calls: Sequence[Call] = ()) -> tuple[View, str | None]:
    """Where that fails, it begins a new episode, and gives the reason."""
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
        reason = _replay(simulator, episode, state, backlog)
    backlog.repeat()
    if state:  # also after a replay, or before a new episode: it may hold what outlasts an episode
        _load(simulator, state)
    if saved["globals"]:
        load_global_state(saved["globals"])
    return simulator.begin(episode + 1) if reason else simulator.view, reason


def take_globals(simulator: Simulator, state: State) -> None:
    load_global_state(state)


def _load(simulator: Simulator, state: State) -> None:
    with simulator.surroundings:
        simulator.layers.load_state_dict(state["layers"])
    simulator.adapter.load_state_dict(state["adapter"])
    simulator.normalizers.write(state["statistics"])
    for name in ("length", "lives", "resets", "began", "called_at", "statistics_at_start"):
        setattr(simulator, name, state[name])
    obs, *rest = state["view"]
    simulator.view = View(obs.reshape(simulator.view.obs.shape), *rest)
    simulator.score = state["score"] if simulator.adapter.copies else float(state["score"])
    if state["torch"] is not None:
        simulator.surroundings.torch_state = torch.tensor(state["torch"])


def _replay(simulator: Simulator, episode: int, state: State, backlog: Backlog) -> str | None:
    """The episode's seed and actions again. Gives the reason if they do not lead to the saved point."""
    remedy = f"state_dict and load_state_dict methods on {simulator.layers.lacking} would mend this"
    if not simulator.config.replay:
        return "env.replay is off"
    if state["actions"] is None:
        most = (
            f"{LONGEST_REPLAY_BYTES / 1e6:g} MB of actions"
            if simulator.adapter.copies
            else f"{LONGEST_REPLAY:,} steps"
        )
        return f"it is replayed only up to {most} ({remedy})"
    simulator.rewind()
    for earlier in range(episode + 1 - state["resets"], episode):  # with env.reseed=false
        simulator.begin(earlier)
    simulator.normalizers.write(state["statistics_at_start"])
    simulator.begin(episode)
    spec = simulator.codec.spec()
    for actions in state["actions"].view(spec.action_dtype).reshape(-1, simulator.rows, *spec.action_shape):
        backlog.repeat(simulator.length)
        simulator.step(actions)
        if simulator.episode != episode:
            break
    is_there = simulator.episode == episode and np.all(simulator.score == state["score"])
    if not (is_there and np.array_equal(simulator.view.obs.ravel(), state["view"][0].ravel())):
        return f"the same seed and actions led somewhere else ({remedy})"
    return None
