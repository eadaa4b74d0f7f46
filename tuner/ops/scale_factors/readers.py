"""Which GEMM reads which layout: DeepGEMM's dispatch table, as named rules."""

from functools import cache

from tuner import Rejection, Space
from tuner.ops.scale_factors.layouts import K_MAJOR, MN_MAJOR, PACKED_UE8M0, SfLayout

DEEPGEMM_LAYOUTS = (K_MAJOR, MN_MAJOR, PACKED_UE8M0)

LAYOUT_RULES = {
    "recipe": "(gran_mn in (1, 128) and gran_k == 128) or (arch == 'sm100' and layout == 'packed_ue8m0' and gran_k in "
    f"{PACKED_UE8M0.gran_ks})",
    "arch": "arch in ('sm90', 'sm100') or disable_ue8m0_cast",
    "int32_is_packed": "dtype == 'float32' or (layout == 'packed_ue8m0' and gran_mn == 1)",
    "packed_needs_sm100": "layout != 'packed_ue8m0' or arch == 'sm100'",
    "packing_needs_cast": "layout != 'packed_ue8m0' or dtype == 'int32' or not disable_ue8m0_cast",
    "sm100_reads_packed": "layout == 'packed_ue8m0' or arch != 'sm100' or disable_ue8m0_cast",
    "k_major_is_per_block": "layout != 'k_major' or gran_mn == 128",
    "mn_major_is_per_row": "layout != 'mn_major' or gran_mn == 1",
}
"""The layout that DeepGEMM's kernels read for a recipe, a dtype and an arch. At most one of its three passes."""


@cache
def _table() -> Space:
    """Holds the rules for `why`, which judges any values, listed here or not."""
    names = ("layout", "gran_mn", "gran_k", "dtype", "arch", "disable_ue8m0_cast")
    return Space({name: [0] for name in names}, LAYOUT_RULES)


def why_not_deepgemm(
    layout: SfLayout, gran_mn: int, gran_k: int, dtype: str, arch: str, disable_ue8m0_cast: bool
) -> Rejection | None:
    recipe = {"gran_mn": gran_mn, "gran_k": gran_k, "disable_ue8m0_cast": disable_ue8m0_cast}
    return _table().why({"layout": layout.name, "dtype": dtype, "arch": arch, **recipe})
