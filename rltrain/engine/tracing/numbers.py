"""Stand-ins for Python's and NumPy's numbers that may differ from one call to the next.

Counters, `.item()` and random draws become tensors of the trace. Arithmetic on them is recorded, and a
comparison becomes a guard. Whatever would turn one back into a plain float is refused.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from rltrain.engine.tracing.record import Untraceable, leaves, mapped

UFUNCS = {"power": "pow", "equal": "eq", "invert": "bitwise_not"}  # the others have NumPy's names in torch
METHODS = ("reshape", "flatten", "ravel", "squeeze", "sum", "mean")  # that arrays and tensors share


def refuse(*_: Any, **__: Any) -> NoReturn:
    raise Untraceable("needs the plain value of a number that changes", "compute with it in torch")


class Number:
    """`value` is what plain Python would have here, which decides the type of each result."""

    def __init__(self, value: Any, tensor: Tensor) -> None:
        self.value, self.tensor = value, tensor

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for the traced code's `isinstance`
        return type(self.value)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            refuse()
        return compute(ufunc, getattr(torch, UFUNCS.get(ufunc.__name__, ufunc.__name__)), *operands)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "ndim", "size"):
            return getattr(self.value, name)
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(name)
        if name in METHODS:
            return lambda *args, **kwargs: compute(*[operator.methodcaller(name, *args, **kwargs)] * 2, self)
        refuse()

    def astype(self, dtype: Any) -> Any:
        return compute(lambda value: value.astype(dtype), torch.clone, self)

    def item(self) -> Any:
        return compute(lambda value: value.item(), torch.squeeze, self)

    def clip(self, low: Any, high: Any, out: None = None) -> Any:
        return compute(np.clip, torch.clamp, self, low, high)

    def __getitem__(self, index: Any) -> Any:
        return Number(self.value[index], self.tensor[index])

    def __len__(self) -> int:
        return len(self.value)

    def __neg__(self) -> Any:
        return compute(operator.neg, operator.neg, self)

    def __abs__(self) -> Any:
        return compute(abs, abs, self)

    def __bool__(self) -> bool:
        return bool(self.tensor != 0)

    def __int__(self) -> int:
        return int(self.tensor.long())

    def __index__(self) -> int:
        operator.index(self.value)
        return int(self)

    __float__ = __array__ = __format__ = __str__ = __hash__ = __round__ = refuse

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Where torch takes only a plain number, the same is written with tensors."""
        kwargs, name = kwargs or {}, getattr(function, "__name__", "").rstrip("_")
        if name.startswith("_foreach_") and hasattr(Tensor, method := function.__name__[9:]):
            return [
                getattr(first, method)(*(x[i] if type(x) in (list, tuple) else x for x in args[1:]), **kwargs)
                for i, first in enumerate(args[0])
            ]
        floats = (x.dtype for x in leaves((args, kwargs)) if isinstance(x, Tensor) and x.is_floating_point())
        beside = next(floats, torch.float32)
        args, kwargs = mapped(lambda x: as_operand(x, beside), (tuple(args), kwargs))
        if name in ("full", "full_like", "new_full") and isinstance(args[-1], Tensor):
            return function(*args[:-1], 0.0 if args[-1].is_floating_point() else 0, **kwargs).fill_(args[-1])
        if name in ("add", "sub", "addcmul", "addcdiv") and kwargs.keys() & {"alpha", "value"}:
            args = (args[0], args[1] * kwargs.pop("alpha" if "alpha" in kwargs else "value"), *args[2:])
        if name in ("clamp", "clip"):
            first = args[0]
            args, kwargs = mapped(
                lambda x: first.new_full((), x) if isinstance(x, int | float) else x, (args, kwargs)
            )
        start = int(function is Tensor.normal_)  # of the mean and the deviation
        if start or (name == "normal" and (args[2:] or "size" in kwargs)):
            given = {"mean": 0, "std": 1} | dict(zip(("mean", "std"), args[start:], strict=False))
            mean, std = (kwargs.pop(key, value) for key, value in given.items())
            return function(*args[:start], 0, 1, *args[start + 2 :], **kwargs).mul_(std).add_(mean)
        return function(*args, **kwargs)


def compute(on_values: Any, on_tensors: Any, *operands: Any) -> Any:
    if not any(type(operand) is Number for operand in operands):
        return on_values(*operands)
    if tensors := [x for x in operands if isinstance(x, Tensor)]:
        return on_tensors(*(as_operand(operand, tensors[0].dtype) for operand in operands))
    value = on_values(*map(plain, operands))
    device = next(x.tensor.device for x in operands if type(x) is Number)
    tensors = [as_tensor(x, device) for x in operands]
    common = reduce(torch.promote_types, [tensor.dtype for tensor in tensors], dtype_of(value))
    result = on_tensors(*(tensor.to(common) for tensor in tensors)).to(dtype_of(value))
    # A branch may test for `is True`, which no stand-in could pass.
    return type(value)(bool(result)) if isinstance(value, bool | np.bool_) else Number(value, result)


def plain(x: Any) -> Any:
    return x.value if type(x) is Number else x


def as_operand(x: Any, beside: torch.dtype) -> Any:
    """As torch takes a plain float, which gives way to the tensors beside it."""
    if type(x) is not Number:
        return x
    is_weak = x.tensor.is_floating_point() and not x.tensor.ndim
    return x.tensor.to(beside if beside.is_floating_point else torch.float32) if is_weak else x.tensor


def as_tensor(x: Any, device: torch.device) -> Tensor:
    if type(x) is Number:
        return x.tensor
    if isinstance(x, Tensor):
        return x
    if np.ndim(x):
        return torch.tensor(x, device=device)
    return torch.full((), np.asarray(x).item(), dtype=dtype_of(x), device=device)


def dtype_of(value: Any) -> torch.dtype:
    return getattr(torch, np.asarray(value).dtype.name)


def _method(name: str, swapped: bool) -> Callable[[Number, Any], Any]:
    function = getattr(operator, name)

    def method(self: Number, other: Any) -> Any:
        if not isinstance(other, int | float | np.generic | np.ndarray | Tensor):
            return NotImplemented
        return compute(function, function, *((other, self) if swapped else (self, other)))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Number, f"__{_name}__", _method(_name, swapped=False))
    setattr(Number, f"__r{_name}__", _method(_name, swapped=True))


class _FloatType(type):
    dtype = np.dtype(float)  # so that NumPy takes it as one

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, float)

    def __call__(cls, value: Any = 0.0) -> Any:
        return compute(float, torch.clone, value.item() if isinstance(value, Tensor) else value)


class Module:
    """A library, as the traced code sees it."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        return STAND_INS.get(id(value), value)


FLOAT = _FloatType("float", (), {})
_MATH = ("exp", "log", "log1p", "sqrt", "sin", "cos", "tanh", "pow", "floor", "ceil", "isfinite", "isnan")
# For what takes no stand-in for a number by itself, by its id.
STAND_INS: dict[int, Any] = {
    **{
        id(getattr(math, name)): partial(compute, getattr(math, name), getattr(torch, name)) for name in _MATH
    },
    **{id(torch.from_numpy): torch.as_tensor, id(math): Module(math), id(torch): Module(torch)},
}
