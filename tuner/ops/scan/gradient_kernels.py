"""The gradients of A, B and C, which are sums of outer products over every position."""

import triton
import triton.language as tl

from tuner.ops.scan.tiles import follow, load_rows, scalar, store_rows, times


# fmt: off
@triton.jit(do_not_specialize=["count", "length", "share"])
def sum_shares(
    u: tl.tensor, states: tl.tensor, adjoints: tl.tensor, grad_y: tl.tensor, shares: tl.tensor,
    count: tl.tensor, length: tl.tensor, share: tl.tensor, H: tl.constexpr, S: tl.constexpr,
    TILE: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:
    """A row of `shares` gets what `share` positions add to the three gradients, one after the other."""
    follow(OVERLAP)
    begin = tl.program_id(1) * share
    end = tl.minimum(begin + share, count)
    shares += tl.program_id(1).to(tl.int64) * (H * H + 2 * H * S)
    TILES_H: tl.constexpr = (H + TILE - 1) // TILE
    TILES_S: tl.constexpr = (S + TILE - 1) // TILE
    tile = tl.program_id(0) - TILES_H * TILES_H
    if tile < 0:
        _outer(adjoints, states, shares, tl.program_id(0), begin, end, length, 1, 0, H, H, TILE, DEPTH, PRECISION)
    elif tile < TILES_H * TILES_S:
        _outer(adjoints, u, shares + H * H, tile, begin, end, length, 1, None, H, S, TILE, DEPTH, PRECISION)
    else:
        tile -= TILES_H * TILES_S
        _outer(grad_y, states, shares + H * (H + S), tile, begin, end, length, None, 1, S, H, TILE, DEPTH, PRECISION)


@triton.jit
def _outer(
    left: tl.tensor, right: tl.tensor, out: tl.tensor, tile: tl.tensor, begin: tl.tensor, end: tl.tensor,
    length: tl.tensor, LEFT_SLOT: tl.constexpr, RIGHT_SLOT: tl.constexpr, M: tl.constexpr, N: tl.constexpr,
    TILE: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr,
) -> None:
    """One tile of `left.T @ right`. A table of slots is read before (0) or after (1) each position."""
    DTYPE: tl.constexpr = out.dtype.element_ty
    TILES: tl.constexpr = (N + TILE - 1) // TILE
    i, j = tile // TILES * TILE + tl.arange(0, TILE), tile % TILES * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), DTYPE)
    for start in range(begin, end, DEPTH):
        position = start + tl.arange(0, DEPTH)
        live, place = position < end, position + position // length
        lefts = load_rows(left, position if LEFT_SLOT is None else place + LEFT_SLOT, live, i, M)
        rights = load_rows(right, position if RIGHT_SLOT is None else place + RIGHT_SLOT, live, j, N)
        total += times(tl.trans(lefts), rights, DTYPE, PRECISION)
    store_rows(out, i, i < M, j, N, total)


@triton.jit(do_not_specialize=["count"])
def add_shares(
    shares: tl.tensor, grad_a: tl.tensor, grad_b: tl.tensor, grad_c: tl.tensor, delta_t: tl.float64, count: tl.tensor,
    H: tl.constexpr, S: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:
    """Adds the rows of `shares` in a fixed order, so that gradients do not change from run to run."""
    follow(OVERLAP)
    B_AT: tl.constexpr = H * H
    C_AT: tl.constexpr = H * H + H * S
    END: tl.constexpr = H * H + 2 * H * S
    columns = tl.program_id(0) * TILE + tl.arange(0, TILE)
    sums = tl.zeros((ROWS, TILE), shares.dtype.element_ty)
    for start in range(0, count, ROWS):
        rows = start + tl.arange(0, ROWS)
        sums += load_rows(shares, rows, rows < count, columns, END)
    total = tl.sum(sums, 0)
    scaled = total * scalar(delta_t, total.dtype)
    tl.store(grad_a + columns, scaled, columns < B_AT)
    tl.store(grad_b + (columns - B_AT), scaled, (columns >= B_AT) & (columns < C_AT))
    tl.store(grad_c + (columns - C_AT), total, (columns >= C_AT) & (columns < END))
# fmt: on
