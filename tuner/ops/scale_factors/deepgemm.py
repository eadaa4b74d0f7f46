"""DeepGEMM's two transform functions. A refusal ends with the name of the check that failed, in brackets."""

import functools
import re
from collections.abc import Sequence
from typing import NoReturn

import torch

from tuner import Rejection, TensorSpec, TunerError
from tuner.applying.devices import gpu_of
from tuner.layout.algebra import integers
from tuner.ops.scale_factors.k_groups import groups_of, lengths_on, read_ks
from tuner.ops.scale_factors.layouts import (
    K_GROUPED,
    K_MAJOR,
    MN_MAJOR,
    MN_MAJOR_DENSE,
    PACKED_UE8M0,
    SCALES_PER_WORD,
    SfLayout,
)
from tuner.ops.scale_factors.problems import Transform
from tuner.ops.scale_factors.readers import DEEPGEMM_LAYOUTS, why_not_deepgemm
from tuner.ops.scale_factors.running import check_tensor, refuse, transformed, untraced
from tuner.ops.scale_factors.transforms import moved
from tuner.space.archs import DEFAULT_ARCH, Arch, get_arch
from tuner.space.operations import cdiv

_K_ALIGNMENT = 32
_DTYPES = {torch.float32: "float32", torch.int32: "int32"}


@untraced
def transform_sf_into_required_layout(
    sf: torch.Tensor,
    mn: int,
    k: int,
    recipe: Sequence[int],
    num_groups: int | None = None,
    is_sfa: bool | None = False,
    disable_ue8m0_cast: bool = False,
    *,
    arch: Arch | str | None = None,
) -> torch.Tensor:
    """The scales of an `mn` x `k` operand as DeepGEMM reads them on `arch`, by default the present one.

    `recipe` is (gran_m, gran_n, gran_k), of which `is_sfa` picks two, or else (gran_mn, gran_k).
    """
    check_tensor(sf, "sf")
    mn, k = integers((mn, k), "(mn, k)", least=0)
    gran_mn, gran_k = _gran(recipe, is_sfa)
    _check_sizes(sf, mn, k, gran_mn, gran_k, num_groups)
    layout = _required(gran_mn, gran_k, _DTYPES[sf.dtype], _family(arch, sf.device), bool(disable_ue8m0_cast))
    if layout is MN_MAJOR:
        return moved(sf, layout)
    if layout is K_MAJOR:
        if not (sf.is_contiguous() or MN_MAJOR_DENSE.holds(sf.shape, sf.stride(), sf.shape)):
            _refuse("not_contiguous", f"sf has strides {sf.stride()}; pass sf.contiguous(), or its dense transpose")
        return sf
    return _checked_words(sf) if sf.dtype == torch.int32 else transformed(sf, Transform(layout, gran_mn, mn))


@untraced
def transform_k_grouped_sf_into_required_layout(
    sf: torch.Tensor,
    ks: Sequence[int],
    ks_tensor: torch.Tensor | None,
    recipe: Sequence[int],
    *,
    arch: Arch | str | None = None,
) -> torch.Tensor:
    """The scales of operands that are joined along K, with lengths `ks`, of which `ks_tensor` is an int32 copy.

    On sm90 `sf` is (mn, blocks along K). On sm100 it is the transpose of that.
    """
    check_tensor(sf, "sf")
    if sf.dim() != 2:
        _refuse("rank", f"sf has shape {tuple(sf.shape)}; groups along K make one matrix, so pass two axes")
    family, sizes = _family(arch, sf.device), integers(recipe, "recipe")
    known = [(1, 1, gran_k) for gran_k in (MN_MAJOR if family == "sm90" else K_GROUPED).gran_ks]
    if sizes not in known:
        _refuse("recipe", f"recipe is {sizes}; for groups along K on {family}, pass {' or '.join(map(str, known))}")
    if (family, sf.dtype) == ("sm90", torch.float32):
        return moved(sf, MN_MAJOR)
    if family not in K_GROUPED.archs or sf.dtype not in _DTYPES:
        reason = f"DeepGEMM has no K-grouped layout for {sf.dtype} on {family}; pass float32, for sm90 or sm100"
        _refuse("unknown_transformation", reason)

    lengths = read_ks(ks, K_GROUPED)
    if ragged := [k for k in lengths if k % _K_ALIGNMENT]:
        _refuse("k_alignment", f"ks has {ragged[0]}; pad each group to a multiple of {_K_ALIGNMENT}")
    k_groups, is_packed = groups_of(lengths, sizes[2]), sf.dtype == torch.int32
    if is_packed and not sf.is_contiguous():
        _refuse("not_contiguous", f"sf has strides {sf.stride()}; pass sf.contiguous()")
    rows = k_groups.padded_columns // SCALES_PER_WORD if is_packed else k_groups.columns
    if sf.shape[0] != rows:
        _refuse("shape_k", f"sf has shape {tuple(sf.shape)}; for these ks on {family}, pass ({rows}, mn)")
    if rejection := K_GROUPED.why_not_hold((sf.shape[1], k_groups.columns)):
        refuse(rejection)
    if is_packed:
        return sf
    return transformed(sf.t(), Transform(K_GROUPED, k_groups=k_groups), lengths_on(sf.device, lengths, ks_tensor))


