"""The kernels for any size. They work on a table of every slot's state (see `reference`), and stream the matrices."""

import triton
import triton.language as tl

from tuner.ops.scan import workloads
from tuner.ops.scan.tiles import check_power, follow, load_block, load_rows, scalar, store_rows, table_times

POWER_TILE = tl.constexpr(32)
"""The side of the part of a power that one program works out."""
_MOST_GROWTH = tl.constexpr(workloads.MOST_GROWTH)


@triton.jit
def _tile(program: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr) -> tuple[tl.tensor, ...]:
    TILES: tl.constexpr = (WIDTH + TILE - 1) // TILE
    return program // TILES * ROWS + tl.arange(0, ROWS), program % TILES * TILE + tl.arange(0, TILE)


# fmt: off
@triton.jit(do_not_specialize=["batch", "slots", "power_programs"])
def seed(
    x: tl.tensor, A: tl.tensor, inward: tl.tensor, initial: tl.tensor, states: tl.tensor, exact: tl.tensor,
    power: tl.tensor, unstable: tl.tensor, delta_t: tl.float64, batch: tl.tensor, slots: tl.tensor,
    power_programs: tl.tensor, BACKWARD: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:
    """Gives each slot its own input. The first programs write `I + delta_t * A`, in float64 and in the state's type."""
    follow(OVERLAP)
    DTYPE: tl.constexpr = states.dtype.element_ty
    if tl.program_id(0) < power_programs:
        i, j = _tile(tl.program_id(0), H, POWER_TILE, POWER_TILE)
        part = scalar(delta_t, tl.float64) * load_block(A, i, j, H, H, BACKWARD).to(tl.float64)
        part += (i[:, None] == j[None, :]).to(tl.float64)
        store_rows(exact, i, i < H, j, H, part)
        store_rows(power, i, i < H, j, H, part)
        tl.store(unstable, 0)
    else:
        place, columns = _tile(tl.program_id(0) - power_programs, H, ROWS, TILE)
        sequence, slot = place // slots, place % slots
        live = sequence < batch
        h = table_times(
            x, place - sequence - 1, live & (slot > 0), inward, columns, S, H, not BACKWARD, DTYPE, DEPTH, PRECISION
        )
        if not BACKWARD:
            h *= scalar(delta_t, DTYPE)
        if initial is not None:
            h += load_rows(initial, sequence, live & (slot == (slots - 1 if BACKWARD else 0)), columns, H).to(DTYPE)
        store_rows(states, place, live, columns, H, h)


@triton.jit(do_not_specialize=["batch", "slots", "first", "span", "count", "power_programs"])
def join(
    states: tl.tensor, power: tl.tensor, exact: tl.tensor, square: tl.tensor, exact_square: tl.tensor,
    unstable: tl.tensor, batch: tl.tensor, slots: tl.tensor, first: tl.tensor, span: tl.tensor, count: tl.tensor,
    power_programs: tl.tensor, H: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:
    """`count` slots of each sequence, `2 * span` apart from `first` on, take in the slot that is `span` before them.

    The first programs square the power, in float64: an error in it would double with every level.
    """
    follow(OVERLAP)
    if tl.program_id(0) < power_programs:
        i, j = _tile(tl.program_id(0), H, POWER_TILE, POWER_TILE)
        part = table_times(exact, i, i < H, exact, j, H, H, False, tl.float64, POWER_TILE, PRECISION)
        store_rows(exact_square, i, i < H, j, H, part)
        store_rows(square, i, i < H, j, H, part)
        check_power(part, i, j, unstable, _MOST_GROWTH)
    else:
        row, columns = _tile(tl.program_id(0) - power_programs, H, ROWS, TILE)
        live, place = row < batch * count, row // count * slots + first + row % count * 2 * span
        h = table_times(
            states, place - span, live, power, columns, H, H, True, states.dtype.element_ty, DEPTH, PRECISION
        )
        store_rows(states, place, live, columns, H, h + load_rows(states, place, live, columns, H))


@triton.jit(do_not_specialize=["batch", "slots"])
def walk(
    x: tl.tensor, A: tl.tensor, inward: tl.tensor, initial: tl.tensor, states: tl.tensor, final: tl.tensor,
    unstable: tl.tensor, delta_t: tl.float64, batch: tl.tensor, slots: tl.tensor,
    BACKWARD: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:
    """Works out the states one after the other, unless `unstable` says that the tree's are right. Copies the last."""
    follow(OVERLAP)
    DTYPE: tl.constexpr = states.dtype.element_ty
    step_size = scalar(delta_t, DTYPE)
    sequence = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    live = sequence < batch
    for step in tl.range(slots if unstable is None else slots * tl.load(unstable), num_stages=1):
        slot = slots - 1 - step if BACKWARD else step
        place = sequence * slots + slot
        before, begun = place + 1 if BACKWARD else place - 1, live & (step > 0)
        for n in range(0, H, TILE):
            columns = n + tl.arange(0, TILE)
            added = table_times(
                x, place - sequence - 1, live & (slot > 0), inward, columns, S, H, not BACKWARD, DTYPE, DEPTH, PRECISION
            )
            change = table_times(states, before, begun, A, columns, H, H, not BACKWARD, DTYPE, DEPTH, PRECISION)
            h = load_rows(states, before, begun, columns, H)
            if initial is not None:
                h += load_rows(initial, sequence, live & (step == 0), columns, H).to(DTYPE)
            h += step_size * change + (added if BACKWARD else step_size * added)
            store_rows(states, place, live, columns, H, h)
        tl.debug_barrier()
    for n in range(0, H, TILE):
        last = load_rows(states, sequence * slots + (0 if BACKWARD else slots - 1), live, n + tl.arange(0, TILE), H)
        store_rows(final, sequence, live, n + tl.arange(0, TILE), H, last)


@triton.jit(do_not_specialize=["batch", "length"])
def emit(
    states: tl.tensor, outward: tl.tensor, y: tl.tensor, delta_t: tl.float64, batch: tl.tensor, length: tl.tensor,
    BACKWARD: tl.constexpr, H: tl.constexpr, S: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:
    follow(OVERLAP)
    DTYPE: tl.constexpr = states.dtype.element_ty
    position, channels = _tile(tl.program_id(0), S, ROWS, TILE)
    live, place = position < batch * length, position + position // length + 1
    output = table_times(states, place, live, outward, channels, H, S, not BACKWARD, DTYPE, DEPTH, PRECISION)
    store_rows(y, position, live, channels, S, output * scalar(delta_t, DTYPE) if BACKWARD else output)
# fmt: on
