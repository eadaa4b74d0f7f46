"""Launches the pooling kernel with a CK tile."""

from math import prod

import torch
import triton
import triton.language as tl

from tuner.ops.pooling.geometry import Pooling
from tuner.ops.pooling.kernels import pool_plain, pool_tile
from tuner.ops.pooling.tiles import TileLayout, tile_layout
from tuner.space.triton_rules import MAX_ELEMENTS

# Unrolled steps have their loads in flight together, but compile time grows with the elements that they cover.
_MAX_UNROLLED_STEPS = 32
_MAX_UNROLLED_ELEMENTS = 256


def tile(x: torch.Tensor, pooling: Pooling, **config: int) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Lanes and warps are numbered along the outputs, which are contiguous."""
    return _launch(x, pooling, config, order=(0, 1))


def tile_ck_order(x: torch.Tensor, pooling: Pooling, **config: int) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Lanes and warps are numbered along the window, so each owns the same elements as in CK."""
    return _launch(x, pooling, config, order=(1, 0))


def _launch(
    x: torch.Tensor, pooling: Pooling, config: dict[str, int], order: tuple[int, int]
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    shape, strides = pooling.out_shape, pooling.strides(pooling.out_shape)
    y = torch.empty_strided(shape, strides, dtype=x.dtype, device=x.device)
    indices = torch.empty_strided(shape, strides, dtype=torch.int64, device=x.device) if pooling.output_index else None

    sizes = (y.numel(), pooling.taps, prod(pooling.shape[2:]), pooling.inner)
    traits = (pooling.reduce_op, pooling.identity, pooling.propagate_nan)
    problem = (x, y, indices, sizes, _axes(pooling), traits)
    block = (config["block_m"], config["block_n"])
    grid = (triton.cdiv(y.numel(), block[0]),)
    if triton.knobs.runtime.interpret:
        pool_plain[grid](*problem, 1, _offset_type(pooling), block)
    else:
        layout = tile_layout(config, triton.runtime.driver.active.get_current_target().warp_size)
        arguments = (*problem, _unroll(pooling, layout), _offset_type(pooling), *layout, order)
        pool_tile[grid](*arguments, num_warps=prod(layout.warps))
    return y if indices is None else (y, indices)


def _axes(pooling: Pooling) -> tuple[tuple[int, ...], ...]:
    pitches = [stride // pooling.inner for stride in pooling.strides(pooling.shape)[2:]]
    return tuple(
        (axis.size, axis.out_size, axis.window, axis.stride, axis.dilation, axis.pad_left, axis.pad_right, pitch)
        for axis, pitch in zip(reversed(pooling.axes), reversed(pitches), strict=True)
    )


def _offset_type(pooling: Pooling) -> tl.dtype:
    """The padded input bounds every offset that is used, and the last block overhangs it by less than a block."""
    padded = pooling.batch * pooling.channels * prod(axis.padded_size for axis in pooling.axes)
    return tl.int32 if padded + MAX_ELEMENTS < 2**31 else tl.int64


def _unroll(pooling: Pooling, layout: TileLayout) -> int:
    """The most steps that fit the limits and divide the walk along the window evenly."""
    steps = triton.cdiv(pooling.taps, layout.block[1])
    most = min(_MAX_UNROLLED_STEPS, _MAX_UNROLLED_ELEMENTS // layout.elements_per_thread)
    return max((count for count in range(1, most + 1) if steps % count == 0), default=1)
