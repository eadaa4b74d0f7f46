"""The op's and the workload's names for a function that is tuned on the caller's own arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tuner.measure.fingerprint import fingerprint
from tuner.measure.job import Arguments
from tuner.measure.parcel import pack
from tuner.measure.torch_state import dtype_name
from tuner.op import Workload

_LONGEST_NAME = 160


def function_name(fn: Callable[..., Any]) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return getattr(fn, "__name__", type(fn).__name__)


def workload_of(fn: Callable[..., Any], arguments: Arguments) -> Workload:
    """Named by shapes, dtypes, layouts and plain values. Tensors that `fn` captures count as arguments."""
    given = {id(tensor) for tensor in pack(arguments)[1]}
    captured = [tensor for tensor in pack(fn)[1] if id(tensor) not in given]
    values: dict[str, Any] = {str(position): value for position, value in enumerate([*arguments.args, *captured])}
    labels = [_label(value) for value in values.values()]
    labels += [f"{name}={_label(value)}" for name, value in sorted(arguments.kwargs.items())]
    name = ", ".join(labels) or "no arguments"
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}... {fingerprint(name)[:8]}"
    return Workload(name, {key: _option(value) for key, value in (values | dict(arguments.kwargs)).items()})


def _label(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        label = f"{dtype_name(value.dtype)}{list(value.shape)}"
        label += "" if value.is_contiguous() else f":{list(value.stride())}"
        return label.replace(" ", "") + (f"+{value.data_ptr() % 16}" if value.data_ptr() % 16 else "")
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_label, value))})"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key}: {_label(each)}' for key, each in value.items())}}}"
    if value is None or isinstance(value, bool | int | float | str | torch.dtype):
        return repr(value)
    return f"{type(value).__name__} {fingerprint(value)[:8]}"


def _option(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        option = {"dtype": dtype_name(value.dtype), "shape": list(value.shape), "layout": _layout(value)}
        return option if value.is_contiguous() else option | {"stride": list(value.stride())}
    if isinstance(value, tuple | list):
        return [_option(each) for each in value]
    if isinstance(value, Mapping):
        return {str(key): _option(each) for key, each in value.items()}
    return value if type(value) in (bool, int, str) else _label(value)


def _layout(tensor: torch.Tensor) -> str:
    """What a tensor's strides and address say apart from its size, so that a config never crosses to another layout."""
    misalignment = f" +{tensor.data_ptr() % 16}" if tensor.data_ptr() % 16 else ""
    if tensor.is_contiguous():
        return "contiguous" + misalignment
    axes, dense = [], 1
    for axis in sorted(range(tensor.dim()), key=lambda each: (tensor.stride(each), -each)):
        stride = tensor.stride(axis)
        axes.append(f"{axis}{'' if stride == dense else ' strided' if stride else ' broadcast'}")
        dense = stride * tensor.size(axis) or dense
    return f"axes {', '.join(reversed(axes))}{misalignment}"
