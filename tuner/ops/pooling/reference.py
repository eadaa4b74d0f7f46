"""A pooling workload's inputs, and its right result, which owes nothing to torch's pooling kernels."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

import torch

from tuner import Workload
from tuner.ops.pooling.geometry import Axis, Pooling
from tuner.ops.pooling.workloads import read

_WINDOWS_PER_NAN = 16


def inputs(workload: Workload, device: str) -> tuple[Any, ...]:
    """The input and the pooling. Backward: the output's gradient, the pooling and, for max and min, the indices."""
    pooling, dtype = read(workload)
    if not pooling.backward:
        return _random_input(pooling, dtype, device), pooling
    gradients = _dense(pooling, pooling.out_shape, dtype, device)
    if not gradients.is_meta:
        gradients.normal_(generator=torch.Generator(device).manual_seed(1))
    if not pooling.selects:
        return gradients, pooling
    indices = _dense(pooling, pooling.out_shape, pooling.index_dtype, device)
    if not indices.is_meta:
        forward = replace(pooling, backward=False)
        indices.copy_(_select_with_indices(_random_input(forward, dtype, device), forward)[1])
    return gradients, pooling, indices


def _dense(pooling: Pooling, shape: tuple[int, ...], dtype: str, device: str) -> torch.Tensor:
    return torch.empty_strided(shape, pooling.strides(shape), dtype=getattr(torch, dtype), device=device)


def _random_input(pooling: Pooling, dtype: str, device: str) -> torch.Tensor:
    """With NaNs where they must propagate, and many ties where an index must break them."""
    x = _dense(pooling, pooling.shape, dtype, device)
    if not x.is_meta:
        generator = torch.Generator(device).manual_seed(0)
        flat = x.as_strided((x.numel(),), (1,)).normal_(generator=generator)
        if pooling.output_index:
            flat.mul_(4).round_()
        if pooling.propagate_nan:
            count = 1 + x.numel() // (_WINDOWS_PER_NAN * pooling.taps)
            flat[torch.randint(x.numel(), (count,), generator=generator, device=device)] = torch.nan
    return x


def reference(
    x: torch.Tensor, pooling: Pooling, indices: torch.Tensor | None = None
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Reduces one axis at a time, the last first, so the cost follows a window's sides and not its volume."""
    wide = torch.float64 if x.element_size() >= 4 else torch.float32
    if pooling.backward:
        return spread(x.to(wide), pooling) if indices is None else scatter(x.to(wide), pooling, indices)
    if pooling.output_index:
        y, indices = _select_with_indices(x, pooling)
        return y, formatted(indices, pooling)
    combine = {"max": torch.maximum, "min": torch.minimum}.get(pooling.reduce_op, torch.add)
    for dim, axis in _last_first(pooling):
        y = _resized(x, dim, axis.out_size, pooling.identity, x.dtype if pooling.selects else wide)
        for outputs, taps in _tap_slices(dim, axis):
            combine(y[outputs], x[taps], out=y[outputs])
        x = y
    return x if pooling.selects else _divided(x, pooling)


def spread(gradients: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    """The backward of an average or a sum."""
    gradients = _divided(gradients, pooling)
    for dim, axis in _last_first(pooling):
        total = gradients.new_zeros(*gradients.shape[:dim], axis.size, *gradients.shape[dim + 1 :])
        for outputs, taps in _tap_slices(dim, axis):
            _sliced(total, dim, taps[dim]).add_(_sliced(gradients, dim, outputs[dim]))
        gradients = total
    return gradients


def _sliced(tensor: torch.Tensor, dim: int, part: slice) -> Any:
    """Indexing gives an alias for a whole axis, and batched gradients have no rule for that."""
    return torch.ops.aten.slice(tensor, dim, part.start, part.stop, part.step or 1)


def scatter(gradients: torch.Tensor, pooling: Pooling, indices: torch.Tensor) -> torch.Tensor:
    """The backward of max and min. The index of an empty window is -1, so each plane gets a spare first element."""
    flat = (pooling.batch, pooling.channels, prod(pooling.out_shape[2:]))
    planes = gradients.new_zeros(*flat[:2], 1 + pooling.plane)
    planes = planes.scatter_add(2, indices.reshape(flat).long() + 1, gradients.reshape(flat))
    return planes[..., 1:].reshape(pooling.shape)


def formatted(indices: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    """Indices within a plane, in the pooling's format."""
    if pooling.index_format != "tensor":
        return indices.to(getattr(torch, pooling.index_dtype))
    samples, channels = (torch.arange(size, device=indices.device) for size in pooling.shape[:2])
    strides = pooling.strides(pooling.shape)
    corners = (samples[:, None] * strides[0] + channels * strides[1]).view(*pooling.shape[:2], *[1] * len(pooling.axes))
    return torch.where(indices < 0, -1, corners + indices * pooling.inner)


def _divided(x: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    for dim, axis in _last_first(pooling):
        if (within := pooling.counted(axis)) is not None:
            counts = x.new_zeros(axis.out_size)
            counted = replace(axis, size=len(within), pad_left=axis.pad_left + within.start)
            for outputs, _ in _tap_slices(0, counted, axis.out_size):
                counts[outputs] += 1
            x = x / counts.clamp(min=1).view(-1, *[1] * (x.dim() - 1 - dim))
    return x / pooling.divisor


def _select_with_indices(x: torch.Tensor, pooling: Pooling) -> tuple[torch.Tensor, torch.Tensor]:
    """torch's choice: the first of equal values or the last NaN, as an index into the plane."""
    beats = torch.gt if pooling.reduce_op == "max" else torch.lt
    indices = torch.arange(prod(x.shape[2:]), device=x.device).view(x.shape[2:]).expand(x.shape)
    for dim, axis in _last_first(pooling):
        y = _resized(x, dim, axis.out_size, pooling.identity, x.dtype)
        chosen = _resized(x, dim, axis.out_size, -1, torch.int64)
        for outputs, taps in _tap_slices(dim, axis):
            wins = beats(x[taps], y[outputs]) | x[taps].isnan() | (chosen[outputs] < 0)
            torch.where(wins, x[taps], y[outputs], out=y[outputs])
            torch.where(wins, indices[taps], chosen[outputs], out=chosen[outputs])
        x, indices = y, chosen
    return x, indices


def _last_first(pooling: Pooling) -> Iterator[tuple[int, Axis]]:
    return reversed(list(enumerate(pooling.axes, start=2)))


def _resized(x: torch.Tensor, dim: int, size: int, fill: float, dtype: torch.dtype) -> torch.Tensor:
    """A filled tensor with a new size at `dim`, whose axes lie in memory in the same order as those of `x`."""
    shape = (*x.shape[:dim], size, *x.shape[dim + 1 :])
    return torch.empty_permuted(shape, x.dim_order(), dtype=dtype, device=x.device).fill_(fill)


def _tap_slices(dim: int, axis: Axis, out_size: int = 0) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """For each tap in order, the outputs for which it is not in the padding, and the inputs that they read there."""
    before = (slice(None),) * dim
    for position in axis.taps(0):
        first = max(0, -(position // axis.stride))
        last = min((out_size or axis.out_size) - 1, (axis.size - 1 - position) // axis.stride)
        if first <= last:
            taps = slice(position + first * axis.stride, position + last * axis.stride + 1, axis.stride)
            yield (*before, slice(first, last + 1)), (*before, taps)
