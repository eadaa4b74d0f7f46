"""Choosing the old trials that steer a search. They are never taken for measurements."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import islice, takewhile

from tuner.measure.lab import GAVE_UP
from tuner.nearness import OTHER_GPU, Distance
from tuner.op import Workload
from tuner.records import UNJUDGED, Trial
from tuner.search.members import identity
from tuner.search.priors import Prior

_MOST_PRIORS = 3
_FEWEST_TIMES = 4
"""A table with fewer times says too little about which configs are fast."""
_NO_VERDICT = (*UNJUDGED, "out_of_memory")


def nearest_priors(
    trials: Iterable[Trial], variant: str, workload: Workload, gpu: str, context: str, distance: Distance
) -> list[Prior]:
    """Other sizes of this workload, other GPUs and earlier versions of the kernel, nearest first."""
    tables: dict[tuple[str, str, str], list[Trial]] = {}
    for trial in trials:
        comparable = trial.variant == variant and (trial.gpu == "cpu") == (gpu == "cpu")
        if comparable and (trial.status not in _NO_VERDICT or trial.reason == GAVE_UP):
            tables.setdefault((trial.workload, trial.gpu, trial.context), []).append(trial)
    tables.pop((workload.name, gpu, context), None)

    def remoteness(table: list[Trial]) -> tuple[float, float]:
        first = table[0]
        return distance(first.options, workload.options) + OTHER_GPU * (first.gpu != gpu), -first.recorded_at

    nearest = takewhile(lambda table: remoteness(table)[0] < math.inf, sorted(tables.values(), key=remoteness))
    distinct = (list({identity(each.config): each for each in table}.values()) for table in nearest)
    useful = (table for table in distinct if sum(each.status == "ok" for each in table) >= _FEWEST_TIMES)
    return [Prior.of(table) for table in islice(useful, _MOST_PRIORS)]
