"""The tiles that a sweep tries unless its file lists others."""

from tuner import Space, Workload
from tuner.ops.scale_factors.geometry import SCALES_PER_WORD
from tuner.ops.scale_factors.workloads import read
from tuner.space import triton_rules
from tuner.space.archs import Arch

_PARAMETERS = {"block_mn": [8, 16, 32, 64, 128, 256], "block_k": [4, 8, 16, 32, 64], "num_warps": [2, 4, 8, 16]}
_RULES = triton_rules.tensor("block", ["block_mn", "block_k"]) | triton_rules.thread_limit()
_PACKING_RULES = {"whole_words": f"block_k % {SCALES_PER_WORD} == 0"}


def tile_space(workload: Workload, arch: Arch) -> Space:
    transform, _ = read(workload)
    return Space(_PARAMETERS, _RULES | _PACKING_RULES if transform.packs else _RULES, arch.constants())
