"""The variants that launch kernels.

Forward they take the input; backward, the output's gradient and any indices, in the input's layout.
"""

from dataclasses import replace
from itertools import pairwise
from math import gcd, prod
from typing import TypeAlias

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from tuner.ops.pooling.constants import constants
from tuner.ops.pooling.geometry import Axis, Pooling
from tuner.ops.pooling.kernels import gather_gradients, pool_plain, pool_tile
from tuner.ops.pooling.patch_kernel import pool_patches, pool_patches_plain
from tuner.ops.pooling.patches import VECTOR_BYTES, Patch, passes, patch_of
from tuner.ops.pooling.tiles import TileLayout, team_layout, tile_layout
from tuner.space.triton_rules import MAX_ELEMENTS

Result: TypeAlias = torch.Tensor | tuple[torch.Tensor, torch.Tensor]

# Unrolled steps have their loads in flight together, but compile time grows with the elements that they cover.
_MAX_UNROLLED_STEPS = 32
_MAX_UNROLLED_ELEMENTS = 256
_MAX_UNROLLED_READERS = 9


def tile(x: torch.Tensor, pooling: Pooling, **config: int) -> Result:
    """Lanes and warps are numbered along the outputs, which are contiguous."""
    return _launch_tile(x, pooling, tile_layout(config, _warp_size()), order=(0, 1))


def tile_ck_order(x: torch.Tensor, pooling: Pooling, **config: int) -> Result:
    """Lanes and warps are numbered along the window, so each owns the same elements as in CK."""
    return _launch_tile(x, pooling, tile_layout(config, _warp_size()), order=(1, 0))


def team(x: torch.Tensor, pooling: Pooling, **config: int) -> Result:
    """As many threads share a window as its size calls for."""
    y, indices = allocate(x, pooling)
    if pooling.is_global:  # Its taps are then known to be contiguous.
        pooling = replace(pooling, axes=(Axis(pooling.plane, pooling.plane, pooling.plane),))
    layout = team_layout(pooling, config, x.element_size(), _warp_size())
    _run_tile(x, y, indices, pooling, layout, order=(1, 0) if pooling.inner == 1 else (0, 1))
    return y if indices is None else (y, indices)


def patch(source: torch.Tensor, pooling: Pooling, indices: torch.Tensor | None = None, **config: int) -> Result:
    """A thread pools a patch: of a vector of channels if the config has `vector`, else of all that a row holds."""
    target, new_indices = allocate(source, pooling)
    planned = patch_of(pooling, config, source.element_size())
    _run_patches(source, target, indices if pooling.backward else new_indices, pooling, planned, config["num_warps"])
    return target if new_indices is None else (target, new_indices)


