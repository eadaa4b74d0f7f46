"""Lays the scale factors of FP8 operands out as a block-scaled GEMM reads them."""

from tuner import Op, Variant
from tuner.ops.scale_factors import space, workloads
from tuner.ops.scale_factors.workloads import LAYOUT_RULES

__all__ = ["LAYOUT_RULES", "OP"]

OP = Op(
    name="scale_factors",
    variants=(
        Variant("torch", f"{__name__}.launcher:torch_copy", baseline=True),
        Variant("tile", f"{__name__}.launcher:tile", space.tile_space),
    ),
    inputs=f"{__name__}.reference:inputs",
    reference=f"{__name__}.reference:reference",
    tolerance=0.0,
    expand=workloads.expand,
    why=workloads.why,
    shrink=workloads.shrink,
)
