"""Scale-factor workloads: the options that users write, and which layouts have a meaning for them."""

from functools import cache
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta

from tuner import Rejection, Space, TunerError, Workload
from tuner.ops.options import Flag, Positive, as_options, read_table
from tuner.ops.scale_factors.geometry import Layout, Major, Transform
from tuner.space.archs import Arch, get_arch

LAYOUTS: tuple[Layout, ...] = get_args(Layout)

LAYOUT_RULES = {
    "recipe": "gran_mn in (1, 128) and gran_k == 128",
    "arch": "arch in ('sm90', 'sm100') or disable_ue8m0_cast",
    "int32_is_packed": "dtype == 'float32' or (layout == 'packed_ue8m0' and gran_mn == 1)",
    "packed_needs_sm100": "layout != 'packed_ue8m0' or arch == 'sm100'",
    "packing_needs_cast": "layout != 'packed_ue8m0' or dtype == 'int32' or not disable_ue8m0_cast",
    "sm100_reads_packed": "layout == 'packed_ue8m0' or arch != 'sm100' or disable_ue8m0_cast",
    "k_major_is_per_block": "layout != 'k_major' or gran_mn == 128",
    "mn_major_is_per_row": "layout != 'mn_major' or gran_mn == 1",
}
"""The layout that DeepGEMM's kernels read for a recipe, a dtype and an arch."""

_Layouts = Annotated[
    Layout | Annotated[list[Layout], Meta(min_length=1)],
    Meta(description=f"one of {', '.join(map(repr, LAYOUTS))}, or a list of them"),
]
_Recipe = Annotated[tuple[Positive, Positive, Positive], Meta(description="[gran_m, gran_n, gran_k], all above 0")]


class Options(msgspec.Struct, frozen=True):
    mn: Positive
    k: Positive
    recipe: _Recipe = (1, 128, 128)
    is_sfa: Flag = True
    dtype: Literal["float32", "int32"] = "float32"
    groups: Annotated[Positive | None, Meta(description="a whole number above 0")] = None
    disable_ue8m0_cast: Flag = False
    target: Annotated[str | None, Meta(description="an arch's name, such as 'sm100'")] = None
    source: Annotated[Major | None, Meta(description="'k_major' or 'mn_major'")] = None
    layout: _Layouts = msgspec.field(default_factory=lambda: list(LAYOUTS))


def _place(workload: Workload) -> str:
    return f"scale_factors workload {workload.name!r}"


def read(workload: Workload) -> tuple[Transform, Options]:
    """The transform of a workload that names one layout, and its options with `source` filled in."""
    options = read_table(workload.options, Options, _place(workload))
    if not isinstance(options.layout, str):
        raise TunerError(f"{_place(workload)}: layout is {options.layout}; name one, or pass it through OP.concrete")
    gran_m, gran_n, gran_k = options.recipe
    gran_mn = gran_m if options.is_sfa else gran_n
    transform = Transform(options.mn, options.k, gran_mn, gran_k, options.groups, options.dtype, options.layout)
    source = options.source or ("mn_major" if options.layout == "k_major" else "k_major")
    return transform, msgspec.structs.replace(options, source=source)


def expand(workload: Workload) -> list[Workload]:
    """One workload for each layout. One that names a single layout, not in a list, keeps its name."""
    options = read_table(workload.options, Options, _place(workload))
    try:
        target = None if options.target is None else get_arch(options.target).name
    except TunerError as error:
        raise TunerError(f"{_place(workload)}: target: {error}") from None
    if isinstance(options.layout, str):
        layouts = {workload.name: options.layout}
    else:
        layouts = {f"{workload.name}/{layout}": layout for layout in options.layout}
    written = [
        Workload(name, {**workload.options, "target": target, "layout": layout}) for name, layout in layouts.items()
    ]
    return [Workload(each.name, as_options(read(each)[1])) for each in written]


@cache
def _layouts() -> Space:
    """Holds the rules for `why`, which judges any values, listed here or not."""
    parameters = {"layout": LAYOUTS, "gran_mn": [1, 128], "gran_k": [128], "dtype": ["float32", "int32"]}
    return Space({**parameters, "arch": ["sm90", "sm100"], "disable_ue8m0_cast": [False, True]}, LAYOUT_RULES)


def why(workload: Workload, arch: Arch) -> Rejection | None:
    transform, options = read(workload)
    rejection = _layouts().why(
        {
            "layout": transform.layout,
            "gran_mn": transform.gran_mn,
            "gran_k": transform.gran_k,
            "dtype": transform.dtype,
            "arch": options.target or arch.name,
            "disable_ue8m0_cast": options.disable_ue8m0_cast,
        }
    )
    if rejection is None and options.source == transform.out_major and not transform.packs:
        return Rejection("already_laid_out", f"source={options.source!r} is {transform.layout}: there is nothing to do")
    return rejection


def shrink(workload: Workload) -> Workload:
    """Ragged in every way: rows that need TMA padding, a second block of rows, and a last word that is not full."""
    transform, options = read(workload)
    small = {
        "mn": transform.gran_mn + 4,
        "k": 5 * transform.gran_k,
        "groups": options.groups and min(options.groups, 2),
    }
    return Workload(workload.name, {**workload.options, **small})
