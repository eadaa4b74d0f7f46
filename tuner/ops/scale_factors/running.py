"""Runs a checked problem with the winner of the nearest tuned workload."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, ParamSpec, TypeVar

import torch

from tuner import Dispatcher, Rejection, TunerError, Workload
from tuner.ops.eager import can_launch
from tuner.ops.scale_factors import torch_calls
from tuner.ops.scale_factors.allocation import packs
from tuner.ops.scale_factors.distance import distance
from tuner.ops.scale_factors.layouts import LAYOUTS, UE8M0_NAN
from tuner.ops.scale_factors.op import OP
from tuner.ops.scale_factors.problems import Quantization, Transform

P = ParamSpec("P")
R = TypeVar("R")

_LONGEST_AXIS = 2**30
"""Indices along one axis are int32, with room for padding. Offsets are int64."""


# A caller may ask for any layout on any GPU, so the rules on which GEMM reads what do not apply.
_DISPATCHER = Dispatcher(
    replace(OP, expand=None, why=None, distance=distance), Path(__file__).with_name("winners.json"), any_arch=True
)


def run(tensor: torch.Tensor, problem: Transform | Quantization, *ks: torch.Tensor) -> Any:
    """`ks` is the lengths of the K groups, if the problem has any."""
    if can_launch(tensor, *ks):
        return launch(tensor, problem, *ks)
    return torch_calls.run(tensor.detach().resolve_neg(), problem, *ks)


def launch(tensor: torch.Tensor, problem: Transform | Quantization, *ks: torch.Tensor) -> Any:
    """`run`, for tensors that `can_launch` has passed."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    key: tuple[Any, ...] = (problem, tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.data_ptr() % 16)
    for lengths in ks:
        key += (len(lengths), lengths.data_ptr() % 16)
    plan = _DISPATCHER.get(key)
    if plan is None:
        if not tensor.numel() or problem.layout.name not in LAYOUTS:  # A workload cannot name a user's own layout.
            return torch_calls.run(tensor, problem, *ks)
        if max(*tensor.shape, *problem.scales(tensor.shape)) > _LONGEST_AXIS:
            raise TunerError(f"the shape is {tuple(tensor.shape)}; split it so that no axis is longer than 2**30")
        plan = _DISPATCHER.plan(key, _workload(tensor, problem), tensor, problem, *ks)
    return plan.run(tensor, *ks)


def transformed(sf: torch.Tensor, transform: Transform, *ks: torch.Tensor) -> torch.Tensor:
    """Raises if a scale could not be packed, unless nothing can wait for the answer."""
    out: torch.Tensor = run(sf, transform, *ks)
    if packs(sf, transform.layout) and out.numel() and can_wait(sf) and _largest_byte(out) == UE8M0_NAN:
        inexact = sf[torch_calls.exponents(sf.detach()) == UE8M0_NAN]
        reason = (
            f"UE8M0 holds only positive powers of two, but sf has {inexact[0].item()!r} ({len(inexact)} such in all); "
            "round the scales up before the values are divided by them, as quantize(ue8m0=True) does"
        )
        refuse(Rejection("not_power_of_two", reason))
    return out


def _largest_byte(packed: torch.Tensor) -> int:
    """Of its whole storage, whose padding is 0."""
    whole = packed.as_strided((packed.untyped_storage().nbytes() // packed.itemsize,), (1,))
    return int(whole.view(torch.uint8).max())


def can_wait(tensor: torch.Tensor) -> bool:
    """Whether the host may read a tensor's values now."""
    return not (tensor.is_meta or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()))


def refuse(rejection: Rejection) -> NoReturn:
    raise TunerError(f"{rejection.reason} [{rejection.rule}]")


def check_tensor(value: object, name: str) -> None:
    if not isinstance(value, torch.Tensor):
        raise TunerError(f"{name} is a {type(value).__name__}; pass a torch.Tensor")


def untraced(fn: Callable[P, R]) -> Callable[P, R]:
    """`torch.compiler.disable`, but a program that never compiles is spared the import of the compiler."""

    @functools.wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return (torch.compiler.disable(fn) if torch.compiler.is_compiling() else fn)(*args, **kwargs)

    return call


def _workload(tensor: torch.Tensor, problem: Transform | Quantization) -> Workload:
    *groups, rows, columns = tensor.shape
    options: dict[str, Any] = {
        "layout": problem.layout.name,
        "groups": groups[0] if groups else None,
        "source": "mn_major" if rows > 1 and tensor.stride(-2) < tensor.stride(-1) else "k_major",
    }
    if isinstance(problem, Quantization):
        options |= {"mn": rows, "k": columns, "recipe": [problem.gran_mn, 1, problem.gran_k]}
        options["quantize"] = str(tensor.dtype).removeprefix("torch.")
    else:
        options |= {"mn": problem.scales(tensor.shape)[-2], "k": columns, "recipe": [problem.repeats, 1, 1]}
        options["dtype"] = "uint8" if tensor.element_size() == 1 else "float32"
    return Workload(f"{problem.layout.name} of {list(tensor.shape)}", options)
