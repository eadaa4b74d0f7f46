"""Six kernels of other libraries, each through its public function. Alone, this launches each of them once.

Given a file of winners, it waits for a line of input, then times each kernel without and with them, in turns.
"""

import json
import statistics
import sys
import time

import torch
import triton


def random(*shape, dtype=torch.bfloat16, scale=1.0):
    return (torch.randn(shape, device="cuda") * scale).to(dtype)


def mean_pooling():
    from fla.ops.utils.pooling import mean_pooling

    x = random(4, 8192, 16, 128)
    return lambda: [mean_pooling(x, 64)]


def chunk_o():
    from fla.ops.common.chunk_o import chunk_fwd_o

    q, k, v = (random(4, 4096, 16, 128) for _ in range(3))
    h = random(4, 64, 16, 128, 128)
    return lambda: [chunk_fwd_o(q, k, v, h)]


def cross_entropy():
    from liger_kernel.ops.cross_entropy import cross_entropy_forward

    x, target = random(4096, 32000), torch.randint(32000, (4096,), device="cuda")

    def call():
        results = cross_entropy_forward(x.clone().requires_grad_(), target, None, -100, 0.0, 0.0, "mean", None, False)
        return [results[0], results[-1].detach()]

    return call


def group_norm():
    from liger_kernel.ops.group_norm import group_norm_backward

    dy, x = (random(32, 256, 1024, dtype=torch.float32) for _ in range(2))
    weight, bias = (random(256, dtype=torch.float32) for _ in range(2))
    groups = x.view(32, 32, -1)
    mean, rstd = groups.mean(-1), (groups.var(-1, correction=0) + 1e-5).rsqrt()
    return lambda: group_norm_backward(dy, x, weight, bias, mean, rstd, 256, 32)


def swiglu():
    from liger_kernel.ops.mlp import gemm_swiglu

    x, gate, up = random(2, 2048, 4096), random(11008, 4096, scale=1 / 64), random(11008, 4096, scale=1 / 64)
    return lambda: gemm_swiglu(x, gate, up, 1.0)[:1]


def fp8_gemm():
    from torchao.prototype.blockwise_fp8_training.kernels import triton_fp8_gemm_1x128_128x128

    a, b = (random(4096, 4096, dtype=torch.float8_e4m3fn) for _ in range(2))
    a_scales, b_scales = (torch.rand(32, rows, device="cuda").add(0.5).T for rows in (4096, 32))
    return lambda: [triton_fp8_gemm_1x128_128x128(a, b.T, a_scales, b_scales)]


CASES = {
    "mean_pooling_fwd_kernel": mean_pooling,
    "chunk_fwd_kernel_o": chunk_o,
    "liger_cross_entropy_kernel": cross_entropy,
    "_group_norm_backward_kernel": group_norm,
    "_swiglu_kernel_forward": swiglu,
    "triton_fp8_gemm_1x128_128x128_kernel": fp8_gemm,
}


def kernel_us(call, flush):
    """Events around the one Triton launch in a call, from a flushed L2 and a rested GPU. No code of ours takes part."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def enter(_):
        flush.zero_()  # This also keeps the GPU busy until the launch is queued.
        start.record()

    def leave(_):
        end.record()

    hooks = triton.knobs.runtime
    hooks.launch_enter_hook.add(enter), hooks.launch_exit_hook.add(leave)
    call()
    hooks.launch_enter_hook.remove(enter), hooks.launch_exit_hook.remove(leave)
    torch.cuda.synchronize()
    time.sleep(0.002)
    return start.elapsed_time(end) * 1e3


def compare(call, winners, flush):
    import tuner

    expected, before, after = call(), [], []
    for _ in range(5):
        before += [kernel_us(call, flush) for _ in range(5)]
        with tuner.apply(winners):
            actual = call()
            after += [kernel_us(call, flush) for _ in range(5)]
    pairs = zip(actual, expected, strict=True)
    error = max(((got.float() - want.float()).norm() / want.float().norm()).item() for got, want in pairs)
    return {"before_us": statistics.median(before), "after_us": statistics.median(after), "error": error}


if __name__ == "__main__":
    torch.manual_seed(0)
    if sys.argv[1:]:
        flush = torch.empty(1 << 29, dtype=torch.uint8, device="cuda")
        calls = {name: make() for name, make in CASES.items()}
        input()  # The winners are written by now, and the GPU is free.
        print(json.dumps({name: compare(call, sys.argv[1], flush) for name, call in calls.items()}))
    else:
        for make in CASES.values():
            make()()
