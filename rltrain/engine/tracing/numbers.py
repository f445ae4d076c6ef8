"""Stand-ins for Python's and NumPy's numbers that may differ from one call to the next.

Counters, `.item()` and random draws become tensors of the trace. Arithmetic on them is recorded, and a
comparison becomes a guard. Whatever would turn one back into a plain float is refused. Where Python would
raise or outgrow a tensor, a guard fails.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from rltrain.engine.tracing.record import Untraceable, failure, leaves, mapped

_SAME = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "negative", "absolute", "square"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "sin", "cos", "tanh", "floor", "ceil"),
    *(
        "maximum",
        "minimum",
        "isnan",
        "isfinite",
        "less",
        "less_equal",
        "greater",
        "greater_equal",
        "not_equal",
    ),
)
# NumPy's functions that mean the same in torch.
UFUNCS = {getattr(np, name): getattr(torch, name) for name in _SAME} | {
    np.power: torch.pow,
    np.equal: torch.eq,
    np.invert: torch.bitwise_not,
}
DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
NEVER_RAISING = (operator.add, operator.sub, operator.mul, operator.neg, abs, torch.clone, torch.squeeze)
LARGEST_WHOLE = 2**53  # up to here float64 holds every integer
VIEWS = ("reshape", "ravel", "squeeze")  # methods that arrays and tensors share


def refuse(*_: Any, **__: Any) -> NoReturn:
    raise Untraceable("needs the plain value of a number that changes", "compute with it in torch")


class TracedNumber:
    """`value` is what plain Python would have here, which decides the type of each result."""

    def __init__(self, value: Any, tensor: Tensor) -> None:
        self.value, self.tensor = value, tensor

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for the traced code's `isinstance`
        return type(self.value)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc not in UFUNCS:
            refuse()
        return compute(ufunc, UFUNCS[ufunc], *operands)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "ndim", "size"):
            return getattr(self.value, name)
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(name)
        if name not in (*VIEWS, "sum", "mean"):
            refuse()

        def method(*args: Any, **kwargs: Any) -> Any:
            call = operator.methodcaller(name, *args, **kwargs)
            if name in VIEWS:
                return TracedNumber(call(self.value), call(self.tensor))
            return compute(call, call, self)

        return method

    def flatten(self) -> Any:
        return TracedNumber(self.value.flatten(), self.tensor.flatten().clone())

    def astype(self, dtype: Any) -> Any:
        value = self.value.astype(dtype)
        return TracedNumber(value, self.tensor.to(dtype_of(value), copy=True))

    def item(self) -> Any:
        return compute(lambda value: value.item(), torch.squeeze, self)

    def clip(self, low: Any, high: Any, out: None = None) -> Any:
        return compute(np.clip, torch.clamp, self, low, high)

    def __getitem__(self, index: Any) -> Any:
        return TracedNumber(self.value[index], self.tensor[index])

    def __len__(self) -> int:
        return len(self.value)

    def __neg__(self) -> Any:
        return compute(operator.neg, operator.neg, self)

    def __abs__(self) -> Any:
        return compute(abs, abs, self)

    def __bool__(self) -> bool:
        return bool(self.tensor != 0)

    def __int__(self) -> int:
        whole = self if self.tensor.dtype == torch.int64 else compute(int, torch.trunc, self)
        return int(whole.tensor)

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
        if function is Tensor.normal_:
            return _normal(args[0].normal_, *args[1:], **kwargs)
        if name == "normal" and (args[2:] or "size" in kwargs):
            return _normal(function, *args, **kwargs)
        return function(*args, **kwargs)


def _normal(draw: Any, mean: Any = 0, std: Any = 1, *args: Any, **kwargs: Any) -> Tensor:
    return draw(0, 1, *args, **kwargs).mul_(std).add_(mean)


def compute(on_values: Any, on_tensors: Any, *operands: Any) -> Any:
    if not any(type(operand) is TracedNumber for operand in operands):
        return on_values(*operands)
    if tensors := [x for x in operands if isinstance(x, Tensor)]:
        return on_tensors(*(as_operand(operand, tensors[0].dtype) for operand in operands))
    try:
        value = on_values(*map(plain, operands))
    except (ArithmeticError, ValueError) as error:  # if the code caught it, no guard would tell when
        raise failure(error) from error
    _require(kind_of_number(value) in "bif")
    device = next(x.tensor.device for x in operands if type(x) is TracedNumber)
    common = torch.promote_types(getattr(torch, np.result_type(*map(plain, operands)).name), dtype_of(value))
    tensors = [as_tensor(x, device).to(common) for x in operands]
    result = _checked(on_tensors, tensors, value, operands[-1]).to(dtype_of(value))
    # A branch may test for `is True`, which no stand-in could pass.
    return type(value)(bool(result)) if isinstance(value, bool | np.bool_) else TracedNumber(value, result)


def _checked(function: Any, tensors: list[Tensor], value: Any, last: Any) -> Tensor:
    """Its result, under guards that Python's would be the same."""
    if function in DIVISIONS and type(last) is not TracedNumber and np.all(last):
        return function(*tensors)
    if kind_of_number(value) == "i":
        result = function(*(x.double() for x in tensors))
        limit = min(LARGEST_WHOLE, torch.iinfo(dtype_of(value)).max)
        are_small = [x.abs() < limit for x in (result, *(x.double() for x in tensors))]
        _require(reduce(operator.and_, [each.all() for each in are_small], (result == result.floor()).all()))
        return result
    result = function(*tensors)
    if type(value) is float and function in DIVISIONS:
        _require(tensors[-1] != 0)
    elif type(value) is float and function not in NEVER_RAISING:
        _require(result.abs() < math.inf)
    return result


