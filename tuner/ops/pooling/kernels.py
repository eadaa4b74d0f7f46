"""The kernels that serve any window, and the arithmetic that all kernels share.

Forward, pooling is a row reduction of a virtual matrix: a row for each output, in memory order, and a column for each
tap. The body takes its row and column indices from a shell. The Gluon shell lays them out as a CK tile says; the plain
one serves the interpreter, which cannot run Gluon.

`POOL` is a `constants.Constants`. With constant sizes, splitting an index costs no division, and the compiler can prove
that loads along the channels are contiguous and share one mask.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language.extra.cuda import gdc_wait


@triton.jit
def wait_for_inputs(POOL: tl.constexpr) -> None:
    if POOL.early:
        gdc_wait()


@triton.jit
def share(scale: tl.tensor, outputs: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Divides by `Axis.count`, where the divisor varies along the axis."""
    if AXIS.counted is not None:
        start = outputs * AXIS.stride - AXIS.pad_left
        first = tl.maximum(AXIS.counted[0] - start + (AXIS.dilation - 1), 0) // AXIS.dilation
        end = tl.minimum((AXIS.counted[1] - start + (AXIS.dilation - 1)) // AXIS.dilation, AXIS.window)
        scale = scale * (1.0 / tl.maximum(end - first, 1).to(scale.dtype))
    return scale


@triton.jit
def _share_of(scale: tl.tensor, outputs: tl.tensor, LEVEL: tl.constexpr, POOL: tl.constexpr) -> tl.tensor:
    AXIS: tl.constexpr = POOL.axes[LEVEL]
    return share(scale, outputs, AXIS)


@triton.jit
def stored_index(index: tl.tensor, outputs: tl.tensor, POOL: tl.constexpr) -> tl.tensor:
    """An index within a plane in the workload's format, for the outputs at these offsets."""
    if POOL.whole_tensor_indices:
        index = (outputs // (POOL.out_plane * POOL.inner) * POOL.plane + index) * POOL.inner + outputs % POOL.inner
    return index


@triton.jit
def _coordinates(offsets: tl.tensor, INPUTS: tl.constexpr, POOL: tl.constexpr) -> tl.tuple:
    """Splits offsets of inputs or of outputs into the outer index and the position on each axis."""
    rest = offsets // POOL.inner
    positions: tl.tuple = ()
    for level in tl.static_range(len(POOL.axes) - 1, -1, -1):
        positions = (rest % (POOL.axes[level].size if INPUTS else POOL.axes[level].out_size),) + positions  # noqa: RUF005
        rest = rest // (POOL.axes[level].size if INPUTS else POOL.axes[level].out_size)
    return rest, positions


@triton.jit
def _place_taps(taps: tl.tensor, starts: tl.tuple, inside: tl.tensor, POOL: tl.constexpr) -> tl.tuple:
    """Each tap's distance from its window's first, and `inside` less the taps that fall in the padding."""
    distance = taps * 0
    for level in tl.static_range(len(POOL.axes) - 1, -1, -1):
        shift = (taps if level == 0 else taps % POOL.axes[level].window) * POOL.axes[level].dilation
        taps = taps // POOL.axes[level].window
        distance += shift * POOL.axes[level].pitch
        if POOL.axes[level].padded:
            position = starts[level] + shift
            inside &= (position >= 0) & (position < POOL.axes[level].size)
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
    batch: tl.tensor,
    SAMPLE: tl.constexpr,
    POOL: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    BLOCK_N: tl.constexpr = columns.shape[0]
    STEPS: tl.constexpr = (POOL.taps + BLOCK_N - 1) // BLOCK_N
    # Comparing halves is exact, and takes two an instruction. The interpreter cannot compare bfloat16.
    PACKED: tl.constexpr = x.dtype.element_ty == tl.float16 and not POOL.sums
    ACCUMULATOR: tl.constexpr = x.dtype.element_ty if PACKED or x.dtype.element_ty == tl.float64 else tl.float32
    NANS: tl.constexpr = tl.PropagateNan.ALL if POOL.propagate_nan else tl.PropagateNan.NONE

    count = batch.to(rows.dtype) * SAMPLE  # A product, so that the compiler knows its factors of two.
    outer, outputs = _coordinates(rows[:, None], False, POOL)
    corner = outer * 0
    starts: tl.tuple = ()
    for level in tl.static_range(len(POOL.axes)):
        starts += (outputs[level] * POOL.axes[level].stride - POOL.axes[level].pad_left,)
        if POOL.axes[level].out_size > 1 or POOL.axes[level].pad_left > 0:
            corner += starts[level] * POOL.axes[level].pitch
    windows = x + ((outer * POOL.plane + corner) * POOL.inner + rows[:, None] % POOL.inner)
    live = rows[:, None] < count
    zeros = rows[:, None] * 0 + columns[None, :] * 0  # `tl.zeros` would have no layout.
    best = zeros.to(ACCUMULATOR)
    if not POOL.sums:
        best += float("-inf")
    index = zeros + POOL.plane
    # Hidden from the compiler: where a tap is always masked, ptxas 12.8 turns a constant -inf in packed halves to +inf.
    padding = tl.where(batch < 0, 0.0, POOL.identity)
    wait_for_inputs(POOL)

    # Backwards, so that one `>=` both lets the first of equal values win and gives a window of -inf a real index.
    for chunk in range(STEPS // UNROLL):
        for step in tl.static_range(UNROLL):
            taps = (STEPS - 1 - step - chunk * UNROLL) * BLOCK_N + columns[None, :].to(rows.dtype)
            distance, inside = _place_taps(taps, starts, live & (taps < POOL.taps), POOL)
            value = tl.load(windows + distance * POOL.inner, mask=inside, other=padding).to(ACCUMULATOR)
            if POOL.reduce_op == "min":
                value *= -1.0
            if POOL.sums:
                best += value
            elif indices is None:
                best = tl.maximum(best, value, propagate_nan=NANS)
            else:
                wins = value >= best
                if POOL.propagate_nan:
                    wins = ~(value < best) & (best == best)
                wins &= inside
                best = tl.where(wins, value, best)
                index = tl.where(wins, corner + distance, index)

    result = tl.sum(best, 1) if POOL.sums else _reduce_largest(best, POOL.propagate_nan)
    if indices is not None:
        chosen = _reduce_index(best, index, result, POOL.plane)
        stored = stored_index(chosen, rows, POOL)
        if POOL.has_empty_window:
            stored = tl.where(chosen == POOL.plane, -1, stored)
        tl.store(indices + rows, stored, mask=rows < count)
    if POOL.reduce_op == "min":
        result *= -1.0
    if POOL.reduce_op == "avg":
        result *= POOL.scale
        _, outputs = _coordinates(rows, False, POOL)
        for level in tl.static_range(len(POOL.axes)):
            result = _share_of(result, outputs[level], level, POOL)
    tl.store(y + rows, result, mask=rows < count)


@gluon.jit(do_not_specialize=["batch"])
def pool_tile(
    x: gl.tensor,
    y: gl.tensor,
    indices: gl.tensor,
    batch: gl.tensor,
    SAMPLE: gl.constexpr,
    POOL: gl.constexpr,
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
    _pool(x, y, indices, rows, columns, batch, SAMPLE, POOL, UNROLL)


@triton.jit
def pool_plain(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    batch: tl.tensor,
    SAMPLE: tl.constexpr,
    POOL: tl.constexpr,
    UNROLL: tl.constexpr,
    OFFSET: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(OFFSET) * BLOCK[0] + tl.arange(0, BLOCK[0])
    _pool(x, y, indices, rows, tl.arange(0, BLOCK[1]), batch, SAMPLE, POOL, UNROLL)


@triton.constexpr_function
def _inverse(number: int, modulus: int) -> int:
    return pow(number, -1, modulus)


@triton.jit
def _last_reader(position: tl.tensor, zero: tl.tensor, LEVEL: tl.constexpr, POOL: tl.constexpr) -> tl.tensor:
    """The last output whose taps line up with a position, if that is not before its first. Else a negative number.

    Adding `zero` hides a number's range. LLVM would pack pairs of int16, and ptxas 12.8 drops constants from those.
    """
    AXIS: tl.constexpr = POOL.axes[LEVEL]
    if AXIS.dilation > 1:
        position += zero
    nearest = tl.minimum((position + AXIS.pad_left) // AXIS.stride, AXIS.out_size - 1)
    if AXIS.out_size == 1:
        nearest = position * 0
    last = nearest
    if AXIS.dilation > 1:
        # Solves output * stride = position + pad_left, modulo the dilation.
        STEP: tl.constexpr = AXIS.reader_step
        COMMON: tl.constexpr = AXIS.dilation // AXIS.reader_step
        phase = (position + AXIS.pad_left) // COMMON % STEP + zero
        if STEP > 2**15:
            phase = phase.to(tl.int64)
        phase = (phase * _inverse(AXIS.stride // COMMON, STEP) % STEP).to(position.dtype) + zero
        last = tl.where((position + AXIS.pad_left) % COMMON == 0, nearest - (nearest % STEP + STEP - phase) % STEP, -1)
    return last


@triton.jit(do_not_specialize=["batch"])
def gather_gradients(
    gradients: tl.tensor,
    target: tl.tensor,
    indices: tl.tensor,
    batch: tl.tensor,
    SAMPLE: tl.constexpr,
    POOL: tl.constexpr,
    UNROLL: tl.constexpr,
    OFFSET: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The backward: each input walks over the outputs that read it."""
    ACCUMULATOR: tl.constexpr = tl.float64 if target.dtype.element_ty == tl.float64 else tl.float32
    inputs = tl.program_id(0).to(OFFSET) * BLOCK + tl.arange(0, BLOCK)
    live = inputs < batch.to(OFFSET) * SAMPLE
    outer, positions = _coordinates(inputs, True, POOL)
    plane = outer * (POOL.out_plane * POOL.inner) + inputs % POOL.inner
    lasts: tl.tuple = ()
    for level in tl.static_range(len(POOL.axes)):
        lasts += (_last_reader(positions[level], tl.minimum(batch, 0), level, POOL),)

    wait_for_inputs(POOL)
    total = tl.zeros((BLOCK,), ACCUMULATOR)
    for chunk in range(POOL.readers // UNROLL):
        for step in tl.static_range(UNROLL):
            rest, offsets, reads = chunk * UNROLL + step, plane, live
            scale = tl.zeros((BLOCK,), ACCUMULATOR) + POOL.scale
            for level in tl.static_range(len(POOL.axes) - 1, -1, -1):
                output = lasts[level] - rest % POOL.axes[level].readers * POOL.axes[level].reader_step
                rest = rest // POOL.axes[level].readers
                along = positions[level] + POOL.axes[level].pad_left - output * POOL.axes[level].stride
                reads &= (output >= 0) & (along <= (POOL.axes[level].window - 1) * POOL.axes[level].dilation)
                offsets += output * (POOL.axes[level].out_pitch * POOL.inner)
                scale = _share_of(scale, output, level, POOL)
            gradient = tl.load(gradients + offsets, mask=reads, other=0.0).to(ACCUMULATOR)
            if indices is None:
                total += gradient * scale
            else:
                chosen = tl.load(indices + offsets, mask=reads).to(OFFSET)
                total += tl.where(chosen == inputs // POOL.inner % POOL.plane, gradient, 0.0)
    tl.store(target + inputs, total, mask=live)
