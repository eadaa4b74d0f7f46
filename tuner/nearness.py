"""How far apart two workloads are, for carrying a config from one to the other."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Distance: TypeAlias = Callable[[Mapping[str, Any], Mapping[str, Any]], float]

OTHER_GPU = 0.5
"""Having been tuned on another GPU counts as this many doublings of a size."""


def distance(options_a: Mapping[str, Any], options_b: Mapping[str, Any]) -> float:
    """The doublings and halvings that turn the sizes of one workload into those of the other.

    Every whole number from 0 up is a size. It is infinite if anything else differs: a string, a flag, a float, a
    negative number, the keys of a table or the length of a list. It is 0 only for equal options.
    """
    return _between(options_a, options_b)


def _between(a: Any, b: Any) -> float:
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return math.fsum(_between(a[key], b[key]) for key in a) if a.keys() == b.keys() else math.inf
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return math.fsum(map(_between, a, b)) if len(a) == len(b) else math.inf
    if _is_size(a) and _is_size(b):
        # 0, as in "no padding", is one halving below 1.
        return math.log2(max(a, b, 0.5)) - math.log2(max(min(a, b), 0.5))
    return 0.0 if a == b and isinstance(a, bool) == isinstance(b, bool) else math.inf


def _is_size(value: Any) -> bool:
    return type(value) is int and value >= 0
