"""A pooling workload's inputs, and its right result, which owes nothing to torch's pooling kernels."""

from collections.abc import Iterator
from math import prod

import torch

from tuner import Workload
from tuner.ops.pooling.geometry import Axis, Pooling
from tuner.ops.pooling.workloads import read

_WINDOWS_PER_NAN = 16


def inputs(workload: Workload, device: str) -> tuple[torch.Tensor, Pooling]:
    """Random data, with NaNs where they must propagate and many ties where an index must break them."""
    pooling, dtype = read(workload)
    x = torch.empty_strided(pooling.shape, pooling.strides(pooling.shape), dtype=getattr(torch, dtype), device=device)
    if not x.is_meta:
        generator = torch.Generator(device).manual_seed(0)
        flat = x.as_strided((x.numel(),), (1,)).normal_(generator=generator)
        if pooling.output_index:
            flat.mul_(4).round_()
        if pooling.propagate_nan:
            count = 1 + x.numel() // (_WINDOWS_PER_NAN * pooling.taps)
            flat[torch.randint(x.numel(), (count,), generator=generator, device=device)] = torch.nan
    return x, pooling


def reference(x: torch.Tensor, pooling: Pooling) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Reduces one axis at a time, the last first, so the cost follows a window's sides and not its volume."""
    if pooling.output_index:
        return _select_with_indices(x, pooling)
    combine = {"max": torch.maximum, "min": torch.minimum}.get(pooling.reduce_op, torch.add)
    dtype = x.dtype if pooling.selects else torch.float64 if x.dtype == torch.float32 else torch.float32
    for dim, axis in _last_first(pooling):
        y = _reduced_like(x, dim, axis, pooling.identity, dtype)
        for outputs, taps in _tap_slices(dim, axis):
            combine(y[outputs], x[taps], out=y[outputs])
        x = y
    return x / pooling.taps if pooling.reduce_op == "avg" else x


def _select_with_indices(x: torch.Tensor, pooling: Pooling) -> tuple[torch.Tensor, torch.Tensor]:
    """torch's choice: the first of equal values or the last NaN, as an index into the plane."""
    beats = torch.gt if pooling.reduce_op == "max" else torch.lt
    indices = torch.arange(prod(x.shape[2:]), device=x.device).view(x.shape[2:]).expand(x.shape)
    for dim, axis in _last_first(pooling):
        y = _reduced_like(x, dim, axis, pooling.identity, x.dtype)
        chosen = _reduced_like(x, dim, axis, -1, torch.int64)
        for outputs, taps in _tap_slices(dim, axis):
            wins = beats(x[taps], y[outputs]) | x[taps].isnan() | (chosen[outputs] < 0)
            torch.where(wins, x[taps], y[outputs], out=y[outputs])
            torch.where(wins, indices[taps], chosen[outputs], out=chosen[outputs])
        x, indices = y, chosen
    return x, indices


def _last_first(pooling: Pooling) -> Iterator[tuple[int, Axis]]:
    return reversed(list(enumerate(pooling.axes, start=2)))


def _reduced_like(x: torch.Tensor, dim: int, axis: Axis, fill: float, dtype: torch.dtype) -> torch.Tensor:
    """A filled tensor with `dim` pooled, whose axes lie in memory in the same order as those of `x`."""
    shape = (*x.shape[:dim], axis.out_size, *x.shape[dim + 1 :])
    return torch.empty_permuted(shape, x.dim_order(), dtype=dtype, device=x.device).fill_(fill)


def _tap_slices(dim: int, axis: Axis) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """For each tap in order, the outputs for which it is not in the padding, and the inputs that they read there."""
    before = (slice(None),) * dim
    for position in axis.taps(0):
        first = max(0, -(position // axis.stride))
        last = min(axis.out_size - 1, (axis.size - 1 - position) // axis.stride)
        if first <= last:
            taps = slice(position + first * axis.stride, position + last * axis.stride + 1, axis.stride)
            yield (*before, slice(first, last + 1)), (*before, taps)
