"""Into any layout, and back."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import torch

from tuner import Rejection, TunerError
from tuner.layout.algebra import integers
from tuner.ops.scale_factors import torch_calls
from tuner.ops.scale_factors.k_groups import lengths_on, read_ks
from tuner.ops.scale_factors.layouts import CDNA4_16, CDNA4_32, MN_MAJOR, SWIZZLE_128X4, SfLayout, get_layout
from tuner.ops.scale_factors.problems import KGroups, Transform
from tuner.ops.scale_factors.running import check_tensor, refuse, transformed, untraced

_BYTES = (torch.uint8, torch.float8_e8m0fnu)


@untraced
def lay_out(sf: torch.Tensor, layout: SfLayout | str) -> torch.Tensor:
    """A ([groups,] rows, columns) matrix of scales in a layout; the matrix itself if it lies so already.

    A UE8M0 layout takes bytes, or float32 powers of two. packed_ue8m0 also takes its own words, with any strides.
    """
    check_tensor(sf, "sf")
    layout = get_layout(layout)
    if layout.k_grouped:
        raise TunerError(f"{layout.name} needs its groups; call transform_k_grouped_sf_into_required_layout")
    if layout.in_words and sf.dtype == torch.int32:
        return moved(sf, MN_MAJOR)  # Words lie as float32 scales do.
    if sf.dtype != torch.float32 and not (layout.element == "ue8m0" and sf.dtype in _BYTES):
        also = ", uint8 or float8_e8m0fnu" if layout.element == "ue8m0" else ""
        refuse(Rejection("dtype", f"sf is {sf.dtype}; for {layout.name}, pass float32{also}"))
    return moved(sf, layout)


@untraced
def swizzle_128x4(sf: torch.Tensor) -> torch.Tensor:
    """The flat, zero-padded form that cuBLAS and CUTLASS read for MX and NVFP4 operands. It keeps the dtype."""
    return _rearranged(sf, SWIZZLE_128X4)


@untraced
def preshuffle_cdna4(sf: torch.Tensor, mfma_nonkdim: int) -> torch.Tensor:
    """The (rows / 32, columns * 32) form that gfx950's scaled MFMA of that size reads. It keeps the dtype."""
    if mfma_nonkdim not in (16, 32):
        raise TunerError(f"mfma_nonkdim is {mfma_nonkdim!r}; pass 16 or 32")
    return _rearranged(sf, CDNA4_16 if mfma_nonkdim == 16 else CDNA4_32)


def restore(
    stored: torch.Tensor,
    layout: SfLayout | str,
    shape: Sequence[int],
    *,
    ks: Sequence[int] | None = None,
    gran_k: int = 128,
) -> torch.Tensor:
    """The float32 matrix of `shape`, ([groups,] rows, columns), that a tensor in a layout holds.

    Words and uint8 are read as UE8M0. `ks` and `gran_k` are for the layout k_grouped.
    """
    check_tensor(stored, "stored")
    layout, shape = get_layout(layout), integers(shape, "shape", least=0)
    _check_rank(shape, "shape")
    lengths = read_ks(ks, layout)
    k_groups = KGroups.of(lengths, *integers([gran_k], "gran_k", least=1)) if layout.k_grouped else None
    if k_groups and k_groups.columns != shape[-1]:
        raise TunerError(f"shape is {shape}, but ks has {k_groups.columns} blocks of {gran_k}; make them agree")
    padded = Transform(layout, k_groups=k_groups).scales(shape)
    expected = layout.spec(padded)
    if stored.shape != expected.shape or layout.in_words != (stored.dtype == torch.int32):
        raise TunerError(
            f"the tensor is {stored.dtype} {tuple(stored.shape)}, but {shape} scales in {layout.name} are "
            f"{expected.element} {expected.shape}; pass the layout and the shape that it was made with"
        )
    matrix = torch_calls.matrix_of(stored, layout, padded)
    if k_groups and k_groups.columns:
        matrix = matrix[..., torch_calls.padded_columns(lengths_on(stored.device, lengths, None), k_groups)]
    return (matrix.view(torch.float8_e8m0fnu) if matrix.dtype == torch.uint8 else matrix).float()


def _rearranged(sf: torch.Tensor, layout: SfLayout) -> torch.Tensor:
    check_tensor(sf, "sf")
    if sf.is_complex() or sf.dtype == torch.bool:
        refuse(Rejection("dtype", f"sf is {sf.dtype}; pass scales as bytes, integers or floats"))
    return moved(sf, layout if sf.element_size() == 1 else replace(layout, element="float32"))


def moved(sf: torch.Tensor, layout: SfLayout) -> torch.Tensor:
    """`lay_out`, for a tensor whose dtype has been checked."""
    transform, stored = _checked(layout, sf.shape)
    if layout.form == "matrix" and not layout.in_words and sf.stride() == stored and sf.data_ptr() % 16 == 0:
        return sf
    return transformed(sf, transform)


@functools.lru_cache(4096)
def _checked(layout: SfLayout, shape: Sequence[int]) -> tuple[Transform, tuple[int, ...]]:
    _check_rank(shape, "the shape of sf")
    if rejection := layout.why_not_hold(shape):
        refuse(rejection)
    return Transform(layout), layout.stored(shape)[1]


def _check_rank(shape: Sequence[int], name: str) -> None:
    if len(shape) not in (2, 3):
        refuse(Rejection("rank", f"{name} is {tuple(shape)}; scales are (rows, columns) or (groups, rows, columns)"))
