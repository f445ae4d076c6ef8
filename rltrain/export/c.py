"""A trained policy as one C99 file, which is compiled and checked if there is a compiler."""

import ctypes
import shutil
import subprocess
import textwrap
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rltrain.base.errors import RunError
from rltrain.base.spec import Array
from rltrain.envs.observations import is_image
from rltrain.export.c_function import Argument, CFunction
from rltrain.export.c_syntax import comment, identifier
from rltrain.export.contents import Exported, about, describe, load
from rltrain.export.verify import compare, expected_actions, probes
from rltrain.runs.threads import torch_threads

FUNCTION = "policy_act"
COMPILERS = ("cc", "gcc", "clang")


def export(run: Path, checkpoint: str) -> Exported:
    loaded, graph = load(run, checkpoint)
    feed = probes(graph)
    entries = describe(graph, feed)
    leaves = {port.name: port.leaf for port in (*graph.inputs, *graph.outputs)}
    arguments: list[Argument] = []
    for entry in (*entries[0], *entries[1]):
        arguments.append(_argument(entry, leaves.get(entry["name"]), arguments))
    inputs, outputs = arguments[: len(feed)], arguments[len(feed) :]
    if sum(output.name.startswith("action") for output in outputs) > 1:  # C returns only one value
        outputs = [output._replace(is_scalar=False) for output in outputs]
    columns = [torch.tensor(values).to(x.dtype) for values, x in zip(feed.values(), inputs, strict=True)]
    feed = {name: x.numpy().astype(feed[name].dtype) for name, x in zip(feed, columns, strict=True)}

    with torch_threads(1):
        function = CFunction(FUNCTION, graph, [column[:1].clone() for column in columns], inputs, outputs)
        described = [
            [
                entry | {"name": x.name, "dtype": x.type, "shape": entry["shape"][1:]}
                for x, entry in zip(side, entries_of_side, strict=True)
            ]
            for side, entries_of_side in zip((inputs, outputs), entries, strict=True)
        ]
        source = f"{_preface(function, about(loaded, checkpoint), *described)}\n\n{function.source()}"
        agreement = "Not checked against the policy, since no working C compiler was found."
        if compiler := find_compiler():
            call = compiled(source, compiler, inputs, outputs, [entry["shape"] for entry in described[1]])
            actions = [np.array(each) for each in zip(*map(call, *columns), strict=True)]
            found = compare(graph, actions, expected_actions(loaded, graph, feed))
            agreement = f"Checked against the policy with {Path(compiler).name}. {found}"
    notes = [f"{function.signature};", _needs(function), agreement]
    return Exported(source.encode(), described[0], described[1], "\n".join(notes))


def _argument(entry: dict[str, Any], leaf: Any, others: list[Argument]) -> Argument:
    """Numbers are floats and choices are ints, whatever the space's dtype."""
    if isinstance(leaf, spaces.Box):
        dtype = torch.uint8 if is_image(leaf) else torch.float32
    else:
        dtype = getattr(torch, entry["dtype"]) if leaf is None else torch.int32
    name = identifier(entry["name"], [other.name for other in others])
    return Argument(name, dtype, isinstance(leaf, spaces.Discrete) and len(entry["shape"]) == 1)


def _needs(function: CFunction) -> str:
    constants, stack = function.constant_bytes, function.stack_bytes
    return f"It has {constants:,} bytes of constants, and puts {stack:,} bytes of arrays on the stack."


def _preface(function: CFunction, facts: dict[str, Any], inputs: list[Any], outputs: list[Any]) -> str:
    lines = [f"A deterministic policy, written by rltrain {version('rltrain')}.", ""]
    lines += [f"{key}: {value}" for key, value in facts.items()] + [""]
    for role, entry in [("in", entry) for entry in inputs] + [("out", entry) for entry in outputs]:
        shape = "".join(f"[{size}]" for size in entry["shape"])
        lines.append(f"{role:<4}{entry['dtype']} {entry['name']}{shape}")
        lines += textwrap.wrap(entry["description"], 100, initial_indent=" " * 4, subsequent_indent=" " * 4)
    lines += ["", "Arrays are flat, row by row. It keeps no state, allocates nothing and needs only libm."]
    return comment([*lines, _needs(function)])


def find_compiler() -> str | None:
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


def compiled(
    source: str, compiler: str, inputs: Sequence[Argument], outputs: Sequence[Argument], shapes: Sequence[Any]
) -> Any:
    """The file's function, from a tensor for each input to an array for each output."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if (built := _build(compiler, source, folder)).returncode:
            raise RunError(
                f"{compiler} cannot compile this policy, so nothing was written: {built.stderr[:500]}"
            )
        function = getattr(ctypes.CDLL(str(Path(folder, "policy.so"))), FUNCTION)

    def call(*values: torch.Tensor) -> list[Array]:
        results = [torch.zeros(shape, dtype=x.dtype) for shape, x in zip(shapes, outputs, strict=True)]
        pairs = [*zip(values, inputs, strict=True), *zip(results, outputs, strict=True)]
        if outputs[0].is_scalar:
            del pairs[len(inputs)]
        returned = function(*(int(v) if x.is_scalar else ctypes.c_void_p(v.data_ptr()) for v, x in pairs))
        if outputs[0].is_scalar:
            results[0].fill_(returned)
        return [result.numpy() for result in results]

    return call
