"""Pooling as a row reduction of a virtual matrix: a row for each output, in memory order, and a column for each tap.

The body takes its row and column indices from a shell. The Gluon shell lays them out as a CK tile says; the plain one
serves the interpreter, which cannot run Gluon. Sizes are constants, so that splitting an index costs no division and
the compiler can prove that loads along the channels are contiguous and share one mask.

`AXES` holds (size, out_size, window, stride, dilation, pad_left, pad_right, pitch) for each pooled axis, the last axis
first; `pitch` is the axis's stride within a plane. `SIZES` is (outputs, taps, elements of a plane, inner size) and
`TRAITS` is (reduce_op, identity, propagate_nan).
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@triton.jit
def _place_windows(rows: tl.tensor, AXES: tl.constexpr, INNER: tl.constexpr, PLANE: tl.constexpr) -> tl.tuple:
    """Each output's plane as an offset, its first tap's index in that plane, and that tap's position on each axis."""
    rest = rows // INNER
    corner = rest * 0
    starts: tl.tuple = ()
    for axis in tl.static_range(len(AXES)):
        start = rest % AXES[axis][1] * AXES[axis][3] - AXES[axis][5]
        rest = rest // AXES[axis][1]
        corner += start * AXES[axis][7]
        starts += (start,)
    return rest * (PLANE * INNER) + rows % INNER, corner, starts


@triton.jit
def _place_taps(taps: tl.tensor, starts: tl.tuple, inside: tl.tensor, AXES: tl.constexpr) -> tl.tuple:
    """Each tap's distance from its window's first, and `inside` less the taps that fall in the padding."""
    distance = taps * 0
    for axis in tl.static_range(len(AXES)):
        shift = taps % AXES[axis][2] * AXES[axis][4]
        taps = taps // AXES[axis][2]
        distance += shift * AXES[axis][7]
        if AXES[axis][5] + AXES[axis][6] > 0:
            position = starts[axis] + shift
            inside &= (position >= 0) & (position < AXES[axis][0])
    return distance, inside


@triton.jit
def _reduce_largest(best: tl.tensor, PROPAGATE_NAN: tl.constexpr) -> tl.tensor:
    if best.shape[1] == 1:
        largest = tl.sum(best, 1)  # Drops the axis; `tl.max` would widen halves to do so.
    else:
        largest = tl.max(best, 1)
        if PROPAGATE_NAN:
            largest += tl.sum(tl.where(best != best, best, 0.0), 1)  # `tl.max` drops NaNs.
    return largest


@triton.jit
def _reduce_index(best: tl.tensor, index: tl.tensor, largest: tl.tensor, PLANE: tl.constexpr) -> tl.tensor:
    """As in torch: the first of equal values, or the last NaN."""
    if best.shape[1] == 1:
        chosen = tl.sum(index, 1)
    else:
        first_largest = tl.min(tl.where(best == largest[:, None], index, PLANE), 1)
        last_nan = tl.max(tl.where(best != best, index, -1), 1)
        chosen = tl.where(last_nan >= 0, last_nan, first_largest)
    return chosen


