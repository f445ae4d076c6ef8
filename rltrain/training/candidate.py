"""What evaluation keeps: copies of the policy, and what they have scored."""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean

from rltrain.base.state import State
from rltrain.training.episodes import Episode


@dataclass(frozen=True, eq=False)
class Candidate:
    """A copy of the policy at one step, and what it has scored. Its fields are keys of best.pt."""

    policy: State
    weights: State  # of the whole agent
    wrappers: State | None  # the statistics of training's normalising wrappers
    env_steps: int
    returns: list[float] = field(default_factory=list)  # on the fixed seeds, which every candidate plays
    fresh_returns: list[float] = field(default_factory=list)  # on seeds of its own, to earn the target
    costs: list[list[float]] = field(default_factory=list)  # `Episode.costs` of those, then of these
    attempt: int = 0  # the number of its attempt at the target, if it has made one
    bound: float = -math.inf  # that its fresh returns put on its true mean

    def after(self, episodes: list[Episode], are_fresh: bool = False) -> "Candidate":
        returns = [each.score for each in episodes]
        costs = self.costs + [list(each.costs) for each in episodes if each.costs]
        if are_fresh:
            return replace(self, fresh_returns=self.fresh_returns + returns, costs=costs)
        return replace(self, returns=self.returns + returns, costs=costs)

    def unscored(self) -> "Candidate":
        return Candidate(self.policy, self.weights, self.wrappers, self.env_steps)

    @property
    def episodes(self) -> int:
        return len(self.returns) + len(self.fresh_returns)

    @property
    def score(self) -> float:
        return fmean(self.returns + self.fresh_returns)

    def state_dict(self) -> State:
        return dict(vars(self))


@dataclass
class History:
    """All that a run's evaluations have found."""

    best_max_steps: int | None  # the `eval.max_steps` under which the best was scored
    best: Candidate | None = None
    last_return: float | None = None
    last_episodes: int = 0  # of which that is the mean
    scored_at: int = 0  # the env step of the last policy that played
    attempts: int = 0  # at the target
    lowest: float = math.inf  # return
    longest: int = 0  # episode
    steps: int = 0
    errors: int = 0  # of the env, which `env.on_error=skip` let pass
    is_endless: bool = False  # see `Arena`

    def state_dict(self) -> State:
        return vars(self) | {"best": self.best and self.best.state_dict()}

    def load_state_dict(self, state: State) -> None:
        vars(self).update(state, best=state["best"] and Candidate(**state["best"]))
