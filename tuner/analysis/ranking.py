"""The best trials of each workload and gpu, and how they stand against the baseline."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tuner.analysis.trials import status_counts
from tuner.errors import TunerError
from tuner.records import spell_counts
from tuner.store.columns import config_of
from tuner.store.groups import GROUP, group_ids, places_in_runs
from tuner.store.standings import standings


def rank(frame: pd.DataFrame, top: int | None = None) -> pd.DataFrame:
    """The rows that have a rank, best first, and at most `top` for each workload and gpu.

    Ranks are worked out afresh, so the frame may have been filtered, or joined to others.
    """
    if top is not None and top < 1:
        raise TunerError(f"top is {top}, but must be 1 or more.")
    order, ranks = standings(frame)
    keep = ~ranks.isna()
    if top is not None:
        keep &= places_in_runs(group_ids(frame, GROUP)[order]) < top
    rows = order[keep]
    ranked = frame.take(rows)
    ranked.index = pd.RangeIndex(len(rows))
    ranked["rank"] = ranks[keep]
    return ranked


def best_config(frame: pd.DataFrame) -> dict[str, Any]:
    """The winner of one function on one workload and gpu. Where no GPU timed any, a config that compiled."""
    if len(places := frame[[*GROUP, "variant"]].drop_duplicates()) > 1:
        several = ", ".join(name for name in places.columns if places[name].nunique() > 1)
        raise TunerError(f"The frame has more than one {several}. Select one, or use tuner.analysis.winners.")
    compiled = frame[(frame["status"] == "compiled") & ~frame["stale"]]
    for rows in (rank(frame, top=1), compiled[compiled["reference"] != ""], compiled):
        if len(rows):
            return config_of(rows.iloc[0])
    counts = spell_counts(status_counts(frame))
    raise TunerError(f"There is no correct config among the trials ({counts or 'none'}). See the column `reason`.")


def winners(frame: pd.DataFrame) -> pd.DataFrame:
    """The best row of each workload and gpu, with the best baseline's time and the speedup over it."""
    return beside_baselines(rank(frame, top=1), frame)


def beside_baselines(rows: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
    """The rows with `baseline_variant`, `baseline_us` and `speedup`, from the fastest baseline of each in the frame."""
    # An imported time is never the yardstick for one of ours, nor the other way round.
    key = [*GROUP, "imported"] if "imported" in frame else GROUP
    fastest = rank(frame.take(np.flatnonzero(frame["baseline"]))).sort_values("time_us").drop_duplicates(key)
    found = rows[key].merge(fastest[[*key, "variant", "time_us"]], how="left", on=key).set_axis(rows.index)
    speedup = found["time_us"] / rows["time_us"]
    return rows.assign(baseline_variant=found["variant"], baseline_us=found["time_us"], speedup=speedup)
