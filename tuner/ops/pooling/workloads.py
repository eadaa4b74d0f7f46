"""Pooling workloads: the options that users write, and what they stand for."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from tuner import Rejection, TunerError, Workload
from tuner.ops.options import Flag, NonNegative, Positive, as_options, read_table
from tuner.ops.pooling.geometry import Axis, IndexFormat, Pooling, ReduceOp
from tuner.space.archs import Arch

T = TypeVar("T")

_Shape = Annotated[
    list[Positive],
    Meta(min_length=3, max_length=5, description="[N, C, H, W], [N, C, W] or [N, C, D, H, W], all above 0"),
]
_PerAxis = Annotated[Positive | list[Positive], Meta(description="a whole number above 0, or one for each pooled axis")]
# Not a tuple: msgspec crashes on a union of a constrained int and a tuple of fixed length.
_Pair = Annotated[list[NonNegative], Meta(min_length=2, max_length=2)]
_Padding = Annotated[
    NonNegative | list[NonNegative | _Pair],
    Meta(description="a whole number, 0 or more, or for each pooled axis a number or a [left, right] pair"),
]
_SHORT_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
ELEMENT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
_SHOWN_IF_SET = ("ceil_mode", "count_include_pad", "divisor_override", "index_format", "backward")


class _Options(msgspec.Struct, frozen=True):
    shape: _Shape
    window: _PerAxis
    stride: _PerAxis = msgspec.field(default_factory=list)
    padding: _Padding = 0
    dilation: _PerAxis = 1
    reduce_op: ReduceOp = "max"
    output_index: Flag = False
    propagate_nan: Flag = True
    dtype: Literal["float16", "bfloat16", "float32", "float64", "fp16", "bf16", "fp32", "fp64"] = "float16"
    layout: Literal["channels_last", "channels_first"] = "channels_last"
    ceil_mode: Flag = False
    count_include_pad: Flag = True
    divisor_override: Annotated[int, Meta(description="a whole number, or 0 for none")] = 0
    index_format: IndexFormat = "plane"
    backward: Flag = False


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
        Axis(size, window, stride, dilation, pad[0], pad[1], options.ceil_mode)
        for size, window, stride, dilation, pad in zip(sizes, windows, strides, dilations, pads, strict=True)
    )
    for name, axis in zip("DHW"[-len(axes) :], axes, strict=True):
        check_axis(axis, f"{place}: along {name}")
    if options.backward and options.index_format == "tensor":
        raise TunerError(f"{place}: the backward reads indices within a plane; leave index_format out")
    if options.divisor_override and options.reduce_op != "avg":
        raise TunerError(f"{place}: {options.reduce_op} has no divisor; leave divisor_override out, or use avg")
    pooling = Pooling(
        batch=batch,
        channels=channels,
        axes=axes,
        channels_last=options.layout == "channels_last",
        reduce_op=options.reduce_op,
        output_index=options.output_index or (options.backward and options.reduce_op in ("max", "min")),
        propagate_nan=options.propagate_nan,
        count_include_pad=options.count_include_pad,
        divisor_override=options.divisor_override or None,
        index_format=options.index_format,
        backward=options.backward,
    )
    return pooling, _SHORT_DTYPES.get(options.dtype, options.dtype)


def recall(options: Mapping[str, Any]) -> tuple[Pooling, str]:
    """`read`, for the options of a concrete workload, which each of its spaces and distances asks for again."""
    return _recalled(msgspec.json.encode(dict(options)))


@lru_cache(maxsize=4096)
def _recalled(options: bytes) -> tuple[Pooling, str]:
    return read(Workload("", msgspec.json.decode(options)))


def check_axis(axis: Axis, place: str) -> None:
    if axis.out_size < 1:
        raise TunerError(
            f"{place}, the window spans {axis.extent} but the padded input only {axis.padded_size}; "
            "use a smaller window or more padding"
        )
    # torch lets a dilated window step over the whole input.
    if max(axis.pad_left, axis.pad_right) > axis.extent // 2 and axis.has_empty_window():
        raise TunerError(
            f"{place}, padding [{axis.pad_left}, {axis.pad_right}] leaves a window of {axis.window} "
            f"(dilation {axis.dilation}) with no input in it; use less padding"
        )


def written(pooling: Pooling, dtype: str, name: str | None = None) -> Workload:
    """The inverse of `read`, with the options spelled out. By default it is named after them."""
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
        ceil_mode=pooling.axes[0].ceil_mode,
        count_include_pad=pooling.count_include_pad,
        divisor_override=pooling.divisor_override or 0,
        index_format=pooling.index_format,
        backward=pooling.backward,
    )
    defaults = as_options(_Options(options.shape, options.window))
    spelled = as_options(options) | {"dtype": dtype}
    unset = {key for key in _SHOWN_IF_SET if spelled[key] == defaults[key]}
    shown = {key: value for key, value in spelled.items() if key not in unset}
    return Workload(_name(pooling, shown) if name is None else name, shown)


def sizes_name(options: Mapping[str, Any]) -> str:
    """Such as `16x64x56x56_k3_s2_p1`, from options that are spelled out."""

    def joined(values: list[int]) -> str:
        return str(values[0]) if len(set(values)) == 1 else "x".join(map(str, values))

    pads = [pad for pair in options["padding"] for pad in pair]
    sizes = ["x".join(map(str, options["shape"])), f"k{joined(options['window'])}", f"s{joined(options['stride'])}"]
    if any(pads):
        sizes.append(f"p{joined(pads)}")
    if max(options["dilation"]) > 1:
        sizes.append(f"d{joined(options['dilation'])}")
    return "_".join(sizes)


def _name(pooling: Pooling, options: Mapping[str, Any]) -> str:
    traits = {
        "ceil": pooling.axes[0].ceil_mode,
        "nopad": not pooling.count_include_pad,
        f"div{pooling.divisor_override}": pooling.divisor_override,
        f"{pooling.index_format}_idx": pooling.output_index,
        "backward": pooling.backward,
    }
    words = [pooling.reduce_op, sizes_name(options), options["dtype"], options["layout"]]
    return "_".join(words + [word for word, is_set in traits.items() if is_set])


def expand(workload: Workload) -> list[Workload]:
    return [written(*read(workload), workload.name)]


def why(workload: Workload, arch: Arch) -> Rejection | None:
    """CK keeps indices for max alone. Our kernel has them for min too, so only sums are refused."""
    pooling, _ = read(workload)
    if pooling.output_index and not pooling.selects:
        return Rejection("index_needs_max_or_min", f"output_index is true, but {pooling.reduce_op} picks no element")
    return None


def tolerance(workload: Workload) -> float | None:
    pooling, _ = read(workload)
    return 0.0 if pooling.selects and not pooling.backward else None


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
    channels = min(pooling.channels, 2 if len(axes) == 3 else 3)
    return written(replace(pooling, batch=2, channels=channels, axes=tuple(axes)), dtype, workload.name)
