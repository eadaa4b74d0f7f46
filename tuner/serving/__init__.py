"""Ops whose variants are the kernels of an installed vLLM or SGLang, launched by that package's own code."""

from __future__ import annotations

import functools
from typing import Annotated, Literal

import msgspec

from tuner.errors import TunerError
from tuner.op import Op, Variant, Workload
from tuner.space import Space
from tuner.space.archs import Arch

BATCH_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
"""Those of the packages' own files."""

_Size = Annotated[int, msgspec.Meta(ge=1)]
_Sizes = Annotated[list[_Size], msgspec.Meta(min_length=1)]


class _Gemm(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    m: _Size | _Sizes = msgspec.field(default_factory=lambda: list(BATCH_SIZES))
    n: _Size
    k: _Size
    dtype: Literal["fp8_w8a8"] = "fp8_w8a8"
    block_n: _Size = 128
    block_k: _Size = 128


class _Moe(_Gemm, forbid_unknown_fields=True, kw_only=True):
    e: _Size
    top_k: _Size
    dtype: Literal["fp8_w8a8", "bfloat16", "float16"] = "fp8_w8a8"  # type: ignore[assignment]


def _expand(kind: type[_Gemm], workload: Workload) -> list[Workload]:
    try:
        options = msgspec.to_builtins(msgspec.convert(dict(workload.options), kind))
    except msgspec.ValidationError as error:
        raise TunerError(f"workload {workload.name!r}: {error}; it takes {', '.join(kind.__struct_fields__)}") from None
    if options.get("top_k", 0) > options.get("e", 0):
        raise TunerError(f"workload {workload.name!r}: top_k={options['top_k']} exceeds its e={options['e']} experts")
    if isinstance(options["m"], int):
        return [Workload(workload.name, options)]
    return [Workload(f"{workload.name}/m={m}", options | {"m": m}) for m in dict.fromkeys(options["m"])]


def _space(workload: Workload, arch: Arch) -> Space:
    """The values that the packages' own tuning scripts try."""
    is_scaled = workload.options["dtype"] == "fp8_w8a8"
    parameters = {
        "BLOCK_SIZE_M": [16, 32, 64, 128, 256],
        "BLOCK_SIZE_N": [32, 64, 128, 256],
        "BLOCK_SIZE_K": [32, 64, 128] if is_scaled and workload.options["block_k"] < 64 else [64, 128, 256],
        "GROUP_SIZE_M": [1, 16, 32, 64],
        "num_warps": [4, 8],
        "num_stages": [2, 3, 4, 5],
    }
    rules = {"one_scale_a_tile": "block_k % BLOCK_SIZE_K == 0"} if is_scaled else {}
    return Space(parameters, rules, {"block_k": workload.options["block_k"]})


def _moe_tolerance(workload: Workload) -> float:
    """Between the two products a value may round to the next FP8, which left right tiles 0.06 off on an H100."""
    return 0.25 if workload.options["dtype"] == "fp8_w8a8" else 0.05


def _op(package: str, kernel: str) -> Op:
    """With no config, each function launches what the package would by itself. That is the one to beat."""
    name, function = f"{package}_{kernel}", f"tuner.serving.{package}:{kernel}"
    return Op(
        name,
        [Variant(name, function, _space), Variant("untuned", function, baseline=True)],
        inputs=f"tuner.serving.inputs:{kernel}",
        reference="tuner.serving.inputs:gemm_reference" if kernel == "gemm" else function,
        tolerance=None if kernel == "gemm" else _moe_tolerance,
        expand=functools.partial(_expand, _Gemm if kernel == "gemm" else _Moe),
    )


VLLM_GEMM, VLLM_MOE = _op("vllm", "gemm"), _op("vllm", "moe")
SGLANG_GEMM, SGLANG_MOE = _op("sglang", "gemm"), _op("sglang", "moe")
