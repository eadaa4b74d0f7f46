"""A kernel that cannot fit is stopped early, with the very figure that a whole compile gives."""

import subprocess
import sys

import pytest

SCRIPT = """
import dataclasses, sys
from tuner import Workload
from tuner.measure import triton_api
from tuner.ops.gemm.launcher import plain
from tuner.ops.gemm.reference import inputs
from tuner.space.archs import ARCHS

args = inputs(Workload("gemm", {"m": 256, "n": 256, "k": 1024}), "meta")
config = dict(BLOCK_SIZE_M=64, BLOCK_SIZE_N=64, BLOCK_SIZE_K=128, GROUP_SIZE_M=1, num_warps=4, num_stages=3)
for limit in (1000, 1_000_000):
    triton_api.compile_for(dataclasses.replace(ARCHS[sys.argv[1]], max_smem_bytes=limit))
    try:
        with triton_api.intercept(lambda launch, proceed: print("whole", launch.compile().metadata.shared)):
            plain(*args, **config, scale_layout="k_major")
    except triton_api.Oversized as stopped:
        print("early", stopped.smem_bytes)
"""


@pytest.mark.triton
@pytest.mark.parametrize("arch", ["sm89", "sm90", "sm100", "gfx950"])
def test_the_early_figure_is_the_final_one(arch, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    early, figure, whole, final = subprocess.check_output([sys.executable, "-c", SCRIPT, arch], text=True).split()
    assert (early, whole, figure) == ("early", "whole", final)