def _require(condition: Tensor | bool) -> None:
    if not condition:
        raise Untraceable("computes a number that is too large or not real", "keep it finite and below 2**53")


def kind_of_number(value: Any) -> str:
    return np.asarray(value).dtype.kind


def plain(x: Any) -> Any:
    return x.value if type(x) is TracedNumber else x


def as_operand(x: Any, beside: torch.dtype) -> Any:
    """As torch takes a plain float, which gives way to the tensors beside it."""
    if type(x) is not TracedNumber:
        return x
    if x.tensor.ndim or not x.tensor.is_floating_point():
        return x.tensor
    return x.tensor.to(beside if beside.is_floating_point else torch.float32)


def as_tensor(x: Any, device: torch.device) -> Tensor:
    if type(x) is TracedNumber:
        return x.tensor
    if isinstance(x, Tensor):
        return x
    if np.ndim(x):
        return torch.tensor(x, device=device)
    return torch.full((), np.asarray(x).item(), dtype=dtype_of(x), device=device)


def dtype_of(value: Any) -> torch.dtype:
    return getattr(torch, np.asarray(value).dtype.name)


def _method(name: str, swapped: bool) -> Callable[[TracedNumber, Any], Any]:
    function = getattr(operator, name)

    def method(self: TracedNumber, other: Any) -> Any:
        if not isinstance(other, int | float | np.generic | np.ndarray | Tensor):
            return NotImplemented
        return compute(function, function, *((other, self) if swapped else (self, other)))

    return method


def _in_place(name: str) -> Callable[[TracedNumber, Any], Any]:
    def method(self: TracedNumber, other: Any) -> Any:
        result = getattr(operator, name)(self, other)
        if not isinstance(self.value, np.ndarray):
            return result
        if type(result) is not TracedNumber:
            refuse()
        self.value = getattr(operator, f"i{name}")(self.value.copy(), plain(other))
        self.tensor.copy_(result.tensor)
        return self

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(TracedNumber, f"__i{_name}__", _in_place(_name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(TracedNumber, f"__{_name}__", _method(_name, swapped=False))
    setattr(TracedNumber, f"__r{_name}__", _method(_name, swapped=True))


class _FloatType(type):
    dtype = np.dtype(float)  # so that NumPy takes it as one

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, float)

    def __call__(cls, value: Any = 0.0) -> Any:
        return compute(float, torch.clone, value.item() if isinstance(value, Tensor) else value)


class TracedLibrary:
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
    **{id(torch.from_numpy): torch.as_tensor, id(math): TracedLibrary(math), id(torch): TracedLibrary(torch)},
}
