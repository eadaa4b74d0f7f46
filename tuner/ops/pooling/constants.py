"""A pooling as its kernels see it. The batch size is left out, so that one binary serves them all.

These are plain fields with no methods, because Triton's cache knows a constant only by its `repr`.
"""

from math import gcd, prod
from typing import NamedTuple

from tuner.ops.pooling.geometry import Axis, Pooling


class AxisConstants(NamedTuple):
    size: int
    out_size: int
    window: int
    stride: int
    dilation: int
    pad_left: int
    pitch: int
    """The axis's stride within a plane of inputs."""
    out_pitch: int
    padded: bool
    """Whether any tap lies outside the input."""
    counted: tuple[int, int] | None
    """The start and the end of `Pooling.counted`."""
    readers: int
    """The most outputs that read one input."""
    reader_step: int
    """The distance between two of them."""


class Constants(NamedTuple):
    axes: tuple[AxisConstants, ...]
    inner: int
    plane: int
    out_plane: int
    taps: int
    readers: int
    reduce_op: str
    sums: bool
    identity: float
    propagate_nan: bool
    scale: float
    backward: bool
    whole_tensor_indices: bool
    has_empty_window: bool
    early: bool
    """Whether the kernel may be launched before the one ahead of it has ended, and so must wait for that."""


def constants(pooling: Pooling, early: bool) -> Constants:
    axes = tuple(_axis(pooling, axis, pooling.axes[i + 1 :]) for i, axis in enumerate(pooling.axes))
    return Constants(
        axes=axes,
        inner=pooling.inner,
        plane=pooling.plane,
        out_plane=prod(pooling.out_shape[2:]),
        taps=pooling.taps,
        readers=prod(axis.readers for axis in axes),
        reduce_op=pooling.reduce_op,
        sums=not pooling.selects,
        identity=pooling.identity,
        propagate_nan=pooling.propagate_nan,
        scale=1 / pooling.divisor,
        backward=pooling.backward,
        whole_tensor_indices=pooling.index_format == "tensor",
        has_empty_window=pooling.has_empty_window(),
        early=early,
    )


def _axis(pooling: Pooling, axis: Axis, later: tuple[Axis, ...]) -> AxisConstants:
    counted = pooling.counted(axis)
    reader_step = axis.dilation // gcd(axis.stride, axis.dilation)
    readers = min((axis.extent - 1) // axis.stride, axis.out_size - 1) // reader_step + 1
    return AxisConstants(
        size=axis.size,
        out_size=axis.out_size,
        window=axis.window,
        stride=axis.stride,
        dilation=axis.dilation,
        pad_left=axis.pad_left,
        pitch=prod(each.size for each in later),
        out_pitch=prod(each.out_size for each in later),
        padded=axis.pad_left > 0 or axis.reach > axis.size,
        counted=None if counted is None else (counted.start, counted.stop),
        readers=readers,
        reader_step=reader_step,
    )
