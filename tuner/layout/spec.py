"""What a tensor is apart from its data: the description that workloads and Triton's rules share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tuner.errors import TunerError
from tuner.layout.algebra import Layout, dense_strides, integers
from tuner.mistakes import suggest

_ELEMENTS = {
    "bool": (1, "i1"),
    **{f"int{bits}": (bits // 8, f"i{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (bits // 8, f"u{bits}") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (bits // 8, f"fp{bits}") for bits in (16, 32, 64)},
    "bfloat16": (2, "bf16"),
    "float8_e4m3fn": (1, "fp8e4nv"),
    "float8_e4m3fnuz": (1, "fp8e4b8"),
    "float8_e5m2": (1, "fp8e5"),
    "float8_e5m2fnuz": (1, "fp8e5b16"),
    "float8_e8m0fnu": (1, "float8_e8m0fnu"),
}
"""By torch's name: the bytes, and Triton's name."""

_TORCH_NAMES = {spelling: name for name, (_, short) in _ELEMENTS.items() for spelling in (name, short)}


@dataclass(frozen=True, init=False)
class TensorSpec:
    """An element type, a shape, strides and perhaps a constant value.

    Pass a tensor (torch's, NumPy's or another spec), or else all of `element`, `shape` and `order`. The order is
    "row_major", "column_major", or the strides themselves. `constant` is the value, where that is known in advance.
    """

    element: str
    """By torch's name, such as "float16"."""
    element_bytes: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    """In elements, as given. Only `layout` is canonical, as a library may insist on the stride of a size-1 axis."""
    constant: Any

    def __init__(
        self,
        tensor: Any = None,
        *,
        element: Any = None,
        shape: Sequence[int] | None = None,
        order: Literal["row_major", "column_major"] | Sequence[int] | None = None,
        constant: Any = None,
    ) -> None:
        parts = {"element": element, "shape": shape, "order": order}
        if tensor is None:
            if missing := [name for name, value in parts.items() if value is None]:
                raise TunerError(f"TensorSpec lacks {', '.join(missing)}; pass a tensor, or element, shape and order")
        elif given := [name for name, value in parts.items() if value is not None]:
            raise TunerError(f"TensorSpec was given both a tensor and {', '.join(given)}; pass one or the other")
        elif isinstance(tensor, TensorSpec):
            vars(self).update(vars(tensor), constant=tensor.constant if constant is None else constant)
            return
        else:
            element, shape, order = _parts_of(tensor)
        name, element_bytes = _element(element)
        sizes = integers(shape, "shape", least=0)
        vars(self).update(
            element=name, element_bytes=element_bytes, shape=sizes, stride=_strides(sizes, order), constant=constant
        )

    @property
    def layout(self) -> Layout:
        return Layout(self.shape, self.stride)

    @property
    def is_constant(self) -> bool:
        return self.constant is not None

    @property
    def is_contiguous(self) -> bool:
        """In torch's sense: row-major, whatever the strides of size-1 axes."""
        return self.layout == Layout(self.shape)

    @property
    def spellings(self) -> tuple[str, ...]:
        """The element's name in torch, and in Triton."""
        return tuple(name for name, meant in _TORCH_NAMES.items() if meant == self.element) or (self.element,)


def _parts_of(tensor: Any) -> tuple[Any, Sequence[int], Sequence[int]]:
    if isinstance(tensor, np.ndarray):
        if any(stride % tensor.itemsize for stride in tensor.strides):
            raise TunerError(f"the array's strides {tensor.strides} are not whole elements; pass a copy of it")
        return tensor.dtype, tensor.shape, [stride // tensor.itemsize for stride in tensor.strides]
    if not callable(getattr(tensor, "stride", None)):
        raise TunerError(
            f"TensorSpec was given a {type(tensor).__name__}; pass a tensor, or element, shape and order by name"
        )
    return tensor.dtype, tensor.shape, tensor.stride()


def _element(element: Any) -> tuple[str, int]:
    if isinstance(element, type) and issubclass(element, np.generic):
        element = np.dtype(element)
    name = str(element).removeprefix("torch.")
    if name in _TORCH_NAMES:
        return _TORCH_NAMES[name], _ELEMENTS[_TORCH_NAMES[name]][0]
    if not isinstance(getattr(element, "itemsize", None), int):
        raise TunerError(f"unknown element {element!r}; {suggest(name, _ELEMENTS)}")
    return name, element.itemsize


def _strides(sizes: tuple[int, ...], order: Any) -> tuple[int, ...]:
    if isinstance(order, str):
        if order not in ("row_major", "column_major"):
            raise TunerError(f"order is {order!r}; write 'row_major' or 'column_major', or give the strides")
        return dense_strides(sizes) if order == "row_major" else dense_strides(sizes[::-1])[::-1]
    strides = integers(order, "order")
    if len(strides) != len(sizes):
        raise TunerError(f"order is {strides}; give one stride for each size of the shape {sizes}")
    return strides
