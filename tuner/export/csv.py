"""A table with a frame's columns, for spreadsheets and for `tuner import`."""

from __future__ import annotations

from typing import Any

import pandas as pd

from tuner.store.columns import LEADING, TRAILING

_LEFT_OUT = ("context", "stale")
_FORMULA_STARTS = ("=", "+", "-", "@", "'")


def render(trials: pd.DataFrame) -> str:
    # A failure must not be sorted to the top by a time that it got before it failed.
    timed = ["time_us", "spread_us", "bandwidth_gbs", "floor_ratio"]
    table = trials.assign(**{name: trials[name].where(trials["status"] == "ok") for name in timed})
    unused = [name for name in table if name not in (*LEADING, *TRAILING) and table[name].isna().all()]
    table = table.drop(columns=[*_LEFT_OUT, *unused])
    for name in table.select_dtypes(exclude=["number", "bool"]):
        if table[name].dtype == object or any(_guarded(cell) is not cell for cell in table[name].unique().tolist()):
            table[name] = pd.Series([_guarded(cell) for cell in table[name].tolist()], table.index, object)
    return table.rename(columns=_guarded).to_csv(index=False, lineterminator="\r\n")


def _guarded(cell: Any) -> Any:
    """A leading quote keeps a spreadsheet from running text as a formula. An import takes one off again."""
    if isinstance(cell, str) and (cell.startswith(_FORMULA_STARTS) or cell[:1].isspace()):
        return "'" + cell
    return cell
