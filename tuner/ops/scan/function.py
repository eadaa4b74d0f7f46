"""`ssm_scan`: its checks, its gradients, and the op that `torch.compile` sees."""

import numbers
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tuner import Dispatcher, Workload
from tuner.ops.eager import can_launch, direct_apply, is_differentiating_forward, is_transforming
from tuner.ops.scan import OP
from tuner.ops.scan.log_step import log_step
from tuner.ops.scan.reference import DTYPES, state_dtype
from tuner.ops.scan.workloads import MOST_SLOTS, MOST_WIDTH, Mode

_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

dispatcher = Dispatcher(OP, Path(__file__).with_name("winners.json"), any_arch=True)


def ssm_scan(
    u: Tensor, A: Tensor, B: Tensor, C: Tensor, delta_t: float | Tensor = 0.1, initial_state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """For each position t: `h += delta_t * (A @ h + B @ u[:, t])`, then `y[:, t] = C @ h`. Gives `y` and the last `h`.

    `u` is (batch, length, S), `A` is (H, H), `B` is (H, S) and `C` is (S, H). `h` starts as `initial_state`, which is
    (batch, H), or as zero. It is kept in float32, or in float64 if `u` is. Both results have the dtype of `u`.
    """
    _check(u, A, B, C, delta_t, initial_state)
    if isinstance(delta_t, Tensor):  # Folded into the matrices, it stays on its device and autograd reaches it.
        delta_t = delta_t.reshape(())
        A, B, delta_t = delta_t * A.to(state_dtype(u)), delta_t * B.to(state_dtype(u)), 1.0
    if u.dtype == torch.float64:  # See `tiles.to_float64`.
        A, B, C = A.double(), B.double(), C.double()
        initial_state = None if initial_state is None else initial_state.double()
    arguments = u, A, B, C, initial_state, float(delta_t)
    tensors = arguments[:4] if initial_state is None else (u, A, B, C, initial_state)
    training = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    if can_launch(*tensors):
        results = _train(*arguments) if training else _run(*arguments, "forward")
    elif torch.compiler.is_compiling() or not (is_differentiating_forward() or is_transforming()):
        results = _forward(*arguments, training)
    else:
        results = log_step(*arguments, "forward")
    return results[0], results[1]


def _check(u: Tensor, A: Tensor, B: Tensor, C: Tensor, delta_t: object, initial_state: Tensor | None) -> None:
    named = {"u": u, "A": A, "B": B, "C": C} | ({} if initial_state is None else {"initial_state": initial_state})
    for name, tensor in named.items():
        if not isinstance(tensor, Tensor):
            raise RuntimeError(f"{name} is a {type(tensor).__name__}; pass a tensor")
    if u.ndim != 3:
        raise RuntimeError(f"u has shape {tuple(u.shape)}; it must be 3D: (batch, length, state_dim)")
    if A.ndim != 2 or A.shape[0] != A.shape[1]:
        raise RuntimeError(f"A has shape {tuple(A.shape)}; it must be square: (hidden_dim, hidden_dim)")
    (batch, length, channels), hidden = u.shape, A.shape[0]
    for name, shape, meaning in (
        ("B", (hidden, channels), "hidden_dim, state_dim"),
        ("C", (channels, hidden), "state_dim, hidden_dim"),
        ("initial_state", (batch, hidden), "batch, hidden_dim"),
    ):
        if name in named and named[name].shape != shape:
            raise RuntimeError(f"{name} has shape {tuple(named[name].shape)}; it must be ({meaning}) = {shape}")
    device = u.device
    for name, tensor in named.items():
        if tensor.device != device:
            raise RuntimeError(f"{name} is on device {tensor.device}; move it to that of the input, {device}")
    for name, tensor in named.items():
        if tensor.dtype not in _DTYPE_NAMES:
            raise RuntimeError(f"{name} has dtype {tensor.dtype}; use float16, bfloat16, float32 or float64")
    if isinstance(delta_t, Tensor):
        if delta_t.numel() != 1 or delta_t.is_complex():
            raise RuntimeError(f"delta_t is {delta_t.dtype} of shape {tuple(delta_t.shape)}; pass one real number")
        if delta_t.device != device and not delta_t.is_cpu:
            raise RuntimeError(f"delta_t is on device {delta_t.device}; move it to that of the input, {device}")
    elif not isinstance(delta_t, (float, numbers.Real)):
        raise RuntimeError(f"delta_t is {delta_t!r}; pass one real number")
    if batch * (length + 1) > MOST_SLOTS or channels > MOST_WIDTH or hidden > MOST_WIDTH:
        raise RuntimeError(
            f"u has shape {tuple(u.shape)} and hidden_dim is {hidden}; batch * (length + 1) may be {MOST_SLOTS:,} at "
            f"most, and each dim {MOST_WIDTH:,}. Split the batch, or the length by way of initial_state"
        )


def _run(
    u: Tensor, A: Tensor, B: Tensor, C: Tensor, initial: Tensor | None, delta_t: float, mode: Mode, *saved: Tensor
) -> tuple[Tensor, ...]:
    tensors = [each.contiguous() for each in (u, A, B, C, initial, *saved) if each is not None]
    layouts = [(each.dtype, each.data_ptr() % 16) for each in tensors]
    key = (u.shape, A.shape, u.device, delta_t, mode, *layouts)
    if (plan := dispatcher.get(key)) is None:
        start = None if initial is None else tensors[4]
        arguments: tuple[Any, ...] = (*tensors[:4], start, delta_t, mode, *tensors[len(tensors) - len(saved) :])
        if not u.numel() or not A.numel():
            return log_step(*arguments)
        (batch, length, channels), dtype = u.shape, _DTYPE_NAMES[u.dtype]
        sizes = {"batch": batch, "length": length, "state_dim": channels, "hidden_dim": len(A)}
        workload = Workload("x".join(map(str, sizes.values())), {**sizes, "dtype": dtype, "mode": mode})
        plan = dispatcher.plan(key, workload, *arguments)
    results: tuple[Tensor, ...] = plan.run(*tensors)
    return results


@torch.library.custom_op("tuner::ssm_scan", mutates_args=())
def _forward(
    u: Tensor, A: Tensor, B: Tensor, C: Tensor, initial: Tensor | None, delta_t: float, training: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """`y`, the last state, and in training every state."""
    y, final, *states = _run(u, A, B, C, initial, delta_t, "training" if training else "forward")
    return y, final, states[0] if states else u.new_empty((len(u), 0, len(A)), dtype=state_dtype(u))


@torch.library.custom_op("tuner::ssm_scan_backward", mutates_args=())
def _backward(
    u: Tensor, A: Tensor, B: Tensor, C: Tensor, delta_t: float, states: Tensor, grad_y: Tensor, grad_final: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    grad_u, grad_a, grad_b, grad_c, grad_initial = _run(
        u, A, B, C, None, delta_t, "backward", states, grad_y, grad_final
    )
    return grad_u, grad_a, grad_b, grad_c, grad_initial


@_forward.register_fake
def _(
    u: Tensor, A: Tensor, B: Tensor, C: Tensor, initial: Tensor | None, delta_t: float, training: bool
) -> tuple[Tensor, ...]:
    (batch, length, _), hidden = u.shape, A.shape[0]
    states = u.new_empty((batch, length + 1 if training else 0, hidden), dtype=state_dtype(u))
    return u.new_empty(u.shape), u.new_empty((batch, hidden)), states


@_backward.register_fake
def _(u: Tensor, A: Tensor, B: Tensor, C: Tensor, delta_t: float, states: Tensor, *grads: Tensor) -> tuple[Tensor, ...]:
    return *(each.new_empty(each.shape) for each in (u, A, B, C)), states.new_empty((u.shape[0], A.shape[0]))


def _keep(ctx: Any, arguments: tuple[Any, ...], states: Tensor) -> None:
    *tensors, ctx.delta_t = arguments
    ctx.save_for_backward(*tensors, states)
    ctx.set_materialize_grads(False)  # The operator's third gradient would fill a tensor as large as the states.


def _gradients(ctx: Any, grad_y: Tensor | None, grad_final: Tensor | None) -> tuple[Tensor | None, ...]:
    """Those of `u`, `A`, `B`, `C`, the initial state and `delta_t`, from what `_keep` kept."""
    u, A, B, C, initial, states = ctx.saved_tensors
    grad_y = u.new_zeros(u.shape) if grad_y is None else grad_y
    grad_final = u.new_zeros((u.shape[0], A.shape[0])) if grad_final is None else grad_final
    if torch.is_grad_enabled():  # A higher derivative is wanted, so autograd must see every step.
        states = log_step(u, A, B, C, initial, ctx.delta_t, "training")[2]
        grads = log_step(u, A, B, C, None, ctx.delta_t, "backward", states, grad_y, grad_final)
    else:
        if states.shape[1] == 0:  # A graph that was traced for inference.
            states = _forward(u, A, B, C, initial, ctx.delta_t, True)[2]
        if can_launch(u, A, B, C, states, grad_y, grad_final):
            grads = _run(u, A, B, C, None, ctx.delta_t, "backward", states, grad_y, grad_final)
        else:
            grads = _backward(u, A, B, C, ctx.delta_t, states, grad_y, grad_final)
    return *grads[:4], None if initial is None else grads[4].to(initial.dtype), None


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _keep(ctx, inputs[:-1], output[2])
    ctx.mark_non_differentiable(output[2])


_forward.register_autograd(lambda ctx, *grads: (*_gradients(ctx, *grads[:2]), None), setup_context=_set_up)


class _Trained(torch.autograd.Function):
    """The same for eager calls, which go around the operators."""

    @staticmethod
    def forward(
        ctx: Any, u: Tensor, A: Tensor, B: Tensor, C: Tensor, initial: Tensor | None, delta_t: float
    ) -> tuple[Tensor, Tensor]:
        y, final, states = _run(u, A, B, C, initial, delta_t, "training")
        _keep(ctx, (u, A, B, C, initial, delta_t), states)
        return y, final

    backward = staticmethod(_gradients)


_train = direct_apply(_Trained)
