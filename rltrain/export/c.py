"""A trained policy as one C99 file, which is compiled and checked if there is a compiler."""

import ctypes
import itertools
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
from rltrain.export.c_function import Argument, CFunction, signature
from rltrain.export.c_syntax import comment, identifier
from rltrain.export.contents import Exported, about, caveats, describe, load
from rltrain.export.graph import RawPolicy
from rltrain.export.guards import FLAGS, STATUS
from rltrain.export.verify import Feed, compare, expected_actions, probes
from rltrain.runs.threads import torch_threads
from rltrain.vecenv.codecs.actions import ScaledActions
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.members import MembersCodec
from rltrain.vecenv.codecs.observations import is_image

FUNCTION, CHECKED = "policy_act", "policy_act_checked"
COMPILERS = ("cc", "gcc", "clang")
MACROS = f"""\
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "This file must see NaN and infinity. Add -fno-finite-math-only."
#endif

/* So that -D{FUNCTION}=NAME renames both functions. */
#define POLICY_PASTE(name, ending) name##ending
#define POLICY_JOIN(name, ending) POLICY_PASTE(name, ending)
#define {CHECKED} POLICY_JOIN({FUNCTION}, _checked)
"""


def export(run: Path, checkpoint: str, overrides: Sequence[str] = ()) -> Exported:
    loaded, graph = load(run, checkpoint, overrides)
    _round_bounds_inwards(graph.codec)
    feed = probes(graph)
    inputs, outputs = _arguments(graph, feed)
    columns = [torch.tensor(values).to(x.dtype) for values, x in zip(feed.values(), inputs, strict=True)]
    # The policy must get the very numbers that fit into the function's types.
    feed = {name: x.numpy().astype(feed[name].dtype) for name, x in zip(feed, columns, strict=True)}
    with torch_threads(1):
        function = CFunction(CHECKED, graph, [column[:1].clone() for column in columns], inputs, outputs)
        plain, definition = _without_status(graph, inputs, outputs)
        flags = "".join(f"#define POLICY_{name} {value}\n" for name, (value, _) in FLAGS.items())
        preface = _preface(function, about(loaded, checkpoint), inputs, outputs)
        source = "\n".join([f"{preface}\n", flags, MACROS, function.source(), definition])
        agreement = "Not checked against the policy, since no working C compiler was found."
        if compiler := _find_compiler():
            call = _compiled(source, compiler, inputs, outputs)
            actions = [np.array(each) for each in zip(*map(call, *columns), strict=True)]
            found = compare(graph, actions, expected_actions(loaded, graph, feed))
            agreement = f"Checked against the policy with {Path(compiler).name}. {found}"
    notes = "\n".join([f"{plain};", f"{function.signature};", _needs(function), *caveats(graph), agreement])
    return Exported(source.encode(), [*map(_entry, inputs)], [*map(_entry, outputs)], notes)


def _round_bounds_inwards(codec: Codec) -> None:
    """C gives floats, and the float nearest to a bound such as 0.1 may lie beyond it."""
    for own in [member.codec for member in codec.each] if isinstance(codec, MembersCodec) else [codec]:
        if isinstance(scaled := getattr(own.actions, "scaled", own.actions), ScaledActions):
            low, high = scaled.low.astype(np.float32), scaled.high.astype(np.float32)
            scaled.low[...] = np.where(low < scaled.low, np.nextafter(low, np.float32(np.inf)), low)
            scaled.high[...] = np.where(high > scaled.high, np.nextafter(high, np.float32(-np.inf)), high)


def _arguments(graph: RawPolicy, feed: Feed) -> tuple[list[Argument], list[Argument]]:
    """Numbers are floats and choices are ints, whatever the space's dtype. Those with offsets are doubles."""
    spans, offsets = graph.codec.features(), graph.codec.offsets((graph.spec.obs_size,))
    wide = {port.name for port in graph.inputs if port.path in spans and offsets[spans[port.path]].any()}
    by_name = {port.name: port.leaf for port in (*graph.inputs, *graph.outputs)}
    arguments: list[Argument] = []
    for place, entry in enumerate(itertools.chain(*describe(graph, feed))):
        leaf, shape = by_name.get(entry["name"]), tuple(entry["shape"][1:])
        if entry["name"] in wide:
            dtype = torch.float64
        elif isinstance(leaf, spaces.Box):
            dtype = torch.uint8 if is_image(leaf) else torch.float32
        else:
            dtype = getattr(torch, entry["dtype"]) if leaf is None else torch.int32  # a mask has no space
        is_scalar = not shape and (
            isinstance(leaf, spaces.Discrete) if place < len(feed) else entry["name"] == STATUS
        )
        name = identifier(entry["name"], [other.name for other in arguments])
        arguments.append(Argument(name, dtype, is_scalar, shape, entry["description"]))
    return arguments[: len(feed)], arguments[len(feed) :]


def _without_status(graph: RawPolicy, inputs: list[Argument], outputs: list[Argument]) -> tuple[str, str]:
    """The signature and source of the function that only acts. It returns an action that is one choice."""
    first, *others, _ = outputs
    returns = len(graph.outputs) == 1 and isinstance(graph.outputs[0].leaf, spaces.Discrete)
    head = signature(FUNCTION, inputs, [first._replace(is_scalar=returns), *others])
    names = [
        *(x.name for x in inputs),
        f"&{first.name}" if returns else first.name,
        *(x.name for x in others),
    ]
    lines = [f"(void){CHECKED}({', '.join(names)});"]
    if returns:
        lines = [f"{first.type} {first.name};", *lines, f"return {first.name};"]
    body = "".join(f"    {line}\n" for line in lines)
    return head, f"{head};\n\n{head}\n{{\n{body}}}\n"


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
    lines += ["", f"{CHECKED} returns the status, and {FUNCTION} drops it."]
    lines += ["Whatever the inputs, the action lies within its bounds."]
    lines += ["Arrays are flat, row by row. It keeps no state, allocates nothing and needs only libm."]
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
    """The file's function, from a tensor for each input to an array for each output but the status."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if (built := _build(compiler, source, folder)).returncode:
            raise RunError(
                f"{compiler} cannot compile this policy, so nothing was written: {built.stderr[:500]}"
            )
        function = getattr(ctypes.CDLL(str(Path(folder, "policy.so"))), CHECKED)

    def call(*values: torch.Tensor) -> list[Array]:
        results = [torch.zeros(x.shape, dtype=x.dtype) for x in outputs[:-1]]
        pairs = zip((*values, *results), (*inputs, *outputs[:-1]), strict=True)
        function(*(int(v) if x.is_scalar else ctypes.c_void_p(v.data_ptr()) for v, x in pairs))
        return [result.numpy() for result in results]

    return call
