"""Finds the trial whose outcome a `duplicate` row shares."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.store.groups import group_ids


def originals(rows: pd.DataFrame, within: list[str]) -> NDArray[np.intp]:
    """For each row, the position of the row that holds its outcome.

    For a duplicate that is the row with the same launches and the same values of `within`. For any other row, and for
    a duplicate whose original is not there, it is the row itself. An imported row never holds the outcome of ours.
    """
    positions = np.arange(len(rows))
    is_duplicate = (rows["status"] == "duplicate").to_numpy(bool)
    if not is_duplicate.any():
        return positions
    is_original = ~is_duplicate & ((rows["launches"] != "") & (rows["status"] != "abandoned")).to_numpy(bool)
    kernels = group_ids(rows, [*within, "imported", "launches"])
    holders = np.full(len(rows), len(rows))
    np.minimum.at(holders, kernels[is_original], positions[is_original])
    return np.where(is_duplicate & (holders[kernels] < len(rows)), holders[kernels], positions)
