"""To FP8 with block scales, and back."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import torch

from tuner import TunerError
from tuner.layout.algebra import integers
from tuner.ops.eager import can_launch
from tuner.ops.scale_factors.allocation import empty_quantized
from tuner.ops.scale_factors.k_groups import lengths_on, read_ks
from tuner.ops.scale_factors.layouts import LAYOUTS, SfLayout, get_layout
from tuner.ops.scale_factors.problems import KGroups, Quantization, why_not_quantize
from tuner.ops.scale_factors.running import check_tensor, launch, refuse, run, untraced
from tuner.ops.scale_factors.transforms import restore

Recipe: TypeAlias = Literal["per_token", "per_block", "mx"] | Sequence[int]

RECIPES = {"per_token": (1, 128), "per_block": (128, 128), "mx": (1, 32)}
_OPERANDS = (torch.bfloat16, torch.float16, torch.float32)


def quantize(
    x: torch.Tensor,
    recipe: Recipe = "per_token",
    *,
    layout: SfLayout | str = "k_major",
    ue8m0: bool | None = None,
    ks: Sequence[int] | None = None,
    ks_tensor: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """A ([groups,] mn, k) operand as contiguous float8_e4m3fn values, and their scales in a layout.

    `recipe` is a name or (gran_mn, gran_k). `ue8m0` rounds the scales up to powers of two, and is the default for "mx"
    and for layouts that hold nothing else. For the layout k_grouped, `x` and the values are (sum(ks), mn).
    """
    check_tensor(x, "x")
    layout, (gran_mn, gran_k) = get_layout(layout), _gran(recipe)
    if ue8m0 is None:
        ue8m0 = layout.element == "ue8m0" or (isinstance(recipe, str) and recipe == "mx")
    elif not ue8m0 and layout.element == "ue8m0":
        raise TunerError(f"ue8m0 is {ue8m0!r}, but {layout.name} holds only powers of two; leave ue8m0 out")
    if layout.k_grouped or ks is not None:
        return _k_grouped(x, gran_mn, gran_k, layout, ks, ks_tensor)
    if can_launch(x):
        q, sf = launch(x, _remembered(x.shape, x.dtype, gran_mn, gran_k, layout, bool(ue8m0)))
    elif layout is LAYOUTS.get(layout.name):
        q, sf = torch.ops.tuner.quantize(x.detach(), gran_mn, gran_k, layout.name, bool(ue8m0))
    else:  # An operator can take a layout only by its name, which says nothing of one that a user built.
        q, sf = _into_own_layout(x, gran_mn, gran_k, layout, bool(ue8m0))
    return q, sf


def dequantize(
    q: torch.Tensor,
    sf: torch.Tensor,
    recipe: Recipe = "per_token",
    *,
    layout: SfLayout | str = "k_major",
    ks: Sequence[int] | None = None,
) -> torch.Tensor:
    """The float32 values that a result of `quantize` stands for."""
    check_tensor(q, "q")
    layout, (gran_mn, gran_k) = get_layout(layout), _gran(recipe)
    _check_rank(q.shape, "q")
    values = q.mT.float() if layout.k_grouped else q.float()
    quantization = _checked(values.shape, values.dtype, gran_mn, gran_k, layout, False)
    scales = restore(sf, layout, quantization.scales(values.shape), ks=ks, gran_k=gran_k)
    rows, columns = (torch.arange(size, device=q.device) for size in values.shape[-2:])
    rows_per_scale = gran_mn // quantization.transform(values.shape).repeats
    values = values * scales[..., rows // rows_per_scale, :][..., columns // gran_k]
    return values.mT if layout.k_grouped else values


@untraced
def _into_own_layout(x: torch.Tensor, gran_mn: int, gran_k: int, layout: SfLayout, ue8m0: bool) -> Any:
    return run(x, _remembered(x.shape, x.dtype, gran_mn, gran_k, layout, ue8m0))


@untraced
def _k_grouped(
    x: torch.Tensor,
    gran_mn: int,
    gran_k: int,
    layout: SfLayout,
    ks: Sequence[int] | None,
    ks_tensor: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    lengths = read_ks(ks, layout)
    if x.dim() != 2 or x.shape[0] != sum(lengths):
        raise TunerError(f"x has shape {tuple(x.shape)}; for {layout.name} and these ks, pass ({sum(lengths)}, mn)")
    quantization = _remembered(x.shape[::-1], x.dtype, gran_mn, gran_k, layout, True, lengths)
    q, sf = run(x.t(), quantization, lengths_on(x.device, lengths, ks_tensor))
    return q.t(), sf


def _gran(recipe: Recipe) -> tuple[int, ...]:
    sizes = RECIPES.get(recipe, ()) if isinstance(recipe, str) else integers(recipe, "recipe", least=1)
    if len(sizes) != 2:
        raise TunerError(f"recipe is {recipe!r}; pass {', '.join(map(repr, RECIPES))} or (gran_mn, gran_k)")
    return sizes


def _check_rank(shape: Sequence[int], name: str) -> None:
    if len(shape) not in (2, 3):
        raise TunerError(f"{name} has shape {tuple(shape)}; view it as (mn, k) or (groups, mn, k)")


def _checked(
    shape: Sequence[int],
    dtype: torch.dtype,
    gran_mn: int,
    gran_k: int,
    layout: SfLayout,
    ue8m0: bool,
    ks: Sequence[int] | None = None,
) -> Quantization:
    _check_rank(shape, "x")
    if dtype not in _OPERANDS:
        raise TunerError(f"x is {dtype}; pass bfloat16, float16 or float32")
    if mistake := why_not_quantize(gran_mn, gran_k, ks):
        raise TunerError(mistake)
    quantization = Quantization(gran_mn, gran_k, layout, ue8m0, None if ks is None else KGroups.of(ks, gran_k))
    if rejection := layout.why_not_hold(quantization.scales(shape)):
        refuse(rejection)
    return quantization


_remembered = functools.lru_cache(4096)(_checked)


@torch.library.custom_op("tuner::quantize", mutates_args=())
def _traced(x: torch.Tensor, gran_mn: int, gran_k: int, layout: str, ue8m0: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """What `torch.compile` and other tracers see."""
    q, sf = run(x, _remembered(x.shape, x.dtype, gran_mn, gran_k, LAYOUTS[layout], ue8m0))
    return q, sf


@_traced.register_fake
def _(x: torch.Tensor, gran_mn: int, gran_k: int, layout: str, ue8m0: bool) -> tuple[torch.Tensor, torch.Tensor]:
    return empty_quantized(x, _checked(x.shape, x.dtype, gran_mn, gran_k, LAYOUTS[layout], ue8m0))
