"""The checks, and what they find."""

import itertools
import statistics
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rltrain.base import archive, notices
from rltrain.base.errors import RunError
from rltrain.base.imports import imports_restored
from rltrain.base.loading import extend_path
from rltrain.base.state import State, globals_preserved
from rltrain.base.waits import Wait
from rltrain.check.generators import USE_THE_SEED, unseeded_generator
from rltrain.check.lists import hints
from rltrain.check.survey import Survey, first_difference
from rltrain.check.trial import Moment, Trial, WatchedSimulator
from rltrain.config.schema import Config
from rltrain.networks.normalizer import Normalizer, make_moments
from rltrain.runs.threads import torch_threads
from rltrain.vecenv.adapters.vector import AutoresetError
from rltrain.vecenv.codecs.members import MembersCodec
from rltrain.vecenv.codecs.sets import picking_advice
from rltrain.vecenv.codecs.spaces import leaves
from rltrain.vecenv.factory import with_paths
from rltrain.vecenv.goals import has_goals

SURVEY, RESUMED, OTHER = range(3)  # streams of random actions
STEPS_TO_SAVE = 20  # the most that are played to reach the middle of an episode
FEWEST_STEPS = 1000  # to conclude that something never happens


class CheckResult(NamedTuple):
    check: str
    is_problem: bool  # it spoils a run; else it is a note
    message: str
    override: str | None = None  # that mends it
    traceback: str | None = None


