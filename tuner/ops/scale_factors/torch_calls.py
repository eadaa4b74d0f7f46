"""The Torch variant, which is the baseline and serves CPU tensors, and the way back from any layout."""

import torch
from torch.nn import functional

from tuner.ops.scale_factors.allocation import bits, empty_quantized, empty_scales, packs, storage
from tuner.ops.scale_factors.layouts import SCALES_PER_WORD, UE8M0_NAN, SfLayout, Shape
from tuner.ops.scale_factors.problems import E4M3_MAX, SMALLEST_AMAX, KGroups, Quantization, Transform
from tuner.space.operations import cdiv

_MANTISSA, _EXPONENT = 0x007FFFFF, 0x7F800000


def run(
    tensor: torch.Tensor, problem: Transform | Quantization, ks: torch.Tensor | None = None
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    return _transform(tensor, problem, ks) if isinstance(problem, Transform) else _quantize(tensor, problem, ks)


def matrix_of(stored: torch.Tensor, layout: SfLayout, shape: Shape) -> torch.Tensor:
    """The logical matrix of a tensor in a layout: bytes for UE8M0, and otherwise its own dtype."""
    if layout.form == "matrix" and not layout.in_words:
        return stored
    line = stored.flatten().clone(memory_format=torch.contiguous_format)
    line = line.view(torch.uint8) if layout.in_words else line
    if layout.form == "matrix":
        return line.view(*shape[:-1], layout.padded(shape)[-1])[..., : shape[-1]]
    return _placed(line, layout, shape).reshape(layout.padded(shape))[..., : shape[-2], : shape[-1]]


def padded_columns(ks: torch.Tensor, k_groups: KGroups) -> torch.Tensor:
    """Where each column goes when the K groups are padded to whole words."""
    counts = cdiv(ks.long(), k_groups.gran_k)
    spare = -counts % SCALES_PER_WORD
    columns = torch.arange(k_groups.columns, device=ks.device)
    moved: torch.Tensor = columns + (spare.cumsum(0) - spare)[torch.searchsorted(counts.cumsum(0), columns, right=True)]
    return moved


def exponents(sf: torch.Tensor) -> torch.Tensor:
    """The UE8M0 byte of each float32, or the NaN byte where that is not exact."""
    rounded = sf.to(torch.float8_e8m0fnu)
    return rounded.view(torch.uint8).masked_fill_(rounded.float() != sf, UE8M0_NAN)


def _placed(line: torch.Tensor, layout: SfLayout, shape: Shape) -> torch.Tensor:
    sizes, strides = zip(*layout.placement(shape).parts, strict=True)
    return line.as_strided(sizes, strides)


def _padded(tensor: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    spare = (0, columns - tensor.shape[-1], 0, rows - tensor.shape[-2])
    return functional.pad(tensor, spare) if any(spare) else tensor


def _transform(sf: torch.Tensor, transform: Transform, ks: torch.Tensor | None) -> torch.Tensor:
    layout, shape = transform.layout, transform.scales(sf.shape)
    out = empty_scales(layout, shape, sf.dtype, sf.device)
    if not out.numel():
        return out
    matrix = exponents(sf) if packs(sf, layout) else bits(sf)
    if transform.repeats > 1:
        matrix = matrix.repeat_interleave(min(transform.repeats, shape[-2]), dim=-2)[..., : shape[-2], :]
    if transform.k_groups and ks is not None:
        matrix = matrix.new_zeros(shape).index_copy_(-1, padded_columns(ks, transform.k_groups), matrix)
    placed = _placed(storage(out, layout, shape), layout, shape)
    placed.copy_(_padded(matrix, *layout.padded(shape)[-2:]).reshape(placed.shape))
    return out


def _quantize(
    x: torch.Tensor, quantization: Quantization, ks: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    q, empty = empty_quantized(x, quantization)
    if not x.numel():
        return q, empty
    *groups, rows, columns = quantization.blocks(x.shape)
    padded = _padded(x.float(), rows * quantization.gran_mn, columns * quantization.gran_k)
    blocks = padded.reshape(*groups, rows, quantization.gran_mn, columns, quantization.gran_k)
    amax = blocks.abs().amax((-3, -1), keepdim=True).clamp(min=SMALLEST_AMAX)
    sf = amax / torch.full_like(amax, E4M3_MAX)  # On a GPU, torch would multiply by the reciprocal of a plain number.
    if quantization.rounds:
        sf = torch.where(sf.isfinite(), ((bits(sf) + _MANTISSA) & _EXPONENT).view(torch.float32), sf)
    q.copy_((blocks * sf.reciprocal()).reshape(padded.shape)[..., : x.shape[-2], : x.shape[-1]])
    return q, _transform(sf.reshape(*groups, rows, columns), quantization.transform(x.shape), ks)
