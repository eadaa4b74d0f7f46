"""Quantises to FP8, and lays the scale factors out as a block-scaled GEMM reads them.

The functions load at first use, since they need torch.
"""

from typing import TYPE_CHECKING

from tuner.lazy import loader
from tuner.ops.scale_factors.layouts import LAYOUTS as LAYOUTS
from tuner.ops.scale_factors.layouts import SfLayout as SfLayout
from tuner.ops.scale_factors.op import OP as OP
from tuner.ops.scale_factors.readers import LAYOUT_RULES as LAYOUT_RULES

if TYPE_CHECKING:
    from tuner.ops.scale_factors.deepgemm import (
        transform_k_grouped_sf_into_required_layout as transform_k_grouped_sf_into_required_layout,
    )
    from tuner.ops.scale_factors.deepgemm import transform_sf_into_required_layout as transform_sf_into_required_layout
    from tuner.ops.scale_factors.quantizing import dequantize as dequantize
    from tuner.ops.scale_factors.quantizing import quantize as quantize
    from tuner.ops.scale_factors.transforms import lay_out as lay_out
    from tuner.ops.scale_factors.transforms import preshuffle_cdna4 as preshuffle_cdna4
    from tuner.ops.scale_factors.transforms import restore as restore
    from tuner.ops.scale_factors.transforms import swizzle_128x4 as swizzle_128x4

_HOMES = {
    "dequantize": "quantizing",
    "lay_out": "transforms",
    "preshuffle_cdna4": "transforms",
    "quantize": "quantizing",
    "restore": "transforms",
    "swizzle_128x4": "transforms",
    "transform_k_grouped_sf_into_required_layout": "deepgemm",
    "transform_sf_into_required_layout": "deepgemm",
}
__all__ = ["LAYOUTS", "LAYOUT_RULES", "OP", "SfLayout"]
__all__ += list(_HOMES)

__getattr__ = loader(__name__, _HOMES)
