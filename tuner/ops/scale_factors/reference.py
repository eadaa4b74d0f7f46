"""A scale-factor workload's inputs, and its right result."""

from typing import Any

import torch

from tuner import TensorSpec, Workload
from tuner.ops.scale_factors.layouts import SCALES_PER_WORD, UE8M0_NAN
from tuner.ops.scale_factors.problems import E4M3_MAX, SMALLEST_AMAX, Quantization, Transform
from tuner.ops.scale_factors.workloads import input_spec, problem_of, read
from tuner.space.operations import cdiv

_UE8M0_BIAS = 127
_INEXACT_SHARE = 0.05


def inputs(workload: Workload, device: str) -> tuple[Any, ...]:
    """The scales or the operand, the problem, and the lengths of the K groups if there are any."""
    options = read(workload)
    problem = problem_of(options)
    ks = [] if problem.k_groups is None else [torch.tensor(options.ks, dtype=torch.int32, device=device)]
    return _random(input_spec(options), problem, device), problem, *ks


def _random(spec: TensorSpec, problem: Transform | Quantization, device: str) -> torch.Tensor:
    """Scales to be packed are powers of two, but for a few that must become the NaN byte."""
    tensor = torch.empty_strided(spec.shape, spec.stride, dtype=getattr(torch, spec.element), device=device)
    if tensor.is_meta:
        return tensor
    generator = torch.Generator(device).manual_seed(0)
    if not tensor.is_floating_point():
        return tensor.random_(torch.iinfo(tensor.dtype).min, None, generator=generator)
    if isinstance(problem, Quantization):  # Cubed, so that the largest values of neighbouring blocks differ widely.
        return tensor.normal_(generator=generator).pow_(3)
    uniform = torch.rand(spec.shape, generator=generator, device=device)
    if problem.layout.element == "float32":
        return tensor.copy_(uniform)
    exponents = torch.randint(1, UE8M0_NAN, spec.shape, generator=generator, dtype=torch.int32, device=device)
    return tensor.copy_(torch.where(uniform < _INEXACT_SHARE, uniform, (exponents << 23).view(torch.float32)))


def reference(tensor: torch.Tensor, problem: Transform | Quantization, ks: torch.Tensor | None = None) -> Any:
    """The values of the result, by arithmetic and indexing, not by moving bits. Strides are whatever torch gives."""
    if isinstance(problem, Transform):
        return _laid_out(tensor, problem, ks)
    # The recipe is defined in float32, so each step is rounded to that.
    x, block = tensor.float(), (problem.gran_mn, problem.gran_k)
    amax = torch.nn.functional.max_pool2d(x.abs().unsqueeze(-3), block, ceil_mode=True).squeeze(-3)
    sf = (amax.clamp(min=SMALLEST_AMAX).double() / E4M3_MAX).float()
    if problem.rounds:
        mantissa, _ = torch.frexp(sf)
        sf = torch.where((mantissa == 0.5) | sf.isinf(), sf, sf / mantissa)
    spread = (1 / sf.double()).float().repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    q = (x * spread[..., : x.shape[-2], : x.shape[-1]]).to(torch.float8_e4m3fn)
    return q, _laid_out(sf, problem.transform(x.shape), ks)


def _laid_out(sf: torch.Tensor, transform: Transform, ks: torch.Tensor | None) -> torch.Tensor:
    layout, shape = transform.layout, transform.scales(sf.shape)
    if layout.element == "ue8m0" and sf.dtype == torch.float32:
        mantissa, exponent = torch.frexp(sf)
        biased = exponent - 1 + _UE8M0_BIAS
        sf = torch.where((mantissa == 0.5) & (biased >= 0), biased, UE8M0_NAN).to(torch.uint8)
    sf = sf[..., torch.arange(shape[-2], device=sf.device) // transform.repeats, :]
    if transform.k_groups and ks is not None:
        groups = sf.split([cdiv(k, transform.k_groups.gran_k) for k in ks.tolist()], -1)
        sf = torch.cat([torch.nn.functional.pad(each, (0, -each.shape[-1] % SCALES_PER_WORD)) for each in groups], -1)
    placement = layout.placement(shape)
    offsets = torch.from_numpy(placement.offsets()).to(sf.device)[..., : shape[-2], : shape[-1]]
    line = sf.new_zeros(placement.size).index_put_((offsets,), sf)
    return (line.view(torch.int32) if layout.in_words else line).as_strided(*layout.stored(shape)).clone()
