"""Hands the winners to the code that runs them. A format is a module with `render(winners) -> str`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from tuner.analysis import rank
from tuner.errors import TunerError
from tuner.export import json
from tuner.store.files import StrPath, replacing

__all__ = ["FORMATS", "export"]

FORMATS: dict[str, Callable[[pd.DataFrame], str]] = {"json": json.render}


def export(frame: pd.DataFrame, format: str, out: StrPath, *, top: int = 1) -> pd.DataFrame:
    """Writes the `top` best trials of each workload and gpu to `out`, whole or not at all, and returns those rows."""
    if format not in FORMATS:
        raise TunerError(f"There is no export format {format!r}. Choose from: {', '.join(FORMATS)}.")
    winners = rank(frame, top)
    if winners.empty:
        raise TunerError(f"There is no winner to export: {_describe(frame)}. Run a sweep that times a correct config.")
    _write(Path(out).expanduser(), FORMATS[format](winners))
    return winners


def _describe(frame: pd.DataFrame) -> str:
    if frame.empty:
        return "there are no trials"
    counts = frame["status"].astype(str).mask(frame["stale"], "stale").value_counts()
    return "no trial is both ok and current (" + ", ".join(f"{n} {status}" for status, n in counts.items()) + ")"


def _write(out: Path, text: str) -> None:
    try:
        if out.exists() and not out.is_file():
            raise TunerError(f"Cannot export to {out}: it is a folder or a device. Name a file.")
        # A link stays a link, and what it points to is replaced.
        target = out.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            draft.write_text(text, encoding="utf-8")
    except OSError as error:
        raise TunerError(
            f"Cannot export to {out}: {error.strerror}. Name a file in a folder that can be written and has free space."
        ) from error
