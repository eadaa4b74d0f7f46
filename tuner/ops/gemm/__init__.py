"""A block-scaled FP8 GEMM, in which the layout of the activation scales competes with the backend and the tile."""

from typing import TYPE_CHECKING

from tuner import Op, Variant
from tuner.lazy import loader
from tuner.ops.gemm import space, waves, workloads

if TYPE_CHECKING:
    from tuner.ops.gemm.functional import fp8_gemm, fp8_linear, preferred_layout

__all__ = ["OP", "fp8_gemm", "fp8_linear", "preferred_layout"]

OP = Op(
    name="gemm",
    variants=(
        Variant("plain", f"{__name__}.launcher:plain", space.plain_space),
        Variant("tuned", f"{__name__}.hopper_launcher:tuned", space.tuned_space),
        Variant("cublas", f"{__name__}.launcher:cublas", space.cublas_space, baseline=True),
    ),
    inputs=f"{__name__}.reference:inputs",
    reference=f"{__name__}.reference:reference",
    expand=workloads.expand,
    why=workloads.why,
    shrink=workloads.shrink,
    moved_bytes=workloads.moved_bytes,
    distance=waves.distance,
)

__getattr__ = loader(__name__, dict.fromkeys(("fp8_gemm", "fp8_linear", "preferred_layout"), "functional"))
