"""The drop-in functions: `torch.nn.functional`'s pooling, and `pool` for what torch lacks."""

import pickle
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from tuner.errors import TunerError
from tuner.ops.eager import PLAIN_TYPES, can_launch, is_differentiating_forward
from tuner.ops.pooling import library
from tuner.ops.pooling.aten import dense
from tuner.ops.pooling.calls import Call, by_torch, checked_axes, is_channels_last, keeps_layout, torch_axes
from tuner.ops.pooling.geometry import Axis, IndexFormat, Pooling, ReduceOp
from tuner.ops.pooling.layers import MOST_CACHED, layer

Sizes: TypeAlias = int | Sequence[int]
Function: TypeAlias = Callable[[torch.Tensor], Any]

_MOST_KINDS = 16
_prepared: dict[Hashable, tuple[tuple[Callable[[torch.Tensor], bool], Function], ...]] = {}
"""By arguments, shape and grad mode: for each kind of tensor that came with them, a test for it and its function."""


def max_pool1d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `torch.nn.functional.max_pool1d`."""
    return drop_in(input, ("max", 1, kernel_size, stride, padding, ceil_mode, dilation, return_indices))


def max_pool2d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `torch.nn.functional.max_pool2d`."""
    return drop_in(input, ("max", 2, kernel_size, stride, padding, ceil_mode, dilation, return_indices))


def max_pool3d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `torch.nn.functional.max_pool3d`."""
    return drop_in(input, ("max", 3, kernel_size, stride, padding, ceil_mode, dilation, return_indices))


def avg_pool1d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """As `torch.nn.functional.avg_pool1d`."""
    return drop_in(input, ("avg", 1, kernel_size, stride, padding, ceil_mode, 1, False, count_include_pad))


def avg_pool2d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """As `torch.nn.functional.avg_pool2d`."""
    call = ("avg", 2, kernel_size, stride, padding, ceil_mode, 1, False, count_include_pad, divisor_override)
    return drop_in(input, call)


def avg_pool3d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """As `torch.nn.functional.avg_pool3d`."""
    call = ("avg", 3, kernel_size, stride, padding, ceil_mode, 1, False, count_include_pad, divisor_override)
    return drop_in(input, call)


def pool(
    input: torch.Tensor,
    reduce_op: ReduceOp,
    window: Sizes,
    stride: Sizes | None = None,
    padding: int | Sequence[Sizes] = 0,
    dilation: Sizes = 1,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    output_index: bool = False,
    index_format: IndexFormat = "plane",
) -> Any:
    """Any pooling of a batch. The arguments are a workload's options, and the result has the input's layout."""
    if reduce_op not in ("max", "min", "avg", "sum"):
        raise TunerError(f"pool: reduce_op is {reduce_op!r}; write 'max', 'min', 'avg' or 'sum'")
    if index_format not in ("plane", "tensor", "compact"):
        raise TunerError(f"pool: index_format is {index_format!r}; write 'plane', 'tensor' or 'compact'")
    if output_index and reduce_op in ("avg", "sum"):
        raise TunerError(f"pool: {reduce_op} picks no element; leave output_index out, or use max or min")
    if divisor_override is not None and not (reduce_op == "avg" and type(divisor_override) is int and divisor_override):
        raise TunerError(f"pool: divisor_override is {divisor_override!r}; only avg takes one, a whole number but 0")
    if not isinstance(input, torch.Tensor):
        raise TunerError(f"pool: input is a {type(input).__name__}; pass a tensor")
    if is_differentiating_forward():
        raise TunerError("pool has no forward-mode derivative; use the backward, or a max_pool or avg_pool function")
    axes = checked_axes(input, window, stride, padding, dilation, ceil_mode)
    traits = (reduce_op, bool(count_include_pad), divisor_override, index_format if output_index else None)
    if not can_launch(input) or input.is_meta:
        return _by_operator(axes, traits, input)
    if has_torch_function_unary(input):
        return handle_torch_function(eager_pool, (input,), input, axes, traits)
    return eager_pool(input, axes, traits)


def eager_pool(x: torch.Tensor, axes: tuple[Axis, ...], traits: tuple[Any, ...]) -> Any:
    pooling = pooling_for(x, axes, traits)
    return layer(pooling, x.dtype, x.device, trains(x))(dense(x, pooling))


def drop_in(x: torch.Tensor, arguments: tuple[Any, ...]) -> Any:
    """`arguments` are a `Call`'s fields. All but a first call take the short way through the loop."""
    if torch.compiler.is_compiling():
        return _traced(x, Call(*arguments))
    if type(x) not in PLAIN_TYPES or torch._C._len_torch_dispatch_stack() or is_differentiating_forward():
        return by_torch(x, Call(*arguments))
    if has_torch_function_unary(x):
        return handle_torch_function(drop_in, (x,), x, arguments)
    try:
        # As bytes, lists can be keys, and 2.0 or True, which torch refuses, are not taken for 2 or 1.
        key = (pickle.dumps(arguments), x.shape, torch.is_grad_enabled())
    except Exception:  # No argument that we take fails to pickle, and a nested tensor has no shape.
        return by_torch(x, Call(*arguments))
    known = _prepared.get(key, ())
    for is_alike, function in known:
        if is_alike(x):
            return function(x)
    call = Call(*arguments)
    if not can_launch(x) or not _is_ours(x) or (axes := torch_axes(x, call)) is None:
        return by_torch(x, call)
    if len(_prepared) >= MOST_CACHED:
        _prepared.clear()
    function = _prepare(x, call, axes)
    _prepared[key] = ((_guard(x), function), *known[: _MOST_KINDS - 1])
    return function(x)


