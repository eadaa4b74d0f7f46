"""How well the configs of one scale-factor workload carry over to another."""

import math
from collections.abc import Mapping
from typing import Any

from tuner.ops.scale_factors.layouts import LAYOUTS, SCALES_PER_WORD
from tuner.ops.scale_factors.workloads import Options


def distance(tuned: Mapping[str, Any], new: Mapping[str, Any]) -> float:
    """Any tuned transform says something about another, as does any tuned quantisation: they share a kernel."""
    if not (_is_readable(tuned) and _is_readable(new)) or bool(tuned.get("quantize")) != bool(new.get("quantize")):
        return math.inf
    (kinds, sizes), (new_kinds, new_sizes) = _traits(Options(**tuned)), _traits(Options(**new))
    unlike = sum(weight for (weight, a), (_, b) in zip(kinds, new_kinds, strict=True) if a != b)
    more_rows, more_columns = (math.log2(a / b) for a, b in zip(sizes, new_sizes, strict=True))
    larger = more_rows + more_columns
    # A large input's block suits a smaller input better than a small one's suits a larger.
    return unlike + max(larger, -2 * larger) + abs(more_columns)


def _is_readable(options: Mapping[str, Any]) -> bool:
    """Imported timings may have options of their own."""
    return {"mn", "k"} <= options.keys() <= set(Options.__struct_fields__) and str(options.get("layout")) in LAYOUTS


def _traits(options: Options) -> tuple[list[tuple[int, object]], tuple[float, float]]:
    """What shapes the kernel, each with the doublings of a size that a difference is worth; and the sizes."""
    layout, (gran_mn, gran_k), is_packed = options.sf_layout, options.gran, options.dtype == "int32"
    rows = options.mn * (options.groups or 1)
    kinds: list[tuple[int, object]]
    if options.quantize:
        kinds = [(64, options.source), (64, gran_mn > 1), (4, gran_k), (2, options.quantize), (1, layout)]
        return kinds, (rows, options.k)
    repeats = gran_mn if layout.element == "ue8m0" else 1
    target = "mn_major" if is_packed else layout.name
    kinds = [(32, options.source), (16, repeats > 1), (16, options.dtype == "uint8"), (8, target)]
    return kinds, (rows * repeats / gran_mn, options.k / gran_k / (SCALES_PER_WORD if is_packed else 1))
