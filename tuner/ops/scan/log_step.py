"""The Torch variant. It computes in float64, which neither TF32 nor autocast touches, and autograd can follow it."""

import torch
from torch import Tensor

from tuner.ops.scan.reference import state_dtype
from tuner.ops.scan.schedule import joins
from tuner.ops.scan.workloads import MOST_GROWTH, Mode


def log_step(
    u: Tensor, A: Tensor, B: Tensor, C: Tensor, initial: Tensor | None, delta_t: float, mode: Mode, *saved: Tensor
) -> tuple[Tensor, ...]:
    step = torch.eye(len(A), dtype=torch.float64, device=A.device).add(A, alpha=delta_t)
    inward, outward = delta_t * B.double(), C.double()
    if mode != "backward":
        start = step.new_zeros(len(u), len(A))
        start = start if initial is None else start + initial
        states = _scan(torch.cat([start[:, None], u.double() @ inward.T], 1), step.T)
        y, final = (states @ outward.T)[:, 1:], states[:, -1]
        results = _as(y, u.dtype), _as(final, u.dtype)
        return results if mode == "forward" else (*results, states.to(state_dtype(u)))

    states, grad_y, grad_final = (each.double() for each in saved)
    added = torch.nn.functional.pad(grad_y.flip(1) @ outward, (0, 0, 0, 1))
    added[:, 0] += grad_final
    adjoints = _scan(added, step).flip(1)
    after = adjoints[:, 1:].flatten(0, 1)
    return (
        (after @ inward).view(u.shape).to(u.dtype),
        (delta_t * (after.T @ states[:, :-1].flatten(0, 1))).to(A.dtype),
        (delta_t * (after.T @ u.double().flatten(0, 1))).to(B.dtype),
        (grad_y.flatten(0, 1).T @ states[:, 1:].flatten(0, 1)).to(C.dtype),
        _as(adjoints[:, 0], state_dtype(u)),
    )


def _as(view: Tensor, dtype: torch.dtype) -> Tensor:
    return view.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _scan(x: Tensor, step: Tensor) -> Tensor:
    """Each slot of `x` takes in the slot before it, times `step`. It may overwrite `x`."""
    steps = joins(x.shape[1])
    powers = [step]
    for _ in range(max((level for level, _, _ in steps), default=0)):
        # A graph cannot branch on its data. There a power saturates, so that a mode at rest stays at rest.
        powers.append((powers[-1] @ powers[-1]).nan_to_num(torch.finfo(step.dtype).max))
    if not (x.is_meta or (x.is_cuda and torch.cuda.is_current_stream_capturing())) and _unstable(torch.stack(powers)):
        walked = list(x.unbind(1))
        for slot in range(1, len(walked)):
            walked[slot] = torch.addmm(walked[slot], walked[slot - 1], step)
        return torch.stack(walked, 1)

    followed = x.requires_grad or step.requires_grad or torch._C._are_functorch_transforms_active()
    for level, first, count in steps:
        span = 1 << level
        source, target = x[:, first - span :: 2 * span][:, :count], x[:, first :: 2 * span]
        if followed:
            target += source.clone() @ powers[level]
        else:
            target.baddbmm_(source, powers[level].expand(len(x), -1, -1))
    return x


def _unstable(powers: Tensor) -> bool:
    usable = (powers.diagonal(0, 1, 2).abs() <= MOST_GROWTH).all() & (powers.abs() <= 1e300).all()
    return not torch.func.debug_unwrap(usable).all()  # Under vmap, one answer serves the whole batch.