def _guard(x: torch.Tensor) -> Callable[[torch.Tensor], bool]:
    """Dynamo's check, in one call, of type, dtype, device, strides, `requires_grad` and dispatch keys.

    It sees tracing and `torch.func`, but neither dispatch modes nor forward-mode AD.
    """
    guards: Any = torch._C._dynamo.guards
    guard = guards.TensorGuards(x, dynamic_dims_sizes=[list(x.shape)], dynamic_dims_strides=[list(x.stride())])
    return guard.check  # type: ignore[no-any-return]


def _traced(x: torch.Tensor, call: Call) -> Any:
    axes = torch_axes(x, call)
    if axes is None or not _is_ours(x):
        return by_torch(x, call)
    return _fitted(partial(_by_operator, axes, traits_of(call)), call.rank, keeps_layout(x, call, trains(x)), x)


def trains(x: torch.Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def traits_of(call: Call) -> tuple[Any, ...]:
    """What `library.options_of` takes besides the axes."""
    return call.reduce_op, call.count_include_pad, call.divisor_override, "plane" if call.return_indices else None


def pooling_for(batch: torch.Tensor, axes: tuple[Axis, ...], traits: tuple[Any, ...]) -> Pooling:
    return library.pooling_of(batch.shape, is_channels_last(batch), *library.options_of(axes, *traits))


def as_batch(x: torch.Tensor, rank: int) -> torch.Tensor:
    """Adding the axis in channels-last order gives it a stride that does not hide such a layout."""
    return x if x.dim() == rank + 2 else x.movedim(0, -1).unsqueeze(0).movedim(-1, 1)


def _is_ours(x: torch.Tensor) -> bool:
    """CUDA's autocast leaves pooling alone. The CPU's widens some of it."""
    return x.is_cuda or (x.is_cpu and not torch.is_autocast_enabled("cpu"))


def _prepare(x: torch.Tensor, call: Call, axes: tuple[Axis, ...]) -> Function:
    """The function for this call on any tensor of this shape, strides, dtype and device."""
    batch = as_batch(x, call.rank)
    pooling = pooling_for(batch, axes, traits_of(call))
    run = layer(pooling, x.dtype, x.device, trains(x))
    as_it_is = not pooling.channels_last or keeps_layout(x, call, trains(x))
    if batch is x and as_it_is and pooling.is_dense(tuple(x.shape), x.stride()):
        return run
    return partial(_fitted, lambda batch: run(dense(batch, pooling)), call.rank, as_it_is)


def _fitted(run: Function, rank: int, as_it_is: bool, x: torch.Tensor) -> Any:
    """Gives `run` a batch, and its results the axes and the layout that torch's would have."""
    result = run(as_batch(x, rank))
    results = result if isinstance(result, tuple) else (result,)
    if x.dim() == rank + 1:
        results = tuple([each.squeeze(0) for each in results])
    if not as_it_is:
        results = tuple([each.contiguous() for each in results])
    return results if isinstance(result, tuple) else results[0]


def _by_operator(axes: tuple[Axis, ...], traits: tuple[Any, ...], x: torch.Tensor) -> Any:
    reduce_op, count_include_pad, divisor, index_format = traits
    kept = "compact" if trains(x) and reduce_op in ("max", "min") else None
    y, indices = library.pool(x, *library.options_of(axes, reduce_op, count_include_pad, divisor, index_format or kept))
    return y if index_format is None else (y, indices)
