"""Ranks the trials of each workload and gpu, across variants, with ties reported as ties."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.analysis.groups import GROUP, group_ids
from tuner.errors import TunerError

# The margin of a tie, as a share of the best time. Steady samples understate how much a time moves from run to run,
# and one noisy config must not tie with a clearly faster one.
_LEAST_MARGIN = 0.003
_MOST_MARGIN = 0.03


def rank(frame: pd.DataFrame, top: int | None = None) -> pd.DataFrame:
    """The rows that have a rank, best first, and at most `top` for each workload and gpu.

    Ranks are worked out afresh, so the frame may have been filtered, or joined to others.
    """
    if top is not None and top < 1:
        raise TunerError(f"top is {top}, but must be 1 or more.")
    order, ranks = standings(frame)
    keep = ~ranks.isna()
    if top is not None:
        keep &= _places(group_ids(frame, GROUP)[order]) < top
    rows = order[keep]
    ranked = frame.take(rows)
    ranked.index = pd.RangeIndex(len(rows))
    ranked["rank"] = ranks[keep]
    return ranked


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


def standings(frame: pd.DataFrame) -> tuple[NDArray[np.intp], pd.arrays.IntegerArray]:
    """The positions of all rows in ranked order, and the rank of each row in that order.

    Groups keep the order in which they first appear. A group's ranked rows come first, and its stale rows last.
    """
    needed = [*GROUP, "variant", "status", "stale", "time_us", "spread_us", "config"]
    if missing := [name for name in needed if name not in frame]:
        raise TunerError(f"Cannot rank a frame without the columns {', '.join(missing)}. Keep them when you select.")
    groups = group_ids(frame, GROUP)
    stale = frame["stale"].to_numpy(bool)
    time_us, spread_us = (frame[name].to_numpy(float, na_value=np.nan) for name in ("time_us", "spread_us"))
    ranked = (frame["status"] == "ok").to_numpy(bool) & ~stale & np.isfinite(time_us)
    time_us = np.where(ranked, time_us, np.inf)
    first = ranked & _ties_with_best(groups, time_us, spread_us)

    # Noise decides which of the tied configs is fastest, so their order comes from their names.
    names = frame[first][["variant", "config"]].astype(str).set_axis(np.flatnonzero(first))
    score = time_us.copy()
    score[names.sort_values(["variant", "config"]).index] = np.arange(len(names))
    tier = np.select([first, ranked, ~stale], [0, 1, 2], 3)
    blocks = groups * 4 + tier
    order = np.lexsort((score, blocks.astype(np.min_scalar_type(blocks.max(initial=0)))))

    places = _places(groups[order])
    ranks = places - _places(groups[order], np.where(first, -np.inf, time_us)[order]) + 1
    return order, pd.arrays.IntegerArray(ranks.astype(np.int64), ~ranked[order])


def _ties_with_best(
    groups: NDArray[np.intp], time_us: NDArray[np.float64], spread_us: NDArray[np.float64]
) -> NDArray[np.bool_]:
    best_us = pd.Series(time_us).groupby(groups).transform("min").to_numpy()
    is_best = time_us == best_us
    best_spread_us = pd.Series(spread_us).where(is_best).groupby(groups).transform("max").to_numpy()
    # A missing spread makes the margin NaN, which ties with nothing.
    margin_us = np.clip(spread_us + best_spread_us, _LEAST_MARGIN * best_us, _MOST_MARGIN * best_us)
    tied: NDArray[np.bool_] = is_best | (time_us <= best_us + margin_us)
    return tied


def _places(*keys: NDArray[np.generic]) -> NDArray[np.intp]:
    """Each row's place, from 0, in its run of rows with equal keys."""
    positions = np.arange(len(keys[0]))
    starts = np.zeros(len(positions), bool)
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    places: NDArray[np.intp] = positions - np.maximum.accumulate(positions * starts)
    return places
