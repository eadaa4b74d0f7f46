"""A scan workload's inputs, and its right result.

A sequence of `length` positions has `length + 1` slots: the initial state, then the state after each position. The
backward pass is the same recurrence, transposed and run from the last slot to the first: C brings `grad_y` in, B gives
`grad_u`, and the first slot ends as the gradient of the initial state.
"""

from typing import Any

import torch
from torch import Tensor

from tuner import Workload
from tuner.ops.scan.workloads import Mode, read

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64}
_DELTA_T = 0.1


def state_dtype(u: Tensor) -> torch.dtype:
    return torch.float64 if u.dtype == torch.float64 else torch.float32


def inputs(workload: Workload, device: str) -> tuple[Any, ...]:
    """`u, A, B, C, initial, delta_t, mode`, and for the backward pass `states, grad_y, grad_final` after them.

    A is a slow rotation that forgets in about 2,000 steps, so a mistake in any level of chunks shows in the result.
    """
    size = read(workload)
    batch, length, channels, hidden = size.batch, size.length, size.state_dim, size.hidden_dim
    shapes = [(batch, length, channels), (hidden, hidden), (hidden, channels), (channels, hidden)]
    shapes += [(batch, length, channels), (batch, hidden)] if size.mode == "backward" else []
    u, A, B, C, *grads = (torch.empty(shape, dtype=DTYPES[size.dtype], device=device) for shape in shapes)
    saved = [torch.empty((batch, length + 1, hidden), dtype=state_dtype(u), device=device), *grads] if grads else []
    if not u.is_meta:
        generator = torch.Generator(device).manual_seed(0)
        for tensor, width in ((u, 1), (A, hidden), (B, channels), (C, hidden), *((grad, 16) for grad in grads)):
            tensor.normal_(std=width**-0.5, generator=generator)
        A.copy_(0.04 * (A - A.T) - 0.005 * torch.eye(hidden, device=device))
        if size.unstable:
            A[0], A[:, 0], B[0], C[:, 0] = 0, 0, 0, 0
            A[0, 0] = 1 / _DELTA_T
            if grads:
                grads[1][:, 0] = 0
        if saved:
            saved[0].copy_(reference(u, A, B, C, None, _DELTA_T, "training")[2])
    return u, A, B, C, None, _DELTA_T, size.mode, *saved


def reference(
    u: Tensor, A: Tensor, B: Tensor, C: Tensor, initial: Tensor | None, delta_t: float, mode: Mode, *saved: Tensor
) -> tuple[Tensor, ...]:
    """The loop in float64: `y, final`, then `states` in training. Backward, it is autograd's gradient of each input."""
    initial = u.new_zeros(len(u), len(A)) if initial is None else initial
    leaves = [each.detach().double().requires_grad_(mode == "backward") for each in (u, A, B, C, initial)]
    u, A, B, C, h = leaves
    with torch.enable_grad():
        step = (torch.eye(len(A), dtype=A.dtype, device=A.device) + delta_t * A).T
        walked = [h]
        for x in (delta_t * u @ B.T).unbind(1):
            walked.append(torch.addmm(x, walked[-1], step))
        states = torch.stack(walked, 1)
        y, final = states[:, 1:] @ C.T, walked[-1]
    if mode == "backward":
        return torch.autograd.grad((y, final), leaves, [grad.double() for grad in saved[1:]], materialize_grads=True)
    return (y, final) if mode == "forward" else (y, final, states)
