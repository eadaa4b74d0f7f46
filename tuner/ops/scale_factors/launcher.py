"""The two ways to lay scale factors out: a Triton tile, and plain Torch calls."""

from math import prod

import torch
import triton
from torch.nn import functional

from tuner.ops.scale_factors.geometry import SCALES_PER_WORD, UE8M0_NAN, Transform, strides
from tuner.ops.scale_factors.kernels import lay_out


def tile(sf: torch.Tensor, transform: Transform, *, block_mn: int, block_k: int, num_warps: int) -> torch.Tensor:
    """Takes any input strides."""
    out = _empty_result(sf, transform)
    *groups, rows, out_columns = out.shape
    columns = sf.shape[-1]
    grid = (prod(groups) * triton.cdiv(rows, block_mn) * triton.cdiv(columns, block_k),)
    lay_out[grid](
        sf.view(torch.int32),
        out.view(torch.int32),
        ROWS=rows,
        COLUMNS=columns,
        OUT_COLUMNS=out_columns,
        STRIDES=(0, *sf.stride())[-3:],
        OUT_STRIDES=(0, *out.stride())[-3:],
        REPEATS=transform.repeats,
        PACKS=transform.packs,
        BLOCK_MN=block_mn,
        BLOCK_K=block_k,
        num_warps=num_warps,
    )
    return out


def torch_copy(sf: torch.Tensor, transform: Transform) -> torch.Tensor:
    if transform.packs:
        sf = _pack(sf)
    if transform.repeats > 1:
        sf = sf.repeat_interleave(transform.repeats, dim=-2)[..., : transform.mn, :]
    return _empty_result(sf, transform).copy_(sf)


def _pack(sf: torch.Tensor) -> torch.Tensor:
    rounded = sf.to(torch.float8_e8m0fnu)
    exponents = rounded.view(torch.uint8).masked_fill_(rounded.float() != sf, UE8M0_NAN)
    if spare := -sf.shape[-1] % SCALES_PER_WORD:
        exponents = functional.pad(exponents, (0, spare))
    return exponents.flatten().view(torch.int32).view(*sf.shape[:-1], -1)


def _empty_result(sf: torch.Tensor, transform: Transform) -> torch.Tensor:
    shape, dtype = transform.out_shape, torch.int32 if transform.packs else sf.dtype
    return torch.empty_strided(shape, strides(shape, transform.out_major), dtype=dtype, device=sf.device)
