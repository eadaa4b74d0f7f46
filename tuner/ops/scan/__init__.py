"""The dense linear recurrence `h += delta_t * (A h + B u)`, `y = C h`."""

from typing import TYPE_CHECKING

from tuner import Op, Variant
from tuner.lazy import loader
from tuner.ops.scan import space, workloads

if TYPE_CHECKING:
    from tuner.ops.scan.function import ssm_scan

__all__ = ["OP", "ssm_scan"]

OP = Op(
    name="scan",
    variants=(
        Variant("chunked", f"{__name__}.launcher:chunked", space.chunked, space.CHUNKED_DEFAULT),
        Variant("tree", f"{__name__}.launcher:tree", space.tree, space.TREE_DEFAULT),
        Variant("sequential", f"{__name__}.launcher:sequential", space.sequential),
        Variant("torch", f"{__name__}.log_step:log_step", baseline=True),
    ),
    inputs=f"{__name__}.reference:inputs",
    reference=f"{__name__}.reference:reference",
    tolerance=workloads.tolerance,
    expand=workloads.expand,
    shrink=workloads.shrink,
    moved_bytes=workloads.moved_bytes,
    distance=workloads.distance,
)

__getattr__ = loader(__name__, {"ssm_scan": "function"})