class Examination:
    """Only one env exists at a time, since real hardware allows no more."""

    def __init__(self, config: Config, steps: int, seconds: float) -> None:
        # Scores are of whole episodes, as in evaluation.
        plain = {"num_envs": 1, "workers": False, "failure_reward": None, "terminal_on_life_loss": False}
        self.config = config.model_copy(update={"env": config.env.model_copy(update=plain)})
        self.steps, self.seconds = steps, seconds
        self.findings: list[CheckResult] = []
        self.spaces: tuple[spaces.Space, spaces.Space] | None = None
        self.survey: Survey | None = None
        self.is_own, self.is_vector, self.steps_per_second = True, False, 0.0
        with imports_restored(), globals_preserved(), torch_threads(1), notices.channel(self._note):
            extend_path(config.code_paths)
            try:
                self.config = self.config.replace(env=with_paths(self.config.env, None))
                with Wait("Checking") as wait:
                    self._examine(wait)
            except AutoresetError as error:
                self._add("autoreset", True, str(error))
            except RunError as error:
                traceback = "".join(getattr(error, "__notes__", ())) or None
                message = str(error) if str(error).endswith(".") else f"The env could not be made: {error}."
                self.findings.append(CheckResult("failure", True, message, None, traceback))
        self.findings.sort(key=lambda finding: not finding.is_problem)

    @property
    def has_problems(self) -> bool:
        return any(finding.is_problem for finding in self.findings)

    def _examine(self, wait: Wait) -> None:
        env, seed = self.config.env, self.config.seed
        with closing(Trial(env, seed)) as trial:
            env, self.is_vector = trial.envs.config, trial.envs.facts.copies is not None
            self.spaces = trial.codec.observation_space, trial.codec.action_space
            for name in trial.codec.unexplained_lists:  # now, since picking an absent item may fail
                self._add("list", False, picking_advice(name), f"env.picks={name}")
            for message in trial.codec.missed_images():
                self._note(message)
            trial.start(1)
            self.is_own = trial.run(WatchedSimulator.inspect).is_own
            if cause := trial.run(unseeded_generator):
                self._add("seeds", True, cause)
            with Wait("Playing at random", self.steps, deadline=time.perf_counter() + self.seconds):
                self.survey = survey = Survey(trial.play(SURVEY), self.steps, self.seconds)
            wait.expect(4 * len(survey.opening) + STEPS_TO_SAVE)
            traits = trial.run(WatchedSimulator.inspect)
            self.steps_per_second = traits.steps_per_second
            self._check_observations(trial, survey, traits.outside)
            self._check_episodes(survey, trial.envs.facts.time_limit)
            if traits.is_zero_sum:
                self._note(
                    "The members' rewards cancel out, so every policy scores 0, and the latest is kept."
                )
            else:
                self._check_rewards(trial, survey)
            if self.is_vector and survey.returns:
                trial.where = "as it was stepped past an episode's end"
                steps = min(survey.steps, 2 * max(map(len, survey.rewards)) + 1)
                trial.run(WatchedSimulator.pass_an_end, steps, calls=steps)
            if not env.replay:
                return self._add("seeds", False, "With env.replay=false, seeds and resuming are not checked.")
            trial.start(1)
            leak = first_difference(survey.opening, trial.play(SURVEY))
            if env.reseed is False and self.config.env.reseed is None:
                message = (
                    "The env starts over whenever its reset gets a seed, so only the first reset gets one."
                )
                self._add("rewinding", False, message)
            elif trial.envs.facts.rewinds and env.reseed:
                message = (
                    "The env starts over at every seeded reset, so training would see only its first data."
                )
                self._add("rewinding", True, message, "env.reseed=false")

        with closing(Trial(env, seed)) as trial:
            trial.start(1)
            if difference := first_difference(survey.opening, trial.play(SURVEY)):
                return self._report_seeds(difference)
            self.findings = [each for each in self.findings if each.check != "seeds"]  # an unused generator
            if leak and (env.reseed or traits.saves):
                self._report_leak(leak, traits.saves)
            snapshot, expected = self._interrupt(trial, len(survey.opening))
        with closing(Trial(env, seed)) as trial:
            self._check_resume(trial, snapshot, expected, traits.saves)
            # It would repeat what is known, and take forbidden actions.
            if not (self.has_problems or leak or trial.spec.masked):
                self._ask_gymnasium(trial)

    def _check_observations(self, trial: Trial, survey: Survey, outside: str | None) -> None:
        if outside:
            remedy = (
                "Training does not clip it, so look for a wrong unit or a runaway state, or widen the space."
            )
            self._add("bounds", self.is_own, f"The {outside}. {remedy}")
        space, spec = trial.codec.observation_space, trial.spec
        if not survey.varies.any() and not all(_has_one_value(leaf) for _, leaf in leaves(space)):
            message = (
                f"The observation never changed in {survey.steps:,} steps, so a policy has nothing to go by."
            )
            self._add("constant", self.is_own and self._is_enough(survey), message)
        elif self.is_own and survey.returns and (names := _constant_features(trial, survey)):
            listed = ", ".join(names[:5])
            if len(names) > 5:
                listed += f" and {len(names) - 5:,} more"
            self._add("constant", False, f"Under random actions, {listed} never changed.")
        if not spec.image_shape:
            rows = np.array([moment.obs for moment in survey.opening]).reshape(-1, *spec.obs_shape)
            moments = make_moments(spec)
            moments.add(rows)
            Normalizer(spec).report_losses(rows, moments)
            for feature in survey.runaway_features()[:1]:
                message = (
                    f"Under random actions, feature {feature} of the observation grows exponentially. Beside "
                    "such readings, those of the working range look alike, and so do their rewards. "
                    "Clip the state, or terminate the episode when it leaves that range."
                )
                self._add("runaway", self.is_own, message)
        for message, override in hints(trial.codec, survey):
            self._add("list", False, message, override)
        if has_goals(space) and self.config.buffer.name != "her":
            message = (
                f"The observation has goals, and buffer={self.config.buffer.name} does not relabel them."
            )
            self._add("goal", False, message, "buffer=her")

    def _check_episodes(self, survey: Survey, time_limit: int | None) -> None:
        longest, limit = max(map(len, survey.rewards)), self.config.eval.step_limit
        if self.config.eval.max_steps is None and (time_limit or survey.returns):
            limit = longest  # evaluation plays its episodes whole
        if longest <= limit:
            if not survey.returns:
                message = (
                    f"No episode ended in {survey.steps:,} steps. --seconds and --steps let the check go on."
                )
                self._add("endless", False, message)
        elif survey.returns or self.config.env.max_episode_steps:
            message = (
                f"An episode went on for {longest:,} steps, and evaluation stops at eval.max_steps={limit}."
            )
            self._add("endless", False, f"{message} Raise that, or lower env.max_episode_steps.")
        else:
            message = (
                f"No episode ended in {longest:,} steps, so training would see only one start and no score."
            )
            self._add(
                "endless", self.is_own, f"{message} Set env.max_episode_steps.", "env.max_episode_steps=1000"
            )

    def _check_rewards(self, trial: Trial, survey: Survey) -> None:
        """Plays the same seeds with other actions, the episodes with the rarest returns first."""
        usual = statistics.median(survey.returns or [0])
        episodes = sorted(enumerate(survey.rewards, 1), key=lambda pair: -abs(sum(pair[1]) - usual))
        values = {reward for rewards in survey.rewards for reward in rewards}
        deadline, compared = time.monotonic() + self.seconds, 0
        for episode, rewards in episodes:
            if rewards and time.monotonic() < deadline:
                trial.start(episode)
                for reward, moment in zip(rewards, trial.play(OTHER + episode, holds=True), strict=False):
                    ends = moment.step == len(rewards) and episode <= len(survey.returns)
                    # How long an episode lasts matters unless nothing is ever paid.
                    if moment.reward != reward or (moment.ends != ends and values != {0}):
                        return
                    compared += 1
                    if moment.ends:
                        break
        if not survey.returns and compared < FEWEST_STEPS:
            return
        steps, is_sparse = survey.steps + compared, len(values) == 1
        if is_sparse:
            message = (
                f"The reward was {values.pop():g} at each of {steps:,} random steps, whatever the action. "
                "An agent learns nothing until it finds another: check the reward, or add one for progress."
            )
        else:
            message = (
                f"The reward ignores the action: with the same seeds, other actions got the same rewards "
                f"for {compared:,} steps. Check that step uses the action."
            )
        is_goal_env = has_goals(trial.codec.observation_space)
        self._add(
            "reward", self.is_own and self._is_enough(survey) and not (is_sparse and is_goal_env), message
        )

    def _is_enough(self, survey: Survey) -> bool:
        return survey.steps >= min(self.steps, FEWEST_STEPS)

    def _report_seeds(self, difference: str) -> None:
        message = f"Seeds do not repeat. With the same seeds and actions, a new env differed: {difference}."
        cause = next((each for each in self.findings if each.check == "seeds"), None)
        if cause:
            self.findings.remove(cause)
        advice = f"Look for the clock, or for state in a class or module. {USE_THE_SEED}"
        self._add("seeds", True, f"{message} {cause.message if cause else advice}")

    def _report_leak(self, difference: str, saves: bool) -> None:
        message = (
            f"State survives a reset. With the same seeds and actions, a used env differed: {difference}."
        )
        if saves:
            self._add("reset", False, f"{message} If that is a curriculum, all is well.")
        else:
            remedy = "Set it in reset. If it is meant to last, give the env state_dict and load_state_dict."
            self._add("reset", True, f"{message} {remedy}")

    def _interrupt(self, trial: Trial, steps: int) -> tuple[State, list[Moment]]:
        """A save in the middle of an episode, as a checkpoint holds it, and how the env went on."""
        for moment in itertools.islice(trial.play(RESUMED), STEPS_TO_SAVE):
            if moment.step > 2 and not moment.ends:
                break
        trial.where = "as it was saved"
        with TemporaryDirectory() as folder:
            archive.write(Path(folder, "env.pt"), trial.run(WatchedSimulator.save))
            snapshot = archive.read(Path(folder, "env.pt"))
        return snapshot, list(itertools.islice(trial.play(RESUMED), steps))

    def _check_resume(self, trial: Trial, snapshot: State, expected: list[Moment], saves: bool) -> None:
        trial.where = "as it was restored"
        trial.view, reason = trial.run(WatchedSimulator.load, snapshot, calls=self.steps)
        if not reason and (reason := first_difference(expected, trial.play(RESUMED))) and saves:
            reason += ". Check that state_dict holds all that changes"
        if reason and not any(each.check == "reset" and each.is_problem for each in self.findings):
            self._add("resume", True, f"A resume would not be exact: {reason}.")

    def _ask_gymnasium(self, trial: Trial) -> None:
        if objection := trial.run(WatchedSimulator.ask_gymnasium, calls=100):
            message = f"rltrain takes this env as it is, but Gymnasium's checker objects: {objection}"
            self._add("gymnasium", False, message)

    def _add(self, check: str, is_problem: bool, message: str, override: str | None = None) -> None:
        if all(finding.message != message for finding in self.findings):
            self.findings.append(CheckResult(check, is_problem, message, override))

    def _note(self, message: str) -> None:
        self._add("notice", False, message)


def _has_one_value(leaf: spaces.Space) -> bool:
    if isinstance(leaf, spaces.Discrete):
        return bool(leaf.n == 1)
    return isinstance(leaf, spaces.Box) and bool((leaf.low == leaf.high).all())


def _constant_features(trial: Trial, survey: Survey) -> list[str]:
    """Of real-valued parts: it is no surprise that chance never shows some pixel or category."""
    columns, names = trial.codec.features(), list[str]()
    varies = np.asarray(survey.varies.reshape(-1, trial.spec.obs_size // trial.spec.frame_stack).any(axis=0))
    is_array_team = trial.codec.team and not isinstance(trial.codec, MembersCodec)
    for path, leaf in leaves(
        trial.codec.observations.space if is_array_team else trial.codec.observation_space
    ):
        if path in columns and leaf.dtype.kind == "f":
            still = ~varies[columns[path]].reshape(leaf.shape)
            places = ((*path, *index) for index in np.argwhere(still & (leaf.low < leaf.high)).tolist())
            names += ["observation" + "".join(f"[{key!r}]" for key in place) for place in places]
    return names
