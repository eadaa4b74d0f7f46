"""A GEMM workload's inputs, and its right result."""

import torch

from tuner import Workload
from tuner.ops.gemm.workloads import SCALE_BLOCK, read, scale_blocks
from tuner.ops.scale_factors.geometry import strides

_SCALE_RANGE = (0.25, 1.0)
"""Wide enough that a scale read from the wrong place fails verification."""


def inputs(workload: Workload, device: str) -> tuple[torch.Tensor, ...]:
    """Activations, weights, the activations' scales K-major and MN-major, and the weights' scales."""
    size = read(workload)
    a, b = (torch.empty((rows, size.k), dtype=torch.float8_e4m3fn, device=device) for rows in (size.m, size.n))
    shape = (size.m, scale_blocks(size.k))
    sfa = torch.empty(shape, dtype=torch.float32, device=device)
    sfa_mn_major = torch.empty_strided(shape, strides(shape, "mn_major"), dtype=torch.float32, device=device)
    sfb = torch.empty((scale_blocks(size.n), shape[1]), dtype=torch.float32, device=device)
    if not a.is_meta:
        generator = torch.Generator(device).manual_seed(0)
        for operand, scales in ((b, sfb), (a, sfa)):
            operand.copy_(torch.randn(operand.shape, generator=generator, device=device))
            scales.uniform_(*_SCALE_RANGE, generator=generator)
        sfa_mn_major.copy_(sfa)
    return a, b, sfa, sfa_mn_major, sfb


def reference(
    a: torch.Tensor, b: torch.Tensor, sfa_k_major: torch.Tensor, sfa_mn_major: torch.Tensor, sfb: torch.Tensor
) -> torch.Tensor:
    """The product of the dequantised operands, in float32."""
    return _dequantised(a, sfa_k_major, 1) @ _dequantised(b, sfb, SCALE_BLOCK).T


def _dequantised(operand: torch.Tensor, scales: torch.Tensor, rows_per_scale: int) -> torch.Tensor:
    rows, columns = scales.shape
    spread = scales[:, None, :, None].expand(rows, rows_per_scale, columns, SCALE_BLOCK)
    spread = spread.reshape(rows * rows_per_scale, columns * SCALE_BLOCK)
    return operand.float().mul_(spread[: operand.shape[0], : operand.shape[1]])
