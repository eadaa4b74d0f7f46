"""Choosing a config while `torch.compile` or `torch.export` traces a call. The choice is a constant of the graph."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import _disable_current_modes

F = TypeVar("F", bound=Callable[..., Any])

_SCALARS = (type(None), bool, int, float, str, torch.dtype, torch.device)


def constant(fn: F) -> F:
    """As `torch.compiler.assume_constant_result`, which would make every program wait for Dynamo's import.

    Dynamo runs `fn` as it traces, in place of reading its code. It traces again only for other arguments.
    """
    fn._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return fn


def example(size: Any) -> Any:
    """The value that a dynamic size has in the call being traced. It stays dynamic."""
    shapes = torch.fx.experimental.symbolic_shapes
    return getattr(shapes, "optimization_hint" if hasattr(shapes, "optimization_hint") else "size_hint")(size)


def fixed(scalar: Any) -> Any:
    """The same, but the graph now holds for that value only."""
    return torch.fx.experimental.symbolic_shapes.guard_scalar(scalar)


def outline(value: Any, size: Callable[[Any], int]) -> tuple[Any, ...] | None:
    """Arguments as constants that a `constant` function can take. None if one is no tensor, scalar or container."""
    if isinstance(value, torch.Tensor):
        shape, stride = (tuple([size(each) for each in sizes]) for sizes in (value.shape, value.stride()))
        return "tensor", value.dtype, value.device, shape, stride
    if isinstance(value, dict):
        pairs = outline(list(value.items()), size)
        return None if pairs is None else ("dict", pairs)
    if isinstance(value, tuple | list):
        parts = [outline(each, size) for each in value]
        return None if any(each is None for each in parts) else ("tuple", *parts)
    if isinstance(value, bool | float | torch.SymBool | torch.SymFloat):
        return "scalar", fixed(value)
    if isinstance(value, int | torch.SymInt):
        return "scalar", size(value)
    return ("scalar", value) if isinstance(value, _SCALARS) else None


def stand_in(outlined: tuple[Any, ...]) -> Any:
    """Arguments with this outline. Their tensors are not filled, and no tracer sees them being made."""
    kind, *parts = outlined
    if kind == "tensor":
        dtype, device, shape, stride = parts
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            return torch.empty_strided(shape, stride, dtype=dtype, device=device)
    if kind == "dict":
        return dict(stand_in(parts[0]))
    return tuple(map(stand_in, parts)) if kind == "tuple" else parts[0]
