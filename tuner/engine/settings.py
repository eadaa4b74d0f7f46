"""How a sweep searches, and for how long."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tuner.errors import TunerError
from tuner.search import Choice, check_search
from tuner.space import Config

DEFAULT_TIMEOUT_S = 60.0

Only: TypeAlias = Mapping[str, Sequence[tuple[str, Config]]]
"""By a workload's name, pairs of a variant's name and a config."""
Gpus: TypeAlias = Literal["all"] | Sequence[int]
"""Indices among the GPUs that the process sees."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    search: Choice = None
    seed: int = 0
    budget: float | None = None
    trials: int | None = None
    timeout: float | None = None
    only: Only | None = None
    priors: bool = True
    gpus: Gpus | None = None
    needs_verified: bool = False
    """Stored trials count only if one of them passed verification, as other values in the tensors may do better."""

    def __post_init__(self) -> None:
        check_search(self.search)
        for name, value in (("budget", self.budget), ("timeout", self.timeout)):
            if value is not None and not (isinstance(value, numbers.Real) and value > 0):
                raise TunerError(f"{name}={value!r}: give a number of seconds above 0")
        if self.trials is not None and not (isinstance(self.trials, numbers.Integral) and self.trials > 0):
            raise TunerError(f"trials={self.trials!r}: give a whole number above 0")
        if not (isinstance(self.seed, numbers.Integral) and self.seed >= 0):
            raise TunerError(f"seed={self.seed!r}: give a whole number, 0 or more")
        if self.gpus not in (None, "all") and not _are_indices(self.gpus):
            raise TunerError(f"gpus={self.gpus!r}: give 'all', or a list of different indices such as [0, 2]")

    @property
    def timeout_s(self) -> float:
        return min(self.timeout or DEFAULT_TIMEOUT_S, 1e6)  # Waiting takes no infinite time limit.


def _are_indices(gpus: object) -> bool:
    if not isinstance(gpus, Sequence) or not all(
        isinstance(each, numbers.Integral) and int(each) >= 0 for each in gpus
    ):
        return False
    return 0 < len(gpus) == len(set(gpus))
