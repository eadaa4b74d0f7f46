"""The Triton variants. They take any input strides, and only allocate, view and launch."""

from math import gcd, prod

import torch
import triton
from triton.language import target_info

from tuner.measure.triton_api import is_interpreting
from tuner.ops.scale_factors import kernels
from tuner.ops.scale_factors.allocation import bits, empty_quantized, empty_scales, packs
from tuner.ops.scale_factors.problems import KGroups, Quantization, Transform
from tuner.space.operations import cdiv

_VECTOR_BYTES = 16
_LONGEST_GRID_AXIS = 65535


def tile(
    sf: torch.Tensor,
    transform: Transform,
    ks: torch.Tensor | None = None,
    *,
    block_mn: int,
    block_k: int,
    num_warps: int,
) -> torch.Tensor:
    """A program moves `block_mn` x `block_k` scales. `ks` has the lengths of the K groups, if there are any."""
    layout, shape = transform.layout, transform.scales(sf.shape)
    out = empty_scales(layout, shape, sf.dtype, sf.device)
    *groups, padded_rows, padded_columns = layout.padded(shape)
    block_mn, block_k = _fitted(block_mn, block_k, (1, 1), padded_columns)
    blocks_mn, blocks_k = cdiv(padded_rows, block_mn), cdiv(padded_columns, block_k)
    parts = layout.placement((block_mn, block_k)).parts

    # Only what can widen a load or a store is told to the compiler, which keeps the binaries few.
    rows, columns, strides, band_length = shape[-2], sf.shape[-1], (0, *sf.stride())[-3:], layout.band_length(shape)
    loaded = (rows if strides[1] == 1 else 1, columns if strides[2] == 1 else 1, *strides)
    multiples = [gcd(each, _VECTOR_BYTES // sf.element_size()) for each in loaded]
    multiples.append(gcd(band_length, _VECTOR_BYTES // (1 if layout.element == "ue8m0" else out.element_size())))

    kernels.lay_out[_grid(prod(groups) * blocks_mn, blocks_k)](
        bits(sf),
        ks,
        bits(out),
        rows,
        columns,
        *strides,
        0 if ks is None else len(ks),
        layout.bands(shape),
        band_length,
        blocks_mn,
        prod(groups) * blocks_mn - 1,
        MULTIPLES=tuple(multiples),
        GROUPED=prod(groups) > 1,
        K_GROUPS=_k_groups(transform.k_groups, ks),
        REPEATS=transform.repeats,
        PACKS=packs(sf, layout),
        MN_MAJOR=layout.mn_major,
        PARTS=tuple(part.size for part in parts),
        ORDER=tuple(sorted(range(len(parts)), key=lambda each: -parts[each].stride)),
        BLOCK_BANDS=layout.bands((block_mn, block_k)),
        BLOCK_MN=block_mn,
        BLOCK_K=block_k,
        num_warps=num_warps,
        **_early_launch(),
    )
    return out


def fused(
    x: torch.Tensor,
    quantization: Quantization,
    ks: torch.Tensor | None = None,
    *,
    block_mn: int,
    block_k: int,
    num_warps: int,
) -> tuple[torch.Tensor, torch.Tensor]:
    """A program quantises `block_mn` x `block_k` values."""
    layout, shape = quantization.layout, quantization.scales(x.shape)
    gran_mn, gran_k, in_bytes = quantization.gran_mn, quantization.gran_k, layout.element == "ue8m0"
    q, sf = empty_quantized(x, quantization)
    *groups, stored_rows, stored_columns = layout.padded(shape)
    block_mn, block_k = _fitted(block_mn, block_k, (gran_mn, gran_k), stored_columns * gran_k)
    blocks_mn = cdiv(stored_rows * (1 if in_bytes else gran_mn), block_mn)
    blocks_k = cdiv(stored_columns * gran_k, block_k)
    m, k = x.shape[-2:]

    kernels.quantize[_grid(prod(groups) * blocks_mn, blocks_k)](
        x,
        ks,
        bits(q),
        bits(sf),
        m,
        k,
        *(0, *x.stride())[-3:],
        0 if ks is None else len(ks),
        stored_rows,
        stored_columns,
        layout.band_length(shape),
        blocks_mn,
        prod(groups) * blocks_mn - 1,
        M_MULTIPLE=gcd(m, _VECTOR_BYTES) if x.stride(-2) == 1 or layout.k_grouped else 1,
        GROUPED=prod(groups) > 1,
        K_GROUPS=_k_groups(quantization.k_groups, ks),
        GRAN_MN=gran_mn,
        GRAN_K=gran_k,
        ROUNDS=quantization.rounds,
        BYTES=in_bytes,
        INDEXING=layout.indexing,
        NATIVE_FP8=_has_capability(8, 9),
        BLOCK_MN=block_mn,
        BLOCK_K=block_k,
        num_warps=num_warps,
        **_early_launch(),
    )
    return q, sf


def _fitted(block_mn: int, block_k: int, least: tuple[int, int], columns: int) -> tuple[int, int]:
    """A block of the same area, if it can be, that is no wider than the matrix needs and no smaller than `least`."""
    area, width = block_mn * block_k, min(block_k, triton.next_power_of_2(max(columns, 1)))
    block_mn = max(least[0], area // max(width, least[1]))
    return block_mn, max(least[1], area // block_mn)


def _k_groups(k_groups: KGroups | None, ks: torch.Tensor | None) -> tuple[int, int] | None:
    return None if k_groups is None or ks is None else (triton.next_power_of_2(len(ks)), k_groups.gran_k)


def _grid(block_rows: int, blocks_k: int) -> tuple[int, int, int]:
    """One axis would do, but every program would then divide before its first load."""
    layers = max(1, cdiv(block_rows, _LONGEST_GRID_AXIS))
    return blocks_k, cdiv(block_rows, layers), layers


def _has_capability(major: int, minor: int) -> bool:
    return not is_interpreting() and bool(target_info.cuda_capability_geq(major, minor))


def _early_launch() -> dict[str, bool]:
    return {"EARLY": True, "launch_pdl": True} if _has_capability(9, 0) else {"EARLY": False}
