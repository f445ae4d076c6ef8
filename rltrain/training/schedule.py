"""How many envs to step, and how much to learn from each step, given what a step costs and the budget.

It fills in only keys that are null, and applies to an agent that leaves `train.train_steps` so.
"""

import math
from fractions import Fraction

from rltrain.agents.auto.config import AutoConfig
from rltrain.base.spec import Spec
from rltrain.buffers.hindsight import HindsightConfig
from rltrain.config.checks import has_shipped_agent, is_shipped
from rltrain.config.env import CHEAP_STEP, FREE_STEP, EnvConfig
from rltrain.config.schema import Config
from rltrain.noise.bursts import BurstsConfig

# They count env steps, and last as many updates however many of those a step gets beyond one.
SCHEDULES = (
    *("train.warmup_steps", "train.random_steps", "agent.lr_decay_steps", "eval.average_steps"),
    *("noise.epsilon_steps", "noise.after", "noise.fade_steps", "buffer.beta_steps"),
)
UPDATE_SECONDS = 0.001  # about what an update of agent=auto takes
ITEM_SECONDS = 25e-6  # that the room for each item of a set adds
UPDATE_SHARE = 1 / 3  # of the time spent waiting for the envs, which updates may add
MOST_UPDATES = 8  # for each step; more gain little, and overfit the few steps that there are
DECAY_PER_UPDATE = 0.25  # of the weights, for each of a step's updates beyond the first
FREE_STEPS, FREE_CHOICES = 2, 4  # for each update, of continuous and of discrete actions; more cost score
LONGER_PATIENCE = 2  # with so few updates
LEAST_UPDATES = 20_000  # in a run, where few steps are allowed
MOST_ENVS = 16
LEAST_STEPS_OF_ENV = 2000  # in the run, or too few episodes would end
CYCLE_STEPS_OF_ENV = 10  # its quick and slow steps even out, and a stop within a cycle drops few
LOOKAHEAD = 32  # steps; enough for sixteen envs whose steps vary tenfold
PIXEL_SECONDS = 8e-7  # that each number of an image adds to an update
IMAGE_STEP_SECONDS = 0.003  # of updates, which a step of the cheapest env still gets
FEWEST_UPDATES = Fraction(1, 8)  # for each step
LONGER_EPOCHS = 3  # with so few, on images
RANDOM_SHARE = 0.25  # of the budget, at the most
RANDOM_SHARE_OF_TIME = 0.1  # a step's cost is rounded, and resets and evaluation take time too


def is_scheduled(config: Config) -> bool:
    return "train.train_steps" in config.null_keys


def is_slow(env: EnvConfig) -> bool:
    return (env.step_seconds or CHEAP_STEP) > CHEAP_STEP


def with_workers(config: Config, env: EnvConfig, cores: int) -> EnvConfig:
    """A slow simulator gets a process on each core. `env` is `config.env`, resolved."""
    # Without evaluation or replay it may be hardware, which exists only once.
    may_copy = config.eval.episodes and env.replay and not env.vector
    if not (is_scheduled(config) and may_copy and is_slow(env)):
        return env
    if "env.num_envs" in config.null_keys and (env.workers or "env.workers" in config.null_keys):
        # They share a budget of steps, but each has the whole of a budget of time.
        filled = MOST_ENVS if config.is_open_ended else config.total_steps // LEAST_STEPS_OF_ENV
        env = env.replace(num_envs=max(1, min(cores, MOST_ENVS, filled)))
    if "env.workers" in config.null_keys:
        env = env.replace(workers=env.num_envs > 1)
    return env


def lookahead(config: Config) -> int:
    """It does not follow from `env.workers`, so that a run can be resumed with or without them."""
    env = config.env
    if env.lookahead is not None:
        return env.lookahead
    # A user's noise may draw from a generator that all envs share.
    gains = is_slow(env) and env.num_envs > 1 and not env.vector and is_shipped(config.noise)
    return LOOKAHEAD if gains else 0