@triton.jit
def _pool(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    SIZES: tl.constexpr,
    AXES: tl.constexpr,
    TRAITS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    OUTPUTS: tl.constexpr = SIZES[0]
    TAPS: tl.constexpr = SIZES[1]
    PLANE: tl.constexpr = SIZES[2]
    INNER: tl.constexpr = SIZES[3]
    REDUCE_OP: tl.constexpr = TRAITS[0]
    PROPAGATE_NAN: tl.constexpr = TRAITS[2]
    SUMS: tl.constexpr = REDUCE_OP == "sum" or REDUCE_OP == "avg"
    BLOCK_N: tl.constexpr = columns.shape[0]
    STEPS: tl.constexpr = (TAPS + BLOCK_N - 1) // BLOCK_N
    # Comparing halves is exact, and takes two an instruction. The interpreter cannot compare bfloat16.
    PACKED: tl.constexpr = x.dtype.element_ty == tl.float16 and not SUMS
    ACCUMULATOR: tl.constexpr = tl.float16 if PACKED else tl.float32
    NANS: tl.constexpr = tl.PropagateNan.ALL if PROPAGATE_NAN else tl.PropagateNan.NONE

    plane, corner, starts = _place_windows(rows[:, None], AXES, INNER, PLANE)
    windows = x + (plane + corner * INNER)
    live = rows[:, None] < OUTPUTS
    zeros = rows[:, None] * 0 + columns[None, :] * 0  # `tl.zeros` would have no layout.
    best = zeros.to(ACCUMULATOR)
    if not SUMS:
        best += float("-inf")
    index = zeros + PLANE

    # Backwards, so that one `>=` both lets the first of equal values win and gives a window of -inf a real index.
    for chunk in range(STEPS // UNROLL):
        for step in tl.static_range(UNROLL):
            taps = (STEPS - 1 - step - chunk * UNROLL) * BLOCK_N + columns[None, :].to(rows.dtype)
            if not SUMS and STEPS * BLOCK_N != TAPS:
                # A repeated tap changes no maximum. Masking it gives packed halves a constant -inf, which ptxas 12.8
                # turns into +inf.
                taps = tl.minimum(taps, TAPS - 1)
            distance, inside = _place_taps(taps, starts, live & (taps < TAPS), AXES)
            value = tl.load(windows + distance * INNER, mask=inside, other=TRAITS[1]).to(ACCUMULATOR)
            if REDUCE_OP == "min":
                value *= -1.0
            if SUMS:
                best += value
            elif indices is None:
                best = tl.maximum(best, value, propagate_nan=NANS)
            else:
                wins = value >= best
                if PROPAGATE_NAN:
                    wins = ~(value < best) & (best == best)
                wins &= inside
                best = tl.where(wins, value, best)
                index = tl.where(wins, corner + distance, index)

    result = tl.sum(best, 1) if SUMS else _reduce_largest(best, PROPAGATE_NAN)
    if indices is not None:
        tl.store(indices + rows, _reduce_index(best, index, result, PLANE), mask=rows < OUTPUTS)
    if REDUCE_OP == "min":
        result *= -1.0
    if REDUCE_OP == "avg":
        result *= 1.0 / TAPS
    tl.store(y + rows, result, mask=rows < OUTPUTS)


@gluon.jit
def pool_tile(
    x: gl.tensor,
    y: gl.tensor,
    indices: gl.tensor,
    SIZES: gl.constexpr,
    AXES: gl.constexpr,
    TRAITS: gl.constexpr,
    UNROLL: gl.constexpr,
    OFFSET: gl.constexpr,
    BLOCK: gl.constexpr,
    THREAD_TILE: gl.constexpr,
    LANES: gl.constexpr,
    WARPS: gl.constexpr,
    ORDER: gl.constexpr,
) -> None:
    LAYOUT: gl.constexpr = gl.BlockedLayout(  # Lists: a layout of tuples does not equal the one that Triton infers.
        [THREAD_TILE[0], THREAD_TILE[1]], [LANES[0], LANES[1]], [WARPS[0], WARPS[1]], [ORDER[0], ORDER[1]]
    )
    rows = gl.program_id(0).to(OFFSET) * BLOCK[0] + gl.arange(0, BLOCK[0], layout=gl.SliceLayout(1, LAYOUT))
    columns = gl.arange(0, BLOCK[1], layout=gl.SliceLayout(0, LAYOUT))
    _pool(x, y, indices, rows, columns, SIZES, AXES, TRAITS, UNROLL)


@triton.jit
def pool_plain(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    SIZES: tl.constexpr,
    AXES: tl.constexpr,
    TRAITS: tl.constexpr,
    UNROLL: tl.constexpr,
    OFFSET: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(OFFSET) * BLOCK[0] + tl.arange(0, BLOCK[0])
    _pool(x, y, indices, rows, tl.arange(0, BLOCK[1]), SIZES, AXES, TRAITS, UNROLL)
