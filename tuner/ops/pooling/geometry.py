"""Sizes, windows and divisors of a pooling, for every rank, memory layout, variant and direction."""

from dataclasses import dataclass, replace
from math import prod
from typing import Literal, TypeAlias

ReduceOp: TypeAlias = Literal["max", "min", "avg", "sum"]
IndexFormat: TypeAlias = Literal["plane", "tensor", "compact"]


@dataclass(frozen=True)
class Axis:
    """One pooled axis. Output `o` reads the inputs at `o * stride + tap * dilation - pad_left`."""

    size: int
    window: int
    stride: int
    dilation: int = 1
    pad_left: int = 0
    pad_right: int = 0
    ceil_mode: bool = False

    @property
    def extent(self) -> int:
        """The distance that a window spans."""
        return self.dilation * (self.window - 1) + 1

    @property
    def padded_size(self) -> int:
        return self.pad_left + self.size + self.pad_right

    @property
    def out_size(self) -> int:
        """`ceil_mode` keeps a last window that overhangs the padding, unless it starts past the input."""
        if not self.ceil_mode:
            return (self.padded_size - self.extent) // self.stride + 1
        last = (self.padded_size - self.extent + self.stride - 1) // self.stride
        return last if last * self.stride >= self.pad_left + self.size else last + 1

    @property
    def reach(self) -> int:
        """One past the last position that any window reads."""
        return self.taps(self.out_size - 1).stop

    @property
    def overlaps(self) -> bool:
        return self.out_size > 1 and self.extent > self.stride

    @property
    def is_global(self) -> bool:
        return self.taps(0) == range(self.size) and self.out_size == 1

    def cells(self, backward: bool) -> int:
        """The steps that cover the axis: outputs, or for the backward, strides of inputs."""
        return -(-self.size // self.stride) if backward else self.out_size

    def taps(self, output: int) -> range:
        """The positions that an output reads, those in the padding included."""
        start = output * self.stride - self.pad_left
        return range(start, start + self.extent, self.dilation)

    def readers(self, position: int) -> list[int]:
        """The outputs that would read a position if the axis had no ends, in order."""
        starts = range(position + self.pad_left - self.extent + 1, position + self.pad_left + 1, self.dilation)
        return [start // self.stride for start in starts if start % self.stride == 0]

    def count(self, output: int, within: range) -> int:
        """How many of an output's taps lie in a range of positions."""
        start = self.taps(output).start
        first = max(0, -((start - within.start) // self.dilation))
        return max(0, min(self.window, -((start - within.stop) // self.dilation)) - first)

    def has_empty_window(self) -> bool:
        """Whether some output reads nothing but padding. Only dilation lets an inner window step over the input."""
        suspects = range(self.out_size) if self.dilation > self.size else (0, self.out_size - 1)
        return not all(self.count(output, range(self.size)) for output in suspects)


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
    count_include_pad: bool = True
    divisor_override: int | None = None
    index_format: IndexFormat = "plane"
    backward: bool = False
    """The input's gradient is wanted, from the output's gradient and, for max and min, the indices."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.batch, self.channels, *(axis.size for axis in self.axes))

    @property
    def out_shape(self) -> tuple[int, ...]:
        return (self.batch, self.channels, *(axis.out_size for axis in self.axes))

    @property
    def taps(self) -> int:
        return prod([axis.window for axis in self.axes])

    @property
    def plane(self) -> int:
        """The inputs of one channel of one sample."""
        return prod([axis.size for axis in self.axes])

    @property
    def is_global(self) -> bool:
        return all(axis.is_global for axis in self.axes)

    @property
    def selects(self) -> bool:
        """Whether each output is one of the inputs, and so is exact and has an index."""
        return self.reduce_op in ("max", "min")

    @property
    def identity(self) -> float:
        """What the padding holds."""
        return 0.0 if self.backward else {"max": float("-inf"), "min": float("inf")}.get(self.reduce_op, 0.0)

    @property
    def inner(self) -> int:
        """Both layouts lie in memory as (outer, *spatial, inner); this is the size of that last axis."""
        return self.channels if self.channels_last else 1

    @property
    def outer(self) -> int:
        return self.batch if self.channels_last else self.batch * self.channels

    @property
    def index_dtype(self) -> str:
        if self.index_format != "compact" or self.plane >= 2**31:
            return "int64"
        return "int16" if self.plane < 2**15 else "int32"

    @property
    def divisor(self) -> int:
        """The part of an output's divisor that all outputs share. `counted` gives the rest."""
        if self.reduce_op != "avg":
            return 1
        return self.divisor_override or prod([axis.window for axis in self.axes if self.counted(axis) is None])

    def counted(self, axis: Axis) -> range | None:
        """The positions whose taps count towards an average's divisor, or None if outputs do not differ along here."""
        if self.reduce_op != "avg" or self.divisor_override:
            return None
        within = range(-axis.pad_left, axis.size + axis.pad_right) if self.count_include_pad else range(axis.size)
        return None if within.start <= -axis.pad_left and axis.reach <= within.stop else within

    def for_training(self) -> tuple["Pooling", "Pooling"]:
        """The forward, which keeps indices for the backward where that needs them, and the backward."""
        keeps = self.selects and not self.output_index
        forward = replace(self, output_index=True, index_format="compact") if keeps else self
        index_format: IndexFormat = "compact" if forward.index_format == "compact" else "plane"
        return forward, replace(forward, backward=True, index_format=index_format)

    def with_unit_axis(self) -> "Pooling":
        """The same pooling with one more axis in front, of size 1."""
        return replace(self, axes=(Axis(1, 1, 1), *self.axes))

    def has_empty_window(self) -> bool:
        return any(axis.has_empty_window() for axis in self.axes)

    def strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The strides of a dense input or output of this logical shape."""
        inner, spatial = shape[1] if self.channels_last else 1, shape[2:]
        channel = 1 if self.channels_last else prod(spatial)
        return (prod(shape[1:]), channel, *(inner * prod(spatial[i + 1 :]) for i in range(len(spatial))))

    def is_dense(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
        return all(size == 1 or a == b for size, a, b in zip(shape, strides, self.strides(shape), strict=True))


def torch_has_windows(axes: tuple[Axis, ...], reduce_op: ReduceOp) -> bool:
    """torch pads evenly and by half a window at most. Its averages have no dilation and, in 3D, fit the input."""
    if not all(axis.pad_left == axis.pad_right <= axis.window // 2 for axis in axes):
        return False
    if reduce_op in ("max", "min"):
        return True
    return all(axis.dilation == 1 and (len(axes) < 3 or axis.window <= axis.size) for axis in axes)
