"""Sizes and windows of a pooling, for every rank, memory layout and variant."""

from dataclasses import dataclass
from math import prod
from typing import Literal, TypeAlias

ReduceOp: TypeAlias = Literal["max", "min", "avg", "sum"]


@dataclass(frozen=True)
class Axis:
    """One pooled axis. Output `o` reads the inputs at `o * stride + tap * dilation - pad_left`."""

    size: int
    window: int
    stride: int
    dilation: int = 1
    pad_left: int = 0
    pad_right: int = 0

    @property
    def extent(self) -> int:
        """The distance that a window spans."""
        return self.dilation * (self.window - 1) + 1

    @property
    def padded_size(self) -> int:
        return self.pad_left + self.size + self.pad_right

    @property
    def out_size(self) -> int:
        return (self.padded_size - self.extent) // self.stride + 1

    def taps(self, output: int) -> range:
        """The positions that an output reads, those in the padding included."""
        start = output * self.stride - self.pad_left
        return range(start, start + self.extent, self.dilation)

    def has_empty_window(self) -> bool:
        """Whether some output reads nothing but padding."""
        return not all(any(0 <= tap < self.size for tap in self.taps(output)) for output in range(self.out_size))


@dataclass(frozen=True)
class Pooling:
    """What to compute from a dense tensor of logical shape (batch, channels, *spatial)."""

    batch: int
    channels: int
    axes: tuple[Axis, ...]
    channels_last: bool
    reduce_op: ReduceOp
    output_index: bool
    propagate_nan: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.batch, self.channels, *(axis.size for axis in self.axes))

    @property
    def out_shape(self) -> tuple[int, ...]:
        return (self.batch, self.channels, *(axis.out_size for axis in self.axes))

    @property
    def taps(self) -> int:
        return prod(axis.window for axis in self.axes)

    @property
    def selects(self) -> bool:
        """Whether each output is one of the inputs, and so is exact and has an index."""
        return self.reduce_op in ("max", "min")

    @property
    def identity(self) -> float:
        """What the padding holds."""
        return {"max": float("-inf"), "min": float("inf")}.get(self.reduce_op, 0.0)

    @property
    def inner(self) -> int:
        """Both layouts lie in memory as (outer, *spatial, inner); this is the size of that last axis."""
        return self.channels if self.channels_last else 1

    def strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The strides of a dense input or output of this logical shape."""
        spatial = shape[2:]
        channel = 1 if self.channels_last else prod(spatial)
        return (prod(shape[1:]), channel, *(self.inner * prod(spatial[i + 1 :]) for i in range(len(spatial))))
