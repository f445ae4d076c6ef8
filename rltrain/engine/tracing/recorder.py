"""Records PyTorch's operations, backward passes included, as they run on real tensors."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from rltrain.engine.tracing import numbers, record
from rltrain.engine.tracing.numbers import TracedNumber
from rltrain.engine.tracing.record import MASKS, Call, Ref, Trace, Untraceable, leaves, mapped, users_line

aten = torch.ops.aten
COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool)
ABOUT_TYPES = (aten.promote_types, aten.result_type, aten.can_cast, aten.is_same_size)  # they read no values


class OpRecorder(TorchDispatchMode):
    """`simplify(op, args, kwargs)` may do an operation by way of others, or return NotImplemented."""

    def __init__(self, device: torch.device, simplify: Any = None) -> None:
        super().__init__()
        self.device, self.simplify, self.trace = device, simplify, Trace()
        self.paused = False
        self.numbers: dict[int, int] = {}  # of storages, by their addresses
        self.storages: list[Any] = []  # kept, so that no address serves twice
        self.before: dict[int, Tensor] = {}  # the state that was written to
        self.undo_draws: dict[int, Callable[[], None]] = {}  # by the generator's id
        self.changing: set[int] = set()  # the addresses of the numbers that are known to change

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it imports it, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        watch = sys.getprofile()  # nothing of the user's runs below, and watching it would double the time
        if not callable(watch):
            return self._dispatch(op, args, kwargs or {})
        sys.setprofile(None)
        try:
            return self._dispatch(op, args, kwargs or {})
        finally:
            sys.setprofile(watch)

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.paused or op.namespace == "profiler" or op.overloadpacket in ABOUT_TYPES:
            return op(*args, **kwargs)
        with self:
            result = self._by_way_of_others(op, args, kwargs)
        if result is not NotImplemented:
            return result
        with self.pause():
            if op is aten._local_scalar_dense.default:
                return self._guard(*args)
            return self._record(op, args, kwargs)

    def _by_way_of_others(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # Below autograd `to` and its like arrive whole, and call themselves views though they may copy.
        if op.is_view and op.has_kernel_for_dispatch_key(COMPOSITE):
            return op.decompose(*args, **kwargs)
        return self.simplify(op, args, kwargs) if self.simplify else NotImplemented

    @contextmanager
    def pause(self) -> Iterator[None]:
        before, self.paused = self.paused, True
        try:
            yield
        finally:
            self.paused = before

    def ref(self, tensor: Any, is_new: bool = False) -> Any:
        if not isinstance(tensor, Tensor):
            return tensor
        if tensor.dtype not in DTYPES or tensor.layout != torch.strided:
            raise Untraceable(f"uses a {tensor.layout} tensor of {tensor.dtype}", "use dense float32 ones")
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self.numbers:
            number = self.numbers[storage.data_ptr()] = len(self.storages)
            self.storages.append(storage)
            if not is_new:
                self.trace.state[number] = whole(tensor)
            if tensor.device.type != self.device.type and tensor.numel():
                self.trace.on_host.add(number)
        number = self.numbers[storage.data_ptr()]
        return Ref(number, tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def is_new(self, tensor: Tensor) -> bool:
        """Whether the trace made its storage."""
        number = self.numbers.get(tensor.untyped_storage().data_ptr())
        return number is not None and number not in self.trace.state

    def draw(self, generator: np.random.Generator, method: str, *args: Any, **kwargs: Any) -> TracedNumber:
        """A call of a NumPy generator's method."""
        if method == "shuffle" or "out" in kwargs:
            raise Untraceable("draws into an array", "use a method that returns a new one")
        self._note(generator)
        with self.pause():
            value = getattr(generator, method)(*mapped(numbers.plain, args), **mapped(numbers.plain, kwargs))
            tensor = torch.tensor(np.asarray(value), device=self.device)
            args, kwargs = mapped(
                lambda x: self.ref(x.tensor if type(x) is TracedNumber else x), (args, kwargs)
            )
            result = self.ref(tensor, is_new=True)
            self.trace.calls.append(
                Call(NumpyDraw(generator, method, self.device), args, kwargs, result, (), True, users_line())
            )
        return TracedNumber(value, tensor)

    def rewind(self) -> None:
        """Takes back what was written and drawn."""
        for number, values in self.before.items():
            self.trace.state[number].copy_(values)
        for undo in self.undo_draws.values():
            undo()

    def _record(self, op: Any, args: Any, kwargs: Any) -> Any:
        if op is aten.lift_fresh.default and args[0].untyped_storage().data_ptr() not in self.numbers:
            self.trace.constants[self.ref(args[0], is_new=True).storage] = whole(args[0]).clone()
        if op.is_view or torch.Tag.inplace_view in op.tags or op is aten._unsafe_view.default:
            return op(*args, **kwargs)
        is_mask = op is not aten.index.Tensor or any(x is not None and x.dtype in MASKS for x in args[1])
        if torch.Tag.dynamic_output_shape in op.tags and is_mask and "output_size" not in kwargs:
            raise Untraceable(
                "makes a tensor whose shape depends on the data", "use torch.where or a product"
            )
        args_refs, kwargs_refs = mapped(self.ref, (tuple(args), kwargs))
        schema = op._schema.arguments
        given = dict(zip((argument.name for argument in schema), args_refs, strict=False)) | kwargs_refs
        names = [argument.name for argument in schema if argument.alias_info and argument.alias_info.is_write]
        if "batch_norm" in op.__name__ and given.get("training"):  # its schema does not say so
            names += ["running_mean", "running_var"]
        changed = tuple(ref for name in names for ref in leaves(given.get(name)) if ref)
        for number in {ref.storage for ref in changed} & (self.trace.state.keys() - self.before.keys()):
            self.before[number] = self.trace.state[number].clone()
        if random := torch.Tag.nondeterministic_seeded in op.tags:
            self._note(given.get("generator") or torch.default_generator)
            if self.device.type == "cuda":
                self._note(torch.cuda.default_generators[torch.cuda.current_device()])
        try:
            result = op(*args, **kwargs)
        except Exception as error:  # if the code caught it, no guard would tell when it happens
            raise record.failure(error) from error
        if any(not isinstance(leaf, Tensor | None) for leaf in leaves(result)):
            raise Untraceable(f"reads the result of {op.overloadpacket}", "compare with tensor operations")
        outputs = mapped(lambda tensor: self.ref(tensor, is_new=True), result)
        self.trace.calls.append(Call(op, args_refs, kwargs_refs, outputs, changed, random, users_line()))
        return result

    def _guard(self, tensor: Tensor) -> Any:
        ref, value = self.ref(tensor), tensor.item()
        is_steady = ref.storage in self.trace.constants.keys() | (
            self.trace.state.keys() - self.before.keys()
        )
        if tensor.is_floating_point() and (not is_steady or tensor.data_ptr() in self.changing):
            numbers.refuse()
        self.trace.calls.append(Call(None, (ref,), {}, value, line=users_line()))
        return value

    def _note(self, generator: Any) -> None:
        if id(generator) not in self.undo_draws:
            self.undo_draws[id(generator)] = record.mark([generator])
            self.trace.generators.append(generator)


class NumpyDraw:
    """A NumPy generator's method, from tensors to a tensor."""

    def __init__(self, generator: np.random.Generator, method: str, device: torch.device) -> None:
        self.function, self.method, self.device = getattr(generator, method), method, device

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        args, kwargs = mapped(lambda x: x.numpy(force=True) if isinstance(x, Tensor) else x, (args, kwargs))
        return torch.from_numpy(np.asarray(self.function(*args, **kwargs))).to(self.device)

    def __repr__(self) -> str:
        return f"Generator.{self.method}"


def whole(tensor: Tensor) -> Tensor:
    """All of its storage, flat."""
    return tensor.detach().as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)