def separable(source: torch.Tensor, pooling: Pooling, **config: int) -> Result:
    """A pass along each axis, over a chunk of planes at a time so that what lies between passes stays in L2.

    Sums stay in at least float32 there.
    """
    result, _ = allocate(source, pooling)
    dtype = source.dtype if pooling.selects or source.dtype == torch.float64 else torch.float32
    sizes = [each.numel() // pooling.outer for each in (source, result)]
    planes = max(1, (config["chunk_mib"] << 20) // (max(sizes) * dtype.itemsize))
    planes += -planes % (VECTOR_BYTES // gcd(VECTOR_BYTES, *(size * source.element_size() for size in sizes)))
    chunk = replace(pooling, batch=min(planes, pooling.outer), channels=pooling.inner, channels_last=True)
    between = [
        torch.empty(prod(step.shape if pooling.backward else step.out_shape), dtype=dtype, device=source.device)
        for step, _ in passes(chunk, config)[:-1]
    ]
    flat_source, flat_result = (each.as_strided((each.numel(),), (1,)) for each in (source, result))
    for first in range(0, pooling.outer, planes):
        buffers = [flat_source[first * sizes[0] :], *between, flat_result[first * sizes[1] :]]
        steps = passes(replace(chunk, batch=min(planes, pooling.outer - first)), config)
        for (step, its_config), (read, written) in zip(steps, pairwise(buffers), strict=True):
            _run_patches(
                read, written, None, step, patch_of(step, its_config, read.element_size()), config["num_warps"]
            )
    return result


def gather(
    gradients: torch.Tensor, pooling: Pooling, indices: torch.Tensor | None = None, *, elements: int, num_warps: int
) -> Result:
    target, _ = allocate(gradients, pooling)
    fixed, block = constants(pooling, _is_early()), elements * num_warps * _warp_size()
    unroll = _largest_divisor(fixed.readers, _MAX_UNROLLED_READERS)
    problem = (gradients, target, indices, pooling.batch, prod(pooling.shape[1:]), fixed)
    grid = (triton.cdiv(target.numel(), block),)
    gather_gradients[grid](*problem, unroll, _offset_type(pooling), block, **_launch_options(num_warps))
    return target


def allocate(source: torch.Tensor, pooling: Pooling) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The result, and its indices if it has any."""
    shape = pooling.shape if pooling.backward else pooling.out_shape
    strides = pooling.strides(shape)
    target = torch.empty_strided(shape, strides, dtype=source.dtype, device=source.device)
    if pooling.backward or not pooling.output_index:
        return target, None
    return target, torch.empty_strided(shape, strides, dtype=getattr(torch, pooling.index_dtype), device=source.device)


def _launch_tile(x: torch.Tensor, pooling: Pooling, layout: TileLayout, order: tuple[int, int]) -> Result:
    y, indices = allocate(x, pooling)
    _run_tile(x, y, indices, pooling, layout, order)
    return y if indices is None else (y, indices)


def _run_tile(
    x: torch.Tensor,
    y: torch.Tensor,
    indices: torch.Tensor | None,
    pooling: Pooling,
    layout: TileLayout,
    order: tuple[int, int],
) -> None:
    problem = (x, y, indices, pooling.batch, prod(pooling.out_shape[1:]), constants(pooling, _is_early()))
    grid = (triton.cdiv(y.numel(), layout.block[0]),)
    if triton.knobs.runtime.interpret:
        pool_plain[grid](*problem, 1, _offset_type(pooling), layout.block)
    else:
        most = min(_MAX_UNROLLED_STEPS, _MAX_UNROLLED_ELEMENTS // layout.elements_per_thread)
        unroll = _largest_divisor(triton.cdiv(pooling.taps, layout.block[1]), most)
        pool_tile[grid](*problem, unroll, _offset_type(pooling), *layout, order, **_launch_options(prod(layout.warps)))


def _run_patches(
    source: torch.Tensor,
    target: torch.Tensor,
    indices: torch.Tensor | None,
    pooling: Pooling,
    planned: Patch,
    num_warps: int,
) -> None:
    count, warps = pooling.outer * planned.threads, (_warp_size(), num_warps)
    types = (_accumulator(source.dtype, pooling), _offset_type(pooling))
    arguments = (source, target, indices, count, constants(pooling, _is_early()), planned, *types, prod(warps))
    grid = (triton.cdiv(count, prod(warps)),)
    if triton.knobs.runtime.interpret:
        pool_patches_plain[grid](*arguments)
    else:
        pool_patches[grid](*arguments, warps, **_launch_options(num_warps))


def _accumulator(dtype: torch.dtype, pooling: Pooling) -> tl.dtype:
    """Comparing halves is exact, and takes two an instruction. For bfloat16 that is an instruction of NVIDIA's."""
    if pooling.selects and not pooling.output_index and not pooling.backward:
        if dtype == torch.float16:
            return tl.float16
        if dtype == torch.bfloat16 and _target().backend == "cuda":
            return tl.bfloat16
    return tl.float64 if dtype == torch.float64 else tl.float32


def _target() -> GPUTarget:
    if triton.knobs.runtime.interpret:
        return GPUTarget("interpreter", 0, 32)
    return triton.runtime.driver.active.get_current_target()


def _is_early() -> bool:
    """From Hopper on, a launch can overlap the end of the kernel ahead of it (programmatic dependent launch)."""
    return bool(_target().backend == "cuda" and _target().arch >= 90)


def _launch_options(num_warps: int) -> dict[str, int]:
    return {"num_warps": num_warps} | ({"launch_pdl": True} if _is_early() else {})


def _warp_size() -> int:
    return int(_target().warp_size)


def _offset_type(pooling: Pooling) -> tl.dtype:
    """The padded input bounds every offset that is used, and the last block overhangs it by less than a block."""
    spans = (max(axis.padded_size, axis.pad_left + axis.reach) for axis in pooling.axes)
    return tl.int32 if pooling.batch * pooling.channels * prod(spans) + MAX_ELEMENTS < 2**31 else tl.int64


def _largest_divisor(number: int, most: int) -> int:
    return max((count for count in range(1, most + 1) if number % count == 0), default=1)
