"""Times every drop-in op beside torch, eagerly and in a CUDA graph, on inputs that it was not tuned on. It needs a GPU.

    python scripts/bench_ops.py [OP...]

Each op has a small input, a usual one, and one that is ten times larger. None is in a sweep file or another benchmark.
Times are in microseconds, except that of the first call with a size whose kernels are compiled already.
"""

import argparse
import time
from functools import partial

import bench_gemm
import bench_scale_factors
import bench_scan
import pandas as pd
import torch
from gpu_bench import eager_us, graph_us, side_by_side
from torch.nn import functional

from tuner.measure.compare import leaves
from tuner.ops import gemm, pooling, scale_factors, scan

TOLERANCE = 1e-2
"""Of a result's norm. FP8 values differ by a step here and there, and bfloat16 sums by their rounding."""


def images(shape, dtype, memory_format):
    return torch.randn(shape, dtype=dtype, device="cuda").to(memory_format=memory_format)


def max_pool(shape):
    x = images(shape, torch.bfloat16, torch.channels_last)
    return pooling.max_pool2d, functional.max_pool2d, (x, 3, 2, 1)


def avg_pool(shape):
    x = images(shape, torch.float32, torch.contiguous_format)
    return pooling.avg_pool2d, functional.avg_pool2d, (x, 5, 1, 2)


def with_backward(pool, x, gradients):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(pool(x, 3, 1, 1), x, gradients)


def max_pool_step(shape):
    tensors = [images(shape, torch.bfloat16, torch.channels_last) for _ in range(2)]
    return partial(with_backward, pooling.max_pool2d), partial(with_backward, functional.max_pool2d), tensors


def quantize(shape):
    return *bench_scale_factors.PER_TOKEN, [bench_scale_factors.operand(*shape)()]


def to_mn_major(shape):
    return *bench_scale_factors.TO_MN_MAJOR, [bench_scale_factors.scales(*shape)()]


def to_packed(shape):
    return *bench_scale_factors.TO_PACKED, [bench_scale_factors.scales(*shape)()]


def fp8_gemm(shape):
    m, n, k = shape
    a, sfa = scale_factors.quantize(torch.randn(m, k, device="cuda"), layout="mn_major")
    b, sfb = scale_factors.quantize(torch.randn(n, k, device="cuda"), "per_block")
    return gemm.fp8_gemm, lambda a, b, sfa, sfb: bench_gemm.by_cublas(a, b, sfb, False, None, sfa), (a, b, sfa, sfb)


def ssm_scan(shape):
    return scan.ssm_scan, bench_scan.bare_log_step, bench_scan.inputs(*shape, "fp32", "cuda")[:4]


def ssm_scan_step(shape):
    return bench_scan.our_step, bench_scan.torch_step, bench_scan.inputs(*shape, "fp32", "cuda")


SCANS = [(2, 100, 48), (12, 3000, 48), (12, 30_000, 48)]
SCALES = [(24, 40), (12_000, 40), (120_000, 40)]
CASES = {  # Those that compile for longest come first.
    ssm_scan_step: SCANS,
    ssm_scan: SCANS,
    fp8_gemm: [(12, 1280, 2560), (600, 5120, 2560), (6000, 5120, 2560)],
    max_pool_step: [(2, 48, 30, 46), (24, 160, 38, 50), (240, 160, 38, 50)],
    avg_pool: [(2, 24, 30, 46), (12, 48, 76, 100), (120, 48, 76, 100)],
    max_pool: [(2, 48, 30, 46), (24, 96, 76, 100), (240, 96, 76, 100)],
    quantize: [(24, 5120), (3000, 5120), (30_000, 5120)],
    to_mn_major: SCALES,
    to_packed: SCALES,
}


def first_call_ms(case, shape):
    """With four more along the first axis: the time that choosing a config and recording its launches takes."""
    ours, _, arguments = case((shape[0] + 4, *shape[1:]))
    torch.cuda.synchronize()
    start = time.perf_counter()
    ours(*arguments)
    return (time.perf_counter() - start) * 1e3


def times_of(case, shape):
    ours, theirs, arguments = case(shape)
    results = leaves(ours(*arguments))
    for got, wanted in zip(results, leaves(theirs(*arguments)), strict=True):
        if not (error := torch.dist(got.double(), wanted.double()) / wanted.double().norm()) <= TOLERANCE:
            raise AssertionError(f"off by {error}")
    moved_bytes = sum(each.nbytes for each in (*arguments, *results) if isinstance(each, torch.Tensor))
    calls = {"ours": (ours, arguments), "torch": (theirs, arguments)}

    def measure():
        row = {"op": case.__name__, "shape": " x ".join(map(str, shape))}
        row |= {f"{name}, eager": us for name, us in eager_us(calls).items()}
        return row | graph_us(calls, moved_bytes) | {"new size, ms": first_call_ms(case, shape)}

    return measure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ops", nargs="*", help=f"the start of a name: {', '.join(each.__name__ for each in CASES)}")
    starts = tuple(parser.parse_args().ops) or ""
    cases = [case for case in CASES if case.__name__.startswith(starts)]
    rows = side_by_side([partial(times_of, case, shape) for case in cases for shape in CASES[case]])
    print(pd.DataFrame(filter(None, rows)).round(1).to_string(index=False))
    return None in rows


if __name__ == "__main__":
    raise SystemExit(main())
