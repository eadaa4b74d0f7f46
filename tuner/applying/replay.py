"""Repeats a call that only allocates and launches, without running its Python again.

Triton's own launch path costs more host time than a small kernel runs for, nearly all of it to find the binary.
"""

from __future__ import annotations

import copy
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch
from torch.overrides import TorchFunctionMode

from tuner.measure import triton_api

_Maker: TypeAlias = Callable[[list[Any]], Any]
"""Makes a value from a call's *slots*: its input tensors, then those that it allocates."""
_Allocation: TypeAlias = tuple[int, tuple[int, ...], tuple[int, ...], torch.dtype]
"""A slot, and its tensor's shape, strides and dtype."""
_Pointer: TypeAlias = tuple[int, int, int]
"""An argument's position, the slot that it points into, and its offset in bytes."""
_Launch: TypeAlias = tuple[Callable[..., Any], list[Any], list[_Pointer], list[tuple[int, _Maker]]]
"""A launcher and its arguments, with gaps for the pointers and for the other values that hold a tensor."""

_ALLOCATIONS = {"empty", "empty_strided", "empty_like", "new_empty", "new_empty_strided"}
_VIEWS = {"__get__", "__getitem__", "as_strided", "contiguous", "detach", "expand", "flatten", "narrow", "permute"}
_VIEWS |= {"reshape", "select", "squeeze", "t", "transpose", "unflatten", "unsqueeze", "view"}
_QUESTIONS = {"__get__", "__len__", "data_ptr", "dim", "element_size", "get_device", "is_contiguous", "numel", "size"}
_QUESTIONS |= {"is_floating_point", "storage_offset", "stride"}

_MOST_DESCRIPTORS = 128
"""Kept for each argument. A model's layers of one shape share a replay, each with its own weights."""
_SCRATCH_ALIGNMENT = 512
"""That of torch's own allocations on a GPU."""

_recording = threading.Lock()


class _NotReplayable(BaseException):
    """Not an `Exception`, so that a launcher's own fallback cannot swallow it."""


