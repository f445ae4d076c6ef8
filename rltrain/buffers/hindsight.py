"""Hindsight experience replay (Andrychowicz et al., 2017)."""

import math
from typing import Any

import numpy as np

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.jit import compiler
from rltrain.base.spec import MOST_INFO, Array, Batch, Spec, Step
from rltrain.buffers.base import Buffer
from rltrain.buffers.open_episodes import OpenEpisodes
from rltrain.buffers.replay import Replay, ReplayConfig
from rltrain.buffers.ring import Columns
from rltrain.config.fields import Fraction, Resumable
from rltrain.config.schema import AgentConfig, Config

LONGEST = 1000  # steps after which an episode is stored although it goes on
CYCLES_TO_COMPARE = 20  # in which compute_reward varied, before the rest of the reward is compared with it
REDRAWS = 20  # so a rare move is replayed at most this many times as often
MOST_BYTES = 1e8  # of observations that are relabelled together

compiled = compiler("buffers/hindsight.py")


class HindsightConfig(ReplayConfig):
    relabel: Resumable[Fraction]
    moving: Resumable[Fraction]

    @property
    def packs_images(self) -> bool:
        return False  # goals could not be replaced in packed observations


class Hindsight(Replay):
    """Keeps single steps, each episode's side by side. A step's future is newer, so the ring still has it."""

    config: HindsightConfig
    config_class = HindsightConfig
    saved = (*Replay.saved, "waiting", "info_names", "best_going_on", "best_ending")
    goals: Any  # `vecenv.goals.Goals`, which the registry gives it

    def __init__(
        self, spec: Spec, config: HindsightConfig, agent: AgentConfig, rng: np.random.Generator
    ) -> None:
        super().__init__(spec, config, agent.model_copy(update={"n_step": 1}), rng)
        self.agent: Any = agent.for_spec(spec)
        self.folded = self.agent.n_step or 1
        self.batches: Replay | None = None
        self.ring.add_columns(
            {
                "left": ((), np.int32),  # later steps of its episode
                "moves": ((), np.bool_),  # it begins away from where its episode ends
                "failed": ((), np.bool_),  # it ended the episode, and not by reaching the goal
                "penalty": ((), np.float32),  # what it paid beyond compute_reward, such as a cost of effort
                "info": ((MOST_INFO,), np.float32),
            }
        )
        self.waiting = OpenEpisodes(spec.streams)
        self.info_names: list[str] = []
        self.to_compare: list[Array] = []  # [2, steps]: what compute_reward gave, and the rest
        self.largest_return = 0.0  # in size, among those of relabelled episodes
        # The most that compute_reward gave a real step that went on, and one that ended for no stated reason.
        self.best_going_on = self.best_ending = -math.inf

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        for is_wrong, fix in (
            (config.env.team or spec.members > 1, "an env with one agent"),
            (config.env.action_repeat > 1, "env.action_repeat=1, since compute_reward is for one step"),
            (config.train.overlap, "train.overlap=false, since it calls the env as it learns"),
            (cls.draw is not Replay.draw, "a subclass to override sample, since it never calls draw"),
            (cls.batch is not Replay.batch, "a subclass to override sample, since it never calls batch"),
        ):
            if is_wrong:
                raise ConfigError(f"buffer={config.buffer.name} needs {fix}.")

    def _transitions(self, step: Step) -> Columns:
        rows = super()._transitions(step) | {"info": self._numbers(step), "stream": step.stream}
        rows |= {"failed": step.terminated, "ends": step.terminated | step.truncated}
        return self._whole_episodes(rows)

    def _numbers(self, step: Step) -> Array:
        numbers, names = np.full((len(step.reward), MOST_INFO), np.nan, np.float32), self.info_names
        if len(infos := step.extras.get("info", ())):
            names[:] = [*dict.fromkeys([*names, *(name for info in infos for name in info)])][:MOST_INFO]
            numbers[:, : len(names)] = [[info.get(name, np.nan) for name in names] for info in infos]
        return numbers

    def _whole_episodes(self, new: Columns) -> Columns:
        """Those that these rows complete. The other rows wait."""
        completed = self.waiting.lengths + np.bincount(new["stream"], minlength=self.spec.streams) >= LONGEST
        completed[new["stream"][new["ends"]]] = True
        earlier = self.waiting.take(np.flatnonzero(completed))
        rows = {name: np.concatenate([earlier.get(name, x[:0]), x]) for name, x in new.items()}
        order = np.argsort(rows["stream"], kind="stable")
        stream, place = rows["stream"][order], np.arange(len(order))
        is_last = np.append(stream[1:] != stream[:-1], True)[: len(order)]
        stops = np.flatnonzero(rows["ends"][order] | is_last)
        episode = np.searchsorted(stops, place)
        stop = stops[episode]
        is_whole = rows["ends"][order][stop] | (np.bincount(episode)[episode] >= LONGEST)
        self.waiting.put({name: x[order[~is_whole]] for name, x in rows.items()})
        whole = {name: x[order[is_whole]] for name, x in rows.items()} | {"left": (stop - place)[is_whole]}
        whole |= {"penalty": np.zeros_like(whole["reward"]), "moves": np.zeros_like(whole["failed"])}
        if is_whole.any():
            self._judge_real_goals(whole)
            self._judge_final_goals(whole)
        return whole

    def _judge_real_goals(self, rows: Columns) -> None:
        goals, after = self.goals, rows["next_obs"]
        pairs = goals.achieved(after), goals.desired(after)[:, -1]
        reward, reached = goals.judge(*pairs, self.info_names, rows["info"], np.arange(len(after)))
        self.best_going_on = float(reward[~rows["failed"]].max(initial=self.best_going_on))
        self.best_ending = float(reward[rows["failed"] & ~reached].max(initial=self.best_ending))
        rows["failed"] &= ~self._reaches(reward, reached)
        is_rounding = np.isclose(rows["reward"], reward, rtol=1e-6, atol=0)
        rows["penalty"][:] = np.where(is_rounding, 0, rows["reward"] - reward)
        self._check_penalties(reward[~rows["failed"]], rows["penalty"][~rows["failed"]])

    def _check_penalties(self, reward: Array, penalty: Array) -> None:
        """A step keeps its penalty for every goal, which is wrong for a bonus on success or a factor."""
        if penalty.any() and np.ptp(reward):
            self.to_compare.append(np.array([reward, penalty], float))
        if len(self.to_compare) == CYCLES_TO_COMPARE:
            (of_reward, shared), (_, of_penalty) = np.cov(np.hstack(self.to_compare))
            self.to_compare.clear()
            if abs(shared) > 0.01 * of_reward and shared**2 > 0.98 * of_reward * of_penalty:
                raise RunError(
                    "The env's rewards differ from compute_reward's by an amount that follows the goal, such "
                    "as a bonus on success. buffer=her needs all of that inside compute_reward."
                )

    def _judge_final_goals(self, rows: Columns) -> None:
        """As if each episode's goal had been where it ended."""
        goals, left, place = self.goals, rows["left"], np.arange(len(rows["left"]))
        end = goals.achieved(rows["next_obs"])[place + left]
        (here, reached), (there, _) = (
            goals.judge(achieved, end, self.info_names, rows["info"], place)
            for achieved in (goals.achieved(rows["obs"]), end)
        )
        rows["moves"][:] = here != there
        paid = np.where(left, np.roll(here, -1) * ~self._reaches(here, reached), there)
        returns = np.bincount(place + left, self.agent.gamma**left * paid)
        self.largest_return = max(self.largest_return, float(np.abs(returns).max()))

    def _reaches(self, reward: Array, stated: Array) -> Array:
        """Without compute_terminated, success shows as an ending that pays more than any other step."""
        success_ends = self.best_ending > self.best_going_on > -math.inf
        return stated | (reward > self.best_going_on) if success_ends else stated

    def agree_with(self, demos: "Hindsight") -> None:
        """Pools what each has seen of the rewards that end an episode."""
        self.best_going_on = demos.best_going_on = max(self.best_going_on, demos.best_going_on)
        self.best_ending = demos.best_ending = max(self.best_ending, demos.best_ending)

    def set_n_step(self, steps: int) -> None:
        self.folded = steps

    def abandon(self, streams: Array) -> None:
        self.waiting.lengths[streams] = 0

    def with_relabelled(self, obs: Array) -> Array:
        """These observations, and copies of them whose goal is what they have achieved."""
        relabelled = obs.copy()
        self.goals.desired(relabelled)[:] = self.goals.achieved(obs)[:, None]
        return np.concatenate([obs, relabelled])

    def sample(self, batch_size: int) -> Batch[Array]:
        replay = self._relabelled(self._replay(batch_size))
        return replay.batch(np.arange(batch_size))

    def for_updates(self, count: int, batch_size: int) -> Buffer | None:
        """All their batches in a plain replay, for which the env is asked only once."""
        rows = count * batch_size
        has_own_sample = type(self).sample is not Hindsight.sample or type(self).samples is not Replay.samples
        if not len(self) or has_own_sample or 8 * self.spec.obs_size * rows > MOST_BYTES:
            return super().for_updates(count, batch_size)
        if self.batches is None or self.batches.ring.capacity != rows:
            self.batches = self._replay(rows)
        return self._relabelled(self.batches)

    def _replay(self, rows: int) -> Replay:
        replay = Replay(self.spec, self.config.model_copy(update={"capacity": rows}), self.agent, self.rng)
        replay.in_order = True
        return replay

    def _relabelled(self, replay: Replay) -> Replay:
        """Replaces all of its transitions."""
        stored, new, goals, count = self.ring.columns, replay.ring.columns, self.goals, replay.ring.capacity
        uniforms = self.rng.random((4, count))
        slots, is_chosen = self._slots(self._places(uniforms[0])), uniforms[1] < self.config.relabel
        _prefer_moves(
            slots,
            uniforms[1] < self.config.relabel * self.config.moving,
            uniforms[3],
            stored["moves"],
            self.first,
            len(self),
        )
        goal, seen, achieved, desired = _pick_goals(
            slots,
            is_chosen,
            uniforms[2],
            self.folded,
            stored["left"],
            goals.achieved(stored["next_obs"]),
        )
        info = stored["info"][:, : len(self.info_names)]
        rewards, ends = goals.judge(achieved, desired, self.info_names, info, seen)
        last = _returns(
            *(
                slots,
                is_chosen,
                self.folded,
                float(self.agent.gamma),
                rewards,
                self._reaches(rewards, ends),
            ),
            *(stored["left"], stored["failed"], stored["penalty"], stored["reward"], stored["discount"]),
            *(new["reward"], new["discount"]),
        )
        for name in new.keys() - {"reward", "discount"}:
            stored[name].take(last if name.startswith("next_") else slots, 0, new[name], "clip")
        for name in ("obs", "next_obs"):
            _put(goals.desired(new[name]), is_chosen, goal)
        replay.first = replay.ring.written
        replay.ring.written += count
        return replay


