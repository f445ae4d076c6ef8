"""What passes between Python's numbers and tensors, which PyTorch's dispatcher never sees."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rltrain.engine.tracing import numbers
from rltrain.engine.tracing.numbers import Number
from rltrain.engine.tracing.record import Untraceable, leaves, mapped
from rltrain.engine.tracing.recorder import Recorder

HOST_READS = ("numpy", "__array__", "tolist", "__repr__", "__format__")


def refuse_host_read() -> NoReturn:
    raise Untraceable("copies a tensor's values to Python or NumPy", "compute with it in torch")


class Crossings(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if self.recorder.paused:
            return function(*args, **kwargs)
        if name in HOST_READS:
            refuse_host_read()
        if name == "item" and args[0].dtype != torch.bool:
            with self.recorder.pause():
                value = args[0].item()
            return Number(value, args[0].detach().reshape(()).to(numbers.dtype_of(value), copy=True))
        if name == "__bool__":
            return function(args[0] != 0)
        if name == "one_hot" and (classes := kwargs.get("num_classes", args[1] if args[1:] else -1)) > 0:
            # PyTorch would read the indices' range back to check it. A scatter checks it too.
            return args[0].new_zeros((*args[0].shape, classes)).scatter_(-1, args[0][..., None], 1)
        if name == "__set__" and function == Tensor.data.__set__:  # type: ignore[attr-defined]
            return self._assign(*args)
        if any(type(leaf) is Number for leaf in leaves((args, kwargs))):
            return _with_numbers(function, name, args, kwargs)
        return function(*args, **kwargs)

    def _assign(self, tensor: Tensor, values: Tensor) -> None:
        if (values.data_ptr(), values.shape, values.stride()) == (
            tensor.data_ptr(),
            tensor.shape,
            tensor.stride(),
        ):  # the end of `tensor.data += ...`
            return
        if not self.recorder.is_new(values) or (tensor.shape, tensor.dtype) != (values.shape, values.dtype):
            raise Untraceable("points a tensor's .data at other memory", "use .data.copy_()")
        tensor.detach().copy_(values.detach())


def _with_numbers(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Where torch takes only a plain number, the same is written with tensors."""
    if name in ("tensor", "as_tensor") and type(args[0]) is Number:
        dtype = kwargs.get("dtype") or (
            torch.float32 if type(args[0].value) is float else args[0].tensor.dtype
        )
        return args[0].tensor.to(kwargs.get("device"), dtype, copy=name == "tensor")
    floats = (x.dtype for x in leaves((args, kwargs)) if isinstance(x, Tensor) and x.is_floating_point())
    beside = next(floats, torch.float32)
    args, kwargs = mapped(lambda x: numbers.as_operand(x, beside), (tuple(args), kwargs))
    if name in ("full", "full_like", "new_full") and isinstance(args[-1], Tensor):
        return function(*args[:-1], 0.0 if args[-1].is_floating_point() else 0, **kwargs).fill_(args[-1])
    if name.rstrip("_") in ("add", "sub", "addcmul", "addcdiv") and kwargs.keys() & {"alpha", "value"}:
        args = (args[0], args[1] * kwargs.pop("alpha" if "alpha" in kwargs else "value"), *args[2:])
    if name.rstrip("_") in ("clamp", "clip"):
        first = args[0]
        args, kwargs = mapped(
            lambda x: first.new_full((), x) if isinstance(x, int | float) else x, (args, kwargs)
        )
    return function(*args, **kwargs)
