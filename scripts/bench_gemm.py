"""Times fp8_gemm beside cuBLAS, the plain kernel at its best, and a pass that only reads the weights. It needs a GPU.

    python scripts/bench_gemm.py [STORE] [--json FILE]

STORE holds a sweep of scripts/peers/gemm_plain.toml, and defaults to results/h100. The plain kernel's best three
configs there are timed again here. On a ragged shape it gets the best of the nearest tuned one, and cuBLAS, which
refuses such shapes, gets operands that were padded beforehand.
"""

from __future__ import annotations

import argparse
import functools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import triton
import triton.language as tl
from gpu_bench import graph_us, host_us, side_by_side

import tuner
from tuner.measure.compare import Target
from tuner.ops.gemm import OP, fp8_gemm, fp8_linear, preferred_layout
from tuner.ops.gemm.launcher import cublas, plain
from tuner.ops.gemm.reference import inputs, reference
from tuner.ops.gemm.space import untuned_plain
from tuner.space import Config

Shape = tuple[int, int, int]

TUNED = [(4096, 4096, 7168), (1024, 24576, 1536), (512, 7168, 2048), (64, 2112, 7168), (16, 7168, 16384)]
RAGGED = [(3, 5000, 4096), (53, 3499, 6144), (379, 6920, 3584), (1501, 10007, 2048), (3001, 3320, 5120)]
TOLERANCE = 2e-2


@triton.jit
def read_kernel(words, sink, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    largest = tl.max(tl.load(words + offsets, offsets < count, 0, eviction_policy="evict_first"))
    if largest == 0x7FFFFFFF:  # Four NaNs, which the weights never hold.
        tl.store(sink, largest)


def read_weights(a: torch.Tensor, b: torch.Tensor, *_: Any) -> None:
    words = b.view(torch.int32)
    read_kernel[(triton.cdiv(words.numel(), 2048),)](words, words.new_empty(1), words.numel(), 2048)


def ours(layout: str, a: torch.Tensor, b: torch.Tensor, sfb: torch.Tensor, _: bool, *held: torch.Tensor) -> Any:
    return fp8_gemm(a, b, held[layout == "mn_major"], sfb)


def by_cublas(a: torch.Tensor, b: torch.Tensor, sfb: torch.Tensor, _: bool, *held: torch.Tensor) -> Any:
    return torch._scaled_mm(a, b.t(), held[1], sfb.t(), out_dtype=torch.bfloat16)


def ours_from_bf16(x: torch.Tensor, b: torch.Tensor, sfb: torch.Tensor, _: bool) -> Any:
    return fp8_linear(x, b, sfb)


def workload_of(shape: Shape, **options: Any) -> tuner.Workload:
    return tuner.Workload("case", dict(zip("mnk", shape, strict=True)) | options)


def plain_configs(store: Path, shape: Shape) -> list[Config]:
    def far(other: Shape) -> float:
        return OP.distance(*(dict(zip("mnk", each, strict=True)) for each in (other, shape)))

    frame = tuner.load(store)
    name = "x".join(map(str, min(TUNED, key=far)))
    rows = frame.query("op == 'gemm' and variant == 'plain' and status == 'ok' and workload == @name")
    best = rows.sort_values("time_us").head(3 if shape in TUNED else 1)[list(untuned_plain(1))]
    if best.empty:
        raise ValueError(f"{store} has no plain trial of {name}; sweep scripts/peers/gemm_plain.toml into it")
    return [
        {key: each if isinstance(each, str) else int(each) for key, each in row.items()} for _, row in best.iterrows()
    ]


def times_of(shape: Shape, store: Path) -> Callable[[], dict[str, Any]]:
    m, n, k = shape
    padded, layout = (m + -m % 4, n + -n % 16, k), preferred_layout(*shape)
    operands, padded_operands = (inputs(workload_of(each), "cuda") for each in (shape, padded))
    bf16, padded_bf16 = (inputs(workload_of(each, given="bf16"), "cuda") for each in (shape, padded))
    plains = {
        f"plain {number}": (functools.partial(plain, **config), operands)
        for number, config in enumerate(plain_configs(store, shape))
    }
    calls = plains | {
        "ours": (functools.partial(ours, layout), operands),
        "ours_k_major": (functools.partial(ours, "k_major"), operands),
        "cublas": (by_cublas, padded_operands),
        "read": (read_weights, operands),
        "ours_bf16": (ours_from_bf16, bf16),
        "cublas_bf16": (functools.partial(cublas, scale_layout="mn_major"), padded_bf16),
    }
    for name, (function, arguments) in calls.items():
        result = function(*arguments)
        if result is not None and (error := Target(reference(*arguments)).error(result)) > TOLERANCE:
            raise AssertionError(f"{name} is off by {error}")

    def measure() -> dict[str, Any]:
        times = graph_us(calls, OP.moved_bytes(workload_of(shape)))
        times["plain"] = min([times.pop(name) for name in plains])
        times |= host_us({f"{name}_host": calls[name] for name in ("ours", "cublas")})
        return {"layout": layout, **times, "TFLOP/s": 2 * m * n * k / times["ours"] / 1e6}

    return measure


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", nargs="?", type=Path, default=Path(__file__).parents[1] / "results/h100")
    parser.add_argument("--json", type=Path, help="write the times here too")
    options = parser.parse_args()
    rows = side_by_side([functools.partial(times_of, shape, options.store) for shape in TUNED + RAGGED])
    if None in rows:
        return True
    table = pd.DataFrame(rows, ["x".join(map(str, shape)) for shape in TUNED + RAGGED])
    for part in (table[: len(TUNED)], table[len(TUNED) :]):
        print(part.round(2).to_string())
        for peer in ("plain", "cublas"):
            ratios = part[peer] / part["ours"]
            print(f"  against {peer}: {statistics.geometric_mean(ratios):.3f}x, and {min(ratios):.3f}x at worst")
    if options.json:
        table.to_json(options.json, orient="index", indent=1)
    return False


if __name__ == "__main__":
    raise SystemExit(main())
