"""Groups a frame's rows with arrays of positions. A frame for each group would cost pandas milliseconds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.intp]

WORKLOAD = ["op", "workload"]
"""The columns that name a workload."""
GROUP = [*WORKLOAD, "gpu"]
"""The trials that compete with each other have these in common."""


def group_ids(frame: pd.DataFrame, columns: Sequence[str]) -> Indices:
    """A number for each row's combination of values, counted from 0 in order of first appearance."""
    ids = np.zeros(len(frame), np.intp)
    for name in columns:
        codes, values = pd.factorize(frame[name])
        if codes.any():
            ids = pd.factorize(ids * (len(values) + 1) + codes)[0]
    return ids


def first_rows(ids: Indices) -> Indices:
    """For each number that `group_ids` gave, the position of its first row."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(ids), prepend=-1))


def positions_by(frame: pd.DataFrame, columns: list[str]) -> dict[tuple[str, ...], Indices]:
    """The positions of the rows with each combination of the columns' values, in order of first appearance."""
    ids = group_ids(frame, columns)
    parts = np.split(np.argsort(ids, kind="stable"), np.cumsum(np.bincount(ids)))[:-1]
    keys = frame[columns].take(first_rows(ids)).itertuples(index=False, name=None)
    return dict(zip(keys, parts, strict=True))


def places_in_runs(*keys: NDArray[np.generic]) -> Indices:
    """Each row's place, from 0, in its run of rows with equal keys."""
    positions = np.arange(len(keys[0]))
    starts = np.zeros(len(positions), bool)
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    places: Indices = positions - np.maximum.accumulate(positions * starts)
    return places
