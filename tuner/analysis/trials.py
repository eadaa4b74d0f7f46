"""The frame of trials that a caller's folders and frames stand for."""

from __future__ import annotations

from typing import TypeAlias

import pandas as pd

from tuner.errors import TunerError
from tuner.store import load
from tuner.store.columns import LEADING, TRAILING
from tuner.store.files import StrPath

Results: TypeAlias = pd.DataFrame | StrPath


def all_trials(*results: Results) -> pd.DataFrame:
    folders = [each for each in results if not isinstance(each, pd.DataFrame)]
    frames = [each for each in results if isinstance(each, pd.DataFrame)] + ([load(*folders)] if folders else [])
    for frame in frames:
        if missing := [name for name in (*LEADING, *TRAILING) if name not in frame]:
            raise TunerError(f"The frame lacks the columns {', '.join(missing)}. Select only rows from tuner.load's.")
    return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)


def current_trials(*results: Results) -> pd.DataFrame:
    """The trials that are not stale."""
    frame = all_trials(*results)
    return frame[~frame["stale"].to_numpy(bool)] if frame["stale"].any() else frame


def status_counts(frame: pd.DataFrame) -> dict[str, int]:
    """How many trials have each status, commonest first. Stale trials count as "stale"."""
    counts = frame["status"].astype(str).mask(frame["stale"], "stale").value_counts()
    return {str(status): int(number) for status, number in counts.items()}
