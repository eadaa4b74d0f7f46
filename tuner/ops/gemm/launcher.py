"""Launches the plain GEMM."""

import torch
import triton

from tuner.ops.gemm.kernels import plain_gemm
from tuner.ops.scale_factors.geometry import Major


def plain(
    a: torch.Tensor,
    b: torch.Tensor,
    sfa_k_major: torch.Tensor,
    sfa_mn_major: torch.Tensor,
    sfb: torch.Tensor,
    *,
    BLOCK_SIZE_M: int,
    BLOCK_SIZE_N: int,
    BLOCK_SIZE_K: int,
    GROUP_SIZE_M: int,
    num_warps: int,
    num_stages: int,
    scale_layout: Major,
) -> torch.Tensor:
    """`a @ b.T` in bfloat16. The activation scales come in both layouts, so that no conversion is timed."""
    (m, k), n = a.shape, b.shape[0]
    mn_major = scale_layout == "mn_major"
    sfa = sfa_mn_major if mn_major else sfa_k_major
    out = torch.empty((m, n), dtype=torch.bfloat16, device=a.device)
    plain_gemm[(triton.cdiv(m, BLOCK_SIZE_M) * triton.cdiv(n, BLOCK_SIZE_N),)](
        a,
        b,
        sfa,
        sfb,
        out,
        m,
        sfa.stride(1),
        N=n,
        K=k,
        MN_MAJOR=mn_major,
        BLOCK_M=BLOCK_SIZE_M,
        BLOCK_N=BLOCK_SIZE_N,
        BLOCK_K=BLOCK_SIZE_K,
        GROUP_M=GROUP_SIZE_M,
        num_warps=num_warps,
        num_stages=num_stages,
    )
    return out
