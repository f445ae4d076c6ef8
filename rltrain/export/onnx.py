"""A trained policy as one ONNX file, checked before it is written."""

import io
import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from rltrain.agents.baselines import Baseline
from rltrain.base.errors import ConfigError, RunError, require
from rltrain.base.spec import Array
from rltrain.envs.spaces import assemble, pick
from rltrain.export.graph import MASK, RawPolicy
from rltrain.runs.policy import LoadedPolicy
from rltrain.runs.threads import torch_threads

OPSET = 18
PROBES = 200
TOLERANCE = 1e-4  # of a continuous action's range
TIES = 0.01  # the share of choices that may differ, since two runtimes round a near-tie differently

Feed = dict[str, Array]


class Exported(NamedTuple):
    content: bytes
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    agreement: str


def export(run: Path, checkpoint: str) -> Exported:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = require("onnxruntime", "export")
    require("onnxscript", "export")
    loaded = LoadedPolicy(run, checkpoint)
    if isinstance(loaded.agent, Baseline):
        raise ConfigError(f"agent={loaded.config.agent.name} learns nothing, so it has no network to export.")
    if loaded.lacks_wrappers:
        raise ConfigError(
            "This policy was trained behind a normalising wrapper whose work cannot be put in the file, "
            "since more than clipping follows it. Train without that wrapper, and with agent.normalize."
        )
    graph = RawPolicy(loaded.policy.clone(), loaded.codec, loaded.scaling).eval()
    feed = _probes(graph)
    inputs, outputs = _describe(graph, feed)
    model = _convert(graph, feed)
    _annotate(model, _about(loaded, checkpoint), inputs, outputs)
    content = model.SerializeToString()
    try:
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        actions = session.run(None, feed)
    except Exception as error:  # onnxruntime's errors share no base class
        raise RunError(f"onnxruntime cannot run this policy, so nothing was written: {error}") from None
    with torch_threads(1):  # on a busy machine, more threads only wait for each other
        expected = _expected(loaded, graph, feed)
    return Exported(content, inputs, outputs, _compare(graph, actions, expected))


def _probes(graph: RawPolicy) -> Feed:
    """A batch of observations. Real-valued ones follow the normaliser, so that it does not clip them all."""
    codec, normalizer, rng = graph.codec, graph.policy.normalizer, np.random.default_rng(0)
    depth, observations = graph.spec.frame_stack, codec.observations
    mean, scale = (part.numpy().reshape(depth, -1)[-1] for part in (normalizer.mean, normalizer.scale))
    ends = observations.pixels + np.cumsum([vector.size for vector in observations.vectors], dtype=int)
    spans = {v.path: slice(end - v.size, end) for v, end in zip(observations.vectors, ends, strict=True)}
    feed = {}
    for name, path, leaf in graph.inputs:
        leaf.seed(int(rng.integers(2**31)))
        with np.errstate(all="ignore"):
            values = np.array([leaf.sample() for _ in range(PROBES * depth)], leaf.dtype)
        if leaf.dtype.kind == "f":
            span = spans[path]
            noise = rng.standard_normal((len(values) * codec.members, span.stop - span.start))
            typical = (mean[span] + noise / scale[span]).reshape(values.shape).astype(leaf.dtype)
            values = np.where((leaf.low <= typical) & (typical <= leaf.high), typical, values)
        if graph.scaling:
            values = (graph.scaling.mean + graph.scaling.deviation * values).astype(leaf.dtype)
        feed[name] = values.reshape(PROBES, depth, *leaf.shape) if depth > 1 else values
    if graph.spec.masked:
        draws = rng.random((PROBES, *[codec.members] * codec.team, graph.spec.action_size))
        feed[MASK] = draws >= np.minimum(0.5, draws.max(axis=-1, keepdims=True))
    return feed