@compiled
def _wrapped(slot: int, capacity: int) -> int:
    """Several times as fast as a remainder."""
    return slot - capacity if slot >= capacity else slot


@compiled
def _prefer_moves(
    slots: Array, is_picky: Array, uniforms: Array, moves: Array, first: int, size: int
) -> None:
    """Draws again, in random strides. A goal that never moved is reached by doing nothing."""
    start = first % len(moves)
    for i in np.flatnonzero(is_picky):
        place, stride = _wrapped(slots[i] - start + len(moves), len(moves)), int(uniforms[i] * size)
        for _ in range(REDRAWS):
            if moves[slots[i]]:
                break
            place = _wrapped(place + stride, size)
            slots[i] = _wrapped(start + place, len(moves))


@compiled
def _pick_goals(
    slots: Array, is_chosen: Array, uniforms: Array, n_step: int, left: Array, achieved: Array
) -> tuple[Array, Array, Array, Array]:
    """Each chosen transition's goal. For each of their steps: its slot, what it achieved, and that goal."""
    capacity, size = achieved.shape
    goal, seen = np.empty((len(slots), size), np.float32), np.empty(len(slots) * n_step, np.int64)
    pairs, count = np.empty((2, len(seen), size), np.float32), 0
    for i in np.flatnonzero(is_chosen):
        steps = left[slots[i]] + 1
        future = _wrapped(slots[i] + int(uniforms[i] * steps), capacity)
        for step in range(min(n_step, steps)):
            seen[count] = slot = _wrapped(slots[i] + step, capacity)
            for column in range(size):
                pairs[0, count, column] = achieved[slot, column]
                pairs[1, count, column] = goal[i, column] = achieved[future, column]
            count += 1
    return goal, seen[:count], pairs[0, :count], pairs[1, :count]


