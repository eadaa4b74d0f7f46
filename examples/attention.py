"""Tunes the forward pass of causal flash attention, a kernel that tile-tuner knows nothing about.

tuner sweep examples/attention.toml     # by its sweep file
python examples/attention.py            # by tuner.tune, over the same space
"""

import math
import tomllib
from pathlib import Path

import torch
import triton
import triton.language as tl

import tuner


@triton.jit
def absorb(
    state: tl.tuple,
    queries: tl.tensor,
    rows: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    LOG2_SCALE: tl.constexpr,
    BLOCK_KV: tl.constexpr,
    MASKED: tl.constexpr,
) -> tl.tuple:
    """Adds the keys from `begin` to `end` to each row's running softmax: its peak, its mass and its weighted sum."""
    peak, mass, total = state
    HEAD: tl.constexpr = queries.shape[1]
    for start in range(begin, end, BLOCK_KV):
        positions = start + tl.arange(0, BLOCK_KV)
        offsets = positions[:, None] * HEAD + tl.arange(0, HEAD)[None, :]
        keys = tl.load(k + offsets, (positions < end)[:, None], 0.0) if MASKED else tl.load(k + offsets)
        scores = tl.dot(queries, tl.trans(keys)) * LOG2_SCALE
        if MASKED:
            scores = tl.where(positions[None, :] <= rows[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        values = tl.load(v + offsets, (positions < end)[:, None], 0.0) if MASKED else tl.load(v + offsets)
        total = tl.dot(weights.to(values.dtype), values, total * decay[:, None])
        mass = mass * decay + tl.sum(weights, 1)
        peak = new_peak
    return peak, mass, total


@triton.jit
def attention_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    HEAD: tl.constexpr,
    LOG2_SCALE: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    BLOCK_KV: tl.constexpr,
    LONGEST_FIRST: tl.constexpr,
) -> None:
    """A program takes `BLOCK_Q` queries of one head. Later queries see more keys, so their programs run longer."""
    block = tl.num_programs(0) - 1 - tl.program_id(0) if LONGEST_FIRST else tl.program_id(0)
    head = tl.program_id(1).to(tl.int64) * length * HEAD
    first = block * BLOCK_Q
    rows = first + tl.arange(0, BLOCK_Q)
    offsets = rows[:, None] * HEAD + tl.arange(0, HEAD)[None, :]
    inside = (rows < length)[:, None]
    queries = tl.load(q + head + offsets, inside, 0.0)

    zeros = tl.zeros((BLOCK_Q,), tl.float32)
    state = (zeros - float("inf"), zeros, tl.zeros((BLOCK_Q, HEAD), tl.float32))
    # Every query here sees the keys before `diagonal`, so only the rest pay for a mask.
    diagonal = first // BLOCK_KV * BLOCK_KV
    end = tl.minimum(first + BLOCK_Q, length)
    state = absorb(state, queries, rows, k + head, v + head, 0, diagonal, LOG2_SCALE, BLOCK_KV, False)
    _, mass, total = absorb(state, queries, rows, k + head, v + head, diagonal, end, LOG2_SCALE, BLOCK_KV, True)
    tl.store(out + head + offsets, (total / mass[:, None]).to(out.dtype.element_ty), inside)


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    block_q: int,
    block_kv: int,
    longest_first: bool,
    num_warps: int,
    num_stages: int,
) -> torch.Tensor:
    """Takes contiguous (batch, heads, length, head size) tensors. The head size is a power of two, 16 or more."""
    batch, heads, length, head_size = q.shape
    out = torch.empty(q.shape, dtype=q.dtype, device=q.device)
    attention_kernel[(triton.cdiv(length, block_q), batch * heads)](
        q,
        k,
        v,
        out,
        length,
        HEAD=head_size,
        LOG2_SCALE=math.log2(math.e) / math.sqrt(head_size),
        BLOCK_Q=block_q,
        BLOCK_KV=block_kv,
        LONGEST_FIRST=longest_first,
        num_warps=num_warps,
        num_stages=num_stages,
    )
    return out


def inputs(workload: tuner.Workload, device: str) -> tuple[torch.Tensor, ...]:
    """Compile workers ask for "meta" tensors, which have no values to fill."""
    qkv = tuple(torch.empty(workload.options["shape"], dtype=torch.float16, device=device) for _ in range(3))
    if device == "meta":
        return qkv
    generator = torch.Generator(device).manual_seed(0)
    return tuple(each.normal_(generator=generator) for each in qkv)


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """In float32, and one sequence at a time, so that its scores fit in memory."""
    length, head_size = q.shape[2:]
    future = torch.full((length, length), -math.inf, device=q.device).triu_(1)
    out = torch.empty(q.shape, device=q.device)
    for index in range(len(q)):
        scores = torch.baddbmm(future, q[index].float(), k[index].float().mT, alpha=head_size**-0.5)
        out[index] = scores.softmax(-1) @ v[index].float()
    return out


def main() -> None:
    file = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    if torch.cuda.is_available():
        args, trials = inputs(tuner.Workload("full", file["workloads"][0]), "cuda"), None
    else:
        print("No GPU: a few configs are compiled, and checked on a small input.")
        args, trials = inputs(tuner.Workload("small", {"shape": [1, 2, 80, 16]}), "cpu"), 3
    frame = tuner.tune(attention, file["parameters"], args, reference=reference, trials=trials)
    print(frame[[*file["parameters"], "status", "time_us", "rank"]].head(10).to_string(index=False))


if __name__ == "__main__":
    main()
