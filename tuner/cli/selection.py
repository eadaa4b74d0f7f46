"""The --op, --gpu and --workload filters, over one folder or several."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tuner.errors import TunerError
from tuner.mistakes import unknown


def select_trials(frame: pd.DataFrame, folders: Sequence[Path], **wanted: list[str] | None) -> pd.DataFrame:
    """The wanted trials of a frame that was loaded from the folders."""
    if frame.empty:
        named = ", ".join(map(str, folders))
        raise TunerError(f"there are no trials under {named}; run `tuner sweep` with --out {folders[0]} first")
    return select(frame, **wanted)


def select(frame: pd.DataFrame, **wanted: list[str] | None) -> pd.DataFrame:
    """The rows that have one of the wanted values in each of the named columns."""
    for column, names in wanted.items():
        if names:
            known = list(frame[column].unique())
            if absent := [name for name in names if name not in known]:
                raise TunerError(f"--{column}: {unknown(column, absent[0], known)}")
            frame = frame[frame[column].isin(names)]
    return frame
