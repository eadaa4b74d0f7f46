"""A block-scaled FP8 GEMM, in which the layout of the activation scales competes with the tile."""

from tuner import Op, Variant
from tuner.ops.gemm import space, workloads

__all__ = ["OP"]

OP = Op(
    name="gemm",
    variants=(Variant("plain", f"{__name__}.launcher:plain", space.plain_space),),
    inputs=f"{__name__}.reference:inputs",
    reference=f"{__name__}.reference:reference",
    expand=workloads.expand,
    why=workloads.why,
    shrink=workloads.shrink,
    moved_bytes=workloads.moved_bytes,
)
