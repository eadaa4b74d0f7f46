"""The tuned GEMM for sm90, in Gluon: a persistent kernel whose warps each have one job.

One warp loads tiles by TMA and one copies scales, into a ring of stages. Each warpgroup multiplies a block of K on the
tensor cores, then scales the product and adds it to its total while another warpgroup has the tensor cores.

The kernel computes `x @ y.T`. The tensor cores take `x` 64 rows at a time and `y` 8 or more, so a launcher with few
activations may swap the operands. Both are therefore handled alike, as `_Operand`s.

It may start before the previous kernel has ended. The two loaders wait for that end, and all else waits for them.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    async_copy,
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from tuner.ops.gemm import workloads

_SCALE_BLOCK = gl.constexpr(workloads.SCALE_BLOCK)
_BAND = gl.constexpr(16)
"""Tiles run down a band this high before they move right, so those in flight share operands in L2."""
# Triton 3.6 has only the long names, and 3.9 only the short ones.
_tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
_tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
_async_load = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared


class _Operand(NamedTuple):
    matrix: tma.tensor_descriptor
    scales: gl.tensor
    strides: gl.tuple
    """Those of the scales."""
    value_ring: gl.shared_memory_descriptor
    scale_ring: gl.shared_memory_descriptor
    pieces: gl.constexpr
    """A tile has this many pieces. One TMA copy loads a piece, and one run of MMAs multiplies two."""
    rows_per_scale: gl.constexpr


class _Work(NamedTuple):
    """The tiles, this program's steps along K, and the barriers of the ring that they flow through."""

    x_tiles: gl.tensor
    y_tiles: gl.tensor
    first: gl.tensor
    end: gl.tensor
    blocks: gl.tensor
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor
    depth: gl.constexpr
    """The blocks of K in one step."""
    looks_ahead: gl.constexpr
    """Whether the ring's barriers are seen to while MMAs run. It holds each stage for longer."""
    turn_takers: gl.constexpr
    """How many warpgroups take turns at the tensor cores; 1 leaves them free."""


class _Result(NamedTuple):
    target: gl.base_value
    m: gl.tensor
    n: gl.tensor
    staging: gl.shared_memory_descriptor
    store: gl.constexpr
    swapped: gl.constexpr


