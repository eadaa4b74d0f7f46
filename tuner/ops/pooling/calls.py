"""A drop-in function's arguments, and the windows and layout that they ask for. `torch.compile` traces this."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from tuner.errors import TunerError
from tuner.ops.pooling.geometry import Axis, ReduceOp, torch_has_windows
from tuner.ops.pooling.workloads import check_axis

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_LARGEST = 2**31 - 1
"""torch takes windows, strides and the like as 32-bit integers."""


class Call(NamedTuple):
    """The arguments of one of torch's functions, as they were written."""

    reduce_op: ReduceOp
    rank: int
    kernel_size: Any
    stride: Any
    padding: Any
    ceil_mode: Any
    dilation: Any
    return_indices: Any
    count_include_pad: Any = True
    divisor_override: Any = None


def by_torch(x: torch.Tensor, call: Call) -> Any:
    function = getattr(functional, f"{call.reduce_op}_pool{call.rank}d")
    common = (x, call.kernel_size, () if call.stride is None else call.stride, call.padding)
    if call.reduce_op == "max":
        return function(*common, call.dilation, call.ceil_mode, call.return_indices)
    divisor = () if call.rank == 1 else (call.divisor_override,)
    return function(*common, call.ceil_mode, call.count_include_pad, *divisor)


def torch_axes(x: torch.Tensor, call: Call) -> tuple[Axis, ...] | None:
    """None for an empty input, and for all that torch might refuse. Such calls are left to torch."""
    rank, divisor = call.rank, call.divisor_override
    if x.dtype not in DTYPES or x.dim() not in (rank + 1, rank + 2) or x.numel() == 0:
        return None
    if not (isinstance(call.ceil_mode, bool) and isinstance(call.count_include_pad, bool)):
        return None
    if divisor is not None and not (_is_whole(divisor, -_LARGEST) and divisor != 0):
        return None
    has_stride = call.stride is not None and not (isinstance(call.stride, (tuple, list)) and len(call.stride) == 0)
    windows = _per_axis(call.kernel_size, rank, 1)
    strides = _per_axis(call.stride, rank, 1) if has_stride else windows
    dilations, pads = _per_axis(call.dilation, rank, 1), _per_axis(call.padding, rank, 0)
    if windows is None or strides is None or dilations is None or pads is None:
        return None
    axes = make_axes(x.shape[-rank:], windows, strides, dilations, pads, pads, call.ceil_mode)
    return axes if all(axis.out_size > 0 for axis in axes) and torch_has_windows(axes, call.reduce_op) else None


def checked_axes(
    x: torch.Tensor, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Axis, ...]:
    """For `pool`, whose padding may be unequal."""
    if x.dtype not in DTYPES or x.dim() not in (3, 4, 5):
        raise TunerError(
            f"pool: input is {x.dtype} of shape {list(x.shape)}; pass floats of 16 to 64 bits, with a batch, "
            "channels and one to three more axes"
        )
    rank = x.dim() - 2
    pairs = [
        each if isinstance(each, (tuple, list)) and len(each) == 2 else (each, each)
        for each in (padding if isinstance(padding, (tuple, list)) else [padding])
    ]
    numbers = []
    for name, written, value, least in (
        ("window", window, window, 1),
        ("stride", stride, window if stride is None else stride, 1),
        ("dilation", dilation, dilation, 1),
        ("padding", padding, [pair[0] for pair in pairs], 0),
        ("padding", padding, [pair[1] for pair in pairs], 0),
    ):
        each_axis = _per_axis(value, rank, least)
        if each_axis is None:
            raise TunerError(f"pool: {name} is {written!r}; write a whole number from {least} up, or {rank} of them")
        numbers.append(each_axis)
    windows, strides, dilations, lefts, rights = numbers
    axes = make_axes(x.shape[2:], windows, strides, dilations, lefts, rights, bool(ceil_mode))
    for name, axis in zip("DHW"[-rank:], axes, strict=True):
        check_axis(axis, f"pool: along {name}")
    return axes


def make_axes(
    sizes: Any, windows: Any, strides: Any, dilations: Any, lefts: Any, rights: Any, ceil_mode: bool
) -> tuple[Axis, ...]:
    return tuple(
        [
            Axis(sizes[i], windows[i], strides[i], dilations[i], lefts[i], rights[i], ceil_mode)
            for i in range(len(sizes))
        ]
    )


def _per_axis(value: Any, rank: int, least: int) -> list[int] | None:
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    values = [int(each) if isinstance(each, np.integer) else each for each in values]
    if len(values) not in (1, rank) or not all(_is_whole(each, least) for each in values):
        return None
    return values * (rank // len(values))


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool) and bool(least <= value <= _LARGEST)


def is_channels_last(x: torch.Tensor) -> bool:
    """As torch judges a batch's strides, which need not be dense. It pools in 1D as in 2D, with one row."""
    return suggest_memory_format(x.unsqueeze(2) if x.dim() == 3 else x) != torch.contiguous_format


def keeps_layout(x: torch.Tensor, call: Call, trains: bool) -> bool:
    """Whether torch gives channels-last results for such an input. If not, they are contiguous."""
    if x.dim() == call.rank + 1:
        return call.rank == 3 and call.reduce_op == "max" and x.movedim(0, -1).is_contiguous()
    if call.reduce_op == "avg":
        return call.rank != 3
    return call.rank != 1 or x.is_cuda or trains or bool(call.return_indices)
