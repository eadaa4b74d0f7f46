"""The op's and the workload's names for a function that is tuned on the caller's own arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tuner.layout import TensorSpec
from tuner.measure.fingerprint import fingerprint
from tuner.measure.job import Arguments
from tuner.measure.parcel import tensors_of
from tuner.op import Workload

_LONGEST_NAME = 160


def function_name(fn: Callable[..., Any]) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return getattr(fn, "__name__", type(fn).__name__)


def workload_of(fn: Callable[..., Any], arguments: Arguments) -> Workload:
    """Named by shapes, dtypes, layouts and plain values. Tensors that `fn` captures count as arguments."""
    given = {id(tensor) for tensor in tensors_of(arguments)}
    captured = [tensor for tensor in tensors_of(fn) if id(tensor) not in given]
    values: dict[str, Any] = {str(position): value for position, value in enumerate([*arguments.args, *captured])}
    labels = [_label(value) for value in values.values()]
    labels += [f"{name}={_label(value)}" for name, value in sorted(arguments.kwargs.items())]
    name = ", ".join(labels) or "no arguments"
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}... {fingerprint(name)[:8]}"
    return Workload(name, {key: _option(value) for key, value in (values | dict(arguments.kwargs)).items()})


def misalignment(tensor: torch.Tensor) -> int:
    """In bytes. A tensor that is being traced, or is under `vmap` or `grad`, has an offset but no address."""
    try:
        return tensor.data_ptr() % 16
    except RuntimeError:
        return int(tensor.storage_offset()) * tensor.element_size() % 16


def _label(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        spec = TensorSpec(value)
        label = f"{spec.element}{list(spec.shape)}" + ("" if spec.is_contiguous else f":{list(spec.stride)}")
        return label.replace(" ", "") + (f"+{off}" if (off := misalignment(value)) else "")
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_label, value))})"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key}: {_label(each)}' for key, each in value.items())}}}"
    if value is None or isinstance(value, bool | int | float | str | torch.dtype):
        return repr(value)
    return f"{type(value).__name__} {fingerprint(value)[:8]}"


def _option(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        spec = TensorSpec(value)
        layout = _order(spec) + (f" +{off}" if (off := misalignment(value)) else "")
        option = {"dtype": spec.element, "shape": list(spec.shape), "layout": layout}
        return option if spec.is_contiguous else option | {"stride": list(spec.stride)}
    if isinstance(value, tuple | list):
        return [_option(each) for each in value]
    if isinstance(value, Mapping):
        return {str(key): _option(each) for key, each in value.items()}
    return value if type(value) in (bool, int, str) else _label(value)


def _order(spec: TensorSpec) -> str:
    """What a tensor's strides say apart from its size, so that a config never crosses to another layout."""
    if spec.is_contiguous:
        return "contiguous"
    axes, dense = [], 1
    for axis in sorted(range(len(spec.shape)), key=lambda each: (spec.stride[each], -each)):
        stride = spec.stride[axis]
        axes.append(f"{axis}{'' if stride == dense else ' strided' if stride else ' broadcast'}")
        dense = stride * spec.shape[axis] or dense
    return f"axes {', '.join(reversed(axes))}"