@gluon.jit
def _locate(tile: gl.tensor, work: _Work) -> Any:
    tile, size = tile.to(gl.uint32), (_BAND * work.y_tiles).to(gl.uint32)
    top, place = (tile // size).to(gl.int32) * _BAND, tile % size
    height = gl.minimum(work.x_tiles - top, _BAND).to(gl.uint32)
    return top + (place % height).to(gl.int32), (place // height).to(gl.int32)


@gluon.jit
def _advance(stage: gl.tensor, phase: gl.tensor, work: _Work) -> Any:
    wraps = stage == work.full.shape[0] - 1
    return gl.where(wraps, 0, stage + 1), gl.where(wraps, phase ^ 1, phase)


@gluon.jit
def _slot(operand: _Operand, work: _Work, stage: gl.tensor, piece: gl.tensor, block: gl.tensor) -> Any:
    return (stage * operand.pieces + piece) * work.depth + block


@gluon.jit
def _copy_values(operand: _Operand, work: _Work, stage: gl.tensor, tile: gl.tensor, step: gl.tensor) -> None:
    for piece in gl.static_range(operand.pieces):
        row = (tile * operand.pieces + piece) * operand.value_ring.shape[1]
        for block in gl.static_range(work.depth):
            slot = operand.value_ring.index(_slot(operand, work, stage, piece, block))
            column = (step * work.depth + block) * _SCALE_BLOCK
            _tma_load(operand.matrix, [row, column], work.full.index(stage), slot)


@gluon.jit
def _load_values(x: _Operand, y: _Operand, work: _Work) -> None:
    ROWS: gl.constexpr = x.pieces * x.value_ring.shape[1] + y.pieces * y.value_ring.shape[1]
    stage, phase = 0, 1  # A new barrier counts as having finished phase 1, so the first lap does not wait.
    for tile in range(gl.program_id(0), work.x_tiles * work.y_tiles, gl.num_programs(0)):
        x_tile, y_tile = _locate(tile, work)
        gdc_wait()
        for step in range(work.first, work.end):
            mbarrier.wait(work.empty.index(stage), phase)
            mbarrier.expect(work.full.index(stage), ROWS * work.depth * _SCALE_BLOCK)
            _copy_values(x, work, stage, x_tile, step)
            _copy_values(y, work, stage, y_tile, step)
            stage, phase = _advance(stage, phase, work)
    gdc_launch_dependents()


@gluon.jit
def _scale_rows(operand: _Operand, tile: gl.tensor) -> Any:
    """For each piece of a tile, where its rows' scales start. Rows past the edge read the last one's."""
    lanes = gl.arange(0, operand.scale_ring.shape[1], gl.BlockedLayout([1], [32], [1], [0]))
    starts: gl.tuple = ()
    for piece in gl.static_range(operand.pieces):
        rows = (tile * operand.pieces + piece) * operand.value_ring.shape[1] + lanes
        rows = gl.minimum(rows, operand.matrix.shape[0] - 1) // operand.rows_per_scale
        starts += (operand.scales + rows.to(gl.int64) * operand.strides[0],)
    return starts


@gluon.jit
def _copy_scales(operand: _Operand, work: _Work, stage: gl.tensor, starts: gl.tuple, step: gl.tensor) -> None:
    PER_WORD: gl.constexpr = 4 if operand.scale_ring.dtype == gl.int32 else 1
    for block in gl.static_range(work.depth):
        column = gl.minimum(step * work.depth + block, work.blocks - 1) // PER_WORD
        for piece in gl.static_range(operand.pieces):
            slot = operand.scale_ring.index(_slot(operand, work, stage, piece, block))
            _async_load(slot, starts[piece] + column.to(gl.int64) * operand.strides[1])


@gluon.jit
def _load_scales(x: _Operand, y: _Operand, work: _Work) -> None:
    """Copies word by word, so it reads any strides, where TMA would need them MN-major and aligned."""
    stage, phase = 0, 1
    for tile in range(gl.program_id(0), work.x_tiles * work.y_tiles, gl.num_programs(0)):
        x_tile, y_tile = _locate(tile, work)
        x_starts, y_starts = _scale_rows(x, x_tile), _scale_rows(y, y_tile)
        gdc_wait()
        for step in range(work.first, work.end):
            mbarrier.wait(work.empty.index(stage), phase)
            _copy_scales(x, work, stage, x_starts, step)
            _copy_scales(y, work, stage, y_starts, step)
            async_copy.mbarrier_arrive(work.full.index(stage), increment_count=False)
            stage, phase = _advance(stage, phase, work)


@gluon.jit
def _read_scales(operand: _Operand, slot: gl.tensor, block: gl.tensor, LAYOUT: gl.constexpr) -> Any:
    scales = operand.scale_ring.index(slot).load(LAYOUT)
    if scales.dtype == gl.int32:
        exponent = (scales >> (block % 4 * 8)) & 255
        # UE8M0's two ends, 2**-127 and NaN, are the float32s with that exponent and the top bit of the mantissa.
        mantissa = gl.where((exponent == 0) | (exponent == 255), 1 << 22, 0)
        scales = (exponent << 23 | mantissa).to(gl.float32, bitcast=True)
    return scales


@gluon.jit
def _fused_scales(
    x: _Operand, y: _Operand, work: _Work, stage: gl.tensor, step: gl.tensor, pieces: gl.tuple, MMA: gl.constexpr
) -> Any:
    """For each block of a step, the product of the two operands' scales, so that promoting costs one FMA a value."""
    scales: gl.tuple = ()
    for block in gl.static_range(work.depth):
        at = step * work.depth + block
        rows = _read_scales(x, _slot(x, work, stage, pieces[0], block), at, gl.SliceLayout(1, MMA))
        columns = _read_scales(y, _slot(y, work, stage, pieces[1], block), at, gl.SliceLayout(0, MMA))
        scales += (rows[:, None] * columns[None, :],)
    return scales


@gluon.constexpr_function
def _turn_code(action: str, group: int) -> str:
    """Triton numbers its own named barriers from 0, one for each partition. Two warpgroups meet at each of ours."""
    return f"bar.{action} {12 + group}, 256; mov.u32 $0, 0;"


@gluon.jit
def _turn(ACTION: gl.constexpr, GROUP: gl.constexpr, GROUPS: gl.constexpr) -> None:
    """Waits for a warpgroup's turn at the tensor cores ("sync"), or gives it the turn ("arrive").

    Left alone, the warpgroups fall into step, and the tensor cores idle while all of them promote.
    """
    if GROUPS > 1:
        gl.inline_asm_elementwise(_turn_code(ACTION, GROUP % GROUPS), "=r", [], gl.int32, is_pure=False, pack=1)


@gluon.jit
def _release_previous(work: _Work, stage: gl.tensor, wanted: gl.tensor) -> None:
    mbarrier.arrive(work.empty.index(gl.where(stage == 0, work.full.shape[0], stage) - 1), pred=wanted)


@gluon.jit
def _multiply(x: _Operand, y: _Operand, work: _Work, out: _Result, GROUP: gl.constexpr) -> None:
    """Warpgroup number `GROUP` multiplies that piece of x by each piece of y."""
    SHAPE: gl.constexpr = [x.value_ring.shape[1], y.value_ring.shape[1]]
    MMA: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, SHAPE[1], 32])
    zeros = gl.zeros(SHAPE, gl.float32, MMA)
    spare = (zeros,) * work.depth  # Each product overwrites the last. With `zeros`, the widest tile spills.
    stage, phase = 0, 0
    if x.pieces == GROUP + 1:
        _turn("arrive", 0, work.turn_takers)
    for tile in range(gl.program_id(0), work.x_tiles * work.y_tiles, gl.num_programs(0)):
        x_tile, y_tile = _locate(tile, work)
        totals: gl.tuple = ()
        for _piece in gl.static_range(y.pieces):
            totals += (zeros,)
        if work.looks_ahead:
            mbarrier.wait(work.full.index(stage), phase)
        for step in range(work.first, work.end):
            if not work.looks_ahead:
                mbarrier.wait(work.full.index(stage), phase)
            next_stage, phase = _advance(stage, phase, work)
            sums: gl.tuple = ()
            for piece in gl.static_range(y.pieces):
                products: gl.tuple = ()
                _turn("sync", GROUP, work.turn_takers)
                for block in gl.static_range(work.depth):
                    left = x.value_ring.index(_slot(x, work, stage, GROUP, block))
                    right = y.value_ring.index(_slot(y, work, stage, piece, block)).permute((1, 0))
                    products += (warpgroup_mma(left, right, spare[block], use_acc=False, is_async=True),)
                _turn("arrive", GROUP + 1, work.turn_takers)
                if work.looks_ahead and piece == 0:
                    _release_previous(work, stage, step > work.first)
                scales = _fused_scales(x, y, work, stage, step, (GROUP, piece), MMA)
                if work.looks_ahead and piece == y.pieces - 1:
                    mbarrier.wait(work.full.index(next_stage), phase, pred=step + 1 < work.end)
                total, spare = totals[piece], ()
                for block in gl.static_range(work.depth):
                    product = warpgroup_mma_wait(work.depth - 1 - block, deps=(products[block],))
                    if not work.looks_ahead and piece == y.pieces - 1 and block == work.depth - 1:
                        mbarrier.arrive(work.empty.index(stage))
                    spare += (product,)
                    total = gl.fma(product, scales[block], total)
                # An empty statement that pins the FMAs before the next MMAs. Without it, the widest tile spills.
                sums += (gl.inline_asm_elementwise("", "=f,0", [total], gl.float32, is_pure=False, pack=1),)
            totals, stage = sums, next_stage
        if work.looks_ahead:
            _release_previous(work, stage, True)
        for piece in gl.static_range(y.pieces):
            x_row, y_row = (x_tile * x.pieces + GROUP) * SHAPE[0], (y_tile * y.pieces + piece) * SHAPE[1]
            if out.swapped:
                _store(out, totals[piece].permute(1, 0), y_row, x_row, GROUP)
            else:
                _store(out, totals[piece], x_row, y_row, GROUP)
    if out.store == "tma":
        tma.store_wait(0)


