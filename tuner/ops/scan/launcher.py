"""Launches the Triton variants. Each takes the arguments that `reference.inputs` describes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from triton import cdiv

from tuner.ops.scan import chunk_kernels, gradient_kernels, tree_kernels
from tuner.ops.scan.reference import state_dtype
from tuner.ops.scan.schedule import joins
from tuner.ops.scan.workloads import Mode, fits_on_chip, padded

_SPLIT_FROM = 3
"""A level of no more chunks is walked whole: splitting it costs two walks of a chunk, and two launches."""
_FEW_PROGRAMS = 64
"""A product with fewer tiles leaves most of a GPU idle, so it takes smaller ones."""
_SHARE_PROGRAMS, _LEAST_SHARE = 512, 128
"""The gradients' sums are cut into shares, for about this many programs of this many positions or more."""


@dataclass(frozen=True)
class _Pass:
    """One run of the recurrence, from `x` and `initial` to `y`, `final` and, if they are wanted, `states`."""

    x: Tensor
    A: Tensor
    inward: Tensor
    outward: Tensor
    initial: Tensor | None
    states: Tensor | None
    y: Tensor
    final: Tensor
    delta_t: float
    backward: bool
    dtype: torch.dtype
    precision: str
    overlap: bool

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Sequences, slots, channels and hidden size."""
        batch, length, channels = self.x.shape
        return batch, length + 1, channels, self.A.shape[0]

    def empty(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.empty(shape, dtype=dtype or self.dtype, device=self.x.device)

    def options(self, num_warps: int, num_stages: int) -> dict[str, Any]:
        options = {"OVERLAP": self.overlap, "num_warps": num_warps, "num_stages": num_stages}
        return options | {"launch_pdl": True} if self.overlap else options  # AMD's backend refuses the option.


def _variant(scan: Callable[..., None]) -> Callable[..., tuple[Tensor, ...]]:
    """Makes every mode from `scan(run, **config)`, which carries out one pass."""

    def variant(
        u: Tensor, A: Tensor, B: Tensor, C: Tensor, initial: Tensor | None, delta_t: float, mode: Mode, *saved: Tensor,
        precision: str, overlap: bool, **config: int,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        if u.is_cpu:  # The interpreter has no such launch, and refuses or miscalculates products in bfloat16.
            precision, overlap = "ieee" if u.dtype == torch.bfloat16 or precision == "bf16x6" else precision, False
        elif u.is_cuda and (torch.version.hip or torch.cuda.get_device_capability(u.device) < (9, 0)):
            overlap = False  # So that an older GPU can borrow a newer one's winners.
        (batch, length, _), hidden, dtype = u.shape, A.shape[0], state_dtype(u)
        states = None if mode == "forward" else u.new_empty((batch, length + 1, hidden), dtype=dtype)
        y = torch.empty_like(u)
        if mode != "backward":
            final = u.new_empty((batch, hidden))
            scan(_Pass(u, A, B, C, initial, states, y, final, delta_t, False, dtype, precision, overlap), **config)
            return (y, final) if states is None else (y, final, states)

        forward_states, grad_y, grad_final = saved
        grad_initial = u.new_empty((batch, hidden), dtype=dtype)
        run = _Pass(grad_y, A, C, B, grad_final, states, y, grad_initial, delta_t, True, dtype, precision, overlap)
        scan(run, **config)
        return y, *_matrix_gradients(run, u, forward_states), grad_initial

    return variant


@_variant
def sequential(run: _Pass, *, rows: int, num_warps: int, num_stages: int) -> None:
    """Each sequence is walked from end to end."""
    batch, slots, channels, hidden = run.sizes
    if fits_on_chip(channels, hidden):
        _chunks(run, chunk=slots, carry_chunk=slots, rows=rows, num_warps=num_warps, num_stages=num_stages)
        return
    states = run.empty(batch, slots, hidden) if run.states is None else run.states
    _finish(run, states, None, functools.partial(_tiling, run, rows, 64, 32, num_warps, num_stages))


def _chunks(run: _Pass, *, chunk: int, carry_chunk: int, rows: int, num_warps: int, num_stages: int) -> None:
    """Sums each chunk, scans the sums as a level of their own, and walks each chunk again from its true start."""
    batch, slots, channels, hidden = run.sizes
    power_programs = padded(hidden) // chunk_kernels.POWER_ROWS.value
    unstable = run.empty(power_programs, dtype=torch.int32)
    common = {"DTYPE": tl.float64 if run.dtype == torch.float64 else tl.float32, "PRECISION": run.precision}
    common |= {"H": hidden, "TILE_H": padded(hidden)}
    lowest = {"BACKWARD": run.backward, "S": channels, "TILE_S": padded(channels), "ROWS": rows, "STAGES": num_stages}
    lowest |= common | run.options(num_warps, 1)
    # The levels above are short, so they want many programs more than large ones.
    carry = {"BACKWARD": False, "S": 0, "TILE_S": 16, "ROWS": 16, "STAGES": 3}
    carry |= common | run.options(padded(hidden) // 16, 1)

    inward: Tensor | None
    outward: Tensor | None
    y: Tensor | None
    x, matrix, inward, outward, initial, delta_t = run.x, run.A, run.inward, run.outward, run.initial, run.delta_t
    states, y, options, scans = run.states, run.y, lowest, []
    while True:
        chunk = chunk if slots > _SPLIT_FROM * chunk else slots
        chunks = cdiv(slots, chunk)
        starts = run.empty(max(1, batch * (chunks - 1)), hidden)
        # Every level writes `final`, the lowest last. Without that store, a level's last step would not be compiled.
        tensors = x, matrix, inward, outward, initial, starts, states, y, run.final, unstable
        scan = chunk_kernels.scan_chunks[(cdiv(batch * chunks, options["ROWS"]),)]
        scans.append(functools.partial(scan, *tensors, delta_t, batch, slots, chunk, chunks, **options))
        if chunks == 1:
            break
        sums, power = torch.empty_like(starts), run.empty(hidden, hidden, dtype=torch.float64)
        chunk_kernels.sum_chunks[(power_programs + cdiv(batch * (chunks - 1), options["ROWS"]),)](
            x, matrix, inward, initial, sums, power, unstable, delta_t, batch, slots, chunk, chunks - 1, **options
        )
        x, matrix, inward, outward, initial, delta_t = sums, power, None, None, None, 1.0
        states, y, options, slots, chunk = starts, None, carry, chunks - 1, carry_chunk
    for scan in reversed(scans):
        scan()


chunked = _variant(_chunks)


@_variant
def tree(run: _Pass, *, rows: int, tile: int, depth: int, num_warps: int, num_stages: int) -> None:
    """Each step of `schedule.joins` is one launch, which the whole GPU shares."""
    batch, slots, channels, hidden = run.sizes
    tiling = functools.partial(_tiling, run, rows, tile, depth, num_warps, num_stages)
    states = run.empty(batch, slots, hidden) if run.states is None else run.states
    unstable = run.empty(1, dtype=torch.int32)
    power_programs = cdiv(hidden, tree_kernels.POWER_TILE.value) ** 2
    levels = max(1, slots.bit_length() - 1)
    # Each starts on a 16-byte boundary, so that one binary serves them all.
    powers = run.empty(levels, cdiv(hidden**2, 4) * 4)
    exact = run.empty(*powers.shape, dtype=torch.float64)

    programs, options = tiling(batch * slots, hidden, channels)
    tree_kernels.seed[(power_programs + programs,)](
        run.x, run.A, run.inward, run.initial, states, exact, powers, unstable, run.delta_t, batch, slots,
        power_programs, run.backward, hidden, channels, **options,
    )  # fmt: skip
    for step, (level, first, count) in enumerate(joins(slots)):
        squares = step + 1 < levels
        first, span = (slots - 1 - first, -(1 << level)) if run.backward else (first, 1 << level)
        programs, options = tiling(batch * count, hidden, hidden)
        tree_kernels.join[(squares * power_programs + programs,)](
            states, powers[level], exact[level], powers[level + squares], exact[level + squares], unstable,
            batch, slots, first, span, count, squares * power_programs, hidden, **options,
        )  # fmt: skip
    _finish(run, states, unstable, tiling)


def _tiling(
    run: _Pass, rows: int, tile: int, depth: int, num_warps: int, num_stages: int, count: int, width: int, inner: int
) -> tuple[int, dict[str, Any]]:
    """The programs and the options for a product of `count` x `inner` and `inner` x `width`."""
    if cdiv(count, rows) * cdiv(width, tile) < _FEW_PROGRAMS:
        rows, tile, depth, num_warps, num_stages = 16, 32, 64, 4, 3
    tile, depth = min(tile, padded(width)), min(depth, padded(inner))
    options = {"ROWS": rows, "TILE": tile, "DEPTH": depth, "PRECISION": run.precision}
    return cdiv(count, rows) * cdiv(width, tile), options | run.options(num_warps, num_stages)


def _finish(
    run: _Pass, states: Tensor, unstable: Tensor | None, tiling: Callable[..., tuple[int, dict[str, Any]]]
) -> None:
    batch, slots, channels, hidden = run.sizes
    tree_kernels.walk[(cdiv(batch, 16),)](
        run.x, run.A, run.inward, run.initial, states, run.final, unstable, run.delta_t, batch, slots,
        run.backward, hidden, channels, 16, min(128, padded(hidden)), 16, "ieee", **run.options(8, 2),
    )  # fmt: skip
    if slots > 1:
        programs, options = tiling(batch * (slots - 1), channels, hidden)
        tree_kernels.emit[(programs,)](
            states, run.outward, run.y, run.delta_t, batch, slots - 1, run.backward, hidden, channels, **options
        )


def _matrix_gradients(run: _Pass, u: Tensor, states: Tensor) -> list[Tensor]:
    batch, slots, channels, hidden = run.sizes
    count, size = batch * (slots - 1), hidden * (hidden + 2 * channels)
    tile = min(64, padded(max(hidden, channels)))
    depth = 8192 // (tile * run.dtype.itemsize)
    tiles = cdiv(hidden, tile) * (cdiv(hidden, tile) + 2 * cdiv(channels, tile))
    share = cdiv(max(_LEAST_SHARE, cdiv(count, cdiv(_SHARE_PROGRAMS, tiles))), depth) * depth
    shares = run.empty(max(1, cdiv(count, share)), size)
    gradient_kernels.sum_shares[(tiles, len(shares))](
        u, states, run.states, run.x, shares, count, slots - 1, share, hidden, channels, tile, depth, run.precision,
        **run.options(4, 3),
    )  # fmt: skip
    grads = [torch.empty_like(each) for each in (run.A, run.outward, run.inward)]
    gradient_kernels.add_shares[(cdiv(size, 64),)](
        shares, *grads, run.delta_t, len(shares), hidden, channels, 64, 64, **run.options(4, 1)
    )
    return grads
