"""One kernel that moves scales into any layout, and one that makes them there while it quantises.

Sizes are run-time values, so that a new batch size needs no compile. An `EARLY` kernel is launched while the one before
it is still finishing (programmatic dependent launch), and waits for that before it touches memory.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait

from tuner.ops.scale_factors import layouts, problems

_PER_WORD = tl.constexpr(layouts.SCALES_PER_WORD)
_NAN_BYTE = tl.constexpr(layouts.UE8M0_NAN)
_E4M3_MAX = tl.constexpr(problems.E4M3_MAX)
_SMALLEST_AMAX = tl.constexpr(problems.SMALLEST_AMAX)
_MOST_PADDING = tl.constexpr(problems.MOST_K_GROUPS * layouts.SCALES_PER_WORD)

_COUNTS = ("k_groups", "band_length", "blocks_mn", "last")

# Bits of a float32.
_MAGNITUDE = tl.constexpr(0x7FFFFFFF)
_MANTISSA = tl.constexpr(0x007FFFFF)
_INFINITY = tl.constexpr(0x7F800000)
_ONE = tl.constexpr(127 << 23)
_SMALLEST_SCALE = tl.constexpr(0x00400000)  # 2**-127, a subnormal, which is the UE8M0 byte 0.


@triton.jit
def scale_offset(rows: tl.tensor, columns: tl.tensor, band_length: tl.tensor, INDEXING: tl.constexpr) -> tl.tensor:
    """Where scales lie, counted in scales, given an `SfLayout`'s `band_length` and `indexing`."""
    down, across = rows // INDEXING[1], columns // INDEXING[2]
    if INDEXING[0]:
        offset = down * (INDEXING[1] * INDEXING[2]) + across.to(tl.int64) * band_length
    else:
        offset = across * (INDEXING[1] * INDEXING[2]) + down.to(tl.int64) * band_length
    for at in tl.static_range(3, len(INDEXING), 4):
        offset += (columns if INDEXING[at] else rows) // INDEXING[at + 1] % INDEXING[at + 2] * INDEXING[at + 3]
    return offset


@triton.jit
def _multiple(value: tl.tensor, OF: tl.constexpr) -> tl.tensor:
    """The same value, in a form that lets the compiler widen loads. By itself it sees only multiples of 16."""
    return value // OF * OF


