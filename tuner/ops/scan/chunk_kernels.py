"""The kernels for sizes whose three matrices fit on the chip.

A program walks several chunks at once, one in each row of a tile, so a step is a matrix product. The lowest level walks
the slots of the sequences (see `reference`). On each level above it, a slot stands for a whole chunk of the level
below, there are no `inward` and `outward` matrices, and `matrix` is a power of `I + delta_t * A`.
"""

import triton
import triton.language as tl

from tuner.ops.scan import workloads
from tuner.ops.scan.tiles import check_power, follow, load_block, load_rows, scalar, store_rows, times, to_float64

POWER_ROWS = tl.constexpr(16)
"""The rows of a power that one program works out."""
_MOST_GROWTH = tl.constexpr(workloads.MOST_GROWTH)

_COUNTS = ["batch", "slots", "chunk", "chunks"]
"""Not specialised, so one binary serves every batch size, length and chunk length."""


# fmt: off
@triton.jit(do_not_specialize=_COUNTS)
def sum_chunks(
    x: tl.tensor, matrix: tl.tensor, inward: tl.tensor, initial: tl.tensor, sums: tl.tensor, power: tl.tensor,
    unstable: tl.tensor, delta_t: tl.float64, batch: tl.tensor, slots: tl.tensor, chunk: tl.tensor, chunks: tl.tensor,
    BACKWARD: tl.constexpr, DTYPE: tl.constexpr, H: tl.constexpr, S: tl.constexpr, TILE_H: tl.constexpr,
    TILE_S: tl.constexpr, ROWS: tl.constexpr, STAGES: tl.constexpr, PRECISION: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:
    """Makes the level above: what each of the first `chunks` chunks adds to the state, and the matrix of a chunk.

    The first programs work out that power, in float64: an error in it would be repeated in every chunk.
    """
    follow(OVERLAP)
    LOWEST: tl.constexpr = inward is not None
    POWER_PROGRAMS: tl.constexpr = TILE_H // POWER_ROWS
    program, columns = tl.program_id(0), tl.arange(0, TILE_H)
    if program < POWER_PROGRAMS:
        rows = program * POWER_ROWS + tl.arange(0, POWER_ROWS)
        step = to_float64(load_block(matrix, columns, columns, H, H, LOWEST and not BACKWARD))
        step *= scalar(delta_t, tl.float64)
        part = to_float64(load_block(matrix, rows, columns, H, H, LOWEST and not BACKWARD))
        if LOWEST:
            step += (columns[:, None] == columns[None, :]).to(tl.float64)
            part = scalar(delta_t, tl.float64) * part + (rows[:, None] == columns[None, :]).to(tl.float64)
            tl.store(unstable + program, 0)
            tl.debug_barrier()
        for _ in range(2, chunk):
            part = times(part, step, tl.float64, PRECISION)
        part = times(part, step, tl.float64, PRECISION)  # A use outside the loop keeps `step` in registers.
        store_rows(power, rows, rows < H, columns, H, part)
        check_power(part, rows, columns, unstable + program, _MOST_GROWTH)
    else:
        row = (program - POWER_PROGRAMS) * ROWS + tl.arange(0, ROWS)
        transition = load_block(matrix, columns, columns, H, H, LOWEST and not BACKWARD)
        widen = load_block(inward, tl.arange(0, TILE_S), columns, S, H, not BACKWARD) if LOWEST else None
        h = _walk(
            row, x, transition, widen, None, initial, None, None, None, scalar(delta_t, DTYPE),
            batch, slots, chunk, chunks, BACKWARD, H, S, STAGES, PRECISION,
        )
        store_rows(sums, row, row < batch * chunks, columns, H, h)


@triton.jit(do_not_specialize=_COUNTS)
def scan_chunks(
    x: tl.tensor, matrix: tl.tensor, inward: tl.tensor, outward: tl.tensor, initial: tl.tensor, starts: tl.tensor,
    states: tl.tensor, y: tl.tensor, final: tl.tensor, unstable: tl.tensor,
    delta_t: tl.float64, batch: tl.tensor, slots: tl.tensor, chunk: tl.tensor, chunks: tl.tensor,
    BACKWARD: tl.constexpr, DTYPE: tl.constexpr, H: tl.constexpr, S: tl.constexpr, TILE_H: tl.constexpr,
    TILE_S: tl.constexpr, ROWS: tl.constexpr, STAGES: tl.constexpr, PRECISION: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:
    """Walks each chunk from its true start, which is a state of the level above.

    If a power was unstable, the lowest level walks each sequence as one chunk, which needs none.
    """
    if chunks == 1:  # Otherwise the kernel before this one writes only `starts`, so the rest can be read meanwhile.
        follow(OVERLAP)
    LOWEST: tl.constexpr = inward is not None
    columns, channels = tl.arange(0, TILE_H), tl.arange(0, TILE_S)
    transition = load_block(matrix, columns, columns, H, H, LOWEST and not BACKWARD)
    widen = load_block(inward, channels, columns, S, H, not BACKWARD) if LOWEST else None
    narrow = load_block(outward, columns, channels, H, S, not BACKWARD) if LOWEST else None
    if LOWEST:
        whole = tl.max(tl.load(unstable + tl.arange(0, TILE_H // POWER_ROWS), chunks > 1, 0)) != 0
        chunk, chunks = tl.where(whole, slots, chunk), tl.where(whole, 1, chunks)
    follow(OVERLAP)

    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    chunk = tl.where(tl.program_id(0) * ROWS < batch * chunks, chunk, 1)
    h = _walk(
        row, x, transition, widen, narrow, initial, starts, states, y, scalar(delta_t, DTYPE),
        batch, slots, chunk, chunks, BACKWARD, H, S, STAGES, PRECISION,
    )
    store_rows(final, row // chunks, (row < batch * chunks) & (row % chunks == chunks - 1), columns, H, h)


@triton.jit
def _walk(
    row: tl.tensor, x: tl.tensor, transition: tl.tensor, widen: tl.tensor, narrow: tl.tensor, initial: tl.tensor,
    starts: tl.tensor, states: tl.tensor, y: tl.tensor, delta_t: tl.tensor,
    batch: tl.tensor, slots: tl.tensor, chunk: tl.tensor, chunks: tl.tensor,
    BACKWARD: tl.constexpr, H: tl.constexpr, S: tl.constexpr, STAGES: tl.constexpr, PRECISION: tl.constexpr,
) -> tl.tensor:
    """Gives what each chunk hands to the next; for a sequence's last chunk, its last state.

    `starts` has a row for each chunk but a sequence's first. `I + delta_t * A` is not formed here: float32 would round
    away most of a small step.
    """
    DTYPE: tl.constexpr = delta_t.dtype
    columns = tl.arange(0, transition.shape[0])
    sequence, part = row // chunks, row % chunks
    real = sequence < batch
    left = tl.where(real, slots - part * chunk, 0)
    first = slots - 1 - part * chunk if BACKWARD else part * chunk

    h = tl.zeros((row.shape[0], columns.shape[0]), DTYPE)
    if initial is not None:
        h += load_rows(initial, sequence, real & (part == 0), columns, H).to(DTYPE)
    if starts is not None:
        h += load_rows(starts, row - sequence - 1, real & (part > 0), columns, H)
    WIDTH: tl.constexpr = H if widen is None else S
    inputs = columns if widen is None else tl.arange(0, widen.shape[0])
    PEEL: tl.constexpr = row.shape[0] < 64  # A last step outside the loop keeps the matrices in registers.
    if PEEL:
        _, _, position, filled = _places(sequence, slots, first, left, chunk - 1, BACKWARD, widen is not None)
        last = load_rows(x, position, filled, inputs, WIDTH)
    for step in tl.range(chunk - 1 if PEEL else chunk, num_stages=STAGES):
        place, live, position, filled = _places(sequence, slots, first, left, step, BACKWARD, widen is not None)
        h = _step(
            h, load_rows(x, position, filled, inputs, WIDTH), transition, widen, narrow, states, y, delta_t,
            place, live, position, filled, step < left - 1, BACKWARD, H, S, PRECISION,
        )
    if PEEL:
        place, live, position, filled = _places(sequence, slots, first, left, chunk - 1, BACKWARD, widen is not None)
        h = _step(
            h, last, transition, widen, narrow, states, y, delta_t,
            place, live, position, filled, chunk < left, BACKWARD, H, S, PRECISION,
        )
    return h


@triton.jit
def _places(
    sequence: tl.tensor, slots: tl.tensor, first: tl.tensor, left: tl.tensor, step: tl.tensor,
    BACKWARD: tl.constexpr, LOWEST: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """A step's rows among the slots and among the positions, each with its mask."""
    slot = first - step if BACKWARD else first + step
    place, live = sequence * slots + slot, step < left
    position, filled = place, live
    if LOWEST:
        position, filled = place - sequence - 1, live & (slot > 0)
    return place, live, position, filled


@triton.jit
def _step(
    h: tl.tensor, added: tl.tensor, transition: tl.tensor, widen: tl.tensor, narrow: tl.tensor, states: tl.tensor,
    y: tl.tensor, delta_t: tl.tensor, place: tl.tensor, live: tl.tensor, position: tl.tensor, filled: tl.tensor,
    goes_on: tl.tensor, BACKWARD: tl.constexpr, H: tl.constexpr, S: tl.constexpr, PRECISION: tl.constexpr,
) -> tl.tensor:
    """Adds a slot's input, writes its results, and carries the state to the next slot."""
    DTYPE: tl.constexpr = h.dtype
    if widen is None:
        h += added
    else:
        h = tl.fma(times(added, widen, DTYPE, PRECISION), tl.full((), 1, DTYPE) if BACKWARD else delta_t, h)
    store_rows(states, place, live, tl.arange(0, h.shape[1]), H, h)
    if narrow is not None:
        output = times(h, narrow, DTYPE, PRECISION)
        store_rows(y, position, filled, tl.arange(0, narrow.shape[1]), S, output * delta_t if BACKWARD else output)
    product = times(h, transition, DTYPE, PRECISION)
    return tl.where(goes_on[:, None], product if widen is None else h + delta_t * product, h)
# fmt: on
