"""Launches the tuned GEMM. It stands apart so that the other variants never load Gluon, whose API is not settled."""

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from tuner.ops.gemm.activations import prepared
from tuner.ops.gemm.hopper import add_splits, tuned_gemm
from tuner.ops.gemm.launcher import sm_count
from tuner.ops.gemm.waves import split
from tuner.ops.gemm.workloads import SCALE_BLOCK, ScaleLayout, scale_blocks
from tuner.space.operations import cdiv

_MMA_ROWS = 64
_TMA_ALIGNMENT = 8
"""In bfloat16 values."""
_ADD_BLOCK = 1024


def tuned(
    a: torch.Tensor,
    b: torch.Tensor,
    sfb: torch.Tensor,
    ue8m0: bool,
    *held: torch.Tensor,
    block_m: int,
    block_n: int,
    block_k: int,
    swap: bool,
    split_k: int,
    stages: int,
    look_ahead: bool,
    take_turns: bool,
    scale_layout: ScaleLayout,
) -> torch.Tensor:
    """Takes the arguments that `launcher` describes."""
    (m, k), n = a.shape, b.shape[0]
    a, sfa = prepared(a, ue8m0, held, scale_layout)
    (x, x_scales, x_rows), (y, y_scales, y_rows) = [(a, sfa, block_m), (b, sfb, block_n)][:: -1 if swap else 1]
    piece = min(y_rows & -y_rows, SCALE_BLOCK)  # A power of two, so that it lies within one block of weights' scales.

    tiles, sms = cdiv(m, block_m) * cdiv(n, block_n), sm_count(a.device)
    splits, span = split(tiles, cdiv(k, block_k), split_k, sms)

    out = torch.empty((m, n), dtype=torch.bfloat16, device=a.device)
    block = [piece, _MMA_ROWS] if swap else [_MMA_ROWS, piece]
    alignment = 1 if n % _TMA_ALIGNMENT else _TMA_ALIGNMENT
    if splits > 1:
        store, target = "direct", torch.empty((splits, m, n), dtype=torch.float32, device=a.device)
    elif alignment == 1:
        store, target = "staged", out
    else:
        store, target = "tma", _descriptor(out, block, gl.bfloat16)
    tuned_gemm[min(tiles, sms), splits](
        _descriptor(x, [_MMA_ROWS, SCALE_BLOCK], gl.float8e4nv),
        _descriptor(y, [piece, SCALE_BLOCK], gl.float8e4nv),
        target,
        x_scales,
        y_scales,
        *x_scales.stride(),
        *y_scales.stride(),
        m,
        n,
        scale_blocks(k),
        span,
        X_PIECES=x_rows // _MMA_ROWS,
        Y_PIECES=y_rows // piece,
        DEPTH=block_k // SCALE_BLOCK,
        STAGES=stages,
        SWAPPED=swap,
        STORE=store,
        ALIGNMENT=alignment,
        STAGING=gl.NVMMASharedLayout.get_default_for(block, gl.bfloat16),
        LOOK_AHEAD=look_ahead,
        TAKE_TURNS=take_turns,
        num_warps=4,
        launch_pdl=True,
    )
    if splits > 1:
        grid = (cdiv(m * n, _ADD_BLOCK),)
        add_splits[grid](target, out, m * n, splits, alignment, _ADD_BLOCK, num_warps=8, launch_pdl=True)
    return out


def _descriptor(matrix: torch.Tensor, block: list[int], dtype: gl.dtype) -> TensorDescriptor:
    """Of a contiguous matrix. Torch lets one with a single row have any first stride, which TMA does not."""
    rows, columns = matrix.shape
    layout = gl.NVMMASharedLayout.get_default_for(block, dtype)
    return TensorDescriptor(matrix, [rows, columns], [columns, 1], block, layout)