@triton.jit
def _place(blocks_mn: tl.tensor, last: tl.tensor, GROUPED: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Programs that run together share rows, so a cache line that two of them split is fetched once.

    Rows of blocks take two axes of the grid. The few programs past the `last` write its values again.
    """
    block_row = tl.minimum(tl.program_id(2) * tl.num_programs(1) + tl.program_id(1), last)
    group = block_row // blocks_mn if GROUPED else block_row * 0
    return group.to(tl.int64), block_row - group * blocks_mn, tl.program_id(0)


@triton.jit
def _before_padding(columns: tl.tensor, ks: tl.tensor, k_groups: tl.tensor, K_GROUPS: tl.constexpr) -> tl.tensor:
    """What each column was before the K groups were padded to whole words; -1 for the padding itself.

    `K_GROUPS` is a power of two that their number does not pass, and `gran_k`.
    """
    group = tl.arange(0, K_GROUPS[0])
    counts = tl.cdiv(tl.load(ks + group, group < k_groups, 0), K_GROUPS[1])
    spare = -counts & (_PER_WORD - 1)
    past = columns[:, None] - tl.cumsum(counts + spare, 0)[None, :]
    shift = tl.sum(tl.where(past >= 0, spare[None, :], tl.where(past >= -spare[None, :], _MOST_PADDING, 0)), 1)
    return tl.where(shift < _MOST_PADDING, columns - shift, -1)


@triton.jit(do_not_specialize=["rows", "columns", "group_stride", "bands", *_COUNTS])
def lay_out(
    sf: tl.tensor,
    ks: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    group_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    k_groups: tl.tensor,
    bands: tl.tensor,
    band_length: tl.tensor,
    blocks_mn: tl.tensor,
    last: tl.tensor,
    MULTIPLES: tl.constexpr,
    GROUPED: tl.constexpr,
    K_GROUPS: tl.constexpr,
    REPEATS: tl.constexpr,
    PACKS: tl.constexpr,
    MN_MAJOR: tl.constexpr,
    PARTS: tl.constexpr,
    ORDER: tl.constexpr,
    BLOCK_BANDS: tl.constexpr,
    EARLY: tl.constexpr,
    BLOCK_MN: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """A block is split into the layout's `PARTS`, and put in their `ORDER` in memory, so that every store is wide.

    `rows` counts the result's, and `columns` the input's. `MULTIPLES` divide those two, the strides and `band_length`.
    """
    group, block_row, block_column = _place(blocks_mn, last, GROUPED)
    if EARLY:
        gdc_wait()
    row = block_row * BLOCK_MN + tl.arange(0, BLOCK_MN)[:, None]
    column = block_column * BLOCK_K + tl.arange(0, BLOCK_K)
    if K_GROUPS is not None:
        column = _before_padding(column, ks, k_groups, K_GROUPS)
    inside = ((column >= 0) & (column < _multiple(columns, MULTIPLES[1])))[None, :]
    sf += group * _multiple(group_stride, MULTIPLES[2])
    sf += column[None, :].to(tl.int64) * _multiple(column_stride, MULTIPLES[4])
    if REPEATS % BLOCK_MN == 0:  # The whole block repeats one row.
        sf += (block_row * BLOCK_MN // REPEATS).to(tl.int64) * row_stride
        inside &= block_row * BLOCK_MN < rows
    else:
        sf += (row // REPEATS).to(tl.int64) * _multiple(row_stride, MULTIPLES[3])
        inside &= row < _multiple(rows, MULTIPLES[0])

    if PACKS:
        bits = tl.load(sf, inside, _SMALLEST_SCALE)
        exact = ((bits > 0) & ((bits & _MANTISSA) == 0)) | (bits == _SMALLEST_SCALE)
        block = tl.where(exact, bits >> 23, _NAN_BYTE).to(tl.uint8)
    else:
        block = tl.load(sf, inside, 0)
    if REPEATS % BLOCK_MN == 0:
        block = tl.where(row < rows, block, 0)

    RUN: tl.constexpr = BLOCK_MN * BLOCK_K // BLOCK_BANDS
    block = tl.reshape(block, tl.constexpr(PARTS).value)  # Triton 3.6 takes a tuple only unwrapped.
    block = tl.reshape(tl.permute(block, tl.constexpr(ORDER).value), (BLOCK_BANDS, RUN))
    band = (block_column if MN_MAJOR else block_row) * BLOCK_BANDS + tl.arange(0, BLOCK_BANDS)[:, None]
    along = (block_row if MN_MAJOR else block_column).to(tl.int64) * RUN + tl.arange(0, RUN)[None, :]
    length = _multiple(band_length, MULTIPLES[5])
    out = out.to(tl.pointer_type(block.dtype)) + (group * bands + band) * length + along
    tl.store(out, block, (band < bands) & (along < length))


@triton.jit
def _e4m3_bits(values: tl.tensor, NATIVE: tl.constexpr) -> tl.tensor:
    """Rounds to nearest even. Not every arch has the instruction, and the interpreter's own conversion is wrong."""
    if NATIVE:
        result = values.to(tl.float8e4nv).to(tl.uint8, bitcast=True)
    else:
        bits = values.to(tl.int32, bitcast=True)
        size = tl.minimum(bits & _MAGNITUDE, _INFINITY + 1)
        normal = ((size + 0x7FFFF + ((size >> 20) & 1)) >> 20) - ((127 - 7) << 3)
        # The last place of 2**14 is 2**-9, the step between subnormals, so the addition does the rounding.
        subnormal = (size.to(tl.float32, bitcast=True) + 16384.0).to(tl.int32, bitcast=True) & 0xF
        byte = tl.where(size < (127 - 6) << 23, subnormal, tl.minimum(normal, 0x7F))
        result = (byte | ((bits >> 24) & 0x80)).to(tl.uint8)
    return result


@triton.jit
def _scale_and_reciprocal(amax: tl.tensor, ROUNDS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """`amax` and the scale are the bits of float32 values."""
    amax = tl.maximum(amax, tl.full((), _SMALLEST_AMAX, tl.float32).to(tl.int32, bitcast=True))
    if ROUNDS:
        # 448 is 1.75 * 2**8, so the exponent goes up just where the mantissa is past 1.75. No division is needed.
        finite = amax < _INFINITY
        scale = tl.where(finite, ((amax + (_MANTISSA >> 2)) & _INFINITY) - (8 << 23), amax)
        reciprocal = tl.where(finite, 2 * _ONE - scale, tl.where(amax == _INFINITY, 0, amax)).to(
            tl.float32, bitcast=True
        )
    else:
        quotient = tl.div_rn(amax.to(tl.float32, bitcast=True), _E4M3_MAX)
        scale, reciprocal = quotient.to(tl.int32, bitcast=True), tl.div_rn(1.0, quotient)
    return scale, reciprocal


@triton.jit(do_not_specialize=["m", "stored_rows", "stored_columns", *_COUNTS])
def quantize(
    x: tl.tensor,
    ks: tl.tensor,
    q: tl.tensor,
    sf: tl.tensor,
    m: tl.tensor,
    k: tl.tensor,
    group_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    k_groups: tl.tensor,
    stored_rows: tl.tensor,
    stored_columns: tl.tensor,
    band_length: tl.tensor,
    blocks_mn: tl.tensor,
    last: tl.tensor,
    M_MULTIPLE: tl.constexpr,
    GROUPED: tl.constexpr,
    K_GROUPS: tl.constexpr,
    GRAN_MN: tl.constexpr,
    GRAN_K: tl.constexpr,
    ROUNDS: tl.constexpr,
    BYTES: tl.constexpr,
    INDEXING: tl.constexpr,
    NATIVE_FP8: tl.constexpr,
    EARLY: tl.constexpr,
    BLOCK_MN: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """The blocks cover the layout's padding too, which is written as 0. `stored_rows` and `stored_columns` count it."""
    SCALES_K: tl.constexpr = BLOCK_K // GRAN_K
    m = _multiple(m, M_MULTIPLE)
    group, block_row, block_column = _place(blocks_mn, last, GROUPED)
    if EARLY:
        gdc_wait()
    row = block_row * BLOCK_MN + tl.arange(0, BLOCK_MN)[:, None]
    stored_column = block_column * SCALES_K + tl.arange(0, SCALES_K)
    if K_GROUPS is None:
        start = stored_column * GRAN_K
        column = block_column * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
        inside = (row < m) & (column < k)
        q += (group * m + row) * k + column
    else:
        start = _before_padding(stored_column, ks, k_groups, K_GROUPS) * GRAN_K
        column = tl.reshape(start[:, None] + tl.arange(0, GRAN_K)[None, :], (1, BLOCK_K))
        inside = (row < m) & (column >= 0) & (column < k)
        q += row + column.to(tl.int64) * m
    x += group * group_stride + row.to(tl.int64) * row_stride + column.to(tl.int64) * column_stride
    values = tl.reshape(tl.load(x, inside, 0.0).to(tl.float32), (BLOCK_MN, SCALES_K, GRAN_K))

    # Compared as integers, a NaN is the largest; `tl.max` of floats would drop it.
    amax = tl.max(values.to(tl.int32, bitcast=True) & _MAGNITUDE, 2)
    if GRAN_MN > 1:
        amax = tl.max(tl.reshape(amax, (BLOCK_MN // GRAN_MN, GRAN_MN, SCALES_K)), 1, keep_dims=True)
        amax = tl.reshape(tl.broadcast_to(amax, (BLOCK_MN // GRAN_MN, GRAN_MN, SCALES_K)), (BLOCK_MN, SCALES_K))
    scale, reciprocal = _scale_and_reciprocal(amax, ROUNDS)
    values *= reciprocal[:, :, None]
    tl.store(q, _e4m3_bits(tl.reshape(values, (BLOCK_MN, BLOCK_K)), NATIVE_FP8), inside)

    scale = tl.where((row < m) & ((start >= 0) & (start < k))[None, :], scale, 0)
    kept = (stored_column < stored_columns)[None, :]
    if BYTES:
        scale = (scale >> 23).to(tl.uint8)
    else:
        kept &= row % GRAN_MN == 0
        row //= GRAN_MN
    sf = sf.to(tl.pointer_type(scale.dtype)) + group * stored_rows * stored_columns
    tl.store(sf + scale_offset(row, stored_column[None, :], band_length, INDEXING), scale, kept & (row < stored_rows))


# Triton 3.6 gives a kernel another cache key once a callee that reads globals has been hashed. Doing that here keeps
# the keys the same in every process, whichever kernel it meets first. The interpreter's functions have no key.
getattr(_before_padding, "cache_key", None)
