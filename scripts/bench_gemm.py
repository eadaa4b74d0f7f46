"""Times fp8_gemm beside cuBLAS, the plain kernel at its best, and a pass that only reads the weights. It needs a GPU.

    python scripts/bench_gemm.py [STORE] [--json FILE]

STORE holds a sweep of scripts/peers/gemm_plain.toml, and defaults to results/h100. The plain kernel's best three
configs there are timed again here. On a ragged shape it gets the best of the nearest tuned one, and cuBLAS, which
refuses such shapes, gets operands that were padded beforehand.
"""

from __future__ import annotations

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl

import tuner
from tuner.measure import timing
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
ROUNDS = 5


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


class Rotating:
    """A call over enough copies of its inputs that none is still in L2 when its turn comes."""

    in_place = False

    def __init__(self, call: Callable[..., Any], copies: list[tuple[Any, ...]]) -> None:
        self._call, self._copies, self.sets = call, copies, len(copies)
        self.bind(0)

    def reset(self) -> None:
        pass

    def bind(self, number: int) -> None:
        self.args = self._copies[number]

    def __call__(self) -> Any:
        return self._call(*self.args)


def copies_of(stopwatch: timing.Stopwatch, shape: Shape, **options: Any) -> list[tuple[Any, ...]]:
    workload = tuner.Workload("case", dict(zip("mnk", shape, strict=True)) | options)
    return [inputs(workload, "cuda") for _ in range(stopwatch.sets_for(OP.moved_bytes(workload), in_place=False))]


def plain_configs(store: Path, shape: Shape) -> list[Config]:
    def far(other: Shape) -> float:
        return OP.distance(*(dict(zip("mnk", each, strict=True)) for each in (other, shape)))

    frame = tuner.load(store)
    name = "x".join(map(str, min(TUNED, key=far)))
    rows = frame.query("op == 'gemm' and variant == 'plain' and status == 'ok' and workload == @name")
    best = rows.sort_values("time_us").head(3 if shape in TUNED else 1)[list(untuned_plain(1))]
    if best.empty:
        raise SystemExit(f"{store} has no plain trial of {name}; sweep scripts/peers/gemm_plain.toml into it")
    return [
        {key: each if isinstance(each, str) else int(each) for key, each in row.items()} for _, row in best.iterrows()
    ]


def host_us(subject: Rotating) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(100):
        subject()
    return (time.perf_counter() - started) * 1e4


def measure(stopwatch: timing.Stopwatch, shape: Shape, configs: list[Config]) -> dict[str, float]:
    m, n, k = shape
    padded = (m + -m % 4, n + -n % 16, k)
    copies = copies_of(stopwatch, shape)
    subjects = [
        ("ours", Rotating(functools.partial(ours, preferred_layout(*shape)), copies)),
        ("ours_k_major", Rotating(functools.partial(ours, "k_major"), copies)),
        ("cublas", Rotating(by_cublas, copies if padded == shape else copies_of(stopwatch, padded))),
        *(("plain", Rotating(functools.partial(plain, **config), copies)) for config in configs),
        ("read", Rotating(read_weights, copies)),
        ("ours_bf16", Rotating(ours_from_bf16, copies_of(stopwatch, shape, given="bf16"))),
        (
            "cublas_bf16",
            Rotating(functools.partial(cublas, scale_layout="mn_major"), copies_of(stopwatch, padded, given="bf16")),
        ),
    ]
    looks = []
    for name, subject in subjects:
        result = subject()
        if result is not None and (error := Target(reference(*subject.args)).error(result)) > TOLERANCE:
            raise SystemExit(f"{name} is off by {error} on {shape}")
        looks.append(stopwatch.graph_look(subject))
    rounds = [[look() for look in looks] for _ in range(ROUNDS)]
    times: dict[str, float] = {}
    for index, (name, _) in enumerate(subjects):
        median = statistics.median(sample for each in rounds for sample in each[index])
        times[name] = min(median, times.get(name, median))
    return times | {"ours_host": host_us(subjects[0][1]), "cublas_host": host_us(subjects[2][1])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", nargs="?", type=Path, default=Path(__file__).parents[1] / "results/h100")
    parser.add_argument("--json", type=Path, help="write the times here too")
    options = parser.parse_args()
    stopwatch, table = timing.Stopwatch(), {}
    print(f"{torch.cuda.get_device_name()}, microseconds")
    for shapes in (TUNED, RAGGED):
        rows = []
        for shape in shapes:
            times = measure(stopwatch, shape, plain_configs(options.store, shape))
            name, flops = "x".join(map(str, shape)), 2 * shape[0] * shape[1] * shape[2]
            figures = "  ".join(f"{key} {value:.2f}" for key, value in times.items())
            print(f"{name:<16} {preferred_layout(*shape):<9} {figures}  TFLOP/s {flops / times['ours'] / 1e6:.0f}")
            rows.append(times)
            table[name] = times
        for peer in ("plain", "cublas"):
            ratios = [each[peer] / each["ours"] for each in rows]
            print(f"  against {peer}: {statistics.geometric_mean(ratios):.3f}x, and {min(ratios):.3f}x at worst")
    if options.json:
        options.json.write_text(json.dumps(table, indent=1))


if __name__ == "__main__":
    main()
