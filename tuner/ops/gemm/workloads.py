"""GEMM workloads: the sizes that users write, how the activations arrive, and the archs that can multiply them."""

from typing import Literal, TypeAlias

import msgspec

from tuner import Rejection, TunerError, Workload
from tuner.ops.options import Flag, Positive, as_options, read_table
from tuner.space.archs import Arch
from tuner.space.operations import cdiv

SCALE_BLOCK = 128
"""One scale covers this many values along K, in one row of the activations or this many rows of the weights."""

MAX_SIZE = 2**30
"""For m, n and k, and for the result in blocks of 256 values. The kernels count rows and tiles in 32 bits."""

ScaleLayout: TypeAlias = Literal["k_major", "mn_major", "packed_ue8m0"]


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    m: Positive
    n: Positive
    k: Positive
    given: Literal["every_layout", "k_major", "mn_major", "packed_ue8m0", "bf16"] = "every_layout"
    """How the activations arrive. What it takes to get their scales into a config's layout is timed with the GEMM."""
    ue8m0: Flag = False
    """Whether their scales are powers of two, which can be packed."""

    @property
    def layouts(self) -> list[ScaleLayout]:
        return ["k_major", "mn_major", "packed_ue8m0"] if self.ue8m0 else ["k_major", "mn_major"]


def scale_blocks(length: int) -> int:
    return int(cdiv(length, SCALE_BLOCK))


def read(workload: Workload) -> Options:
    place = f"gemm workload {workload.name!r}"
    options = read_table(workload.options, Options, place)
    if options.given == "packed_ue8m0" and not options.ue8m0:
        raise TunerError(f"{place}: packed_ue8m0 holds only powers of two; add ue8m0 = true")
    if max(options.m, options.n, options.k, cdiv(options.m, 16) * cdiv(options.n, 16)) > MAX_SIZE:
        raise TunerError(f"{place} is too large; keep m, n and k within 2**30, and m * n within 2**38")
    return options


def expand(workload: Workload) -> list[Workload]:
    return [Workload(workload.name, as_options(read(workload)))]


def has_fp8_units(arch: Arch) -> bool:
    return "e4m3fn" in arch.fp8


def why(workload: Workload, arch: Arch) -> Rejection | None:
    if has_fp8_units(arch):
        return None
    return Rejection("fp8_units", f"the matrix units of {arch.name} do not take float8_e4m3fn")


def shrink(workload: Workload) -> Workload:
    """Ragged along every axis, with a second block of scales along N and K."""
    return Workload(workload.name, {**workload.options, "m": 19, "n": SCALE_BLOCK + 8, "k": SCALE_BLOCK + 48})


def moved_bytes(workload: Workload) -> int:
    """Counts the activation scales once, though the inputs may hold them in several layouts."""
    size = read(workload)
    blocks = scale_blocks(size.k)
    row = 2 * size.k if size.given == "bf16" else size.k + 4 * blocks
    return size.m * row + size.n * size.k + 4 * scale_blocks(size.n) * blocks + 2 * size.m * size.n
