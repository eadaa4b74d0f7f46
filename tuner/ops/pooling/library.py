"""Pooling as torch operators, which is how `torch.compile` and `torch.export` see it. Eager calls go around them."""

from typing import Any

import torch

from tuner.ops.pooling.aten import dense
from tuner.ops.pooling.calls import is_channels_last, make_axes
from tuner.ops.pooling.geometry import Axis, Pooling
from tuner.ops.pooling.launcher import allocate
from tuner.ops.pooling.layers import plane_indices, runner, transformable_backward

_OPTIONS = (
    "str reduce_op, SymInt[] window, SymInt[] stride, SymInt[] dilation, SymInt[] pad_left, SymInt[] pad_right, "
    "bool ceil_mode, bool count_include_pad, SymInt? divisor_override, str? index_format"
)


def options_of(
    axes: tuple[Axis, ...], reduce_op: str, count_include_pad: bool, divisor: int | None, index_format: str | None
) -> tuple[Any, ...]:
    """The arguments that both operators end with. With no `index_format` there are no indices."""
    names = ("window", "stride", "dilation", "pad_left", "pad_right")
    lists = [[getattr(axis, name) for axis in axes] for name in names]
    return (reduce_op, *lists, axes[0].ceil_mode, count_include_pad, divisor, index_format)


def pooling_of(shape: Any, channels_last: bool, *options: Any) -> Pooling:
    """The inverse of `options_of`."""
    reduce_op, *geometry, count_include_pad, divisor, index_format = options
    return Pooling(
        batch=shape[0],
        channels=shape[1],
        axes=make_axes(shape[2:], *geometry),
        channels_last=channels_last,
        reduce_op=reduce_op,
        output_index=index_format is not None,
        propagate_nan=True,
        count_include_pad=count_include_pad,
        divisor_override=divisor,
        index_format=index_format or "plane",
    )


@torch.library.custom_op("tuner::pool", mutates_args=(), schema=f"(Tensor x, {_OPTIONS}) -> (Tensor, Tensor)")
def pool(x: torch.Tensor, *options: Any) -> tuple[torch.Tensor, torch.Tensor]:
    pooling = pooling_of(x.shape, is_channels_last(x), *options)
    result = runner(pooling, x.dtype, x.device).run(dense(x, pooling))
    return result if pooling.output_index else (result, _no_indices(x))


@pool.register_fake
def _(x: torch.Tensor, *options: Any) -> tuple[torch.Tensor, torch.Tensor]:
    y, indices = allocate(x, pooling_of(x.shape, is_channels_last(x), *options))
    return y, _no_indices(x) if indices is None else indices


def _no_indices(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(0, dtype=torch.int64)


@torch.library.custom_op(
    "tuner::pool_backward",
    mutates_args=(),
    schema=f"(Tensor gradients, Tensor? indices, SymInt[] shape, bool channels_last, {_OPTIONS}) -> Tensor",
)
def pool_backward(gradients: torch.Tensor, indices: torch.Tensor | None, *problem: Any) -> Any:
    _, pooling = pooling_of(*problem).for_training()
    tensors = [dense(each, pooling) for each in (gradients, indices) if each is not None]
    return runner(pooling, gradients.dtype, gradients.device).run(*tensors)


@pool_backward.register_fake
def _(gradients: torch.Tensor, indices: torch.Tensor | None, *problem: Any) -> torch.Tensor:
    return allocate(gradients, pooling_of(*problem).for_training()[1])[0]


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    x, *options = inputs
    ctx.problem = (list(x.shape), is_channels_last(x), *options)
    pooling = pooling_of(*ctx.problem)
    if pooling.selects:
        ctx.save_for_backward(output[1] if pooling.output_index else x)


def _backward(ctx: Any, gradients: torch.Tensor, _: Any) -> tuple[torch.Tensor | None, ...]:
    pooling, indices = pooling_of(*ctx.problem), None
    if pooling.output_index:
        indices = plane_indices(ctx.saved_tensors[0], pooling)
    elif pooling.selects:  # The graph was traced with no gradient in mind.
        _, indices = pool(ctx.saved_tensors[0].detach(), *ctx.problem[2:-1], "compact")
    if torch.is_grad_enabled():
        result = transformable_backward(gradients, pooling, indices)
    else:
        result = pool_backward(gradients, indices, *ctx.problem)
    return result, *[None] * len(ctx.problem[2:])


pool.register_autograd(_backward, setup_context=_set_up)
