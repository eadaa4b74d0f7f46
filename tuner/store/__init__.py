"""Where trials are kept, and the dataframes that show them.

pandas and PyArrow load at first use, so that a sweep starts without waiting for them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tuner.records import Funnel, Trial
from tuner.store.columns import config_of
from tuner.store.files import StrPath
from tuner.store.writer import Store

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Store", "config_of", "load", "load_funnels", "load_with_funnels", "to_frame"]


def load(path: StrPath, *more: StrPath) -> pd.DataFrame:
    """Every trial under the folders, best first within each workload and gpu. A sweep may be writing there."""
    from tuner.store import current, frames, reader

    return frames.build(current.of(*reader.read_under([path, *more])))


def load_funnels(path: StrPath, *more: StrPath) -> list[Funnel]:
    """The current funnel of each variant, workload and gpu under the folders."""
    from tuner.store import current, reader

    return current.of(*reader.read_under([path, *more])).funnels()


def load_with_funnels(path: StrPath, *more: StrPath) -> tuple[pd.DataFrame, list[Funnel]]:
    """What `load` and `load_funnels` give, from one reading of the files."""
    from tuner.store import current, frames, reader

    records = current.of(*reader.read_under([path, *more]))
    return frames.build(records), records.funnels()


def to_frame(trials: Sequence[Trial], funnels: Sequence[Funnel] = ()) -> pd.DataFrame:
    """The frame that `load` gives for a store of these records."""
    from tuner.store import current, frames, tables

    return frames.build(current.of(tables.from_trials(trials), funnels))