@compiled
def _returns(
    slots: Array,
    is_chosen: Array,
    n_step: int,
    gamma: float,
    paid: Array,
    reached: Array,
    left: Array,
    failed: Array,
    penalty: Array,
    rewards: Array,
    discounts: Array,
    total: Array,
    discount: Array,
) -> Array:
    """Fills `total` and `discount`, and gives the last slots. `paid` and `reached` are for new goals."""
    last, judged = slots.copy(), 0
    for i in range(len(slots)):
        steps, total[i], discount[i] = min(n_step, left[slots[i]] + 1), 0.0, 1.0
        for step in range(steps):
            last[i] = slot = _wrapped(slots[i] + step, len(left))
            total[i] += discount[i] * (paid[judged + step] + penalty[slot] if is_chosen[i] else rewards[slot])
            discount[i] *= gamma
            if (reached[judged + step] or failed[slot]) if is_chosen[i] else discounts[slot] == 0:
                discount[i] = 0.0
                break
        if is_chosen[i]:
            judged += steps
    return last


@compiled
def _put(desired: Array, is_chosen: Array, goal: Array) -> None:
    for i in np.flatnonzero(is_chosen):
        for frame in range(desired.shape[1]):
            for column in range(desired.shape[2]):
                desired[i, frame, column] = goal[i, column]
