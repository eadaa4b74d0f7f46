"""How much of the variation in a measurement goes with each parameter."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.store.columns import LEADING, TRAILING, parameter_of

Codes: TypeAlias = NDArray[np.intp]
"""A number from 0 for each row's value, and -1 where the row has none."""


def parameter_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that show a parameter of some trial, and so none that a user has added."""
    found = []
    for name in frame.columns.difference([*LEADING, *TRAILING], sort=False):
        filled = frame[name].notna().to_numpy()
        if filled.any() and parameter_of(str(name)) in json.loads(frame["config"].iloc[filled.argmax()]):
            found.append(name)
    return found


def shares(values: NDArray[np.float64], parameters: Mapping[str, Codes]) -> dict[str, float]:
    """For each parameter that varies, the share of the values' variance that it explains alone, largest first.

    This is epsilon squared of a one-way analysis of variance. It takes off what so many levels would explain by chance,
    so that in a short sweep a parameter does not look important merely for having many values.
    """
    if len(values) < 3 or np.ptp(values) < 1e-9:
        return {}
    centred = values - values.mean()
    total = float(np.square(centred).sum())
    found = {}
    for name, codes in parameters.items():
        counts, sums = np.bincount(codes + 1)[1:], np.bincount(codes + 1, centred)[1:]
        counts, sums = counts[counts > 0], sums[counts > 0]
        if 1 < len(counts) < len(values):
            between = float((sums**2 / counts).sum() - sums.sum() ** 2 / counts.sum())
            chance = (len(counts) - 1) * (total - between) / (len(values) - len(counts))
            found[name] = min(max((between - chance) / total, 0.0), 1.0)
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))
