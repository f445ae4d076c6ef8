"""What passes between Python's numbers and tensors, which PyTorch's dispatcher never sees."""

from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rltrain.engine.tracing import numbers
from rltrain.engine.tracing.numbers import TracedNumber
from rltrain.engine.tracing.record import Untraceable, leaves, mapped
from rltrain.engine.tracing.recorder import OpRecorder

HOST_READS = ("numpy", "__array__", "tolist", "__repr__", "__format__")
FROM_DATA = {"tensor": 0, "as_tensor": 0, "asarray": 0, "new_tensor": 1}  # and which argument it is


def refuse_host_read() -> NoReturn:
    raise Untraceable("copies a tensor's values to Python or NumPy", "compute with it in torch")


class HostTransfers(TorchFunctionMode):
    def __init__(self, recorder: OpRecorder) -> None:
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
            return TracedNumber(value, args[0].detach().reshape(()).to(numbers.dtype_of(value), copy=True))
        if name == "__bool__":
            return function(args[0] != 0)
        if name == "one_hot" and (classes := kwargs.get("num_classes", args[1] if args[1:] else -1)) > 0:
            # PyTorch would read the indices' range back to check it. A scatter checks it too.
            return args[0].new_zeros((*args[0].shape, classes)).scatter_(-1, args[0][..., None], 1)
        if name == "__set__" and function == Tensor.data.__set__:  # type: ignore[attr-defined]
            return self._assign(*args)
        if name in FROM_DATA and _holds_traced(data := (*args, kwargs.get("data"))[FROM_DATA[name]]):
            with self.recorder.pause():
                like = function(*mapped(numbers.plain, args), **mapped(numbers.plain, kwargs))
            made = _from_data(data, like.dtype, like.device).view(like.shape)
            return made if name.startswith("as") else made.clone().requires_grad_(like.requires_grad)
        if name == "__deepcopy__" and not args[0].requires_grad:  # which would copy its storage, as bytes
            return args[0].clone()
        if name in ("__getitem__", "__setitem__"):
            args = (args[0], self._index(args[1]), *args[2:])
        if any(type(leaf) is TracedNumber for leaf in leaves((args, kwargs))):
            return TracedNumber.__torch_function__(function, types, args, kwargs)
        count, result = len(self.recorder.trace.calls), function(*args, **kwargs)
        if name in ("__float__", "__int__", "__index__") and len(self.recorder.trace.calls) == count:
            refuse_host_read()  # as `torch.FloatTensor([x])` does, unseen by the recorder
        return result

    def _index(self, index: Any) -> Any:
        """PyTorch would read the values in a list. It takes a bare list of tensors as a tuple."""
        if type(index) is list and all(isinstance(item, int | np.integer) for item in index):
            index = (index,)
        if type(index) is not tuple:
            return index
        return tuple(
            self._tensor(x) if _holds_traced(x) and type(x) is not TracedNumber else x for x in index
        )

    def _tensor(self, data: Any) -> Tensor:
        return self.__torch_function__(torch.tensor, (), (data,))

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


def _holds_traced(data: Any) -> bool:
    return any(type(x) is TracedNumber or (isinstance(x, Tensor) and x is not data) for x in leaves(data))


def _from_data(data: Any, dtype: torch.dtype, device: Any) -> Tensor:
    """What `torch.tensor` makes of nested lists, without reading the values of the tensors in them."""
    if type(data) in (list, tuple):
        return torch.stack([_from_data(item, dtype, device) for item in data])
    return numbers.as_tensor(data, device).detach().to(device, dtype)
