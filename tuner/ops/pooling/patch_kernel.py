"""The kernel in which each thread pools a patch in its registers, forward or backward. `patches` plans it.

A tensor here has one row for each thread: it is a scalar of that thread's, or a vector that it loads or stores at
once. A *line* is a flat tuple of them, in which each value is followed by its index if there are indices.

`WARPS` is (lanes of a warp, warps), or None in the interpreter, which has no layouts.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import target_info

from tuner.ops.pooling.kernels import share, stored_index, wait_for_inputs


@gluon.constexpr_function
def _layout(length: int, warps: tuple[int, int]) -> gl.BlockedLayout:
    if length == 1:
        return gl.BlockedLayout([1], [warps[0]], [warps[1]], [0])
    return gl.BlockedLayout([1, length], [warps[0], 1], [warps[1], 1], [1, 0])


@triton.jit
def _widen(scalar: tl.tensor, LENGTH: tl.constexpr, WARPS: tl.constexpr) -> tl.tensor:
    """Makes a scalar broadcast against vectors of this length."""
    if LENGTH > 1:
        if WARPS is not None:
            scalar = gl.convert_layout(scalar, gl.SliceLayout(1, _layout(LENGTH, WARPS)))
        scalar = scalar[:, None]
    return scalar


@triton.jit
def _run(LENGTH: tl.constexpr, WARPS: tl.constexpr) -> tl.tensor:
    """The positions within a vector."""
    if LENGTH == 1:
        run = 0
    elif WARPS is None:
        run = tl.arange(0, LENGTH)[None, :]
    else:
        run = gl.arange(0, LENGTH, layout=gl.SliceLayout(0, _layout(LENGTH, WARPS)))[None, :]
    return run


@triton.jit
def _split(vector: tl.tensor, LENGTH: tl.constexpr, WARPS: tl.constexpr) -> tl.tuple:
    if LENGTH == 1:
        if WARPS is not None:
            vector = gl.convert_layout(vector, _layout(1, WARPS))
        scalars: tl.tuple = (vector,)
    else:
        if LENGTH > 2:
            vector = tl.reshape(vector, (vector.shape[0], LENGTH // 2, 2))
        even, odd = tl.split(vector)
        even, odd = _split(even, LENGTH // 2, WARPS), _split(odd, LENGTH // 2, WARPS)
        scalars = ()
        for i in tl.static_range(LENGTH // 2):
            scalars += (even[i], odd[i])
    return scalars


@triton.jit
def _join(line: tl.tuple, FIRST: tl.constexpr, STEP: tl.constexpr, LENGTH: tl.constexpr) -> tl.tensor:
    if LENGTH == 1:
        vector = line[FIRST]
    else:
        even, odd = _join(line, FIRST, 2 * STEP, LENGTH // 2), _join(line, FIRST + STEP, 2 * STEP, LENGTH // 2)
        vector = tl.reshape(tl.join(even, odd), (even.shape[0], LENGTH))
    return vector


@triton.jit
def _pack(row: tl.tuple, SIDE: tl.constexpr, FIELDS: tl.constexpr, WARPS: tl.constexpr) -> tl.tuple:
    """A row of scalars as the vectors that will be stored."""
    line: tl.tuple = ()
    for i in tl.static_range(len(SIDE.accesses)):
        for field in tl.static_range(FIELDS):
            scalars = row[SIDE.accesses[i][0] * FIELDS : (SIDE.accesses[i][0] + SIDE.accesses[i][1]) * FIELDS]
            vector = _join(scalars, field, FIELDS, SIDE.accesses[i][1])
            if WARPS is not None:
                vector = gl.convert_layout(vector, _layout(SIDE.accesses[i][1], WARPS))
            line += (vector,)
    return line


@triton.jit
def _select_bfloat16(a: tl.tensor, b: tl.tensor, REDUCE_OP: tl.constexpr) -> tl.tensor:
    """`tl.maximum` would widen to float32 and round again, at three times the instructions."""
    if len(a.shape) == 1:
        best = tl.inline_asm_elementwise(REDUCE_OP + ".NaN.bf16 $0, $1, $2;", "=h,h,h", [a, b], tl.bfloat16, True, 1)
    else:
        best = tl.inline_asm_elementwise(REDUCE_OP + ".NaN.bf16x2 $0, $1, $2;", "=r,r,r", [a, b], tl.bfloat16, True, 2)
    return best


@triton.jit
def _combine(earlier: tl.tuple, later: tl.tuple, REDUCE_OP: tl.constexpr, FIELDS: tl.constexpr) -> tl.tuple:
    line: tl.tuple = ()
    for i in tl.static_range(0, len(earlier), FIELDS):
        if FIELDS == 2:  # As in torch: the first of equal values, or the last NaN.
            wins = (later[i] > earlier[i] if REDUCE_OP == "max" else later[i] < earlier[i]) | (later[i] != later[i])
            line += (tl.where(wins, later[i], earlier[i]), tl.where(wins, later[i + 1], earlier[i + 1]))
        elif later[i].dtype == tl.bfloat16:
            line += (_select_bfloat16(earlier[i], later[i], REDUCE_OP),)
        elif REDUCE_OP == "max":
            line += (tl.maximum(earlier[i], later[i], propagate_nan=tl.PropagateNan.ALL),)
        elif REDUCE_OP == "min":
            line += (tl.minimum(earlier[i], later[i], propagate_nan=tl.PropagateNan.ALL),)
        else:
            line += (earlier[i] + later[i],)
    return line


@triton.jit
def _zeros_like(line: tl.tuple) -> tl.tuple:
    zeros: tl.tuple = ()
    for i in tl.static_range(len(line)):
        zeros += ((line[i].to(tl.int32) * 0).to(line[i].dtype),)  # `tl.zeros_like` would have no layout.
    return zeros


@triton.jit
def _inside(
    mask: tl.tensor, position: tl.tensor, SIZE: tl.constexpr, BEFORE: tl.constexpr, PAST: tl.constexpr
) -> tl.tensor:
    if BEFORE:
        mask &= position >= 0
    if PAST:
        mask &= position < SIZE
    return mask


@triton.jit
def _real(position: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """A tap in the padding wins only if it comes first and nothing beats it. It then stands for the first real one."""
    if AXIS.pad_left > 0:
        position = tl.where(position < 0, (position + AXIS.dilation * AXIS.pad_left) % AXIS.dilation, position)
    return position


@triton.jit
def _columns(start: tl.tensor, LENGTH: tl.constexpr, CHANNELS: tl.constexpr, WARPS: tl.constexpr) -> tl.tensor:
    """The positions on the last axis of a vector's elements. `CHANNELS` are folded into it; 0 if it runs along them."""
    columns = _widen(start, LENGTH, WARPS) + _run(LENGTH, WARPS) * (1 if CHANNELS > 0 else 0)
    if CHANNELS > 1:
        columns = tl.where(columns < 0, columns - (CHANNELS - 1), columns) // CHANNELS  # Rounds down.
    return columns


