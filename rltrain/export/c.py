"""A trained policy as one C99 file, which is compiled and checked if there is a compiler."""

import ctypes
import itertools
import shutil
import subprocess
import textwrap
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rltrain.base.errors import RunError
from rltrain.base.spec import Array
from rltrain.export.c_function import Argument, CFunction
from rltrain.export.c_syntax import comment, identifier
from rltrain.export.contents import Exported, about, describe, load
from rltrain.export.graph import RawPolicy
from rltrain.export.verify import Feed, compare, expected_actions, probes
from rltrain.runs.threads import torch_threads
from rltrain.vecenv.codecs.observations import is_image
from rltrain.vecenv.codecs.spaces import leaves

FUNCTION = "policy_act"
COMPILERS = ("cc", "gcc", "clang")


def export(run: Path, checkpoint: str) -> Exported:
    loaded, graph = load(run, checkpoint)
    feed = probes(graph)
    inputs, outputs = _arguments(graph, feed)
    columns = [torch.tensor(values).to(x.dtype) for values, x in zip(feed.values(), inputs, strict=True)]
    # The policy must get the very numbers that fit into the function's types.
    feed = {name: x.numpy().astype(feed[name].dtype) for name, x in zip(feed, columns, strict=True)}
    with torch_threads(1):
        function = CFunction(FUNCTION, graph, [column[:1].clone() for column in columns], inputs, outputs)
        source = f"{_preface(function, about(loaded, checkpoint), inputs, outputs)}\n\n{function.source()}"
        agreement = "Not checked against the policy, since no working C compiler was found."
        if compiler := _find_compiler():
            call = _compiled(source, compiler, inputs, outputs)
            actions = [np.array(each) for each in zip(*map(call, *columns), strict=True)]
            found = compare(graph, actions, expected_actions(loaded, graph, feed))
            agreement = f"Checked against the policy with {Path(compiler).name}. {found}"
    notes = "\n".join([f"{function.signature};", _needs(function), agreement])
    return Exported(source.encode(), [*map(_entry, inputs)], [*map(_entry, outputs)], notes)


def _arguments(graph: RawPolicy, feed: Feed) -> tuple[list[Argument], list[Argument]]:
    """Numbers are floats and choices are ints, whatever the space's dtype. Those with offsets are doubles."""
    spans, offsets = graph.codec.features(), graph.codec.offsets((graph.spec.obs_size,))
    wide = {port.name for port in graph.inputs if port.path in spans and offsets[spans[port.path]].any()}
    by_name = {port.name: port.leaf for port in (*graph.inputs, *graph.outputs)}
    may_return = len(leaves(graph.codec.action_space)) == 1
    arguments: list[Argument] = []
    for place, entry in enumerate(itertools.chain(*describe(graph, feed))):
        leaf, shape = by_name.get(entry["name"]), tuple(entry["shape"][1:])
        if entry["name"] in wide:
            dtype = torch.float64
        elif isinstance(leaf, spaces.Box):
            dtype = torch.uint8 if is_image(leaf) else torch.float32
        else:
            dtype = getattr(torch, entry["dtype"]) if leaf is None else torch.int32  # a mask has no space
        is_scalar = isinstance(leaf, spaces.Discrete) and not shape and (place < len(feed) or may_return)
        name = identifier(entry["name"], [other.name for other in arguments])
        arguments.append(Argument(name, dtype, is_scalar, shape, entry["description"]))
    return arguments[: len(feed)], arguments[len(feed) :]


def _entry(argument: Argument) -> dict[str, Any]:
    return {"name": argument.name, "dtype": argument.type, "shape": argument.shape}


def _needs(function: CFunction) -> str:
    constants, stack = function.constant_bytes, function.stack_bytes
    return f"It has {constants:,} bytes of constants, and puts {stack:,} bytes of arrays on the stack."


def _preface(
    function: CFunction, facts: dict[str, Any], inputs: list[Argument], outputs: list[Argument]
) -> str:
    lines = [f"A deterministic policy, written by rltrain {version('rltrain')}.", ""]
    lines += [f"{key}: {value}" for key, value in facts.items()] + [""]
    for x in (*inputs, *outputs):
        shape = "".join(f"[{size}]" for size in x.shape)
        lines.append(f"{'in ' if x in inputs else 'out'} {x.type} {x.name}{shape}")
        lines += textwrap.wrap(x.description, 100, initial_indent=" " * 4, subsequent_indent=" " * 4)
    lines += ["", "Arrays are flat, row by row. It keeps no state, allocates nothing and needs only libm."]
    return comment([*lines, _needs(function)])


def _find_compiler() -> str | None:
    """One that lacks its headers, as in many containers, does not count."""
    with TemporaryDirectory() as folder:
        found = filter(None, map(shutil.which, COMPILERS))
        return next(
            (each for each in found if not _build(each, "#include <math.h>\n", folder).returncode), None
        )


def _build(compiler: str, source: str, folder: str) -> subprocess.CompletedProcess[str]:
    Path(folder, "policy.c").write_text(source)
    command = [compiler, "-std=c99", "-O1", "-shared", "-fPIC", "policy.c", "-o", "policy.so", "-lm"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")


def _compiled(source: str, compiler: str, inputs: list[Argument], outputs: list[Argument]) -> Any:
    """The file's function, from a tensor for each input to an array for each output."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if (built := _build(compiler, source, folder)).returncode:
            raise RunError(
                f"{compiler} cannot compile this policy, so nothing was written: {built.stderr[:500]}"
            )
        function = getattr(ctypes.CDLL(str(Path(folder, "policy.so"))), FUNCTION)

    def call(*values: torch.Tensor) -> list[Array]:
        results = [torch.zeros(x.shape, dtype=x.dtype) for x in outputs]
        pairs = [*zip(values, inputs, strict=True), *zip(results, outputs, strict=True)]
        if outputs[0].is_scalar:
            del pairs[len(inputs)]
        returned = function(*(int(v) if x.is_scalar else ctypes.c_void_p(v.data_ptr()) for v, x in pairs))
        if outputs[0].is_scalar:
            results[0].fill_(returned)
        return [result.numpy() for result in results]

    return call
