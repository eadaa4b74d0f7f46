"""Max, min, average and sum pooling in 1D, 2D and 3D: an op to tune, and drop-in functions that run its winners."""

from typing import TYPE_CHECKING

from tuner import Op, Variant
from tuner.lazy import loader
from tuner.ops.pooling import space, workloads
from tuner.ops.pooling.distance import distance
from tuner.ops.pooling.tiles import CK_TILE_RULES, CK_TRAIT_RULES

if TYPE_CHECKING:
    from tuner.ops.pooling.functional import (
        avg_pool1d,
        avg_pool2d,
        avg_pool3d,
        max_pool1d,
        max_pool2d,
        max_pool3d,
        pool,
    )
    from tuner.ops.pooling.models import swap_modules, workloads_of

__all__ = [
    "CK_TILE_RULES",
    "CK_TRAIT_RULES",
    "OP",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "pool",
    "swap_modules",
    "workloads_of",
]

_LAUNCHER = f"{__name__}.launcher"

OP = Op(
    name="pooling",
    variants=(
        Variant("aten", f"{__name__}.aten:aten", baseline=True),
        Variant("tile", f"{_LAUNCHER}:tile", space.tile_space, kernel_key=space.kernel_key),
        Variant("tile_ck_order", f"{_LAUNCHER}:tile_ck_order", space.ck_order_space, kernel_key=space.kernel_key),
        Variant("patch", f"{_LAUNCHER}:patch", space.patch_space),
        Variant("row", f"{_LAUNCHER}:patch", space.row_space),
        Variant("separable", f"{_LAUNCHER}:separable", space.separable_space),
        Variant("team", f"{_LAUNCHER}:team", space.team_space),
        Variant("gather", f"{_LAUNCHER}:gather", space.gather_space),
    ),
    inputs=f"{__name__}.reference:inputs",
    reference=f"{__name__}.reference:reference",
    tolerance=workloads.tolerance,
    expand=workloads.expand,
    why=workloads.why,
    shrink=workloads.shrink,
    distance=distance,
)

__getattr__ = loader(
    __name__, dict.fromkeys(__all__, "functional") | dict.fromkeys(("swap_modules", "workloads_of"), "models")
)