def _convert(graph: RawPolicy, feed: Feed) -> Any:
    example = tuple(torch.tensor(values[:2]) for values in feed.values())
    batch = torch.export.Dim("batch")
    try:
        with _quiet():
            program = torch.onnx.export(
                graph,
                example,
                input_names=list(feed),
                output_names=[port.name for port in graph.outputs],
                dynamic_shapes=(tuple({0: batch} for _ in example),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(
            f"PyTorch cannot export this policy's network. Does it branch on a tensor's values? {cause}"
        ) from None
    assert program is not None
    return program.model_proto


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter talks of its own insides."""
    before, unread = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(unread), redirect_stderr(unread):
            yield
    finally:
        logging.disable(before)


def _expected(loaded: LoadedPolicy, graph: RawPolicy, feed: Feed) -> list[Array]:
    """What `load_policy` does with each probe."""
    depth, actions = graph.spec.frame_stack, []
    if graph.spec.masked:
        loaded.codec.masks.flat_is_by_part = False  # the file's masks are over joint actions
    columns = [feed[port.name].reshape(PROBES, depth, *port.leaf.shape) for port in graph.inputs]
    for probe in range(PROBES):
        loaded.reset()
        for frame in range(depth):
            obs = assemble(graph.codec.observation_space, (column[probe, frame] for column in columns))
            action = loaded(obs, feed[MASK][probe] if MASK in feed else None)
        actions.append(action)
    return [np.array([pick(action, port.path) for action in actions]) for port in graph.outputs]


def _compare(graph: RawPolicy, actual: list[Array], expected: list[Array]) -> str:
    gaps, flips = [], []
    for port, theirs, ours in zip(graph.outputs, actual, expected, strict=True):
        if port.leaf.dtype.kind == "f":
            low, high = _bounds(graph, port.leaf)
            gaps.append(np.max(np.abs(theirs - ours) / np.where(high > low, high - low, 1)))
        else:
            flips.append(np.mean(theirs != ours))
    gap, flipped = np.max(gaps, initial=0), np.max(flips, initial=0)
    findings = [f"actions differ by at most {gap:.1e} of their range"] * bool(gaps)
    findings += [f"{100 * (1 - flipped):.4g}% of the choices are the same"] * bool(flips)
    if not (gap <= TOLERANCE and flipped <= TIES):
        raise RunError(
            f"The ONNX model does not act like the policy ({', '.join(findings)}), so nothing was written. "
            "A Policy of your own must compute in forward what it does in act."
        )
    return f"On {PROBES} observations, {' and '.join(findings)}."


def _bounds(graph: RawPolicy, leaf: spaces.Box) -> tuple[Array, Array]:
    low, high = graph.codec.config.action_bounds or (-np.inf, np.inf)
    return np.maximum(leaf.low, low), np.minimum(leaf.high, high)


def _describe(graph: RawPolicy, feed: Feed) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    def entry(name: str, dtype: Any, shape: tuple[int, ...], meaning: str) -> dict[str, Any]:
        return {"name": name, "dtype": str(dtype), "shape": ["batch", *shape], "description": meaning}

    depth = graph.spec.frame_stack
    frames = f"; the last {depth}, oldest first, an episode's first filling in" if depth > 1 else ""
    source = "as it enters the normalising wrapper" if graph.scaling else "as the env gives it"
    meanings = {port.name: f"{source}: {_one_line(port.leaf)}{frames}" for port in graph.inputs}
    meanings[MASK] = (
        "true for each allowed action; of several parts, for each combination, the last part fastest"
    )
    inputs = [entry(name, values.dtype, values.shape[1:], meanings[name]) for name, values in feed.items()]
    outputs = [
        entry(name, leaf.dtype, leaf.shape, f"as the env takes it: {_one_line(leaf)}")
        for name, _, leaf in graph.outputs
    ]
    return inputs, outputs


def _one_line(leaf: spaces.Space) -> str:
    with np.printoptions(threshold=32):
        return " ".join(str(leaf).split())


def _about(loaded: LoadedPolicy, checkpoint: str) -> dict[str, Any]:
    env = loaded.config.env
    return {
        "agent": loaded.config.agent.name,
        "env": env.label,
        "checkpoint": checkpoint,
        "env_steps": loaded.env_steps,
        "frame_stack": env.frame_stack,
        "action_repeat": env.action_repeat,
        "wrappers": env.wrappers,
    }


def _annotate(model: Any, about: dict[str, Any], inputs: list[Any], outputs: list[Any]) -> None:
    graph = model.graph
    # The exporter notes each node's source lines, with the paths of this machine.
    for part in (
        model,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")
    model.producer_name, model.producer_version = "rltrain", version("rltrain")
    model.doc_string = "A deterministic policy, from an env's raw observations to its own actions."
    for key, value in (about | {"inputs": inputs, "outputs": outputs}).items():
        model.metadata_props.add(key=key, value=value if isinstance(value, str) else json.dumps(value))
    for value_info, entry in zip((*graph.input, *graph.output), inputs + outputs, strict=True):
        value_info.doc_string = entry["description"]
        value_info.type.tensor_type.shape.dim[0].dim_param = "batch"