def _refuse(rule: str, reason: str) -> NoReturn:
    refuse(Rejection(rule, reason))


def _gran(recipe: Sequence[int], is_sfa: bool | None) -> tuple[int, int]:
    sizes = integers(recipe, "recipe", least=1)
    if len(sizes) not in (2, 3):
        raise TunerError(f"recipe is {sizes}; pass (gran_m, gran_n, gran_k) or (gran_mn, gran_k)")
    return sizes[0 if is_sfa else -2], sizes[-1]


@functools.lru_cache(64)
def _family(arch: Arch | str | None, device: torch.device) -> str:
    """DeepGEMM goes by the major version alone. For a CPU tensor, the present arch is that of the first GPU."""
    if arch is None:
        has_gpu = torch.cuda.is_available()
        arch = gpu_of(device if device.type == "cuda" else torch.device("cuda", 0))[1] if has_gpu else DEFAULT_ARCH
    name = arch.name if isinstance(arch, Arch) else str(arch)
    if major := re.fullmatch(r"sm_?(9|10)\d[af]?", name.lower()):
        return f"sm{major[1]}0"
    return name if isinstance(arch, Arch) else get_arch(name).name


def _check_sizes(sf: torch.Tensor, mn: int, k: int, gran_mn: int, gran_k: int, num_groups: int | None) -> None:
    if sf.dtype not in _DTYPES:
        _refuse("dtype", f"sf is {sf.dtype}; pass float32 scales, or int32 words of packed ones")
    per_column = gran_k * (SCALES_PER_WORD if sf.dtype == torch.int32 else 1)
    shape = (*([] if num_groups is None else [num_groups]), cdiv(mn, gran_mn), cdiv(k, per_column))
    if sf.shape != shape:
        sizes = zip(("num_groups", "shape_mn", "shape_k")[-len(shape) :], sf.shape, shape, strict=False)
        _refuse(
            "rank" if sf.dim() != len(shape) else next(rule for rule, got, wanted in sizes if got != wanted),
            f"sf has shape {tuple(sf.shape)}; for {mn=}, {k=}, {num_groups=} and blocks of {gran_mn} x {gran_k}, "
            f"pass {shape}",
        )


@functools.lru_cache(256)
def _required(gran_mn: int, gran_k: int, dtype: str, arch: str, disable_ue8m0_cast: bool) -> SfLayout:
    rules = []
    for layout in DEEPGEMM_LAYOUTS:
        if not (rejection := why_not_deepgemm(layout, gran_mn, gran_k, dtype, arch, disable_ue8m0_cast)):
            return layout
        rules.append(f"{layout.name} fails {rejection.rule!r}")
    _refuse(
        "unknown_transformation",
        f"DeepGEMM has no layout for {dtype} scales of {gran_mn} x {gran_k} values on {arch} with "
        f"{disable_ue8m0_cast=}: {', '.join(rules)}; see LAYOUT_RULES for what it reads, or call lay_out",
    )


def _checked_words(sf: torch.Tensor) -> torch.Tensor:
    """The stride of a size-1 axis says nothing, so it is not held against the input; where TMA reads it, it is set."""
    given = TensorSpec(sf)
    wanted = PACKED_UE8M0.spec((*given.shape[:-1], given.shape[-1] * SCALES_PER_WORD))
    if not sf.numel():
        return sf
    *group, row, column = (
        right if size == 1 else stride
        for size, stride, right in zip(given.shape, given.stride, wanted.stride, strict=True)
    )
    for rule, failed in (
        ("group_stride", given.shape[0] > 1 and group not in ([], [column * given.shape[-1]])),
        ("not_mn_major", row != 1),
        ("not_tma_aligned", column != wanted.stride[-1]),
    ):
        if failed:
            _refuse(
                rule,
                f"the packed words have strides {given.stride}; lay_out(sf, 'packed_ue8m0') gives them {wanted.stride}",
            )
    exact = given.stride[:-2] == wanted.stride[:-2] and given.stride[-1] == wanted.stride[-1]
    return sf if exact else sf.as_strided(wanted.shape, wanted.stride)
