"""Where SGLang keeps its kernels' launchers."""

from typing import Any

from tuner.serving.package import Package

_PACKAGE = Package.installed("sglang")


def gemm(*args: Any, **config: int) -> Any:
    module = "kernels.ops.gemm.fp8_kernel"
    return _PACKAGE.gemm(module, "w8a8_block_fp8_matmul_triton", args, config)


def moe(**named: Any) -> Any:
    return _PACKAGE.moe("srt.layers.moe.moe_runner.triton_utils", named)
