"""Times `ssm_scan` on a GPU, beside the Torch loop and two log-step scans in Torch.

python scripts/bench_scan.py [--dtype fp32]

Each time is the median, in microseconds, of a CUDA graph that rotates through inputs larger than L2. The first line
is of eager calls, timed by the host.
"""

import argparse
import functools
import statistics
import time

import torch

from tuner import Workload
from tuner.measure.timing import Stopwatch
from tuner.ops.scan import reference, ssm_scan
from tuner.ops.scan.log_step import log_step
from tuner.ops.scan.schedule import joins

HEADLINE = (8, 2048, 64)
SIZES = [
    HEADLINE,
    *((8, length, 64) for length in (1, 16, 256, 16_384, 65_536)),
    *((8, 2048, size) for size in (16, 32, 128, 256)),
    *((batch, 2048, 64) for batch in (1, 64, 256)),
]
"""Batch, length, and the size of both the input and the state."""
DELTA_T = 0.1


def loop(u, A, B, C):
    h, ys = u.new_zeros(len(u), len(A)), []
    for x in (u @ B.T).unbind(1):
        h = h + DELTA_T * (h @ A.T + x)
        ys.append(h)
    return torch.stack(ys, 1) @ C.T, h


def bare_log_step(u, A, B, C):
    """The fewest Torch launches for that schedule: in the input's dtype, and with no care for drift or overflow."""
    x, powers = u @ (DELTA_T * B).T, [torch.eye(len(A), dtype=A.dtype, device=A.device).add_(A.T, alpha=DELTA_T)]
    for level, first, count in joins(u.shape[1]):
        if level == len(powers):
            powers.append(powers[-1] @ powers[-1])
        source = x[:, first - (1 << level) :: 2 << level][:, :count]
        x[:, first :: 2 << level].baddbmm_(source, powers[level].expand(len(x), -1, -1))
    return x @ C.T, x[:, -1]


def torch_variant(u, A, B, C):
    return log_step(u, A, B, C, None, DELTA_T, "forward")


def our_step(u, A, B, C, *grads):
    leaves = [each.detach().requires_grad_() for each in (u, A, B, C)]
    return torch.autograd.grad(ssm_scan(*leaves), leaves, grads)


def torch_step(u, A, B, C, *grads):
    states = log_step(u, A, B, C, None, DELTA_T, "training")[2]
    return log_step(u, A, B, C, None, DELTA_T, "backward", states, *grads)[:4]


class Call:
    """What `Stopwatch` times."""

    in_place = False

    def __init__(self, fn, copies):
        self.fn, self.copies, self.sets, self.number = fn, copies, len(copies), 0

    def reset(self):
        pass

    def bind(self, number):
        self.number = number

    def __call__(self):
        return self.fn(*self.copies[self.number])


def inputs(batch, length, size, dtype, device):
    """`u, A, B, C`, and a gradient for each result."""
    options = {"batch": batch, "length": length, "state_dim": size, "hidden_dim": size, "dtype": dtype}
    u, A, B, C = reference.inputs(Workload("bench", options), device)[:4]
    return u, A, B, C, torch.randn_like(u), torch.randn_like(u[:, 0])


def graph_us(watch, fn, tensors):
    fn(*tensors)
    sets = watch.sets_for(2 * tensors[0].nbytes, in_place=False)
    look = watch.graph_look(Call(fn, [[each.clone() for each in tensors] for _ in range(sets)]))
    return statistics.median(look() + look())


def eager_us(fn, tensors, calls):
    fn(*tensors)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        fn(*tensors)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls * 1e6


def peak_mb(fn, tensors):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    fn(*tensors)
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def error(results, expected):
    pairs = zip(results, expected, strict=True)
    return max(((got - want).abs().max() / want.abs().max().clamp(1e-30)).item() for got, want in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=reference.DTYPES, default="fp32")
    dtype = parser.parse_args().dtype
    watch = Stopwatch()
    timed = functools.partial(graph_us, watch)
    print(torch.cuda.get_device_name(), dtype)
    tensors = inputs(*HEADLINE, dtype, "cuda")
    print(f"eager, {HEADLINE}: ssm_scan {eager_us(ssm_scan, tensors[:4], 200):.1f}", end=", ")
    print(f"with backward {eager_us(our_step, tensors, 100):.1f}, the loop {eager_us(loop, tensors[:4], 2):.0f}")
    print("| batch | length | size | forward | Torch | bare Torch | MB | with backward | Torch | MB | error |")
    for sizes in SIZES:
        tensors = inputs(*sizes, dtype, "cuda")
        forward, wide = tensors[:4], [each.double() for each in tensors]
        worst = error((*ssm_scan(*forward), *our_step(*tensors)), (*torch_variant(*wide[:4]), *torch_step(*wide)))
        cells = [*(timed(fn, forward) for fn in (ssm_scan, torch_variant, bare_log_step)), peak_mb(ssm_scan, forward)]
        cells += [timed(our_step, tensors), timed(torch_step, tensors), peak_mb(our_step, tensors)]
        print("", *sizes, *(f"{cell:.1f}" for cell in cells), f"{worst:.0e} |", sep=" | ")


if __name__ == "__main__":
    main()
