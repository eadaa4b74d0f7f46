"""One process of the first-call benchmark: `first_call.py triton|tuner CONFIGS`. An RMS norm is quick to compile."""

import itertools
import json
import sys
import time

import torch
import triton
import triton.language as tl

print(flush=True)
input()
began = time.perf_counter()
autotune = __import__(sys.argv[1]).autotune
choices = itertools.product([1, 2, 4, 8], [4, 8, 2, 16], [512, 1024, 2048, 4096])
CONFIGS = [triton.Config({"ROWS": rows, "BLOCK": block}, num_warps=warps) for rows, warps, block in choices]


@autotune(configs=CONFIGS[: int(sys.argv[2])], key=["n"])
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


def launch(x, y):
    rms_norm[lambda meta: (triton.cdiv(len(x), meta["ROWS"]),)](x, y, *x.shape)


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
torch.testing.assert_close(y, torch.nn.functional.rms_norm(x, [4096], eps=1e-6), rtol=4e-3, atol=1e-3)
figures["kernel_us"] = triton.testing.do_bench(lambda: launch(x, y), 5, 20, return_mode="median") * 1e3
figures["launch_us"] = min(seconds(x[:16], y[:16], calls=300) for _ in range(8)) * 1e6
print(json.dumps(figures))
