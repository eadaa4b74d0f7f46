"""How well the configs of one pooling workload carry over to another."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tuner import TunerError
from tuner.ops.pooling.geometry import Pooling
from tuner.ops.pooling.patches import VECTOR_BYTES
from tuner.ops.pooling.workloads import ELEMENT_BYTES, recall

# Below the first, a call is bound by its launch; above the second, it fills the GPU many times over.
_FEW_ELEMENTS, _MANY_ELEMENTS = 2**17, 2**24


def distance(options_a: Mapping[str, Any], options_b: Mapping[str, Any]) -> float:
    """Infinite between the two directions, and between tensors with and without contiguous channels."""
    try:
        (kind_a, traits_a), (kind_b, traits_b) = _traits(*recall(options_a)), _traits(*recall(options_b))
    except TunerError:  # Imported timings may have options of their own.
        return math.inf
    if kind_a != kind_b:
        return math.inf
    return math.fsum(abs(a - b) for a, b in zip(traits_a, traits_b, strict=True))


@lru_cache(maxsize=4096)
def _traits(pooling: Pooling, dtype: str) -> tuple[tuple[bool, bool], tuple[float, ...]]:
    """What decides the best config, each weighted by how much it does."""
    row, element_bytes = pooling.axes[-1], ELEMENT_BYTES[dtype]
    contiguous = pooling.inner if pooling.inner > 1 else pooling.plane if pooling.is_global else row.size
    overlap = math.prod(max(1, axis.window / axis.stride) for axis in pooling.axes if axis.out_size > 1)
    elements = math.prod(pooling.shape)
    doublings = (
        (1.0, pooling.taps),
        (1.5, overlap),
        (1.0, 1 if pooling.is_global else row.stride),
        (1.5, element_bytes),
        (1.0, math.gcd(contiguous * element_bytes, VECTOR_BYTES)),
        (0.3, math.gcd(pooling.inner * row.out_size * element_bytes, VECTOR_BYTES)),
        (1.0, min(pooling.inner, 16)),
        (0.3, min(row.out_size, 64)),
        (0.8, min(max(elements, _FEW_ELEMENTS), _MANY_ELEMENTS)),
        (0.02, elements),
        (0.02, pooling.channels),
        (1.0, row.dilation),
    )
    flags = (
        (3.0, pooling.is_global),
        (3.0, pooling.output_index),
        (1.5, pooling.output_index and pooling.index_dtype == "int64"),
        (0.7, pooling.selects),
        (1.5, sum(axis.window > 1 for axis in pooling.axes) * (not pooling.is_global)),
    )
    traits = (*(weight * math.log2(size) for weight, size in doublings), *(weight * flag for weight, flag in flags))
    return (pooling.backward, pooling.inner > 1), traits
