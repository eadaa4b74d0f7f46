"""Max, min, average and sum pooling in 2D and 3D, tiled as Composable Kernel (CK) tiles it."""

from tuner import Op, Variant
from tuner.ops.pooling import space, workloads
from tuner.ops.pooling.tiles import CK_TILE_RULES, CK_TRAIT_RULES

__all__ = ["CK_TILE_RULES", "CK_TRAIT_RULES", "OP"]

OP = Op(
    name="pooling",
    variants=(
        Variant("aten", f"{__name__}.aten:aten", baseline=True),
        Variant("tile", f"{__name__}.launcher:tile", space.tile_space, kernel_key=space.kernel_key),
        Variant(
            "tile_ck_order", f"{__name__}.launcher:tile_ck_order", space.ck_order_space, kernel_key=space.kernel_key
        ),
    ),
    inputs=f"{__name__}.reference:inputs",
    reference=f"{__name__}.reference:reference",
    tolerance=workloads.tolerance,
    expand=workloads.expand,
    why=workloads.why,
    shrink=workloads.shrink,
)
