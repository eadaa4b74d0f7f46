"""How long a compile is worth waiting for. The configs that compile slowest are seldom the fastest."""

import statistics
from collections.abc import Iterable

_SAMPLES = 6
_CACHED_S = 0.05
"""A compile this short was a look-up."""
_LEAST_S = 1.0
_OVER_TYPICAL = 3.0
_OVER_LEADERS = 2.0


class Patience:
    """For one variant, over all the workloads of a sweep."""

    def __init__(self) -> None:
        self._compile_s: list[float] = []
        self._limit_s: float | None = None

    def learn(self, compile_s: float | None, leaders_compile_s: Iterable[float | None]) -> None:
        """The limit follows the leaders up, so a kernel whose best configs are slow to compile still gets to them."""
        if compile_s and compile_s > _CACHED_S:
            self._compile_s = [*self._compile_s[-255:], compile_s]
        if len(self._compile_s) >= _SAMPLES:
            leaders = max((each or 0.0 for each in leaders_compile_s), default=0.0)
            self._limit_s = max(_LEAST_S, _OVER_TYPICAL * statistics.median(self._compile_s), _OVER_LEADERS * leaders)

    def is_spent(self, elapsed_s: float) -> bool:
        return self._limit_s is not None and elapsed_s > self._limit_s
