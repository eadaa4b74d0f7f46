"""The variants that need no Gluon: the plain kernel, and cuBLAS.

Each variant gives `a @ b.T` in bfloat16. `held` has the scales of `a` in the layouts at hand. With none, `a` is not
quantised yet, and `ue8m0` says whether its scales are to be powers of two.
"""

import torch
import triton

from tuner.ops.gemm.activations import prepared
from tuner.ops.gemm.kernels import plain_gemm
from tuner.ops.gemm.reference import reference
from tuner.ops.gemm.workloads import ScaleLayout

_SMS_WITH_NO_GPU = 132


def sm_count(device: torch.device) -> int:
    if device.type != "cuda":
        return _SMS_WITH_NO_GPU
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def plain(
    a: torch.Tensor,
    b: torch.Tensor,
    sfb: torch.Tensor,
    ue8m0: bool,
    *held: torch.Tensor,
    BLOCK_SIZE_M: int,
    BLOCK_SIZE_N: int,
    BLOCK_SIZE_K: int,
    GROUP_SIZE_M: int,
    num_warps: int,
    num_stages: int,
    scale_layout: ScaleLayout,
) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[0]
    a, sfa = prepared(a, ue8m0, held, scale_layout)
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
        MN_MAJOR=scale_layout == "mn_major",
        BLOCK_M=BLOCK_SIZE_M,
        BLOCK_N=BLOCK_SIZE_N,
        BLOCK_K=BLOCK_SIZE_K,
        GROUP_M=GROUP_SIZE_M,
        num_warps=num_warps,
        num_stages=num_stages,
    )
    return out


def cublas(
    a: torch.Tensor, b: torch.Tensor, sfb: torch.Tensor, ue8m0: bool, *held: torch.Tensor, scale_layout: ScaleLayout
) -> torch.Tensor:
    """On the CPU, where `torch._scaled_mm` takes no block scales, a float32 product stands in."""
    if a.is_cpu:
        return reference(a, b, sfb, ue8m0, *held).to(torch.bfloat16)
    a, sfa = prepared(a, ue8m0, held, scale_layout)
    if a.is_meta:  # Only the kernels above need compiling, and Torch's meta function knows fewer shapes than cuBLAS.
        return torch.empty((a.shape[0], b.shape[0]), dtype=torch.bfloat16, device=a.device)
    return torch._scaled_mm(a, b.t(), sfa, sfb.t(), out_dtype=torch.bfloat16)
