"""The configs that a sweep tries unless its file lists others."""

from collections.abc import Sequence

from tuner import Space, Workload
from tuner.ops.gemm.workloads import SCALE_BLOCK, read
from tuner.space import Config, triton_rules
from tuner.space.archs import Arch

_VLLM_PARAMETERS: dict[str, Sequence[int | str]] = {
    "BLOCK_SIZE_M": [16, 32, 64, 128, 256],
    "BLOCK_SIZE_N": [32, 64, 128, 256],
    "BLOCK_SIZE_K": [64, 128],
    "GROUP_SIZE_M": [1, 16, 32, 64],
    "num_warps": [4, 8],
    "num_stages": [2, 3, 4, 5],
    "scale_layout": ["k_major", "mn_major"],
}
_PLAIN_RULES = (
    triton_rules.tensor("tile", ["BLOCK_SIZE_M", "BLOCK_SIZE_N"])
    | triton_rules.dot("BLOCK_SIZE_K", bits=8)
    | triton_rules.thread_limit()
    | {
        "one_scale_per_step": "scale_block % BLOCK_SIZE_K == 0",
        "group_has_rows": "GROUP_SIZE_M >= 1",
        "known_layout": "scale_layout in ('k_major', 'mn_major')",
    }
)

_TUNED_PARAMETERS: dict[str, Sequence[int | str]] = {
    "block_m": [8, 16, 32, 64, 128, 192],
    "block_n": [16, 32, 64, 128, 192, 256],
    "block_k": [128, 256, 512],
    "swap": [False, True],
    "split_k": [1, 4, 16],
    "stages": [3, 4, 5, 6],
    "look_ahead": [False, True],
    "take_turns": [False, True],
}
# The tile's two sides as the tensor cores see them, and the widest power of two that the second is made of.
_X, _Y = "(block_n if swap else block_m)", "(block_m if swap else block_n)"
_PIECE = f"min({_Y} & -{_Y}, scale_block)"
_TUNED_RULES = {
    "needs_sm90": "arch == 'sm90'",
    "tma_rows": "k % 16 == 0",
    "warpgroups": f"{_X} in (64, 128, 192)",
    "mma_width": f"{_Y} > 0 and {_Y} % 8 == 0",
    "whole_scale_blocks": "block_k > 0 and block_k % scale_block == 0",
    "splits": "1 <= split_k <= 64",
    "ring": "stages >= 2",
    "turns_need_two": f"not take_turns or {_X} > 64",
    "accumulators_fit": f"({_Y} + block_k // scale_block * {_PIECE}) // 2 <= (128 if {_X} == 192 else 192)",
    "ring_fits": "stages * block_k * (block_m + block_n) <= max_smem_bytes",
    "known_layout": "scale_layout in ('k_major', 'mn_major') or scale_layout == 'packed_ue8m0' and ue8m0",
}

_CUBLAS_RULES = {
    "needs_sm90": "arch == 'sm90'",
    "aligned_sizes": "m % 4 == 0 and n % 16 == 0 and k % 16 == 0",
    # cuBLAS pads each row of the weights' scales to a multiple of 4 and torch does not, so other sizes come out wrong.
    "weight_scale_rows": "cdiv(k, scale_block) % 4 == 0",
    "known_layout": "scale_layout == 'mn_major'",
}


def plain_space(workload: Workload, arch: Arch) -> Space:
    return Space(_VLLM_PARAMETERS, _PLAIN_RULES, _constants(workload, arch))


def tuned_space(workload: Workload, arch: Arch) -> Space:
    parameters = _TUNED_PARAMETERS | {"scale_layout": read(workload).layouts}
    return Space(parameters, _TUNED_RULES, _constants(workload, arch))


def cublas_space(workload: Workload, arch: Arch) -> Space:
    return Space({"scale_layout": ["mn_major"]}, _CUBLAS_RULES, _constants(workload, arch))


def untuned_plain(m: int) -> Config:
    """For a call that no winner fits. These need under 100 KB of shared memory, which every arch with FP8 has."""
    values = (16, 32, 128, 1, 4, 5, "k_major") if m <= 64 else (64, 128, 128, 32, 4, 3, "k_major")
    return dict(zip(_VLLM_PARAMETERS, values, strict=True))


def _constants(workload: Workload, arch: Arch) -> dict[str, int | bool | str]:
    size = read(workload)
    return arch.constants() | {"scale_block": SCALE_BLOCK, "m": size.m, "n": size.n, "k": size.k, "ue8m0": size.ue8m0}
