"""Pooling workloads: the options that users write, and what they stand for."""

from dataclasses import replace
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta

from tuner import Rejection, TunerError, Workload
from tuner.ops.options import Flag, NonNegative, Positive, as_options, read_table
from tuner.ops.pooling.geometry import Axis, Pooling, ReduceOp
from tuner.space.archs import Arch

T = TypeVar("T")

_Shape = Annotated[
    list[Positive],
    Meta(min_length=4, max_length=5, description="[N, C, H, W] or [N, C, D, H, W], all above 0, whatever the layout"),
]
_PerAxis = Annotated[Positive | list[Positive], Meta(description="a whole number above 0, or one for each pooled axis")]
# Not a tuple: msgspec crashes on a union of a constrained int and a tuple of fixed length.
_Pair = Annotated[list[NonNegative], Meta(min_length=2, max_length=2)]
_Padding = Annotated[
    NonNegative | list[NonNegative | _Pair],
    Meta(description="a whole number, 0 or more, or for each pooled axis a number or a [left, right] pair"),
]
_SHORT_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}


class _Options(msgspec.Struct, frozen=True):
    shape: _Shape
    window: _PerAxis
    stride: _PerAxis = msgspec.field(default_factory=list)
    padding: _Padding = 0
    dilation: _PerAxis = 1
    reduce_op: ReduceOp = "max"
    output_index: Flag = False
    propagate_nan: Flag = True
    dtype: Literal["float16", "bfloat16", "float32", "fp16", "bf16", "fp32"] = "float16"
    layout: Literal["channels_last", "channels_first"] = "channels_last"


def read(workload: Workload, place: str | None = None) -> tuple[Pooling, str]:
    """A workload's pooling, and torch's name for its dtype. Mistakes are reported at `place`."""
    place = place or f"pooling workload {workload.name!r}"
    options = read_table(workload.options, _Options, place)
    batch, channels, *sizes = options.shape

    def per_axis(name: str, value: int | list[T]) -> list[int] | list[T]:
        if isinstance(value, int):
            return [value] * len(sizes)
        if len(value) != len(sizes):
            raise TunerError(
                f"{place}: {name} is {value}, but shape {options.shape} has {len(sizes)} pooled axes; "
                "write one number, or one for each axis"
            )
        return value

    pads = [[pad, pad] if isinstance(pad, int) else pad for pad in per_axis("padding", options.padding)]
    windows = per_axis("window", options.window)
    strides = per_axis("stride", options.stride or windows)
    dilations = per_axis("dilation", options.dilation)
    axes = tuple(
        Axis(size, window, stride, dilation, *pad)
        for size, window, stride, dilation, pad in zip(sizes, windows, strides, dilations, pads, strict=True)
    )
    for name, axis in zip("DHW"[-len(axes) :], axes, strict=True):
        _check_axis(axis, f"{place}: along {name}")
    pooling = Pooling(
        batch=batch,
        channels=channels,
        axes=axes,
        channels_last=options.layout == "channels_last",
        reduce_op=options.reduce_op,
        output_index=options.output_index,
        propagate_nan=options.propagate_nan,
    )
    return pooling, _SHORT_DTYPES.get(options.dtype, options.dtype)


def _check_axis(axis: Axis, place: str) -> None:
    if axis.extent > axis.padded_size:
        raise TunerError(
            f"{place}, the window spans {axis.extent} but the padded input only {axis.padded_size}; "
            "use a smaller window or more padding"
        )
    if axis.has_empty_window():
        raise TunerError(
            f"{place}, padding [{axis.pad_left}, {axis.pad_right}] leaves a window of {axis.window} "
            f"(dilation {axis.dilation}) with no input in it; use less padding"
        )


def _written(name: str, pooling: Pooling, dtype: str) -> Workload:
    """The inverse of `read`, with every option spelled out."""
    options = _Options(
        shape=list(pooling.shape),
        window=[axis.window for axis in pooling.axes],
        stride=[axis.stride for axis in pooling.axes],
        padding=[[axis.pad_left, axis.pad_right] for axis in pooling.axes],
        dilation=[axis.dilation for axis in pooling.axes],
        reduce_op=pooling.reduce_op,
        output_index=pooling.output_index,
        propagate_nan=pooling.propagate_nan,
        layout="channels_last" if pooling.channels_last else "channels_first",
    )
    return Workload(name, as_options(options) | {"dtype": dtype})


def expand(workload: Workload) -> list[Workload]:
    return [_written(workload.name, *read(workload))]


def why(workload: Workload, arch: Arch) -> Rejection | None:
    """CK keeps indices for max alone. Our kernel has them for min too, so only sums are refused."""
    pooling, _ = read(workload)
    if pooling.output_index and not pooling.selects:
        return Rejection("index_needs_max_or_min", f"output_index is true, but {pooling.reduce_op} picks no element")
    return None


def tolerance(workload: Workload) -> float | None:
    return 0.0 if read(workload)[0].selects else None


def shrink(workload: Workload) -> Workload:
    """A few dozen outputs and at most three taps an axis: the interpreter pays for each program and each step."""
    pooling, dtype = read(workload)
    axes = []
    for axis in pooling.axes:
        small = replace(axis, window=min(axis.window, 3))
        most_padding = small.extent // 2
        pad_left, pad_right = min(axis.pad_left, most_padding), min(axis.pad_right, most_padding)
        size = max(small.extent, small.extent + axis.stride - pad_left - pad_right)
        axes.append(replace(small, size=size, pad_left=pad_left, pad_right=pad_right))
    channels = 3 if len(axes) == 2 else 2
    return _written(workload.name, replace(pooling, batch=2, channels=channels, axes=tuple(axes)), dtype)
