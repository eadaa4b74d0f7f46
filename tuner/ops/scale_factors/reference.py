"""A scale-factor workload's inputs, and its right result."""

import torch

from tuner import Workload
from tuner.ops.scale_factors.geometry import SCALES_PER_WORD, UE8M0_NAN, Transform, strides
from tuner.ops.scale_factors.workloads import read

_UE8M0_BIAS = 127
_INEXACT_SHARE = 0.05


def inputs(workload: Workload, device: str) -> tuple[torch.Tensor, Transform]:
    """Random scales. Those to be packed are powers of two, but for a few that must become the NaN byte."""
    transform, options = read(workload)
    assert options.source is not None
    shape, dtype = transform.shape, getattr(torch, transform.dtype)
    sf = torch.empty_strided(shape, strides(shape, options.source), dtype=dtype, device=device)
    if sf.is_meta:
        return sf, transform
    generator = torch.Generator(device).manual_seed(0)
    if dtype == torch.int32:
        return sf.random_(-(2**31), 2**31, generator=generator), transform
    uniform = torch.rand(shape, generator=generator, device=device)
    if not transform.packs:
        return sf.copy_(uniform), transform
    exponents = torch.randint(1, UE8M0_NAN, shape, generator=generator, dtype=torch.int32, device=device)
    powers = (exponents << 23).view(torch.float32)
    return sf.copy_(torch.where(uniform < _INEXACT_SHARE, uniform, powers)), transform


def reference(sf: torch.Tensor, transform: Transform) -> torch.Tensor:
    """The values of the result, by arithmetic and not by moving bits. Its strides are whatever torch gives."""
    if not transform.packs:
        return sf.clone()
    mantissa, exponent = torch.frexp(sf)
    biased = exponent - 1 + _UE8M0_BIAS
    exponents = torch.where((mantissa == 0.5) & (biased >= 0), biased, UE8M0_NAN)
    words = exponents.new_zeros((*sf.shape[:-1], transform.out_shape[-1]))
    for byte in range(SCALES_PER_WORD):
        column = exponents[..., byte::SCALES_PER_WORD]
        words[..., : column.shape[-1]] |= column << (8 * byte)
    return words[..., torch.arange(transform.mn, device=sf.device) // transform.repeats, :]
