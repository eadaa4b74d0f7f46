"""Scale-factor workloads: the options that users write, and which layouts have a meaning for them."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from tuner import Rejection, TensorSpec, TunerError, Workload
from tuner.ops.options import Flag, NonNegative, Positive, as_options, read_table
from tuner.ops.scale_factors.layouts import LAYOUTS, MN_MAJOR, MN_MAJOR_DENSE, PACKED_UE8M0, SCALES_PER_WORD, SfLayout
from tuner.ops.scale_factors.problems import MOST_K_GROUPS, KGroups, Quantization, Transform, why_not_quantize
from tuner.ops.scale_factors.readers import DEEPGEMM_LAYOUTS, why_not_deepgemm
from tuner.space.archs import Arch, get_arch
from tuner.space.operations import cdiv

_Name = Annotated[str, Meta(pattern=rf"^({'|'.join(LAYOUTS)})\Z")]
_Layouts = Annotated[
    _Name | Annotated[list[_Name], Meta(min_length=1)],
    Meta(description=f"one of {', '.join(map(repr, LAYOUTS))}, or a list of them"),
]
_Recipe = Annotated[tuple[Positive, Positive, Positive], Meta(description="[gran_m, gran_n, gran_k], all above 0")]
_Lengths = Annotated[
    Annotated[list[NonNegative], Meta(min_length=1, max_length=MOST_K_GROUPS)] | None,
    Meta(description=f"a list of up to {MOST_K_GROUPS} lengths"),
]
_Operand = Annotated[
    Literal["bfloat16", "float16", "float32"] | None, Meta(description="'bfloat16', 'float16' or 'float32'")
]

_SHORT_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_ONLY_IF_SET = ("ks", "quantize", "ue8m0", "any_reader")
"""Left out of a concrete workload's options where they do not apply."""


class Options(msgspec.Struct, frozen=True):
    mn: Positive
    k: Positive
    recipe: _Recipe = (1, 128, 128)
    is_sfa: Flag = True
    dtype: Literal["float32", "int32", "uint8"] = "float32"
    groups: Annotated[Positive | None, Meta(description="a whole number above 0")] = None
    disable_ue8m0_cast: Flag = False
    target: Annotated[str | None, Meta(description="an arch's name, such as 'sm100'")] = None
    source: Annotated[Literal["k_major", "mn_major"] | None, Meta(description="'k_major' or 'mn_major'")] = None
    layout: _Layouts = msgspec.field(default_factory=lambda: list(LAYOUTS))
    ks: _Lengths = None
    quantize: _Operand = None
    ue8m0: Flag = False
    any_reader: Flag = False

    @property
    def gran(self) -> tuple[int, int]:
        return self.recipe[0 if self.is_sfa else 1], self.recipe[2]

    @property
    def sf_layout(self) -> SfLayout:
        assert isinstance(self.layout, str)
        return LAYOUTS[self.layout]


def _place(workload: Workload) -> str:
    return f"scale_factors workload {workload.name!r}"


def read(workload: Workload) -> Options:
    """The options of a workload that names one layout, with `source` filled in."""
    options = read_table(workload.options, Options, _place(workload))
    if not isinstance(options.layout, str):
        raise TunerError(f"{_place(workload)}: layout is {options.layout}; name one, or pass it through OP.concrete")
    transposed = options.sf_layout.k_grouped or (options.layout == "k_major" and not options.quantize)
    return msgspec.structs.replace(options, source=options.source or ("mn_major" if transposed else "k_major"))


def input_spec(options: Options) -> TensorSpec:
    """The operand if it is to be quantised, and otherwise its scales."""
    (gran_mn, gran_k), shape = options.gran, (options.mn, options.k)
    if not options.quantize:
        per_column = gran_k * (SCALES_PER_WORD if options.dtype == "int32" else 1)
        shape = (cdiv(options.mn, gran_mn), sum(cdiv(k, per_column) for k in options.ks or [options.k]))
    grouped = shape if options.groups is None else (options.groups, *shape)
    _, strides = LAYOUTS[str(options.source)].stored(grouped)
    return TensorSpec(element=options.quantize or options.dtype, shape=grouped, order=strides)


def problem_of(options: Options) -> Transform | Quantization:
    (gran_mn, gran_k), layout = options.gran, options.sf_layout
    k_groups = KGroups.of(options.ks, gran_k) if options.ks and layout.k_grouped else None
    if options.quantize:
        return Quantization(gran_mn, gran_k, layout, options.ue8m0, k_groups)
    if options.dtype == "int32":
        return Transform(MN_MAJOR)  # Words that are packed already lie as float32 scales do.
    return Transform(layout, gran_mn, options.mn, k_groups) if layout.element == "ue8m0" else Transform(layout)


