"""The building as a learner should meet it: few decisions, few actions, a quiet reward."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.base.errors import ConfigError

from .car import step_energy
from .choices import DARK, OPEN, PLAN, adopt, can_park, classify_calls, update_plan, watch_buttons
from .env import Elevator, as_actions
from .features import (
    CALL_FEATURES,
    LIMIT,
    OWN_FEATURES,
    RIVAL_FEATURES,
    describe_call,
    describe_own,
    describe_rivals,
    offer_calls,
    time_to,
)
from .options import check_keys, number, whole_number
from .state import DOOR_TIME, DT, MAX_ACCELERATION, MAX_SPEED, NONE, STANDBY_POWER, njit

TYPICAL_MASS = 60.0  # kg
# What no dispatcher can save a rider: doors closing and opening, speeding up and braking.
RIDE_OVERHEAD = 2 * DOOR_TIME + MAX_SPEED / MAX_ACCELERATION


class LearnerView(
    gym.Wrapper[np.ndarray, np.ndarray, np.ndarray, np.ndarray], gym.utils.RecordConstructorArgs
):
    """Each car takes one of a few calls, or none, and is asked only when that choice has changed.

    Action 0 takes no call, 1 to `calls` take the call in that slot, and the rest go to the `parking` floors.
    The physics, the passengers and the scalar reward are the plain env's. `info` gains the team keys
    `active`, `action_mask` and `reward`.
    """

    def __init__(
        self,
        env: gym.Env,
        calls: int = 3,
        parking: Sequence[int] = (),
        retry: float = 4.0,
        insist: float = 30.0,
        team_share: float = 0.5,
        refund: float = 1.0,
        reward_scale: float = 0.1,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self,
            calls=calls,
            parking=parking,
            retry=retry,
            insist=insist,
            team_share=team_share,
            refund=refund,
            reward_scale=reward_scale,
        )
        gym.Wrapper.__init__(self, env)
        if not isinstance(env.unwrapped, Elevator):
            raise ConfigError(f"LearnerView wraps the elevator, not {type(env.unwrapped).__name__}.")
        if isinstance(parking, str) or not isinstance(parking, Sequence):
            raise ConfigError(f"parking must be a list of floors, not {parking!r}.")
        self._elevator = elevator = env.unwrapped
        floors, cars = elevator.floors, elevator.cars
        self._slots = whole_number("calls", calls, 1, 64)
        self._parking = np.array(
            [whole_number("A parking floor", f, 1, floors) - 1 for f in parking], np.int64
        )
        self._retry = number("retry", retry, 0)
        self._insist = number("insist", insist, 0)
        self._team_share = number("team_share", team_share, 0, 1)

        time, energy, gave_up = (
            weight * number("reward_scale", reward_scale, 0) for weight in elevator.weights
        )
        joules_per_metre = step_energy(TYPICAL_MASS, 0.0, 1.0, False) - STANDBY_POWER * DT
        refund = number("refund", refund, 0, 1)
        per_metre = refund * (time / MAX_SPEED + energy * joules_per_metre)
        self._prices = (time, energy, gave_up, per_metre, refund * time * RIDE_OVERHEAD)

        self._obs_shape = (cars, OWN_FEATURES + self._slots * CALL_FEATURES + (cars - 1) * RIVAL_FEATURES)
        self._mask_shape = (cars, 1 + self._slots + len(self._parking))
        self.observation_space = gym.spaces.Box(-LIMIT, LIMIT, self._obs_shape, np.float32)
        self.action_space = gym.spaces.MultiDiscrete([self._mask_shape[1]] * cars)
        self._forget()

    def _forget(self) -> None:
        floors, cars = self._elevator.floors, self._elevator.cars
        self._plans = np.zeros(cars, PLAN)
        self._plans["call"] = self._plans["parking"] = NONE
        self._ages = np.full(2 * floors, DARK)
        self._kinds = np.zeros((cars, 2 * floors), np.int64)
        self._offers = np.full((cars, self._slots), NONE, np.int64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        self._forget()
        info["reward"] = np.zeros(len(self._plans), np.float32)
        return self._look(info), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        building, cars = self._elevator.building, len(self._plans)
        actions, orders = as_actions(action, cars), np.empty(cars, np.int64)
        adopt(building.cars, self._plans, self._offers, self._parking, actions, orders, self._elevator.floors)
        _, reward, terminated, truncated, info = self.env.step(orders)
        info["reward"] = np.empty(cars, np.float32)
        credit(building.cars, building.queues, building.tally, self._prices, self._team_share, info["reward"])
        return self._look(info), reward, terminated, truncated, info

    def _look(self, info: dict[str, Any]) -> np.ndarray:
        building = self._elevator.building
        obs = np.zeros(self._obs_shape, np.float32)
        info["active"] = active = np.empty(len(obs), np.bool_)
        info["action_mask"] = mask = np.empty(self._mask_shape, np.bool_)
        state = building.cars, building.stops, self._plans, self._ages, self._kinds, self._offers
        times = survey(*state, building.queues, self._retry)
        present(*state, times, self._parking, self._insist, obs, active, mask)
        return obs


def make_view(view: Mapping[str, Any] | None = None, **building: Any) -> LearnerView:
    """An entry point for Gymnasium: `view` holds LearnerView's options, and the rest are Elevator's."""
    check_keys("view", view or {}, list(inspect.signature(LearnerView).parameters)[1:])
    return LearnerView(Elevator(**building), **(view or {}))


@njit
def survey(
    cars: np.ndarray,
    stops: np.ndarray,
    plans: np.ndarray,
    ages: np.ndarray,
    kinds: np.ndarray,
    offers: np.ndarray,
    queues: np.ndarray,
    retry: float,
) -> np.ndarray:
    """Bring the plans and the offers up to date. Returns each car's time to each lit call."""
    watch_buttons(cars, queues, ages)
    for index in range(len(cars)):
        update_plan(cars, index, stops[index], plans[index], ages)
    times = np.empty(kinds.shape)
    for index in range(len(cars)):
        classify_calls(cars, index, stops, plans, ages, kinds[index], retry)
        for call in range(len(ages)):
            if ages[call] != DARK:
                times[index, call] = time_to(cars[index], stops[index], plans[index], call)
        offer_calls(kinds[index], times[index], offers[index])
    return times


