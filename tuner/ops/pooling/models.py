"""Puts the drop-in functions into a model, and lists the workloads that a model gives them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from tuner import Workload
from tuner.ops.pooling import functional
from tuner.ops.pooling.calls import Call, torch_axes
from tuner.ops.pooling.layers import dtype_name
from tuner.ops.pooling.workloads import written

M = TypeVar("M", bound=nn.Module)


class MaxPool1d(nn.MaxPool1d):
    def forward(self, input: torch.Tensor) -> Any:
        return functional.max_pool1d(input, *_max_arguments(self))


class MaxPool2d(nn.MaxPool2d):
    def forward(self, input: torch.Tensor) -> Any:
        return functional.max_pool2d(input, *_max_arguments(self))


class MaxPool3d(nn.MaxPool3d):
    def forward(self, input: torch.Tensor) -> Any:
        return functional.max_pool3d(input, *_max_arguments(self))


class AvgPool1d(nn.AvgPool1d):
    def forward(self, input: torch.Tensor) -> Any:
        return functional.avg_pool1d(input, *_avg_arguments(self))


class AvgPool2d(nn.AvgPool2d):
    def forward(self, input: torch.Tensor) -> Any:
        return functional.avg_pool2d(input, *_avg_arguments(self), divisor_override=self.divisor_override)


class AvgPool3d(nn.AvgPool3d):
    def forward(self, input: torch.Tensor) -> Any:
        return functional.avg_pool3d(input, *_avg_arguments(self), divisor_override=self.divisor_override)


def _max_arguments(module: Any) -> tuple[Any, Any, Any, Any, bool, bool]:
    return module.kernel_size, module.stride, module.padding, module.dilation, module.ceil_mode, module.return_indices


def _avg_arguments(module: Any) -> tuple[Any, Any, Any, bool, bool]:
    return module.kernel_size, module.stride, module.padding, module.ceil_mode, module.count_include_pad


_SWAPS = {each.__base__: each for each in (MaxPool1d, MaxPool2d, MaxPool3d, AvgPool1d, AvgPool2d, AvgPool3d)}
_DROP_INS = {each for each in vars(functional) if each.startswith(("max_pool", "avg_pool"))}


def swap_modules(model: M) -> M:
    """Make torch's six pooling modules in a model run the drop-in functions, in place. Gives the model back.

    Each stays the same object, with its hooks. A subclass may have a forward of its own, so it is left alone.
    """
    for module in model.modules():
        if type(module) in _SWAPS:
            module.__class__ = _SWAPS[type(module)]
    return model


def workloads_of(model: nn.Module, /, *args: Any, **kwargs: Any) -> list[Workload]:
    """The distinct poolings that `model(*args, **kwargs)` runs, for `tuner.sweep`: in modules or not, swapped or not.

    Where a gradient is being recorded, they are a training step's, backward included. Buffers are left as they are.
    """
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    with _Recorder() as recorder:
        torch.func.functional_call(model, buffers, args, kwargs)
    return list(recorder.workloads.values())


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.workloads: dict[str, Workload] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if func is functional.eager_pool:
            self._note(*args)
        elif func is functional.drop_in:
            x, call = args[0], Call(*args[1])
            if axes := torch_axes(x, call):
                self._note(functional.as_batch(x, call.rank), axes, functional.traits_of(call))
        elif (ours := name.lstrip("_").removesuffix("_with_indices")) in _DROP_INS:
            if name.endswith("_with_indices"):
                args, kwargs = args[:6], kwargs | {"return_indices": True}
            with self:  # Ours reads the same arguments, and comes back here with them.
                getattr(functional, ours)(*args, **kwargs)
        return result

    def _note(self, batch: torch.Tensor, axes: Any, traits: tuple[Any, ...]) -> None:
        pooling = functional.pooling_for(batch, axes, traits)
        for each in pooling.for_training() if functional.trains(batch) else (pooling,):
            workload = written(each, dtype_name(batch.dtype))
            self.workloads[workload.name] = workload
