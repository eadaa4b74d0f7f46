"""One process of the first-call benchmark: `first_call.py triton|tuner CONFIGS rms_norm|matmul`.

The RMS norm compiles about as quickly as any kernel, so start-up counts most there.
"""

import itertools
import json
import sys
import time

import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm(x, y, m, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    total = tl.zeros([ROWS, 1], tl.float32)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)[None, :]
        values = tl.load(x + rows * n + columns, (rows < m) & (columns < n), 0.0).to(tl.float32)
        total += tl.sum(values * values, 1, keep_dims=True)
    scale = tl.rsqrt(total / n + 1e-6)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)[None, :]
        inside = (rows < m) & (columns < n)
        tl.store(y + rows * n + columns, tl.load(x + rows * n + columns, inside) * scale, inside)


@triton.jit
def matmul(x, y, m, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """The first `m` rows of the square of `x`."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * 128 + tl.arange(0, 128)[None, :]
    total = tl.zeros([ROWS, 128], tl.float32)
    for start in range(0, n, BLOCK):
        depths = start + tl.arange(0, BLOCK)
        left = tl.load(x + rows * n + depths[None, :], rows < m, 0.0)
        total = tl.dot(left, tl.load(x + depths[:, None] * n + columns), total)
    tl.store(y + rows * n + columns, total, rows < m)


# The kernel, its values of ROWS, num_warps and BLOCK, the rest of its grid, what it computes, and its atol.
CASES = {
    "rms_norm": (
        rms_norm,
        ([1, 2, 4, 8], [4, 8, 2, 16], [512, 1024, 2048, 4096]),
        1,
        lambda x: torch.nn.functional.rms_norm(x, [4096], eps=1e-6),
        1e-3,
    ),
    "matmul": (matmul, ([128, 64, 32, 16], [8, 4, 16, 2], [16, 32, 64, 128]), 32, lambda x: x @ x, 0.1),
}
body, values, columns, reference, atol = CASES[sys.argv[3]]
configs = [triton.Config({"ROWS": rows, "BLOCK": block}, warps) for rows, warps, block in itertools.product(*values)]

print(flush=True)
input()
began = time.perf_counter()
kernel = __import__(sys.argv[1]).autotune(configs[: int(sys.argv[2])], ["n"])(body)


def launch(x, y):
    kernel[lambda meta: (triton.cdiv(len(x), meta["ROWS"]), columns)](x, y, *x.shape)


def seconds(*args, calls=1):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        launch(*args)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


x = torch.randn(4096, 4096, dtype=torch.float16, device="cuda")
y = torch.empty_like(x)
figures = {"first_call_s": seconds(x, y), "since_imports_s": time.perf_counter() - began}
torch.testing.assert_close(y, reference(x), rtol=4e-3, atol=atol)
figures["kernel_us"] = triton.testing.do_bench(lambda: launch(x, y), 5, 20, return_mode="median") * 1e3
figures["launch_us"] = min(seconds(x[:16], y[:16], calls=300) for _ in range(8)) * 1e6
print(json.dumps(figures))