@njit
def present(
    cars: np.ndarray,
    stops: np.ndarray,
    plans: np.ndarray,
    ages: np.ndarray,
    kinds: np.ndarray,
    offers: np.ndarray,
    times: np.ndarray,
    parking: np.ndarray,
    insist: float,
    obs: np.ndarray,
    active: np.ndarray,
    mask: np.ndarray,
) -> None:
    slots = offers.shape[1]
    for index in range(len(cars)):
        car, plan, row = cars[index], plans[index], obs[index]
        describe_own(car, stops[index], plan, kinds[index], row)
        describe_rivals(cars, index, stops, plans, row[OWN_FEATURES + slots * CALL_FEATURES :])
        has_choice = overdue = False
        for slot in range(slots):
            call = offers[index, slot]
            mask[index, 1 + slot] = call != NONE
            if call != NONE:
                kind, part = kinds[index, call], row[OWN_FEATURES + slot * CALL_FEATURES :]
                describe_call(cars, index, stops, plans, call, kind, ages[call], times[:, call], part)
                has_choice = True
                overdue |= kind == OPEN and ages[call] >= insist
        # Without this, a team that has not yet learnt much could all leave a call to each other for ever.
        mask[index, 0] = may_idle = not (plan.free and overdue)
        for spot in range(len(parking)):
            mask[index, 1 + slots + spot] = may_idle and can_park(car, plan, parking[spot])
            has_choice |= mask[index, 1 + slots + spot]
        active[index] = plan.news = plan.news and has_choice
        for feature in range(len(row)):
            row[feature] = min(max(row[feature], -LIMIT), LIMIT)


@njit
def credit(
    cars: np.ndarray,
    queues: np.ndarray,
    tallies: np.ndarray,
    prices: tuple[float, float, float, float, float],
    team_share: float,
    rewards: np.ndarray,
) -> None:
    """Every car pays for all who wait, for its own riders and energy, and a share of the others'.

    What a direct ride costs is refunded as it goes. That is the same under every policy that delivers
    the rider, so it takes away noise and leaves the best policy as it was.
    """
    per_second, per_joule, per_loss, per_metre, per_boarding = prices
    shared = per_loss * tallies[0].just_gave_up
    for waiting in queues:
        shared += per_second * DT * waiting
    for index in range(len(cars)):
        car = cars[index]
        own = (car.aboard - car.in_doorway) * (per_second * DT - per_metre * car.moved)
        own += per_joule * (car.energy - STANDBY_POWER * DT) - per_boarding * car.boarded
        rewards[index] = -(1 - team_share) * own
        shared += team_share * own
    for index in range(len(cars)):
        rewards[index] -= shared