def wait_per_step(env: EnvConfig) -> float:
    """Seconds, with the envs that step side by side counted in."""
    side_by_side = env.num_envs if env.in_workers and not env.vector else 1
    return (env.step_seconds or CHEAP_STEP) / side_by_side


def most_random_steps(config: Config, learning: float) -> float:
    """Within the run's limits, with so many seconds of updates for each step."""
    in_time = (config.train.max_seconds or math.inf) / (wait_per_step(config.env) + learning)
    steps = math.inf if config.is_open_ended else config.total_steps
    return min(RANDOM_SHARE * steps, RANDOM_SHARE_OF_TIME * in_time)


def update_seconds(spec: Spec) -> float:
    pixels = spec.frame_stack * math.prod(spec.image_shape or (0,))
    return UPDATE_SECONDS + PIXEL_SECONDS * pixels + ITEM_SECONDS * sum(each.most for each in spec.sets)


def steps_per_update(config: Config, spec: Spec) -> int:
    """More than one where steps are next to free, and time counts and not their number."""
    train = config.train
    if not config.is_open_ended and train.target_return is None and not train.max_seconds:
        return 1
    # Prices and relabelled goals change what old steps teach, so those are needed again and again.
    if config.constraints or isinstance(config.buffer, HindsightConfig):
        return 1
    if (config.env.step_seconds or CHEAP_STEP) > FREE_STEP:
        return 1
    steps = FREE_CHOICES if spec.discrete else FREE_STEPS
    while not config.is_open_ended and steps > 1 and config.total_steps < steps * LEAST_UPDATES:
        steps //= 2
    return steps


