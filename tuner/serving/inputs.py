"""Random arguments in the layouts that vLLM and SGLang use, and the GEMM's reference."""

from __future__ import annotations

import math
from typing import Any

import torch

from tuner.op import Workload

_FP8 = torch.float8_e4m3fnuz if torch.version.hip else torch.float8_e4m3fn


def _values(shape: tuple[int, ...], device: str) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=device).to(_FP8)


def _scales(shape: tuple[int, ...], block: tuple[int, int], device: str) -> torch.Tensor:
    """They differ, so that a tile which reads the wrong one shows, and they keep a product's size near 1."""
    *experts, rows, columns = shape
    counts = (*experts, math.ceil(rows / block[0]), math.ceil(columns / block[1]))
    return (torch.rand(counts, dtype=torch.float32, device=device) + 0.5) / math.sqrt(columns)


def gemm(workload: Workload, device: str) -> tuple[Any, ...]:
    m, n, k, block_n, block_k = (workload.options[name] for name in ("m", "n", "k", "block_n", "block_k"))
    scales = _scales((m, k), (1, block_k), device) * math.sqrt(k), _scales((n, k), (block_n, block_k), device)
    return _values((m, k), device), _values((n, k), device), *scales, [block_n, block_k]


def gemm_reference(
    a: torch.Tensor, b: torch.Tensor, a_scales: torch.Tensor, b_scales: torch.Tensor, block: list[int]
) -> torch.Tensor:
    n, k = b.shape
    a_scales = a_scales.repeat_interleave(block[1], 1)[:, :k]
    b_scales = b_scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[:n, :k]
    return (a.float() * a_scales) @ (b.float() * b_scales).T


def moe(workload: Workload, device: str) -> dict[str, Any]:
    """Keywords that the `fused_experts_impl` of both packages takes. Tokens are routed evenly, at random."""
    options = workload.options
    m, e, n, k = (options[name] for name in "menk")
    is_scaled = options["dtype"] == "fp8_w8a8"
    dtype = torch.bfloat16 if is_scaled else getattr(torch, options["dtype"])
    weights, experts = torch.rand(m, e, dtype=torch.float32, device=device).topk(options["top_k"])
    named = {"hidden_states": torch.randn(m, k, dtype=dtype, device=device)}
    named |= {"topk_weights": weights.softmax(1), "topk_ids": experts.int()}
    shapes = {"w1": (e, 2 * n, k), "w2": (e, k, n)}
    if not is_scaled:
        return named | {
            name: torch.randn(each, dtype=dtype, device=device) / each[2] ** 0.5 for name, each in shapes.items()
        }
    block = options["block_n"], options["block_k"]
    for name, shape in shapes.items():
        named |= {name: _values(shape, device), f"{name}_scale": _scales(shape, block, device)}
    return {**named, "use_fp8_w8a8": True, "block_shape": list(block)}
