"""The configs that a sweep tries unless its file lists others."""

from tuner import Space, Workload
from tuner.ops.scale_factors.workloads import problem_of, read
from tuner.space import triton_rules
from tuner.space.archs import Arch

_RULES = triton_rules.tensor("block", ["block_mn", "block_k"]) | triton_rules.thread_limit()
_WARPS = [1, 2, 4, 8, 16]


def _powers_of_two(first: int, last: int) -> list[int]:
    return [first << step for step in range(max(1, (last // first).bit_length()))]


def tile_space(workload: Workload, arch: Arch) -> Space | None:
    options = read(workload)
    if options.quantize:
        return None
    layout = problem_of(options).layout
    height, width = layout.tile.sizes
    longest = 256 if options.dtype == "uint8" else 64
    parameters = {
        "block_mn": _powers_of_two(max(8, height), 1024 if layout.k_grouped else 256),
        "block_k": _powers_of_two(4 if layout.k_grouped else max(longest // 16, width), longest),
        "num_warps": _WARPS,
    }
    whole = {"whole_words": f"block_k % {width} == 0"} if layout.in_words else {}
    whole["whole_tiles"] = f"block_mn % {height} == 0 and block_k % {width} == 0"
    return Space(parameters, _RULES | whole, arch.constants())


def fused_space(workload: Workload, arch: Arch) -> Space | None:
    options = read(workload)
    if not options.quantize:
        return None
    gran_mn, gran_k = options.gran
    if options.source == "mn_major":
        sizes = _powers_of_two(max(16, gran_mn), 128), _powers_of_two(gran_k, 256)
    else:
        sizes = _powers_of_two(gran_mn, 32), _powers_of_two(max(128, gran_k), 1024 if gran_mn < 32 else 256)
    return Space({"block_mn": sizes[0], "block_k": sizes[1], "num_warps": _WARPS}, _RULES, arch.constants())
