"""The configs that a sweep tries unless its file lists others: vLLM's, in both scale layouts."""

from collections.abc import Sequence

from tuner import Space, Workload
from tuner.ops.gemm.workloads import SCALE_BLOCK
from tuner.space import triton_rules
from tuner.space.archs import Arch

_PARAMETERS: dict[str, Sequence[int | str]] = {
    "BLOCK_SIZE_M": [16, 32, 64, 128, 256],
    "BLOCK_SIZE_N": [32, 64, 128, 256],
    "BLOCK_SIZE_K": [64, 128],
    "GROUP_SIZE_M": [1, 16, 32, 64],
    "num_warps": [4, 8],
    "num_stages": [2, 3, 4, 5],
    "scale_layout": ["k_major", "mn_major"],
}
_RULES = (
    triton_rules.tensor("tile", ["BLOCK_SIZE_M", "BLOCK_SIZE_N"])
    | triton_rules.dot("BLOCK_SIZE_K", bits=8)
    | triton_rules.thread_limit()
    | {
        "one_scale_per_step": "scale_block % BLOCK_SIZE_K == 0",
        "group_has_rows": "GROUP_SIZE_M >= 1",
        "known_layout": "scale_layout in ('k_major', 'mn_major')",
    }
)


def plain_space(workload: Workload, arch: Arch) -> Space:
    return Space(_PARAMETERS, _RULES, {**arch.constants(), "scale_block": SCALE_BLOCK})
