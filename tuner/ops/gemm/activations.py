"""Gets the activations and their scales into the form that a variant reads. What this launches is timed with it."""

import functools
from collections.abc import Sequence
from typing import get_args

import torch

from tuner.ops.gemm.workloads import SCALE_BLOCK, ScaleLayout, scale_blocks
from tuner.ops.scale_factors import launcher, torch_calls
from tuner.ops.scale_factors.layouts import PACKED_UE8M0, get_layout
from tuner.ops.scale_factors.problems import Quantization, Transform


def layout_of(sfa: torch.Tensor, a: torch.Tensor) -> ScaleLayout | None:
    names: tuple[ScaleLayout, ...] = get_args(ScaleLayout)
    return next((name for name in names if _is_in(name, sfa, a)), None)


def prepared(
    a: torch.Tensor, ue8m0: bool, held: Sequence[torch.Tensor], name: ScaleLayout
) -> tuple[torch.Tensor, torch.Tensor]:
    """FP8 activations, and their scales in the named layout. `held` has the scales in none, one or several layouts."""
    if not held:
        return launcher.fused(a, quantization(name, ue8m0), block_mn=4, block_k=256, num_warps=4)
    for sfa in held:
        if _is_in(name, sfa, a):
            return a, sfa
    return a, launcher.tile(as_float32(held[0], a), Transform(get_layout(name)), block_mn=32, block_k=64, num_warps=4)


def quantization(name: ScaleLayout, ue8m0: bool) -> Quantization:
    return Quantization(gran_mn=1, gran_k=SCALE_BLOCK, layout=get_layout(name), ue8m0=ue8m0)


def as_float32(sfa: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
    if sfa.is_floating_point():
        return sfa
    return torch_calls.matrix_of(sfa, PACKED_UE8M0, _scales_shape(a)).view(torch.float8_e8m0fnu).float()


def _is_in(name: str, sfa: torch.Tensor, a: torch.Tensor) -> bool:
    is_packed = name == PACKED_UE8M0.name
    return sfa.is_floating_point() != is_packed and _holds(name, sfa.shape, sfa.stride(), _scales_shape(a))


@functools.lru_cache(4096)  # The algebra takes longer than a small GEMM, and a call of cuBLAS asks every time.
def _holds(name: str, shape: Sequence[int], strides: Sequence[int], scales: Sequence[int]) -> bool:
    return get_layout(name).holds(shape, strides, scales)


def _scales_shape(a: torch.Tensor) -> tuple[int, int]:
    return a.shape[0], scale_blocks(a.shape[1])