@triton.jit
def _hidden(indices: tl.tensor, WARPS: tl.constexpr) -> tl.tensor:
    """The same values, by way of an empty statement that costs no instruction.

    Triton 3.6's LLVM vectorises comparisons that it can trace to pairs of int16, and may then abort the process.
    """
    if WARPS is not None and target_info.is_cuda():
        indices = tl.inline_asm_elementwise("", "=r,0", [indices.to(tl.int32)], tl.int32, is_pure=True, pack=1)
    return indices


@triton.jit
def _load(
    pointers: tl.tuple,
    place: tl.tuple,
    start: tl.tensor,
    LENGTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    POOL: tl.constexpr,
    WARPS: tl.constexpr,
) -> tl.tuple:
    """The lines of one load: one for each element if the plan is folded, else the whole vector."""
    AXIS: tl.constexpr = POOL.axes[-1]
    base, shift, mask, index, scale = place
    offsets, mask = _widen(base, LENGTH, WARPS) + _run(LENGTH, WARPS), _widen(mask, LENGTH, WARPS)
    values = tl.load(pointers[0] + offsets + shift, mask=mask, other=POOL.identity).to(scale.dtype)
    if POOL.backward and POOL.reduce_op == "avg":
        values *= share(_widen(scale, LENGTH, WARPS), _columns(start, LENGTH, CHANNELS, WARPS), AXIS)
    if len(pointers) == 2:
        index = _widen(index, LENGTH, WARPS)
        if POOL.backward:
            indices = tl.load(pointers[1] + offsets + shift, mask=mask).to(index.dtype) - index
            if pointers[1].dtype.element_ty == tl.int16:
                indices = _hidden(indices, WARPS)
        else:
            indices = index + _real(_columns(start, LENGTH, CHANNELS, WARPS), AXIS)
    if CHANNELS == 0:
        lines: tl.tuple = ((values, indices),) if len(pointers) == 2 else ((values,),)
    else:
        values = _split(values, LENGTH, WARPS)
        if len(pointers) == 2:
            indices = _split(indices, LENGTH, WARPS)
        lines = ()
        for i in tl.static_range(LENGTH):
            lines += ((values[i], indices[i]),) if len(pointers) == 2 else ((values[i],),)
    return lines


