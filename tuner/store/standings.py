"""A frame's order and its `rank` column: the trials of each workload and gpu, across variants, with ties as ties."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.errors import TunerError
from tuner.store.groups import GROUP, group_ids, places_in_runs

# The margin of a tie, as a share of the best time. Steady samples understate how much a time moves from run to run,
# and one noisy config must not tie with a clearly faster one.
_LEAST_MARGIN = 0.003
_MOST_MARGIN = 0.03


def standings(frame: pd.DataFrame) -> tuple[NDArray[np.intp], pd.arrays.IntegerArray]:
    """The positions of all rows in ranked order, and the rank of each row in that order.

    Groups keep the order in which they first appear. In a group the ranked rows come first, then those that were only
    compiled, then the failures, and the stale rows last.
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
    tier = np.select([first, ranked, stale, (frame["status"] == "compiled").to_numpy(bool)], [0, 1, 4, 2], 3)
    blocks = groups * 5 + tier
    order = np.lexsort((score, blocks.astype(np.min_scalar_type(blocks.max(initial=0)))))

    places = places_in_runs(groups[order])
    ranks = places - places_in_runs(groups[order], np.where(first, -np.inf, time_us)[order]) + 1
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