@gluon.jit
def _store(out: _Result, total: gl.tensor, row: gl.tensor, column: gl.tensor, GROUP: gl.constexpr) -> None:
    if out.store == "direct":
        _store_values(out, total, row, column)
    else:
        buffer, rounded = out.staging.index(GROUP), total.to(gl.bfloat16)
        if out.store == "tma":
            tma.store_wait(0)
            buffer.store(rounded)
            fence_async_shared()
            _tma_store(out.target, [row, column], buffer)
        else:
            buffer.store(rounded)
            LANES: gl.constexpr = min(32, total.shape[1])
            by_rows = buffer.load(gl.BlockedLayout([1, 1], [32 // LANES, LANES], [4, 1], [1, 0]))
            _store_values(out, by_rows, row, column)


@gluon.jit
def _store_values(out: _Result, values: gl.tensor, row: gl.tensor, column: gl.tensor) -> None:
    rows = row + gl.arange(0, values.shape[0], gl.SliceLayout(1, values.type.layout))
    columns = column + gl.arange(0, values.shape[1], gl.SliceLayout(0, values.type.layout))
    starts = out.target + (gl.program_id(1).to(gl.int64) * out.m + rows) * out.n
    gl.store(starts[:, None] + columns[None, :], values, (rows < out.m)[:, None] & (columns < out.n)[None, :])


@gluon.jit
def _rings(matrix: tma.tensor_descriptor, scales: gl.tensor, SLOTS: gl.constexpr, ROWS_PER_SCALE: gl.constexpr) -> Any:
    ROWS: gl.constexpr = matrix.block_shape[0]
    SCALES: gl.constexpr = ROWS if ROWS_PER_SCALE == 1 else 1
    return (
        gl.allocate_shared_memory(matrix.dtype, [SLOTS, ROWS, _SCALE_BLOCK], matrix.layout),
        gl.allocate_shared_memory(scales.dtype.element_ty, [SLOTS, SCALES], gl.SwizzledSharedLayout(1, 1, 1, [0])),
    )


@gluon.jit
def _run(x: _Operand, y: _Operand, work: _Work, out: _Result) -> None:
    """The lists give each added partition its warps and registers. The first takes the registers that are left."""
    if x.pieces == 1:
        gl.warp_specialize(
            [(_multiply, (x, y, work, out, 0)), (_load_values, (x, y, work)), (_load_scales, (x, y, work))],
            [1, 1],
            [40, 40],
        )
    elif x.pieces == 2:
        gl.warp_specialize(
            [
                (_multiply, (x, y, work, out, 0)),
                (_multiply, (x, y, work, out, 1)),
                (_load_values, (x, y, work)),
                (_load_scales, (x, y, work)),
            ],
            [4, 1, 1],
            [232, 40, 40],
        )
    else:
        gl.warp_specialize(
            [
                (_multiply, (x, y, work, out, 0)),
                (_multiply, (x, y, work, out, 1)),
                (_multiply, (x, y, work, out, 2)),
                (_load_values, (x, y, work)),
                (_load_scales, (x, y, work)),
            ],
            [4, 4, 1, 1],
            [152, 152, 40, 40],
        )


# No size or stride is specialised, so one binary serves every shape and every float32 layout.
@gluon.jit(
    do_not_specialize=["x_row_stride", "x_block_stride", "y_row_stride", "y_block_stride", "m", "n", "blocks", "span"],
    do_not_specialize_on_alignment=["x_scales", "y_scales"],
)
def tuned_gemm(
    x_matrix: tma.tensor_descriptor,
    y_matrix: tma.tensor_descriptor,
    target: gl.base_value,
    x_scales: gl.tensor,
    y_scales: gl.tensor,
    x_row_stride: gl.tensor,
    x_block_stride: gl.tensor,
    y_row_stride: gl.tensor,
    y_block_stride: gl.tensor,
    m: gl.tensor,
    n: gl.tensor,
    blocks: gl.tensor,
    span: gl.tensor,
    X_PIECES: gl.constexpr,
    Y_PIECES: gl.constexpr,
    DEPTH: gl.constexpr,
    STAGES: gl.constexpr,
    SWAPPED: gl.constexpr,
    STORE: gl.constexpr,
    ALIGNMENT: gl.constexpr,
    STAGING: gl.constexpr,
    LOOK_AHEAD: gl.constexpr,
    TAKE_TURNS: gl.constexpr,
) -> None:
    """The grid is (programs, splits). Each split takes `span` steps along K, and writes an (m, n) result of its own.

    `STORE` is "tma", for a descriptor as `target`; "staged", through shared memory, where rows are not aligned for TMA;
    or "direct". `ALIGNMENT` divides n.
    """
    X_ROWS_PER_SCALE: gl.constexpr = _SCALE_BLOCK if SWAPPED else 1
    Y_ROWS_PER_SCALE: gl.constexpr = 1 if SWAPPED else _SCALE_BLOCK
    x_ring, x_scale_ring = _rings(x_matrix, x_scales, STAGES * DEPTH * X_PIECES, X_ROWS_PER_SCALE)
    y_ring, y_scale_ring = _rings(y_matrix, y_scales, STAGES * DEPTH * Y_PIECES, Y_ROWS_PER_SCALE)
    ROWS: gl.constexpr = y_ring.shape[1] if SWAPPED else x_ring.shape[1]
    COLUMNS: gl.constexpr = x_ring.shape[1] if SWAPPED else y_ring.shape[1]
    staging = () if STORE == "direct" else gl.allocate_shared_memory(gl.bfloat16, [X_PIECES, ROWS, COLUMNS], STAGING)
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), 1 + 32)  # The TMA warp arrives once, and the scales' warp once a lane.
        mbarrier.init(empty.index(stage), X_PIECES)
    fence_async_shared()

    x_tiles = gl.cdiv(x_matrix.shape[0], X_PIECES * x_ring.shape[1])
    y_tiles = gl.cdiv(y_matrix.shape[0], Y_PIECES * y_ring.shape[1])
    first = gl.program_id(1) * span
    end = gl.minimum(first + span, gl.cdiv(blocks, DEPTH))
    _run(
        _Operand(x_matrix, x_scales, (x_row_stride, x_block_stride), x_ring, x_scale_ring, X_PIECES, X_ROWS_PER_SCALE),
        _Operand(y_matrix, y_scales, (y_row_stride, y_block_stride), y_ring, y_scale_ring, Y_PIECES, Y_ROWS_PER_SCALE),
        _Work(x_tiles, y_tiles, first, end, blocks, full, empty, DEPTH, LOOK_AHEAD, X_PIECES if TAKE_TURNS else 1),
        _Result(target, m, n // ALIGNMENT * ALIGNMENT, staging, STORE, SWAPPED),
    )


@triton.jit(do_not_specialize=["count"])
def add_splits(
    parts: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    SPLITS: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Adds in a fixed order, so the result is the same on every run. `ALIGNMENT` divides `count`."""
    count = count.to(tl.int64) // ALIGNMENT * ALIGNMENT
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    gdc_wait()
    gdc_launch_dependents()
    for split in tl.static_range(SPLITS):
        total += tl.load(parts + split * count + offsets, offsets < count)
    tl.store(out + offsets, total, offsets < count)
