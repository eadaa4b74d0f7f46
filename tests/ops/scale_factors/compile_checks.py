"""Compiles both kernels for a GPU that is not there: `python compile_checks.py ARCH`."""

import re
import sys

from tuner import Workload
from tuner.measure import triton_api
from tuner.ops.scale_factors.launcher import fused, tile
from tuner.ops.scale_factors.reference import inputs
from tuner.space.archs import get_arch

MX = {"recipe": [1, 1, 32]}
CASES = [
    (tile, {"layout": "mn_major", "mn": 4097}, 32, 64),
    (tile, {"layout": "packed_ue8m0", "mn": 4097}, 64, 64),
    (tile, {"layout": "k_grouped", "ks": [1024, 6144]}, 256, 16),
    (tile, {"layout": "swizzle_128x4", "dtype": "uint8"} | MX, 128, 32),
    (tile, {"layout": "cdna4_16", "dtype": "uint8"} | MX, 32, 128),
    (fused, {"layout": "mn_major", "quantize": "bfloat16"}, 8, 512),
    (fused, {"layout": "cdna4_32", "quantize": "bfloat16"} | MX, 8, 512),
]


def compiled(launcher, options, block_mn, block_k):
    kernels = []
    with triton_api.intercept(lambda launch, _: kernels.append(launch.compile())):
        args = inputs(Workload("case", {"mn": 4096, "k": 7168} | options), "meta")
        launcher(*args, block_mn=block_mn, block_k=block_k, num_warps=4)
    [kernel] = kernels
    return kernel


def main(arch):
    triton_api.compile_for(get_arch(arch))
    for case in CASES:
        asm = compiled(*case).asm
        wide = [r"ld\.global\.v4", r"st\.global\.v[24]"] if "ptx" in asm else ["_load_dwordx4 v", "_store_dwordx[24] v"]
        assert all(re.search(each, asm.get("ptx") or asm["amdgcn"]) for each in wide), case
    batches = [compiled(fused, CASES[-2][1] | {"mn": mn}, 8, 512).hash for mn in (1, 7, 16, 4096)]
    assert len(set(batches)) == 1, "a new batch size needs no compile"


if __name__ == "__main__":
    main(sys.argv[1])
