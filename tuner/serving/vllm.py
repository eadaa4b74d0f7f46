"""Where vLLM keeps its kernels' launchers."""

from typing import Any

from tuner.serving.package import Package

_PACKAGE = Package.installed("vllm")


def gemm(*args: Any, **config: int) -> Any:
    module = "model_executor.layers.quantization.utils.fp8_utils"
    return _PACKAGE.gemm(module, "w8a8_triton_block_scaled_mm", args, config)


def moe(**named: Any) -> Any:
    return _PACKAGE.moe("model_executor.layers.fused_moe", named)
