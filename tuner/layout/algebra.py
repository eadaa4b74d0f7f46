"""Shapes and strides, and the operations on them that need no copy."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tuner.errors import TunerError

Nested: TypeAlias = "int | Sequence[Nested]"


class Part(NamedTuple):
    size: int
    stride: int


Axis: TypeAlias = tuple[Part, ...]


@dataclass(frozen=True, init=False, repr=False)
class Layout:
    """Maps an index to an offset in elements. With no `stride` it is row-major.

    An axis may be nested: `Layout([(3, 4)], [(1, 3)])` has one axis of 12, whose last part runs fastest. A layout is
    always in canonical form, in which an axis of size 1 has stride 0 and parts are merged wherever their strides allow.
    So two layouts are equal exactly when their offsets are.
    """

    axes: tuple[Axis, ...]
    """The parts of each axis, outermost first."""

    def __init__(self, shape: Sequence[Nested], stride: Sequence[Nested] | None = None) -> None:
        if not _is_sequence(shape):
            raise TunerError(f"shape is {shape!r}; pass a tuple of sizes, such as (4, 8)")
        sizes = [integers(_leaves(axis), "shape", least=0) for axis in shape]
        if stride is None:
            dense = iter(dense_strides([size for axis in sizes for size in axis]))
            strides = [tuple(next(dense) for _ in axis) for axis in sizes]
        elif _nesting(stride) == _nesting(shape):
            strides = [integers(_leaves(axis), "stride") for axis in stride]
        else:
            raise TunerError(f"stride is {stride!r}; give one stride for each size of the shape {shape!r}")
        axes = [_merged(map(Part, *pair)) for pair in zip(sizes, strides, strict=True)]
        if any(0 in axis for axis in sizes):
            axes = [(Part(prod(axis), 0),) for axis in sizes]
        object.__setattr__(self, "axes", tuple(axes))

    @classmethod
    def row_major(cls, shape: Sequence[int]) -> Layout:
        """Dense, with the last axis fastest."""
        return cls(shape)

    @classmethod
    def column_major(cls, shape: Sequence[int]) -> Layout:
        """Dense, with the first axis fastest."""
        sizes = integers(shape, "shape", least=0)
        return cls(sizes, dense_strides(sizes[::-1])[::-1])

    @property
    def shape(self) -> tuple[int | tuple[int, ...], ...]:
        """A size for each axis, or the sizes of its parts if it is nested."""
        return tuple(_unwrapped([part.size for part in axis]) for axis in self.axes)

    @property
    def stride(self) -> tuple[int | tuple[int, ...], ...]:
        return tuple(_unwrapped([part.stride for part in axis]) for axis in self.axes)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The logical shape, in which a nested axis is one size."""
        return tuple(prod(part.size for part in axis) for axis in self.axes)

    @property
    def parts(self) -> tuple[Part, ...]:
        """Those of all axes in order: a plain strided view that visits the same offsets in the same order."""
        return tuple(part for axis in self.axes for part in axis)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> int:
        return prod(self.sizes)

    def offsets(self) -> NDArray[np.int64]:
        """The offset of every element, as an array of the logical shape."""
        if not self.size:
            return np.zeros(self.sizes, np.int64)
        offsets = np.zeros(1, np.int64)
        for size, stride in self.parts:
            offsets = np.add.outer(offsets, np.arange(size, dtype=np.int64) * stride).ravel()
        return offsets.reshape(self.sizes)

    def permute(self, axes: Sequence[int]) -> Layout:
        """New axis `i` is old axis `axes[i]`, as in `numpy.transpose`."""
        order = [axis + self.rank if axis < 0 else axis for axis in integers(axes, "axes")]
        if sorted(order) != list(range(self.rank)):
            raise TunerError(f"axes is {axes!r}; name each of the {self.rank} axes of {self} once")
        return _of(self.axes[axis] for axis in order)

    def broadcast(self, shape: Sequence[int]) -> Layout:
        """As `numpy.broadcast_to`: axes align on the right, and new or stretched ones have stride 0."""
        sizes = integers(shape, "shape", least=0)
        old = (1,) * (len(sizes) - self.rank) + self.sizes
        if len(old) != len(sizes) or any(was not in (1, size) for was, size in zip(old, sizes, strict=True)):
            raise TunerError(
                f"cannot broadcast {self.sizes} to {sizes}; counted from the right, each size must be kept or be 1"
            )
        axes = ((),) * (len(sizes) - self.rank) + self.axes
        return _of(axis if was != 1 else (Part(size, 0),) for axis, was, size in zip(axes, old, sizes, strict=True))

    def reshape(self, shape: Sequence[int]) -> Layout:
        """The same elements in the same row-major order. One size may be -1.

        An axis comes out nested where strides do not merge. A cut that falls unevenly inside a part is refused.
        """
        sizes = self._completed(integers(shape, "shape", least=-1))
        if not self.size:
            return Layout(sizes)
        pending, axes = list(_merged(self.parts)), []
        for wanted in reversed(sizes):
            axis: list[Part] = []
            while wanted > 1:
                size, stride = pending.pop()
                taken = min(size, wanted)
                if max(size, wanted) % taken:
                    raise TunerError(
                        f"no layout is {self} reshaped to {sizes}: a run of {size} evenly spaced elements would be cut "
                        f"into pieces of {wanted}; copy the tensor to row-major order first"
                    )
                axis.insert(0, Part(taken, stride))
                if size > taken:
                    pending.append(Part(size // taken, stride * taken))
                wanted //= taken
            axes.append(axis)
        return _of(reversed(axes))

    def _completed(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        known = prod(size for size in sizes if size != -1)
        filled = sizes
        if sizes.count(-1) == 1 and known:
            filled = tuple(self.size // known if size == -1 else size for size in sizes)
        if -1 in filled or prod(filled) != self.size:
            raise TunerError(f"cannot reshape {self.sizes} to {sizes}; the sizes must multiply to {self.size}")
        return filled

    def __repr__(self) -> str:
        return f"Layout({self.shape}, {self.stride})"


def dense_strides(sizes: Sequence[int]) -> tuple[int, ...]:
    """Row-major strides as torch gives them, in which an empty axis counts as 1."""
    return tuple(prod(max(size, 1) for size in sizes[axis + 1 :]) for axis in range(len(sizes)))


def integers(values: Any, name: str, *, least: int | None = None) -> tuple[int, ...]:
    """A sequence that a user gave, as plain ints."""
    try:
        numbers = tuple(map(operator.index, values))
    except TypeError:
        raise TunerError(f"{name} has {values!r}; pass a tuple of whole numbers") from None
    if least is not None and any(number < least for number in numbers):
        raise TunerError(f"{name} has {numbers}; no number may be below {least}")
    return numbers


def _of(axes: Iterable[Sequence[Part]]) -> Layout:
    listed = list(axes)
    return Layout(
        [[part.size for part in axis] for axis in listed], [[part.stride for part in axis] for axis in listed]
    )


def _merged(parts: Iterable[Part]) -> Axis:
    merged: list[Part] = []
    for size, stride in parts:
        if size == 1:
            continue
        outer = merged.pop().size if merged and merged[-1].stride == size * stride else 1
        merged.append(Part(outer * size, stride))
    return tuple(merged) or (Part(1, 0),)


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _leaves(value: Any) -> list[Any]:
    return [leaf for each in value for leaf in _leaves(each)] if _is_sequence(value) else [value]


def _nesting(value: Any) -> list[Any] | None:
    return [_nesting(each) for each in value] if _is_sequence(value) else None


def _unwrapped(values: Sequence[int]) -> int | tuple[int, ...]:
    return values[0] if len(values) == 1 else tuple(values)
