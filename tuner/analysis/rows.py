"""A frame's rows as plain values, for JSON and for printing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tuner.store.columns import from_text, parameters_of

Row: TypeAlias = dict[str, Any]


def plain_rows(frame: pd.DataFrame) -> list[Row]:
    """What is missing is None. The config is a dict, whose order is that of the frame's columns."""
    names = list(frame.columns)
    cells = np.where(frame.notna(), frame.to_numpy(object), np.array(None)).tolist()
    rows = [dict(zip(names, row, strict=True)) for row in cells]
    if "config" in names:
        order = parameters_of(names)
        for row in rows:
            row["config"] = from_text(row["config"], order)
    return rows


def rows_by(rows: Iterable[Row], columns: list[str]) -> dict[tuple[str, ...], list[Row]]:
    """The rows with each combination of the columns' values, in order of first appearance."""
    found: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        found.setdefault(tuple(row[name] for name in columns), []).append(row)
    return found
