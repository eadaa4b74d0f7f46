"""Scan workloads: the sizes that users write, and how near two of them are."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from tuner import TunerError, Workload
from tuner.ops.options import Flag, NonNegative, Positive, as_options, read_table

Mode = Literal["forward", "training", "backward"]
"""`training` is the forward pass that also keeps every state for the backward pass."""

MOST_GROWTH = 1024.0
"""A power with more on its diagonal has an unstable mode. It would magnify rounding, and soon overflow, even where the
input never excites that mode. Integrators and badly scaled systems grow only off the diagonal."""

MOST_SLOTS, MOST_WIDTH = 2**30, 2**14
"""The kernels count slots, and the elements of the three matrices, in 32 bits."""

ITEM_BYTES = {"fp16": 2, "bf16": 2, "fp32": 4, "fp64": 8}
_TOLERANCES = {"fp16": 4e-3, "bf16": 2e-2, "fp32": 5e-5, "fp64": 1e-10}


class Options(msgspec.Struct, frozen=True):
    batch: Positive
    length: NonNegative
    state_dim: Positive
    hidden_dim: Positive
    dtype: Literal["fp16", "bf16", "fp32", "fp64"] = "fp32"
    mode: Mode = "forward"
    unstable: Flag = False
    """One mode doubles with every step, but no input reaches it."""


def padded(size: int) -> int:
    """The least tile that holds `size` and that `tl.dot` takes."""
    return max(16, 1 << (size - 1).bit_length())


def fits_on_chip(state_dim: int, hidden_dim: int) -> bool:
    """Whether one program can hold A, B and C."""
    return max(state_dim, hidden_dim) <= 64


def read(workload: Workload) -> Options:
    return read_table(workload.options, Options, f"scan workload {workload.name!r}")


def expand(workload: Workload) -> list[Workload]:
    size = read(workload)
    if size.batch * (size.length + 1) > MOST_SLOTS or max(size.state_dim, size.hidden_dim) > MOST_WIDTH:
        raise TunerError(
            f"scan workload {workload.name!r} is too large; keep batch * (length + 1) to {MOST_SLOTS:,}, "
            f"and state_dim and hidden_dim to {MOST_WIDTH:,}"
        )
    return [Workload(workload.name, as_options(size))]


def tolerance(workload: Workload) -> float:
    """That of the dtype. The kernels build a float32 product from narrower ones, which would otherwise loosen it."""
    return _TOLERANCES[read(workload).dtype]


def shrink(workload: Workload) -> Workload:
    """Ragged along every axis, and long enough to be split into chunks."""
    size = read(workload)
    narrow = fits_on_chip(size.state_dim, size.hidden_dim)
    small = {"length": min(size.length, 53 if narrow else 6), "state_dim": 9, "hidden_dim": 19 if narrow else 67}
    return Workload(workload.name, {**workload.options, "batch": 2, **small})


def moved_bytes(workload: Workload) -> int:
    """The states that training keeps do not count: they could be computed again."""
    size = read(workload)
    sequence = size.batch * size.length * size.state_dim
    others = size.hidden_dim * (size.hidden_dim + 2 * size.state_dim + size.batch)
    return ITEM_BYTES[size.dtype] * (3 * sequence + 2 * others if size.mode == "backward" else 2 * sequence + others)


def distance(tuned: Mapping[str, Any], wanted: Mapping[str, Any]) -> float:
    """The matrices' size decides the tile, the length whether to cut it, and the positions how finely."""
    if not tuned.keys() & wanted.keys() >= set(Options.__struct_fields__):  # Imported timings may lack some.
        return math.inf
    (kind, *sizes), (other_kind, *others) = _traits(tuned), _traits(wanted)
    return math.fsum(abs(a - b) for a, b in zip(sizes, others, strict=True)) if kind == other_kind else math.inf


def _traits(options: Mapping[str, Any]) -> tuple[Any, ...]:
    """What must be equal, then weighted coordinates."""
    channels, hidden, slots = options["state_dim"], options["hidden_dim"], options["length"] + 1
    return (
        (fits_on_chip(channels, hidden), options["dtype"] == "fp64", options["unstable"]),
        4 * math.log2(padded(hidden)) + math.log2(padded(channels)),
        3 * math.log2(min(slots, 128)),
        math.log2(options["batch"] * slots),
        math.log2(ITEM_BYTES[options["dtype"]]),
        options["mode"] == "backward",
    )
