"""What an imported trial starts from, and other tools' words for how a trial ended."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import get_args

from tuner.errors import TunerError
from tuner.records import Status
from tuner.store import tables

BLANK = replace(tables.BLANK, variant="imported", imported=True)
NO_TIME = "the file gives no time"

# "raised" also stands for a failure whose kind the file does not give.
STATUSES: dict[str, Status] = {status: status for status in get_args(Status)} | {
    "correct": "ok",
    "success": "ok",
    "correctness": "wrong",
    "compile": "compile_error",
    "compilationfailedconfig": "compile_error",
    "runtime": "raised",
    "runtimefailedconfig": "raised",
    "invalidconfig": "raised",
    "constraints": "raised",
    "errorconfig": "raised",
    "error": "raised",
    "fail": "raised",
    "failed": "raised",
    "oom": "out_of_memory",
}

_FAILED_FROM = 1e20
"""Early releases of Kernel Tuner give a failed config this time."""


def status_of(word: str) -> Status:
    if (status := STATUSES.get(word.strip().casefold())) is None:
        raise TunerError(f"{word!r} is not a known outcome. Use one of: {', '.join(get_args(Status))}.")
    return status


def measured(time: float | None) -> float | None:
    """The time, or None for a number that marks a failure."""
    if time is None or math.isnan(time) or time >= _FAILED_FROM:
        return None
    if time <= 0:
        raise TunerError(f"the time is {time:g}, but must be above 0. Give no time for a config that failed.")
    return time
