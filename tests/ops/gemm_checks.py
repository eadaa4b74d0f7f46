"""Checks of the GEMM and of the attention example that need a process of their own.

Run as `python gemm_checks.py CHECK [DEVICE]`: the interpreter and the stub driver both stay for a process's life.
"""

import runpy
import sys
from pathlib import Path

import torch
import triton

from tuner import Workload
from tuner.ops.gemm.launcher import plain
from tuner.ops.gemm.reference import inputs, reference

HERE = Path(__file__).parent
PARAMETERS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages")
GEMMS = [
    ((1, 1, 1), (16, 32, 64, 1, 4, 2)),
    ((64, 128, 256), (64, 128, 128, 32, 4, 3)),
    ((70, 136, 176), (16, 64, 64, 2, 4, 2)),  # The last band of tiles is short.
    ((19, 300, 131), (64, 256, 128, 16, 8, 2)),  # A tile spans two blocks of weight scales.
]
ATTENTIONS = [(1, 32, 16, False), (128, 64, 32, True), (150, 32, 64, True), (97, 64, 64, False)]


def gemm_inputs(size, device):
    return inputs(Workload("case", dict(zip("mnk", size, strict=True))), device)


def gemm(args, values, layout):
    return plain(*args, **dict(zip(PARAMETERS, values, strict=True)), scale_layout=layout)


def attention_example():
    return runpy.run_path(str(HERE.parents[1] / "examples/attention.py"))


def assert_close(result, expected, tolerance):
    torch.testing.assert_close(result.float(), expected, rtol=tolerance, atol=tolerance * expected.abs().mean().item())


def gemm_results(device):
    for size, values in GEMMS:
        for layout, unused in (("k_major", 3), ("mn_major", 2)):
            args = gemm_inputs(size, device)
            expected = reference(*args)
            args[unused].fill_(torch.nan)
            result = gemm(args, values, layout)
            assert result.dtype == torch.bfloat16
            assert_close(result, expected, 2e-2)


def attention_results(device):
    example = attention_example()
    for length, block_q, block_kv, longest_first in ATTENTIONS:
        args = example["inputs"](Workload("case", {"shape": [2, 2, length, 32]}), device)
        expected = example["reference"](*args)
        by_torch = torch.nn.functional.scaled_dot_product_attention(*(x.cpu().double() for x in args), is_causal=True)
        assert_close(expected.cpu(), by_torch.float(), 1e-4)
        config = {"block_q": block_q, "block_kv": block_kv, "longest_first": longest_first}
        assert_close(example["attention"](*args, **config, num_warps=4, num_stages=2), expected, 5e-3)


def compiled_for_sm90():
    offline = runpy.run_path(str(HERE / "compile_checks.py"))
    triton.runtime.driver.set_active(offline["Offline"](offline["TARGETS"]["sm90"]))
    kernels, run = [], triton.JITFunction.run
    triton.JITFunction.run = lambda *args, **kwargs: kernels.append(run(*args, **kwargs | {"warmup": True}))

    for layout in ("k_major", "mn_major"):
        for m in (1, 24, 4096):
            gemm(gemm_inputs((m, 4096, 7168), "meta"), (64, 128, 128, 32, 4, 3), layout)
        assert len({kernel.hash for kernel in kernels[-3:]}) == 1, "one binary serves every M"
    assert kernels[0].asm["ptx"] != kernels[-1].asm["ptx"]

    example = attention_example()
    args = example["inputs"](Workload("case", {"shape": [4, 16, 2048, 128]}), "meta")
    example["attention"](*args, block_q=64, block_kv=64, longest_first=True, num_warps=4, num_stages=3)
    for kernel in kernels:
        assert "wgmma.mma_async" in kernel.asm["ptx"] and "cp.async.cg" in kernel.asm["ptx"], kernel.name


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
