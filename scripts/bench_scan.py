"""Times `ssm_scan` on a GPU, beside the Torch loop and two log-step scans in Torch.

python scripts/bench_scan.py [--dtype fp32]

Each time is the median, in microseconds, of a CUDA graph that rotates through inputs larger than L2. The first line
is of eager calls, timed by the host.
"""

import argparse
from functools import partial

import torch
from gpu_bench import eager_us, graph_us, side_by_side

from tuner import Workload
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


def inputs(batch, length, size, dtype, device):
    """`u, A, B, C`, and a gradient for each result."""
    options = {"batch": batch, "length": length, "state_dim": size, "hidden_dim": size, "dtype": dtype}
    u, A, B, C = reference.inputs(Workload("bench", options), device)[:4]
    return u, A, B, C, torch.randn_like(u), torch.randn_like(u[:, 0])


def peak_mb(fn, tensors):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    fn(*tensors)
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def error(results, expected):
    pairs = zip(results, expected, strict=True)
    return max(((got - want).abs().max() / want.abs().max().clamp(1e-30)).item() for got, want in pairs)


def eager_line(dtype):
    tensors = inputs(*HEADLINE, dtype, "cuda")
    calls = {"ssm_scan": (ssm_scan, tensors[:4]), "with backward": (our_step, tensors), "the loop": (loop, tensors[:4])}
    ssm_scan(*tensors[:4]), our_step(*tensors)
    return lambda: f"eager, {HEADLINE}: " + ", ".join(f"{name} {us:.1f}" for name, us in eager_us(calls).items())


def table_row(sizes, dtype):
    tensors = inputs(*sizes, dtype, "cuda")
    forward, wide = tensors[:4], [each.double() for each in tensors]
    worst = error((*ssm_scan(*forward), *our_step(*tensors)), (*torch_variant(*wide[:4]), *torch_step(*wide)))

    def cells(ours, peers, arguments):
        times = graph_us({fn: (fn, arguments) for fn in (ours, *peers)}, 2 * tensors[0].nbytes)
        return [f"{cell:.1f}" for cell in (*(times[fn] for fn in (ours, *peers)), peak_mb(ours, arguments))]

    def measure():
        both = cells(ssm_scan, (torch_variant, bare_log_step), forward) + cells(our_step, (torch_step,), tensors)
        return f"| {' | '.join([*map(str, sizes), *both])} | {worst:.0e} |"

    return measure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=reference.DTYPES, default="fp32")
    dtype = parser.parse_args().dtype
    eager, *rows = side_by_side([partial(eager_line, dtype), *(partial(table_row, sizes, dtype) for sizes in SIZES)])
    header = "| batch | length | size | forward | Torch | bare Torch | MB | with backward | Torch | MB | error |"
    print(eager, header, *rows, sep="\n")
    return None in (eager, *rows)


if __name__ == "__main__":
    raise SystemExit(main())
