"""A trained policy as one ONNX file, checked before it is written."""

import io
import json
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from rltrain.base.errors import RunError, require
from rltrain.export.contents import Exported, about, caveats, describe, load
from rltrain.export.graph import RawPolicy
from rltrain.export.verify import Feed, compare, expected_actions, probes
from rltrain.runs.threads import torch_threads

OPSET = 18


def export(run: Path, checkpoint: str, overrides: Sequence[str] = ()) -> Exported:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = require("onnxruntime", "export")
    require("onnxscript", "export")
    loaded, graph = load(run, checkpoint, overrides)
    feed = probes(graph)
    inputs, outputs = describe(graph, feed)
    model = _convert(graph, feed, [entry["name"] for entry in outputs])
    _annotate(model, about(loaded, checkpoint), inputs, outputs)
    content = model.SerializeToString()
    try:
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        *actions, _ = session.run(None, feed)
    except Exception as error:  # onnxruntime's errors share no base class
        raise RunError(f"onnxruntime cannot run this policy, so nothing was written: {error}") from None
    with torch_threads(1):  # on a busy machine, more threads only wait for each other
        expected = expected_actions(loaded, graph, feed)
    agreement = f"Checked against the policy with onnxruntime. {compare(graph, actions, expected)}"
    return Exported(content, inputs, outputs, "\n".join([*caveats(graph), agreement]))


def _convert(graph: RawPolicy, feed: Feed, output_names: list[str]) -> Any:
    example = tuple(torch.tensor(values[:2]) for values in feed.values())
    batch = torch.export.Dim("batch")
    try:
        with _quiet():
            program = torch.onnx.export(
                graph,
                example,
                input_names=list(feed),
                output_names=output_names,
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


def _annotate(model: Any, facts: dict[str, Any], inputs: list[Any], outputs: list[Any]) -> None:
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
    for key, value in (facts | {"inputs": inputs, "outputs": outputs}).items():
        model.metadata_props.add(key=key, value=value if isinstance(value, str) else json.dumps(value))
    for value_info, entry in zip((*graph.input, *graph.output), inputs + outputs, strict=True):
        value_info.doc_string = entry["description"]
        value_info.type.tensor_type.shape.dim[0].dim_param = "batch"