def replay_of(call: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> Callable[..., Any] | None:
    """A faster `call(*tensors)` for the current device, or None if the call does more than allocate, view and launch.

    Its kernels are compiled and loaded here, but not run. Later tensors must be like these in all but their values and
    addresses: shape, strides, dtype, device and 16-byte alignment.
    """
    inputs = [tensor.detach() for tensor in tensors]  # One tensor that is given twice must still be two inputs.
    tape, thread = _Tape(inputs), threading.get_ident()

    def note(launch: triton_api.Launch, proceed: Callable[[], Any]) -> Any:
        if threading.get_ident() != thread:
            return proceed()
        with torch._C.DisableTorchFunction():
            return tape.add_launch(launch)

    try:
        with _recording, triton_api.intercept(note), tape:
            result = call(*inputs)
        return tape.player(result)
    except _NotReplayable:
        return None


def _player(
    slots: int, allocations: list[_Allocation], launches: list[_Launch], result: _Maker, device: torch.device
) -> Callable[..., Any]:
    allocate = _allocator(device)
    current_stream = triton_api.stream_getter(device.index)
    vacant = [None] * slots

    def play(*inputs: torch.Tensor) -> Any:
        tensors: list[Any] = [*inputs, *vacant]
        for slot, shape, strides, dtype in allocations:
            tensors[slot] = allocate(shape, strides, dtype)
        stream = current_stream()
        for launcher, template, pointers, others in launches:
            arguments = template.copy()
            arguments[triton_api.STREAM_POSITION] = stream
            for position, slot, offset in pointers:
                arguments[position] = tensors[slot].data_ptr() + offset
            for position, make in others:
                arguments[position] = make(tensors)
            launcher(*arguments)
        return result(tensors)

    return play


def _allocator(device: torch.device) -> Callable[..., torch.Tensor]:
    """What Inductor's code allocates with. It skips the dispatcher, which is most of `torch.empty_strided`'s time."""
    allocate: Callable[..., torch.Tensor] = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
    return allocate


class _Tape(TorchFunctionMode):
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._allocations: list[_Allocation] = []
        self._launches: list[_Launch] = []
        self._made_from: set[int] = set()
        """The slots that are needed as tensors, and not just as addresses."""
        self._roots = list(inputs)
        self._slots = {id(tensor): (slot, tensor) for slot, tensor in enumerate(inputs)}
        """The root that each tensor is a view of. Holding the tensor keeps its id from being used again."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name not in _ALLOCATIONS | _VIEWS | _QUESTIONS:
            raise _NotReplayable
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, torch.Tensor):
            return result
        if name in _ALLOCATIONS and result.device == self._roots[0].device:
            self._slots[id(result)] = len(self._roots), result
            self._allocations.append((len(self._roots), tuple(result.shape), result.stride(), result.dtype))
            self._roots.append(result)
        elif name in _VIEWS and result.untyped_storage() is args[0].untyped_storage():
            self._slots[id(result)] = self._slot(args[0]), result
        else:
            raise _NotReplayable
        return result

    def add_launch(self, launch: triton_api.Launch) -> Any:
        if any(map(self._is_address, launch.runtime_arguments())):
            raise _NotReplayable
        compiled, launcher, template = launch.load()
        pointers, others = [], []
        for position, value in enumerate(template):
            if isinstance(value, torch.Tensor):
                slot = self._slot(value)
                pointers.append((position, slot, value.data_ptr() - self._roots[slot].data_ptr()))
                template[position] = None
            elif _holds_tensor(value):
                others.append((position, self._maker(value)))
                template[position] = None
        self._launches.append((launcher, template, pointers, others))
        return compiled

    def player(self, result: Any) -> Callable[..., Any]:
        """All the scratch tensors, which only kernels see, become parts of one allocation in a last slot."""
        make_result, last = self._maker(result), len(self._roots)
        allocations = [each for each in self._allocations if each[0] in self._made_from]
        starts, size = {}, 0
        for slot in {each[0] for each in self._allocations} - self._made_from:
            starts[slot] = size + -size % _SCRATCH_ALIGNMENT
            size = starts[slot] + self._roots[slot].untyped_storage().nbytes()
        if starts:
            allocations.append((last, (size,), (1,), torch.uint8))
        for _, _, pointers, _ in self._launches:
            pointers[:] = [
                (position, last, starts[slot] + offset) if slot in starts else (position, slot, offset)
                for position, slot, offset in pointers
            ]
        return _player(len(self._allocations) + 1, allocations, self._launches, make_result, self._roots[0].device)

    def _maker(self, value: Any) -> _Maker:
        """It holds none of the recorded tensors, so their memory is freed."""
        if isinstance(value, torch.Tensor):
            slot = self._slot(value)
            root = self._roots[slot]
            self._made_from.add(slot)
            if value is root:
                return lambda tensors: tensors[slot]
            if value.dtype == root.dtype:
                return functools.partial(
                    _view, slot, value.shape, value.stride(), int(value.storage_offset() - root.storage_offset())
                )
        elif type(value) is tuple:
            makers = [self._maker(each) for each in value]
            return lambda tensors: tuple([make(tensors) for make in makers])
        elif _is_descriptor(value):
            blank = copy.copy(value)
            blank.base = None
            base = self._maker(value.base)
            at_address = functools.lru_cache(_MOST_DESCRIPTORS)(functools.partial(_descriptor, blank))
            return lambda tensors: at_address(base(tensors).data_ptr())
        elif value is None or isinstance(value, int | float | str):
            return lambda _: value
        raise _NotReplayable

    def _is_address(self, value: Any) -> bool:
        """A number from `data_ptr` would point into this call's tensors in every later one."""
        if isinstance(value, tuple):
            return any(map(self._is_address, value))
        storages = (root.untyped_storage() for root in self._roots)
        return type(value) is int and any(0 <= value - each.data_ptr() < each.nbytes() for each in storages)

    def _slot(self, tensor: torch.Tensor) -> int:
        if id(tensor) not in self._slots:
            raise _NotReplayable
        return self._slots[id(tensor)][0]


def _view(slot: int, shape: Sequence[int], strides: Sequence[int], offset: int, tensors: list[torch.Tensor]) -> Any:
    return tensors[slot].as_strided(shape, strides, tensors[slot].storage_offset() + offset)


def _descriptor(blank: Any, address: int) -> Any:
    """A launcher reads only the address of its base, so it can be kept without keeping a tensor alive."""
    descriptor = object.__new__(type(blank))  # Its own checks passed when it was recorded.
    vars(descriptor).update(vars(blank), base=SimpleNamespace(data_ptr=lambda: address))
    return descriptor


def _is_descriptor(value: Any) -> bool:
    """A TMA descriptor, of Triton's or of Gluon's."""
    return isinstance(getattr(value, "base", None), torch.Tensor) and hasattr(value, "block_shape")


def _holds_tensor(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_tensor, value))
    return hasattr(value, "data_ptr") or _is_descriptor(value)
