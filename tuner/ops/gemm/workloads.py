"""GEMM workloads: the sizes that users write, and the archs that can multiply them."""

import msgspec

from tuner import Rejection, Workload
from tuner.ops.options import Positive, as_options, read_table
from tuner.space.archs import Arch

SCALE_BLOCK = 128
"""One scale covers this many values along K, in one row of the activations or this many rows of the weights."""


class Options(msgspec.Struct, frozen=True):
    m: Positive
    n: Positive
    k: Positive


def scale_blocks(length: int) -> int:
    return -(-length // SCALE_BLOCK)


def read(workload: Workload) -> Options:
    return read_table(workload.options, Options, f"gemm workload {workload.name!r}")


def expand(workload: Workload) -> list[Workload]:
    return [Workload(workload.name, as_options(read(workload)))]


def why(workload: Workload, arch: Arch) -> Rejection | None:
    if "e4m3fn" in arch.fp8:
        return None
    return Rejection("fp8_units", f"the matrix units of {arch.name} do not take float8_e4m3fn")


def shrink(workload: Workload) -> Workload:
    """Ragged along every axis, with a second block of scales along N and K."""
    return Workload(workload.name, {"m": 19, "n": SCALE_BLOCK + 8, "k": SCALE_BLOCK + 48})


def moved_bytes(workload: Workload) -> int:
    """Counts the activation scales once, though the inputs hold them in both layouts."""
    size = read(workload)
    scales = (size.m + scale_blocks(size.n)) * scale_blocks(size.k)
    return (size.m + size.n) * size.k + 4 * scales + 2 * size.m * size.n
