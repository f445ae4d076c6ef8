"""Whether an exported file acts as the policy does."""

import numpy as np
from gymnasium import spaces

from rltrain.base.errors import RunError
from rltrain.base.spec import Array
from rltrain.export.graph import STATE, MembersPolicy, RawPolicy
from rltrain.networks.policy import random_actions
from rltrain.runs.policy import LoadedPolicy
from rltrain.vecenv.codecs.masks import MASK
from rltrain.vecenv.codecs.sets import unpad
from rltrain.vecenv.codecs.spaces import assemble, pick

PROBES = 200
TOLERANCE = 1e-4  # of a continuous action's range
TIES = 0.01  # the share of choices that may differ, since two runtimes round a near-tie differently

Feed = dict[str, Array]


def probes(graph: RawPolicy) -> Feed:
    """A batch of observations. Real-valued ones follow the normaliser, so that it does not clip them all."""
    codec, normalizer, rng = graph.codec, graph.policy.normalizer, np.random.default_rng(0)
    depth, spans = graph.spec.frame_stack, codec.features() | codec.item_features()
    mean, scale = (part.numpy().reshape(depth, -1)[-1] for part in (normalizer.mean, normalizer.scale))
    feed, offsets = {}, codec.offsets(mean.shape)
    for name, path, leaf in graph.inputs:
        leaf.seed(int(rng.integers(2**31)))
        with np.errstate(all="ignore"):
            values = np.array([leaf.sample() for _ in range(PROBES * depth)], leaf.dtype)
        if isinstance(graph, MembersPolicy) and path[1:2] == (MASK,):
            values = rng.integers(2, size=values.shape).astype(leaf.dtype)
        elif leaf.dtype.kind == "f" and path in spans:
            span = spans[path].ravel()
            noise = rng.standard_normal((values.size // len(span), len(span)))
            typical = (
                (offsets[span] + mean[span] + noise / scale[span]).reshape(values.shape).astype(leaf.dtype)
            )
            values = np.where((leaf.low <= typical) & (typical <= leaf.high), typical, values)
        if most := codec.lengths.get(path):  # a padded Box
            rows = values.reshape(-1, spans[path].shape[1])
            rows[rng.random(len(rows)) < min(0.5, 4 / most)] = 0
        if graph.scaling:
            values = (graph.scaling.mean + graph.scaling.deviation * values).astype(leaf.dtype)
        feed[name] = values.reshape(PROBES, depth, *leaf.shape) if depth > 1 else values
    for name, shape, _ in graph.masks:
        draws = rng.random((PROBES, *shape))
        feed[name] = draws >= np.minimum(0.5, draws.max(axis=-1, keepdims=True))
    count, states = PROBES * graph.spec.members, []
    if memory := graph.policy.memory:
        outputs, actions = (
            rng.uniform(-1, 1, (count, memory.size)),
            random_actions(graph.spec, count, None, rng),
        )
        states.append(memory.state_after_in_numpy(outputs, actions))
    if codec.limit:
        states += [codec.limit.after(random_actions(graph.spec, count, None, rng)) for _ in range(depth)]
    if graph.state_shape:
        feed[STATE] = np.concatenate(states, axis=1).reshape(PROBES, *graph.state_shape)
        feed[STATE][::10] = 0
    return feed


def expected_actions(loaded: LoadedPolicy, graph: RawPolicy, feed: Feed) -> list[Array]:
    """What `load_policy` does with each probe."""
    depth, actions, states = graph.spec.frame_stack, [], []
    for _, _, codec in graph.masks:
        codec.masks.flat_is_by_part = bool(codec.actions.parts)  # as the file's masks are
    columns = [feed[port.name].reshape(PROBES, depth, *port.leaf.shape) for port in graph.inputs]
    for probe in range(PROBES):
        loaded.reset()
        state = feed[STATE][probe] if graph.state_shape else loaded.recall.state
        recalled, lasts = np.split(np.atleast_2d(state), [graph.memory_size], axis=1)
        frames = np.split(lasts, depth, axis=1)
        for frame in range(depth):
            padded = assemble(graph.codec.padded_space, (column[probe, frame] for column in columns))
            obs = unpad(padded, graph.codec.observation_space)
            loaded.recall.state[...] = recalled
            if graph.codec.limit:
                loaded.last = frames[frame]
            action = loaded(obs, graph.mask_argument([feed[mask.name][probe] for mask in graph.masks]))
        actions.append(action)
        kept = [] if loaded.last is None else [*frames[1:], loaded.last]
        states.append(np.concatenate([loaded.recall.state, *kept], axis=1))
    expected = [np.array([pick(action, port.path) for action in actions]) for port in graph.outputs]
    return [*expected, np.array(states)] if graph.state_shape else expected


def compare(graph: RawPolicy, actual: list[Array], expected: list[Array]) -> str:
    gaps, flips = [], []
    for port, theirs, ours in zip(graph.outputs, actual, expected, strict=not graph.state_shape):
        difference = np.abs(theirs.astype(float) - ours)
        is_choice = np.ones(port.leaf.shape, bool)
        if isinstance(port.leaf, spaces.Box):
            span = _span(graph, port.leaf)
            # Whole numbers of a wide range lie closer together than the runtimes agree.
            is_choice = (port.leaf.dtype.kind != "f") & (TOLERANCE * span < 1)
            gaps += (difference / span)[:, ~is_choice].ravel().tolist()
        if is_choice.any():
            flips.append(np.mean(difference[:, is_choice] != 0))
    gap, flipped, findings = np.max(gaps, initial=0), np.max(flips, initial=0), []
    if gaps:
        findings.append(f"actions differ by at most {gap:.1e} of their range")
    if flips:
        findings.append(f"{100 * (1 - flipped):.4g}% of the choices are the same")
    drift = 0.0
    if memory := graph.policy.memory:  # the rest of a state is the action
        drift = np.abs(actual[-1].reshape(expected[-1].shape) - expected[-1])[..., : memory.size].max()
        findings.append(f"states differ by at most {drift:.1e}")
    if not (gap <= TOLERANCE and drift <= TOLERANCE and flipped <= TIES):
        raise RunError(
            f"The file does not act like the policy ({', '.join(findings)}), so nothing was written. "
            "A Policy of your own must compute in forward what it does in act."
        )
    return f"On {PROBES} observations, {' and '.join(findings)}."


def _span(graph: RawPolicy, leaf: spaces.Box) -> Array:
    """The width of each number's range, or 1 if it has none."""
    low, high = graph.codec.config.action_bounds or (-np.inf, np.inf)
    span = np.minimum(leaf.high.astype(float), high) - np.maximum(leaf.low.astype(float), low)
    return np.where(span > 0, span, 1)
