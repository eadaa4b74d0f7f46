"""The dense linear recurrence `h += delta_t * (A h + B u)`, `y = C h`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tuner import Op, Variant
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


def __getattr__(name: str) -> Any:
    """`ssm_scan` needs torch, which counting the op's spaces must not load."""
    if name != "ssm_scan":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = import_module(f"{__name__}.function").ssm_scan
    return globals()[name]
