"""Where SGLang keeps its kernels' launchers."""

import functools
from importlib import import_module
from typing import Any

from tuner.serving.package import Package

_PACKAGE = Package.installed("sglang")


def gemm(*args: Any, **config: int) -> Any:
    module = "kernels.ops.gemm.fp8_kernel"
    return _PACKAGE.gemm(module, "w8a8_block_fp8_matmul_triton", args, config)


def moe(**named: Any) -> Any:
    with _context().get_parallel().override(tp_group=None):
        return _PACKAGE.moe("srt.layers.moe.moe_runner.triton_utils", named)


@functools.cache
def _context() -> Any:
    """The layer reads a server's settings, so this worker gets the default ones."""
    context = import_module("sglang.srt.runtime_context")
    context.get_context().override_server_args().install()
    return context
