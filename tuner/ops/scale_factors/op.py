"""The op that sweeps run."""

from tuner import Op, Variant
from tuner.ops.scale_factors import space, workloads

OP = Op(
    name="scale_factors",
    variants=(
        Variant("torch", f"{__package__}.torch_calls:run", baseline=True),
        Variant("tile", f"{__package__}.launcher:tile", space.tile_space),
        Variant("fused", f"{__package__}.launcher:fused", space.fused_space),
    ),
    inputs=f"{__package__}.reference:inputs",
    reference=f"{__package__}.reference:reference",
    tolerance=0.0,
    expand=workloads.expand,
    why=workloads.why,
    shrink=workloads.shrink,
)
