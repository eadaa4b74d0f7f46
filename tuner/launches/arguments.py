"""The tensors in a launch's arguments, and what tells one launch of a kernel from another."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import json
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch

from tuner.launches.configs import digest_of, spelled
from tuner.measure.torch_state import dtype_name
from tuner.measure.triton_api.wrappers import Call
from tuner.op import Workload
from tuner.winners import KERNEL_DIGEST

_NAMED_TENSORS = 3


def _wraps_tensor(value: Any) -> bool:
    """True for a TMA descriptor and for what `triton.reinterpret` gives."""
    return isinstance(getattr(value, "base", None), torch.Tensor)


def _fields(wrapper: Any) -> dict[str, Any]:
    """A descriptor that is used again has the block shape that the last config's hook left, so that does not count."""
    return {name: value for name, value in vars(wrapper).items() if name != "block_shape"}


def map_tensors(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    """A copy of an argument, or of a dict of them, with something else in the place of each tensor."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {name: map_tensors(each, change) for name, each in value.items()}
    if isinstance(value, tuple | list):
        items = [map_tensors(each, change) for each in value]
        return getattr(type(value), "_make", type(value))(items)
    if _wraps_tensor(value):
        value = copy.copy(value)
        vars(value).update(map_tensors(vars(value), change))
    return value


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_tensors(value, found.append)
    return found


def device_of(call: Call) -> torch.device:
    devices = [each.device for each in tensors_in(call.named())]
    if not devices and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return next((each for each in devices if each.type != "cpu"), torch.device("cpu"))


def is_recording_graph() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def key_of(call: Call) -> tuple[Hashable, Hashable]:
    """A launch's form, and its runtime integers. Launches with equal keys have equal `options_of`. It is quick."""
    constants, grid, named = call.constants, call.grid, call.named()
    form: list[Any] = [call.owner, getattr(grid, "__code__", type(grid)) if callable(grid) else tuple(grid), *named]
    numbers: list[int] = []
    for name, value in named.items():
        kind = type(value)
        if kind is int:
            (form if name in constants else numbers).append(value)
            form.append(int)
        else:
            form.append(float if kind is float and name not in constants else _form(value))
    return tuple(form), tuple(numbers)


def _form(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride(), value.get_device(), value.data_ptr() % 16
    if value is None or type(value) in (bool, int, str):
        return type(value), value
    if isinstance(value, tuple | list):
        return tuple(map(_form, value))
    if _wraps_tensor(value):
        return tuple(map(_form, _fields(value).values()))
    return spelled(value)


def identity_of(call: Call) -> dict[str, str]:
    """The options that say which kernel a workload is of."""
    return {KERNEL_DIGEST: digest_of(call.kernel), "module": call.module}


def options_of(call: Call) -> dict[str, Any]:
    """All of a launch that a config's correctness can depend on, but for the values in its tensors and its floats."""
    numbers = numbers_of(call)
    arguments = {
        name: "float" if type(value) is float and name not in call.constants else _option(value)
        for name, value in sorted(call.named().items())
        if name not in numbers
    }
    read: set[str] = set()
    grid = {"grid": grid_of(call, read), "grid_reads": sorted(read) if callable(call.grid) else None}
    return identity_of(call) | {"arguments": arguments, "numbers": numbers} | grid


def numbers_of(call: Call) -> dict[str, int]:
    """The runtime integers."""
    fixed = call.constants
    return {name: each for name, each in call.named().items() if type(each) is int and name not in fixed}


def grid_of(call: Call, read: set[str] | None = None) -> list[int]:
    """Under the first of the kernel's own configs that the grid and the heuristics accept."""
    *others, last = call.own_configs()
    for config in others:
        with contextlib.suppress(Exception):
            return list(call.resolve(config, read)[1])
    return list(call.resolve(last, read)[1])


def _option(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        layout = {"shape": list(value.shape), "stride": list(value.stride()), "misaligned": value.data_ptr() % 16}
        return {"dtype": dtype_name(value.dtype), **layout}
    if isinstance(value, tuple | list):
        return list(map(_option, value))
    if _wraps_tensor(value):
        return {name: _option(each) for name, each in _fields(value).items()}
    return spelled(value)


def workload_of(call: Call) -> Workload:
    """Named by its largest tensors."""
    options = options_of(call)
    largest = sorted(tensors_in(call.named()), key=lambda each: -each.numel())
    shapes = dict.fromkeys(f"{dtype_name(each.dtype)}{list(each.shape)}".replace(" ", "") for each in largest)
    rest = short_digest({name: value for name, value in options.items() if name != KERNEL_DIGEST})
    return Workload(" ".join([*list(shapes)[:_NAMED_TENSORS], rest[:6]]), options)


def short_digest(values: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()[:16]
