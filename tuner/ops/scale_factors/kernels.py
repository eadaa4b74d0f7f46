"""Moves a tile of scales from one layout to another, packing them to UE8M0 on the way if asked."""

import triton
import triton.language as tl

from tuner.ops.scale_factors import geometry

_PER_WORD = tl.constexpr(geometry.SCALES_PER_WORD)
_NAN_BYTE = tl.constexpr(geometry.UE8M0_NAN)
_SMALLEST_SCALE = tl.constexpr(0x00400000)  # The bits of 2**-127, a subnormal float32, which is the byte 0.


@triton.jit
def _pack(bits: tl.tensor) -> tl.tensor:
    """Each four float32 scales along a row as one word, the first in the low byte."""
    exact = ((bits > 0) & ((bits & 0x7FFFFF) == 0)) | (bits == _SMALLEST_SCALE)
    exponents = tl.where(exact, bits >> 23, _NAN_BYTE)
    shifted = exponents << (tl.arange(0, bits.shape[1]) % _PER_WORD * 8)[None, :]
    return tl.sum(tl.reshape(shifted, (bits.shape[0], bits.shape[1] // _PER_WORD, _PER_WORD)), 2)


@triton.jit
def lay_out(
    sf: tl.tensor,
    out: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OUT_COLUMNS: tl.constexpr,
    STRIDES: tl.constexpr,
    OUT_STRIDES: tl.constexpr,
    REPEATS: tl.constexpr,
    PACKS: tl.constexpr,
    BLOCK_MN: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Both tensors are int32 with (group, row, column) strides. `ROWS` counts the result's rows."""
    BLOCKS_K: tl.constexpr = (COLUMNS + BLOCK_K - 1) // BLOCK_K
    BLOCKS_MN: tl.constexpr = (ROWS + BLOCK_MN - 1) // BLOCK_MN
    OUT_BLOCK_K: tl.constexpr = BLOCK_K // _PER_WORD if PACKS else BLOCK_K

    # Programs that run together share rows, so a cache line that two of them split is fetched once.
    program = tl.program_id(0)
    column_block = (program % BLOCKS_K).to(tl.int64)
    row_block = (program // BLOCKS_K % BLOCKS_MN).to(tl.int64)
    group = (program // (BLOCKS_K * BLOCKS_MN)).to(tl.int64)
    rows = row_block * BLOCK_MN + tl.arange(0, BLOCK_MN)[:, None]

    columns = column_block * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
    offsets = group * STRIDES[0] + rows // REPEATS * STRIDES[1] + columns * STRIDES[2]
    tile = tl.load(sf + offsets, mask=(rows < ROWS) & (columns < COLUMNS), other=_SMALLEST_SCALE)
    if PACKS:
        tile = _pack(tile)

    columns = column_block * OUT_BLOCK_K + tl.arange(0, OUT_BLOCK_K)[None, :]
    offsets = group * OUT_STRIDES[0] + rows * OUT_STRIDES[1] + columns * OUT_STRIDES[2]
    tl.store(out + offsets, tile, mask=(rows < ROWS) & (columns < OUT_COLUMNS))
