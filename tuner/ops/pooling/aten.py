"""Pooling by torch's own kernels, with the fewest extra calls where torch lacks a trait."""

import torch
from torch.nn import functional

from tuner.ops.pooling.geometry import Pooling


def aten(x: torch.Tensor, pooling: Pooling) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    if not pooling.selects:
        return _sum(x, pooling)
    if pooling.reduce_op == "max":
        y, indices = _max(x, pooling)
    else:
        y, indices = _max(-x, pooling)
        y = y.neg_()
    return y if indices is None else (y, indices)


def _max(x: torch.Tensor, pooling: Pooling) -> tuple[torch.Tensor, torch.Tensor | None]:
    axes = pooling.axes
    pool = functional.max_pool2d if len(axes) == 2 else functional.max_pool3d
    padded, padding = _pad(x, pooling, float("-inf"))
    window, stride, dilation = zip(*((axis.window, axis.stride, axis.dilation) for axis in axes), strict=True)
    if not pooling.output_index:
        return pool(padded, window, stride, padding, dilation), None
    y, indices = pool(padded, window, stride, padding, dilation, return_indices=True)
    return y, indices if padded is x else _unpad_indices(indices, pooling)


def _sum(x: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    axes = pooling.axes
    if any(axis.dilation > 1 for axis in axes):
        return _sum_dilated(x, pooling)
    padded, padding = _pad(x, pooling, 0.0)
    window, stride = zip(*((axis.window, axis.stride) for axis in axes), strict=True)
    divisor = 1 if pooling.reduce_op == "sum" else None
    if len(axes) == 2:
        return functional.avg_pool2d(padded, window, stride, padding, divisor_override=divisor)
    if x.is_cpu:  # Its avg_pool3d has no half types.
        padded = padded.float()
    return functional.avg_pool3d(padded, window, stride, padding, divisor_override=divisor).to(x.dtype)


def _sum_dilated(x: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    """torch has no dilated average, so this reduces a view that has each window as its last axes."""
    windows = _padded(x, pooling, 0.0)
    for dim, axis in enumerate(pooling.axes, start=2):
        windows = windows.unfold(dim, axis.extent, axis.stride)[..., :: axis.dilation]
    y = torch.empty_strided(pooling.out_shape, pooling.strides(pooling.out_shape), dtype=x.dtype, device=x.device)
    reduce = torch.sum if pooling.reduce_op == "sum" else torch.mean
    return reduce(windows, dim=tuple(range(x.dim(), windows.dim())), out=y)


def _pad(x: torch.Tensor, pooling: Pooling, fill: float) -> tuple[torch.Tensor, tuple[int, ...]]:
    """The input and padding to hand to torch, which pads evenly, by half a window at most, an input that holds one."""
    if all(axis.pad_left == axis.pad_right <= axis.window // 2 and axis.window <= axis.size for axis in pooling.axes):
        return x, tuple(axis.pad_left for axis in pooling.axes)
    return _padded(x, pooling, fill), (0,) * len(pooling.axes)


def _padded(x: torch.Tensor, pooling: Pooling, fill: float) -> torch.Tensor:
    pads = [pad for axis in reversed(pooling.axes) for pad in (axis.pad_left, axis.pad_right)]
    return functional.pad(x, pads, value=fill) if any(pads) else x


def _unpad_indices(padded: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    indices, pitch = torch.zeros_like(padded), 1
    for axis in reversed(pooling.axes):
        indices.add_(padded % axis.padded_size - axis.pad_left, alpha=pitch)
        padded, pitch = padded // axis.padded_size, pitch * axis.size
    return indices
