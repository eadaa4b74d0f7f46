"""A block-scaled FP8 GEMM with one program for each tile of the result, and plain loads."""

import triton
import triton.language as tl

from tuner.ops.gemm import workloads

_SCALE_BLOCK = tl.constexpr(workloads.SCALE_BLOCK)


# Nothing that depends on M is specialised, so one binary serves every batch size.
@triton.jit(do_not_specialize=["m", "sfa_column_stride"])
def plain_gemm(
    a: tl.tensor,
    b: tl.tensor,
    sfa: tl.tensor,
    sfb: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    sfa_column_stride: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    MN_MAJOR: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr,
) -> None:
    """`a` is (m, K), `b` is (N, K) and `out` is (m, N). All but an MN-major `sfa` are contiguous."""
    TILES_N: tl.constexpr = (N + BLOCK_N - 1) // BLOCK_N
    SCALES_K: tl.constexpr = (K + _SCALE_BLOCK - 1) // _SCALE_BLOCK

    # Programs run down a band of GROUP_M tiles before they move right, so those in flight share operands in L2.
    band, place = tl.program_id(0) // (GROUP_M * TILES_N), tl.program_id(0) % (GROUP_M * TILES_N)
    height = tl.minimum(tl.cdiv(m, BLOCK_M) - band * GROUP_M, GROUP_M)
    rows = (band * GROUP_M + place % height) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = place // height * BLOCK_N + tl.arange(0, BLOCK_N)
    depths = tl.arange(0, BLOCK_K)

    # Past an edge the loads wrap around, which needs no mask in the loop. The store drops what they give.
    a_rows, b_rows = (rows % m).to(tl.int64), (columns % N).to(tl.int64)
    a += a_rows[:, None] * K + depths[None, :]
    b += b_rows[None, :] * K + depths[:, None]
    sfa += a_rows if MN_MAJOR else a_rows * SCALES_K
    sfb += b_rows // _SCALE_BLOCK * SCALES_K

    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        if K % BLOCK_K == 0:
            product = tl.dot(tl.load(a + start), tl.load(b + start))
        else:
            inside = depths < K - start
            product = tl.dot(tl.load(a + start, inside[None, :], 0.0), tl.load(b + start, inside[:, None], 0.0))
        block = start // _SCALE_BLOCK
        row_scales = tl.load(sfa + (block * sfa_column_stride if MN_MAJOR else block))
        total += product * row_scales[:, None] * tl.load(sfb + block)[None, :]

    out += rows[:, None].to(tl.int64) * N + columns[None, :]
    tl.store(out, total.to(tl.bfloat16), (rows < m)[:, None] & (columns < N)[None, :])
