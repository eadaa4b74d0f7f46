"""Runs a checked problem with the winner of the nearest tuned workload."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, ParamSpec, TypeVar

import torch

from tuner import Dispatcher, Rejection, TunerError, Workload
from tuner.ops.scale_factors import torch_calls
from tuner.ops.scale_factors.allocation import packs, storage
from tuner.ops.scale_factors.layouts import LAYOUTS, UE8M0_NAN
from tuner.ops.scale_factors.op import OP
from tuner.ops.scale_factors.problems import Quantization, Transform
from tuner.ops.scale_factors.workloads import Options

P = ParamSpec("P")
R = TypeVar("R")

_LONGEST_AXIS = 2**30
"""Indices along one axis are int32, with room for padding. Offsets are int64."""


def _traits(options: Mapping[str, Any]) -> tuple[list[tuple[float, object]], list[float]]:
    """What shapes the kernel, each with the doublings of a size that a difference is worth; and the sizes."""
    known = Options(**options)
    layout, (gran_mn, gran_k), packed = known.sf_layout, known.gran, known.dtype == "int32"
    rows = known.mn * (known.groups or 1)
    if known.quantize:
        return [(64, known.source), (64, gran_mn > 1), (4, gran_k), (2, known.quantize), (1, layout)], [rows, known.k]
    repeats = gran_mn if layout.element == "ue8m0" else 1
    kinds = [
        (32, known.source),
        (16, repeats > 1),
        (16, known.dtype == "uint8"),
        (8, "mn_major" if packed else layout.name),
    ]
    return [*kinds], [rows * repeats / gran_mn, known.k / gran_k / (4 if packed else 1)]


def _distance(tuned: Mapping[str, Any], new: Mapping[str, Any]) -> float:
    """Any tuned transform says something about another, as does any tuned quantisation: they share a kernel."""
    readable = tuned.keys() <= set(Options.__struct_fields__) and {"mn", "k"} <= tuned.keys()
    if not readable or str(tuned.get("layout")) not in LAYOUTS or bool(tuned.get("quantize")) != ("quantize" in new):
        return math.inf
    (kinds, sizes), (new_kinds, new_sizes) = _traits(tuned), _traits(new)
    unlike = sum(weight for (weight, a), (_, b) in zip(kinds, new_kinds, strict=True) if a != b)
    ratios = [math.log2(a / b) for a, b in zip(sizes, new_sizes, strict=True)]
    # A large input's block suits a smaller input better than a small one's suits a larger.
    return unlike + max(sum(ratios), -2 * sum(ratios)) + abs(ratios[1])


# A caller may ask for any layout on any GPU, so the rules on which GEMM reads what do not apply.
_DISPATCHER = Dispatcher(
    replace(OP, expand=None, why=None, distance=_distance), Path(__file__).with_name("winners.json"), any_arch=True
)


def run(tensor: torch.Tensor, problem: Transform | Quantization, *ks: torch.Tensor) -> Any:
    """`ks` is the lengths of the K groups, if the problem has any."""
    if tensor.requires_grad or tensor.is_neg():  # A kernel reads memory, in which a negated view has the wrong sign.
        tensor = tensor.detach().resolve_neg()
    key: tuple[Any, ...] = (problem, tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.data_ptr() % 16)
    for lengths in ks:
        key += (len(lengths), lengths.data_ptr() % 16)
    plan = _DISPATCHER.get(key)
    if plan is None:
        if not tensor.numel():
            return torch_calls.run(tensor, problem, *ks)
        if max(*tensor.shape, *problem.scales(tensor.shape)) > _LONGEST_AXIS:
            raise TunerError(f"the shape is {tuple(tensor.shape)}; split it so that no axis is longer than 2**30")
        plan = _DISPATCHER.plan(key, _workload(tensor, problem), tensor, problem, *ks)
    return plan(tensor, *ks)


def transformed(sf: torch.Tensor, transform: Transform, *ks: torch.Tensor) -> torch.Tensor:
    """Raises if a scale could not be packed, unless nothing can wait for the answer."""
    out: torch.Tensor = run(sf, transform, *ks)
    is_checked = packs(sf, transform.layout) and out.numel() and can_wait(sf)
    if is_checked and storage(out, transform.layout, transform.scales(sf.shape)).max().item() == UE8M0_NAN:
        inexact = sf[torch_calls.exponents(sf.detach()) == UE8M0_NAN]
        reason = (
            f"UE8M0 holds only positive powers of two, but sf has {inexact[0].item()!r} ({len(inexact)} such in all); "
            "round the scales up before the values are divided by them, as quantize(ue8m0=True) does"
        )
        refuse(Rejection("not_power_of_two", reason))
    return out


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