def updates_per_step(config: Config, spec: Spec) -> Fraction:
    """More than one where steps are slow, or few. Less than one where they cost far less than an update."""
    seconds = UPDATE_SHARE * wait_per_step(config.env)
    if spec.image_shape:
        steps = math.ceil(update_seconds(spec) / max(seconds, IMAGE_STEP_SECONDS))
        return max(Fraction(1, steps), FEWEST_UPDATES)
    if (steps := steps_per_update(config, spec)) > 1:
        return Fraction(1, steps)
    wanted = seconds / update_seconds(spec)
    if config.train.total_steps and not config.train.max_seconds:
        wanted = max(wanted, LEAST_UPDATES // config.train.total_steps)
    return Fraction(max(1, min(round(wanted), MOST_UPDATES)))


def denser_schedules(config: Config, spec: Spec) -> dict[str, float]:
    """The null keys that differ from their usual values."""
    if not is_scheduled(config) or (config.env.vector and not is_slow(config.env)):
        return {}
    train, updates = config.train, updates_per_step(config, spec)
    shrinking = (*SCHEDULES, "train.patience", "eval.steps")
    keys = [key for key in config.null_keys if key in shrinking]
    found: dict[str, float] = {key: math.ceil(config.usual[key] / max(1, updates)) for key in keys}
    most = most_random_steps(config, updates * update_seconds(spec))
    for key in found.keys() & {"train.warmup_steps", "train.random_steps"}:
        found[key] = int(min(found[key], most))
    if updates < 1:
        found["train.patience"] = LONGER_PATIENCE * train.patience
    if spec.image_shape or updates == 1:
        found["train.train_steps"] = math.ceil(updates * config.cycle_steps)
        if spec.image_shape:
            found |= _for_images(config, updates.denominator)
    elif updates < 1:
        found |= _sparser_updates(config, updates.denominator)
        if _gains_from_rough_steps(config, spec):
            found["train.rough_steps"] = found.get("train.random_steps", train.random_steps)
    elif updates > 1:
        rollout = train.rollout_steps
        are_null = {"train.rollout_steps", "train.cycles"} <= set(config.null_keys)
        if are_null and is_slow(config.env) and not config.env.vector:
            rollout = CYCLE_STEPS_OF_ENV * config.env.num_envs
        cycle = config.with_values({"train.rollout_steps": rollout}).cycle_steps
        found["train.rollout_steps"] = rollout
        found["train.train_steps"] = int(updates * cycle)
        if train.total_steps or not train.epochs:  # or shorter epochs would cut the run short
            found["train.cycles"] = math.ceil(train.cycles * train.train_steps / (updates * cycle))
        else:
            found["train.cycles"] = math.ceil(train.cycles * config.cycle_steps / cycle)
    return {key: found[key] for key in config.null_keys if key in found and found[key] != config.usual[key]}


def stronger_decay(config: Config, spec: Spec) -> dict[str, float]:
    """A choice has one critic, which inflates its values when it learns from each step many times."""
    agent = config.agent
    if not (is_scheduled(config) and isinstance(agent, AutoConfig) and agent.weight_decay is None):
        return {}
    updates = updates_per_step(config, spec)
    if updates <= 1 or not spec.discrete or spec.parts:  # many parts have the most already
        return {}
    return {"agent.weight_decay": min(1.0, float(DECAY_PER_UPDATE * (updates - 1)))}


def _may_overlap(config: Config) -> bool:
    # A user's parts may share a generator with the env, and would draw from it in any order.
    are_shipped = has_shipped_agent(config) and is_shipped(config.buffer) and is_shipped(config.noise)
    return are_shipped and not isinstance(config.buffer, HindsightConfig)  # it calls the env as it learns


def _for_images(config: Config, steps_per_update: int) -> dict[str, float]:
    env = config.env
    has_other_cores = is_slow(env) and (env.in_workers or env.vector)
    found: dict[str, float] = {"train.overlap": _may_overlap(config) and not has_other_cores}
    # Or evaluating long episodes would take as long as training. With slow steps it has a limit of its own.
    if config.is_open_ended and not is_slow(env):
        found["train.cycles"] = min(steps_per_update, LONGER_EPOCHS) * config.train.cycles
    return found


def _sparser_updates(config: Config, steps: int) -> dict[str, float]:
    """Cycles grow, so that handing one to the other core costs little. Epochs keep their steps."""
    train = config.train
    found: dict[str, float] = {"train.overlap": _may_overlap(config)}
    # These count updates, and keep their pace in env steps.
    if "agent.tau" in config.null_keys:
        found["agent.tau"] = steps * config.usual["agent.tau"]
    if "agent.horizon_doubling" in config.null_keys:
        found["agent.horizon_doubling"] = config.usual["agent.horizon_doubling"] // steps
    if {"train.rollout_steps", "train.cycles"} <= set(config.null_keys):
        found |= {"train.rollout_steps": steps * train.rollout_steps, "train.cycles": train.cycles // steps}
        config = config.with_values({"train.rollout_steps": found["train.rollout_steps"]})
    return found | {"train.train_steps": math.ceil(config.cycle_steps / steps)}


def _gains_from_rough_steps(config: Config, spec: Spec) -> bool:
    """Only where returns would be cut. A user's buffer may not expect to forget."""
    agent = config.agent
    if not isinstance(agent, AutoConfig) or agent.memory != "none" or agent.for_spec(spec).n_step == 1:
        return False
    are_cut = isinstance(config.noise, BurstsConfig) and config.noise.ends_returns
    return are_cut and is_shipped(config.buffer) and spec.discrete and spec.members == 1


def describe_schedule(config: Config) -> str:
    """Of a resolved config."""
    env, train = config.env, config.train
    updates = train.train_steps / config.cycle_steps
    noun = "update" if updates == 1 else "updates"
    where = "in workers" if env.in_workers else "in this process"
    if train.overlap:
        where += " beside the learner"
    rough = f" (train.rough_steps={train.rough_steps})" if train.rough_steps else ""
    return (
        f"Schedule for env.step_seconds={env.step_seconds:g} and this budget: env.num_envs={env.num_envs} "
        f"{where}, {train.random_steps:,} random steps{rough}, {updates:.3g} {noun} "
        f"for each step, and {train.cycles * config.cycle_steps:,} steps in an epoch."
    )
