"""Folding steps into n-step transitions."""

import numpy as np

from rltrain.base.jit import compiler, record
from rltrain.base.spec import Array, Step
from rltrain.base.state import Stateful
from rltrain.buffers.ring import Columns

# A transition that is still gathering rewards; `row` is where it began.
OPEN = record([("row", "i8"), ("decisions", "i8"), ("reward", "f8"), ("discount", "f8")])


class NStep(Stateful):
    """A transition begins at each decision, and closes n decisions later or with its episode.

    It also closes before a decision that the noise marks `is_random`, or it would take the blame for that.
    Steps on which a team member is inactive add their reward and their discount to its open transitions.
    """

    saved: tuple[str, ...] = ("open", "counts", "starts")

    def __init__(
        self, streams: int, n: int, gamma: float, masks: bool = False, ages: bool = False, costs: int = 0
    ) -> None:
        self.n, self.gamma, self.masks, self.ages = n, gamma, masks, ages
        self.open = np.zeros((streams, n * OPEN.itemsize), np.uint8)  # bytes, which a checkpoint can hold
        self.counts = np.zeros(streams, np.int64)
        self.starts: Columns = {}  # the first rows of the open transitions
        self.open_costs = np.zeros((costs, *self.open.shape), np.uint8)  # each is summed as the reward is
        if costs:
            self.saved = (*self.saved, "open_costs")

    def fold(self, step: Step) -> Columns:
        """The transitions that `step` closes, in the order in which they close."""
        always = np.ones(len(step.reward), bool)
        starts = {
            "obs": step.obs,
            "action": step.action,
            "exploratory": step.extras.get("exploratory", always),
        }
        if self.masks:
            starts["mask"] = step.extras["mask"]
        if self.ages:
            starts["age"] = step.ages
        held = len(self.starts.get("obs", ()))
        if held:
            starts = {name: np.concatenate([self.starts[name], rows]) for name, rows in starts.items()}

        def fold(queues: Array, counts: Array, values: Array) -> tuple[Array, ...]:
            return _fold(
                *(queues.view(OPEN), counts, held, self.n, self.gamma),
                *(step.stream, values, step.terminated, step.truncated),
                *(step.extras.get("active", always), step.extras.get("next_active", always)),
                step.extras.get("is_random", ~always),
            )

        costs = [
            fold(queues, self.counts.copy(), step.extras["costs"][:, column].copy())[2]
            for column, queues in enumerate(self.open_costs)
        ]
        first, last, reward, discount, is_cut, still_open = fold(self.open, self.counts, step.reward)
        self.starts = {name: rows[still_open] for name, rows in starts.items()} if len(still_open) else {}
        closed = {name: rows[first] for name, rows in starts.items()}

        def reached(before: Array, after: Array) -> Array:
            rows = after[last]
            rows[is_cut] = before[last[is_cut]]
            return rows

        if self.ages:
            closed["next_age"] = reached(step.ages, step.ages + 1)
        if costs:
            closed["costs"] = np.column_stack(costs)
        if "next_mask" in step.extras:
            closed["next_mask"] = step.extras["next_mask"][last]
            if is_cut.any():
                closed["next_mask"] = reached(step.extras["mask"], step.extras["next_mask"])
        return closed | {"reward": reward, "discount": discount, "next_obs": reached(step.obs, step.next_obs)}

    def abandon(self, streams: Array) -> None:
        self.counts[streams] = 0


@compiler("buffers/n_step.py")
def _fold(
    queues: Array,
    counts: Array,
    held: int,
    n: int,
    gamma: float,
    stream: Array,
    reward: Array,
    terminated: Array,
    truncated: Array,
    active: Array,
    next_active: Array,
    is_random: Array,
) -> tuple[Array, Array, Array, Array, Array, Array]:
    most = held + len(stream)
    first, last = np.empty(most, np.int64), np.empty(most, np.int64)
    rewards, discounts = np.empty(most, np.float32), np.empty(most, np.float32)
    is_cut = np.zeros(most, np.bool_)  # it ends before its last row, not after it
    closed = 0
    for row in range(len(stream)):
        queue, count = queues[stream[row]], counts[stream[row]]
        if active[row] and is_random[row]:
            for item in queue[:count]:
                first[closed], last[closed], is_cut[closed] = item.row, row, True
                rewards[closed], discounts[closed] = item.reward, item.discount
                closed += 1
            count = 0
        if active[row]:
            new = queue[count]
            new.row, new.decisions, new.reward, new.discount = held + row, 0, 0.0, 1.0
            count += 1
        kept = 0
        for i in range(count):
            item = queue[i]
            item.reward += item.discount * reward[row]
            item.discount *= gamma
            item.decisions += active[row]
            if terminated[row] or (next_active[row] and (truncated[row] or item.decisions >= n)):
                first[closed], last[closed] = item.row, row
                rewards[closed], discounts[closed] = item.reward, 0.0 if terminated[row] else item.discount
                closed += 1
            elif not truncated[row]:  # cut off between decisions, it has no state to bootstrap from
                queue[kept] = item
                kept += 1
        counts[stream[row]] = kept

    still_open, total = np.empty(most, np.int64), 0
    for s in range(len(counts)):
        for i in range(counts[s]):
            still_open[total], queues[s, i].row = queues[s, i].row, total
            total += 1
    return (
        first[:closed],
        last[:closed],
        rewards[:closed],
        discounts[:closed],
        is_cut[:closed],
        still_open[:total],
    )
