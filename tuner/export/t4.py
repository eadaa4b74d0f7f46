"""T4, the results format that auto-tuners share. A file holds one workload on one gpu."""

from __future__ import annotations

from typing import Any

import pandas as pd

from tuner.export import history

_INVALIDITY = {
    "ok": "correct",
    "wrong": "correctness",
    "compile_error": "compile",
    "too_large": "compile",
    "timeout": "timeout",
}


def render(trials: pd.DataFrame) -> str:
    head = {"schema_version": "1.0.0", "metadata": {"timeunit": "milliseconds"}, "tile_tuner": history.origin(trials)}
    return history.json_text(head, "results", [_result(point) for point in history.points(trials)]) + "\n"


def _result(point: history.Point) -> dict[str, Any]:
    times_ms = [] if point.time_us is None else [point.time_us / 1e3]
    return {
        "timestamp": point.recorded_at.isoformat(),
        "configuration": point.config,
        # The schema has the first name for the compile time, and Kernel Tuner the second.
        "times": {"compilation_time": point.compile_ms, "compilation": point.compile_ms, "runtimes": times_ms},
        "invalidity": _INVALIDITY.get(point.status, "runtime"),
        "correctness": int(point.status == "ok"),
        "objectives": ["time"],
        "measurements": [{"name": "time", "value": time_ms, "unit": "ms"} for time_ms in times_ms],
    }
