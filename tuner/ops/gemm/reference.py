"""A GEMM workload's inputs, and its right result."""

from typing import Any

import torch

from tuner import Workload
from tuner.ops.gemm.activations import as_float32, quantization
from tuner.ops.gemm.workloads import SCALE_BLOCK, read, scale_blocks
from tuner.ops.scale_factors import torch_calls
from tuner.ops.scale_factors.allocation import empty_scales
from tuner.ops.scale_factors.layouts import get_layout
from tuner.ops.scale_factors.problems import Transform

_SCALE_RANGE = (0.25, 1.0)
"""Wide enough that a scale read from the wrong place fails verification."""


def inputs(workload: Workload, device: str) -> tuple[Any, ...]:
    """Activations, weights, the weights' scales, `ue8m0`, then the activations' scales in each layout that is given."""
    size = read(workload)
    a = torch.empty(
        (size.m, size.k), dtype=torch.bfloat16 if size.given == "bf16" else torch.float8_e4m3fn, device=device
    )
    b = torch.empty((size.n, size.k), dtype=torch.float8_e4m3fn, device=device)
    shape = (size.m, scale_blocks(size.k))
    sfb = torch.empty((scale_blocks(size.n), shape[1]), dtype=torch.float32, device=device)
    layouts = [get_layout(name) for name in size.layouts if size.given in ("every_layout", name)]
    if a.is_meta:  # Any arithmetic on meta tensors would load Torch's compiler, which takes seconds.
        return a, b, sfb, size.ue8m0, *(empty_scales(layout, shape, torch.float32, a.device) for layout in layouts)

    generator = torch.Generator(device).manual_seed(0)
    sfa = torch.empty(shape, dtype=torch.float32, device=device)
    for operand, scales in ((b, sfb), (a, sfa)):
        operand.copy_(torch.randn(operand.shape, generator=generator, device=device))
        scales.uniform_(*_SCALE_RANGE, generator=generator)
    if size.ue8m0:
        sfa = sfa.to(torch.float8_e8m0fnu).float()
    return a, b, sfb, size.ue8m0, *(torch_calls.run(sfa, Transform(layout)) for layout in layouts)


def reference(a: torch.Tensor, b: torch.Tensor, sfb: torch.Tensor, ue8m0: bool, *held: torch.Tensor) -> torch.Tensor:
    """The product of the dequantised operands, in float32."""
    a, sfa = (a, as_float32(held[0], a)) if held else torch_calls.run(a, quantization("k_major", ue8m0))
    return _dequantised(a, sfa, 1) @ _dequantised(b, sfb, SCALE_BLOCK).T


def _dequantised(operand: torch.Tensor, scales: torch.Tensor, rows_per_scale: int) -> torch.Tensor:
    rows, columns = scales.shape
    spread = scales[:, None, :, None].expand(rows, rows_per_scale, columns, SCALE_BLOCK)
    spread = spread.reshape(rows * rows_per_scale, columns * SCALE_BLOCK)
    return operand.float().mul_(spread[: operand.shape[0], : operand.shape[1]])