def expand(workload: Workload) -> list[Workload]:
    """One workload for each layout. One that names a single layout, not in a list, keeps its name."""
    dtypes = {key: str(workload.options.get(key)) for key in ("dtype", "quantize")}
    spelled = {key: _SHORT_DTYPES[name] for key, name in dtypes.items() if name in _SHORT_DTYPES}
    workload = Workload(workload.name, {**workload.options, **spelled})
    options = read_table(workload.options, Options, _place(workload))
    if mistake := _mistake(options):
        raise TunerError(f"{_place(workload)}: {mistake}")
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
    return [Workload(each.name, _stored(read(each))) for each in written]


def _stored(options: Options) -> dict[str, Any]:
    return {key: value for key, value in as_options(options).items() if value or key not in _ONLY_IF_SET}


def _mistake(options: Options) -> str | None:
    if options.ks and sum(options.ks) != options.k:
        return f"ks add up to {sum(options.ks)}; write k = {sum(options.ks)}"
    if options.ks and options.groups:
        return "it has both ks and groups; groups lie along K or along a leading axis, so remove one"
    if not options.quantize:
        return "ue8m0 says how to quantise; add quantize, or remove it" if options.ue8m0 else None
    if options.dtype != "float32":
        return f"dtype is {options.dtype!r}, but quantize makes the scales itself; remove dtype"
    return why_not_quantize(*options.gran, options.ks)


def why(workload: Workload, arch: Arch) -> Rejection | None:
    options = read(workload)
    layout, problem = options.sf_layout, problem_of(options)
    unread = None if options.any_reader else _why_unread(options, options.target or arch.name)
    if rejection := unread or _why_unfit(options) or layout.why_not_hold(problem.scales(input_spec(options).shape)):
        return rejection
    if isinstance(problem, Transform) and options.source == problem.layout.name:
        return Rejection("already_laid_out", f"source={options.source!r} is {layout.name}: there is nothing to do")
    return None


def _why_unread(options: Options, arch: str) -> Rejection | None:
    """Why the target's GEMM does not read the layout."""
    (gran_mn, gran_k), layout = options.gran, options.sf_layout
    if layout in DEEPGEMM_LAYOUTS:
        if options.ks and layout.in_words:
            return Rejection("k_groups", "groups along K are packed one by one, which is the layout k_grouped")
        dtype = "float32" if options.dtype == "uint8" else options.dtype
        return why_not_deepgemm(layout, gran_mn, gran_k, dtype, arch, options.disable_ue8m0_cast)
    if rejection := layout.why_not_read(gran_k, arch):
        return rejection
    if layout is MN_MAJOR_DENSE:
        return Rejection(
            "tma_alignment", "only cuBLAS reads columns with no padding for TMA; set any_reader to time it"
        )
    if options.disable_ue8m0_cast and options.dtype == "float32":
        return Rejection("packing_needs_cast", f"{layout.name} holds UE8M0, but disable_ue8m0_cast is set")
    return None


def _why_unfit(options: Options) -> Rejection | None:
    """Why such an input cannot be put in the layout at all."""
    layout = options.sf_layout
    if options.dtype == "int32" and layout is not PACKED_UE8M0:
        return Rejection("int32_is_packed", f"int32 words are {PACKED_UE8M0.name}, not {layout.name}")
    if options.dtype == "uint8" and layout.element != "ue8m0":
        return Rejection("dtype", f"{layout.name} holds {layout.element}, not bytes")
    if layout.k_grouped and not options.ks:
        return Rejection("k_groups", f"{layout.name} is for groups along K, and there are no ks")
    return None


def shrink(workload: Workload) -> Workload:
    """Ragged where the layout allows: rows that need padding, a second block of rows, a last word that is not full."""
    options = read(workload)
    (gran_mn, gran_k), layout = options.gran, options.sf_layout
    (height, width), (pads_rows, pads_columns) = layout.tile.sizes, layout.pads
    small = {
        "mn": gran_mn + 4 if pads_rows else cdiv(gran_mn + 4, height) * height,
        "k": (5 if pads_columns else width) * gran_k,
        "groups": options.groups and min(options.groups, 2),
    }
    ks = {"ks": [2 * gran_k, 0, (3 if pads_columns else width - 2) * gran_k]} if options.ks else {}
    return Workload(workload.name, {**workload.options, **small, **ks})
