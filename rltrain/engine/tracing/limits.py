"""What no trace can follow: calls with effects of their own, and state that is out of sight."""

import re
import threading
import types
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from rltrain.engine.tracing.crossings import refuse_host_read
from rltrain.engine.tracing.record import Untraceable, is_trusted

LARGEST_CONTAINER, LARGEST_ARRAY = 2000, 1 << 22  # items and bytes; they are checked at every cycle
PURE = ("builtins", "math", "operator", "itertools")  # besides the trusted modules
IMPURE = ("print", "open", "input", "exec", "eval", "breakpoint", "__import__", "fromfile", "tofile")
IMPURE_MODULES = ("importlib", "torch.serialization", "numpy.lib._npyio_impl", "numpy.lib.npyio")
HOST_READS = [f"{kind}.{name}" for kind in ("Tensor", "Parameter") for name in ("numpy", "tolist")]
HIDDEN_STATE = (Iterator, np.random.RandomState, np.random.BitGenerator, bytearray)
CONTAINERS = (dict, list, deque, set)
METHODS = (types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType)
WRAPPERS: tuple[type, ...] = (*METHODS, partial, property, staticmethod, classmethod)
# Types that are written in C, and whose state is either fixed or watched.
TRANSPARENT = (*CONTAINERS, *WRAPPERS, tuple, frozenset, str, bytes, int, float, complex, range, slice, type)
TRANSPARENT += (types.FunctionType, types.ModuleType, types.SimpleNamespace, types.EllipsisType, re.Pattern)
TRANSPARENT += (types.GenericAlias, types.UnionType, types.NotImplementedType, type(threading.RLock()))
TRANSPARENT_LIBRARIES = ("torch", "numpy", "typing", "operator")
IMMUTABLE_TYPE = 1 << 8  # a flag of Python's
ELSEWHERE = "move that to on_cycle or epoch_metrics"


def check_builtin(function: Any) -> None:
    """Refuses a function in C that the user's code calls, if a replay would not repeat its effect."""
    name, owner = function.__qualname__, getattr(function, "__self__", None)
    if name in HOST_READS:  # even in a backward pass, where no mode sees it
        refuse_host_read()
    module = "torch" if isinstance(owner, Tensor) else function.__module__ or type(owner).__module__
    if function.__name__ in IMPURE or not (is_trusted(module) or module.lstrip("_") in PURE):
        remedy = "draw from self.rng or torch" if "random" in name.lower() else ELSEWHERE
        raise Untraceable(f"calls {name}", remedy)


def cannot_follow(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.nbytes > LARGEST_ARRAY or value.dtype.hasobject
    return (
        len(value) > LARGEST_CONTAINER if isinstance(value, CONTAINERS) else isinstance(value, HIDDEN_STATE)
    )


def is_opaque(kind: type) -> bool:
    """Whether it is written in C, where its state is out of sight. A method's descriptor has none."""
    if issubclass(kind, TRANSPARENT) or hasattr(kind, "__objclass__") or kind.__name__ == "_tuplegetter":
        return False
    bases = kind.__mro__[:-1]
    if any(base.__module__.partition(".")[0] in TRANSPARENT_LIBRARIES for base in bases):
        return False
    return any(
        base.__flags__ & IMMUTABLE_TYPE or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        for base in bases
    )
