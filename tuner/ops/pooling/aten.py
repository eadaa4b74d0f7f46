"""Pooling by torch's own kernels. Where torch lacks a trait, or is known to go wrong, plain tensor ops stand in."""

from typing import Any

import torch
from torch.nn import functional

from tuner.ops.pooling.geometry import Pooling, torch_has_windows
from tuner.ops.pooling.reference import formatted, reference, scatter, spread


def aten(x: torch.Tensor, pooling: Pooling, indices: torch.Tensor | None = None) -> Any:
    if pooling.backward:
        result: Any = _backward(x, pooling, indices)
    elif not _torch_can(pooling):
        result = reference(x, pooling)
    else:
        result = _select(x, pooling) if pooling.selects else _sum(x, pooling)
    if isinstance(result, tuple):
        return _laid_out(result[0], pooling), _laid_out(result[1], pooling)
    return _laid_out(result.to(x.dtype), pooling)


def dense(tensor: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    """An input or an output in the pooling's layout. It is copied only if its elements lie in another order."""
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if pooling.channels_last else tensor.contiguous()


def _laid_out(result: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    """With the strides of a kernel's result, and no view in autograd's eyes, so that it may be changed in place."""
    return dense(result, pooling).as_strided(result.shape, pooling.strides(tuple(result.shape))).detach()


def _torch_can(pooling: Pooling) -> bool:
    """Its index of an empty window lies outside the plane."""
    return torch_has_windows(pooling.axes, pooling.reduce_op) and not pooling.has_empty_window()


def _select(x: torch.Tensor, pooling: Pooling) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    pool = getattr(functional, f"max_pool{len(pooling.axes)}d")
    result = pool(x if pooling.reduce_op == "max" else -x, *_options(pooling), return_indices=pooling.output_index)
    y: torch.Tensor = result[0] if pooling.output_index else result
    y = y if pooling.reduce_op == "max" else y.neg_()
    return (y, formatted(result[1], pooling)) if pooling.output_index else y


def _sum(x: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    if len(pooling.axes) == 1:  # avg_pool1d takes no divisor.
        return _sum(x.unsqueeze(2), pooling.with_unit_axis()).squeeze(2)
    pool = functional.avg_pool2d if len(pooling.axes) == 2 else functional.avg_pool3d
    return pool(_widened(x), *_options(pooling))


def _backward(gradients: torch.Tensor, pooling: Pooling, indices: torch.Tensor | None) -> torch.Tensor:
    rank = len(pooling.axes)
    # CUDA's average of channels-last tensors has been wrong, with padding.
    doubtful = indices is None and pooling.channels_last and any(axis.pad_left for axis in pooling.axes)
    if not _torch_can(pooling) or (doubtful and gradients.is_cuda):
        return differentiable_backward(gradients, pooling, indices)
    if rank == 1:
        lifted = None if indices is None else indices.unsqueeze(2)
        return _backward(gradients.unsqueeze(2), pooling.with_unit_axis(), lifted).squeeze(2)
    gradients = _widened(gradients)
    x = gradients.new_empty_strided(pooling.shape, pooling.strides(pooling.shape))  # Only its layout is read.
    name, rest = ("avg_pool{}d_backward", ()) if indices is None else ("max_pool{}d_with_indices_backward", (indices,))
    result: torch.Tensor = getattr(torch.ops.aten, name.format(rank))(
        gradients, x, *_options(pooling), *(each.long() for each in rest)
    )
    return result


def differentiable_backward(
    gradients: torch.Tensor, pooling: Pooling, indices: torch.Tensor | None = None
) -> torch.Tensor:
    wide = gradients.to(torch.promote_types(gradients.dtype, torch.float32))
    return (spread(wide, pooling) if indices is None else scatter(wide, pooling, indices)).to(gradients.dtype)


def _widened(x: torch.Tensor) -> torch.Tensor:
    """On the CPU, torch sums gradients in half precision, and has no 3D average of halves."""
    return x.float() if x.is_cpu and x.element_size() == 2 else x


def _options(pooling: Pooling) -> tuple[Any, ...]:
    """The arguments that follow the tensors in torch's calls."""
    window, stride, padding, dilation = (
        [getattr(axis, name) for axis in pooling.axes] for name in ("window", "stride", "pad_left", "dilation")
    )
    ceil_mode = pooling.axes[-1].ceil_mode
    if pooling.selects:
        return window, stride, padding, dilation, ceil_mode
    divisor = 1 if pooling.reduce_op == "sum" else pooling.divisor_override
    return window, stride, padding, ceil_mode, pooling.count_include_pad, divisor