@triton.jit
def _read(
    pointers: tl.tuple,
    place: tl.tuple,
    patch: tl.tuple,
    LEVEL: tl.constexpr,
    POOL: tl.constexpr,
    PATCH: tl.constexpr,
    WARPS: tl.constexpr,
) -> tl.tuple:
    """Loads the sources along the axes from `LEVEL` on, and reduces them to one line."""
    AXIS: tl.constexpr = POOL.axes[LEVEL]
    SPAN: tl.constexpr = PATCH.spans[LEVEL]
    SIDE: tl.constexpr = SPAN.source
    LAST: tl.constexpr = len(POOL.axes) == LEVEL + 1
    REDUCE_OP: tl.constexpr = POOL.reduce_op
    base, shift, mask, index, scale = place
    lines: tl.tuple = ()
    for i in tl.static_range(len(SIDE.accesses)):
        start = patch[LEVEL] * SIDE.step + SIDE.accesses[i][0]
        inside = _inside(mask, start, SIDE.size, SIDE.accesses[i][2], SIDE.accesses[i][3])
        moved = shift + SIDE.accesses[i][0] * SIDE.pitch
        if not LAST:
            row = index if POOL.backward else index + _real(start, AXIS) * AXIS.pitch
            there = (base, moved, inside, row, share(scale, start, AXIS))
            lines += (_read(pointers, there, patch, LEVEL + 1, POOL, PATCH, WARPS),)
        elif PATCH.folded:
            there = (base, moved, inside, index, scale)
            lines += _load(pointers, there, start, SIDE.accesses[i][1], POOL.inner, POOL, WARPS)
        else:
            lines += _load(pointers, (base, moved, inside, index, scale), start, PATCH.vector, 0, POOL, WARPS)
        for j in tl.static_range(len(SPAN.joins[i])):
            lines += (_combine(lines[SPAN.joins[i][j][0]], lines[SPAN.joins[i][j][1]], REDUCE_OP, len(pointers)),)
    line: tl.tuple = ()
    for i in tl.static_range(len(SPAN.results)):
        line += lines[SPAN.results[i]] if SPAN.results[i] >= 0 else _zeros_like(lines[0])
    if LAST and PATCH.folded and len(PATCH.routes) == 0:
        TARGET: tl.constexpr = SPAN.target
        line = _pack(line, TARGET, len(pointers), WARPS)
    return line


@triton.jit
def _route(sources: tl.tuple, POOL: tl.constexpr, PATCH: tl.constexpr, WARPS: tl.constexpr) -> tl.tuple:
    """The backward of max and min: each input sums the gradients of the outputs whose index is its own."""
    zero = _zeros_like(sources[:1])[0]
    line: tl.tuple = ()
    for i in tl.static_range(len(PATCH.routes)):
        total = zero
        for j in tl.static_range(len(PATCH.routes[i][1])):
            gradient, index = sources[2 * PATCH.routes[i][1][j]], sources[2 * PATCH.routes[i][1][j] + 1]
            total = tl.where(index == PATCH.routes[i][0], gradient if j == 0 else total + gradient, total)
        line += (total,)
    if PATCH.folded:
        SIDE: tl.constexpr = PATCH.spans[-1].target
        ROW: tl.constexpr = SIDE.accesses[-1][0] + SIDE.accesses[-1][1]
        scalars, line = line, ()
        for i in tl.static_range(0, len(scalars), ROW):
            line += _pack(scalars[i : i + ROW], SIDE, 1, WARPS)
    return line


@triton.jit
def _store(
    pointers: tl.tuple,
    place: tl.tuple,
    start: tl.tensor,
    line: tl.tuple,
    LENGTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    POOL: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    AXIS: tl.constexpr = POOL.axes[-1]
    base, shift, mask, scale = place
    offsets, mask = _widen(base, LENGTH, WARPS) + _run(LENGTH, WARPS), _widen(mask, LENGTH, WARPS)
    values = line[0]
    if not POOL.backward and POOL.reduce_op == "avg":
        values *= share(_widen(scale, LENGTH, WARPS), _columns(start, LENGTH, CHANNELS, WARPS), AXIS)
    tl.store(pointers[0] + offsets + shift, values, mask=mask)
    if len(pointers) == 2:
        tl.store(pointers[1] + offsets + shift, stored_index(line[1], offsets + shift, POOL), mask=mask)


@triton.jit
def _write(
    pointers: tl.tuple,
    place: tl.tuple,
    patch: tl.tuple,
    line: tl.tuple,
    LEVEL: tl.constexpr,
    POOL: tl.constexpr,
    PATCH: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    AXIS: tl.constexpr = POOL.axes[LEVEL]
    SIDE: tl.constexpr = PATCH.spans[LEVEL].target
    EACH: tl.constexpr = len(line) // len(SIDE.accesses)
    base, shift, mask, scale = place
    for i in tl.static_range(len(SIDE.accesses)):
        start = patch[LEVEL] * SIDE.step + SIDE.accesses[i][0]
        inside = _inside(mask, start, SIDE.size, False, SIDE.accesses[i][3])
        moved, part = shift + SIDE.accesses[i][0] * SIDE.pitch, line[i * EACH : (i + 1) * EACH]
        if len(POOL.axes) > LEVEL + 1:
            there = (base, moved, inside, share(scale, start, AXIS))
            _write(pointers, there, patch, part, LEVEL + 1, POOL, PATCH, WARPS)
        elif PATCH.folded:
            _store(pointers, (base, moved, inside, scale), start, part, SIDE.accesses[i][1], POOL.inner, POOL, WARPS)
        else:
            _store(pointers, (base, moved, inside, scale), start, part, PATCH.vector, 0, POOL, WARPS)


@triton.jit
def _pool(
    source: tl.tensor,
    target: tl.tensor,
    indices: tl.tensor,
    threads: tl.tensor,
    count: tl.tensor,
    POOL: tl.constexpr,
    PATCH: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    # Threads past the end repeat the last one's work, so that most accesses need no mask.
    rest = tl.minimum(threads, count - 1).to(tl.uint32 if threads.dtype == tl.int32 else tl.uint64)
    lane, rest = (rest % PATCH.slab).to(threads.dtype), rest // PATCH.slab
    patch: tl.tuple = ()
    for level in tl.static_range(len(POOL.axes) - 1, -1, -1):
        patch = ((rest % PATCH.spans[level].patches).to(threads.dtype),) + patch  # noqa: RUF005
        rest = rest // PATCH.spans[level].patches
    channel = ((rest % PATCH.slabs).to(threads.dtype) * PATCH.slab + lane) * PATCH.vector
    outer = (rest // PATCH.slabs).to(threads.dtype)

    source_base = outer * ((POOL.out_plane if POOL.backward else POOL.plane) * POOL.inner)
    target_base = outer * ((POOL.plane if POOL.backward else POOL.out_plane) * POOL.inner)
    if not PATCH.folded:
        source_base, target_base = source_base + channel, target_base + channel
    corner = threads * 0
    for level in tl.static_range(len(POOL.axes)):
        source_base += patch[level] * (PATCH.spans[level].source.step * PATCH.spans[level].source.pitch)
        target_step = patch[level] * (PATCH.spans[level].target.step * PATCH.spans[level].target.pitch)
        target_base += target_step
        if POOL.backward:
            corner += target_step // POOL.inner
    shift, everywhere = tl.program_id(0).to(threads.dtype) * 0, threads == threads
    scale = (threads * 0).to(ACCUMULATOR) + POOL.scale

    wait_for_inputs(POOL)
    sources = (source,) if indices is None else (source, indices)
    line = _read(sources, (source_base, shift, everywhere, corner, scale), patch, 0, POOL, PATCH, WARPS)
    if len(PATCH.routes) > 0:
        line = _route(line, POOL, PATCH, WARPS)
    targets = (target,) if indices is None or POOL.backward else (target, indices)
    _write(targets, (target_base, shift, everywhere, scale), patch, line, 0, POOL, PATCH, WARPS)


@gluon.jit(do_not_specialize=["count"])
def pool_patches(
    source: gl.tensor,
    target: gl.tensor,
    indices: gl.tensor,
    count: gl.tensor,
    POOL: gl.constexpr,
    PATCH: gl.constexpr,
    ACCUMULATOR: gl.constexpr,
    OFFSET: gl.constexpr,
    BLOCK: gl.constexpr,
    WARPS: gl.constexpr,
) -> None:
    threads = gl.program_id(0).to(OFFSET) * BLOCK + gl.arange(0, BLOCK, layout=_layout(1, WARPS))
    _pool(source, target, indices, threads, count, POOL, PATCH, ACCUMULATOR, WARPS)


@triton.jit
def pool_patches_plain(
    source: tl.tensor,
    target: tl.tensor,
    indices: tl.tensor,
    count: tl.tensor,
    POOL: tl.constexpr,
    PATCH: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    OFFSET: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    threads = tl.program_id(0).to(OFFSET) * BLOCK + tl.arange(0, BLOCK)
    _pool(source, target, indices, threads, count, POOL, PATCH, ACCUMULATOR, None)
