"""A cache that Kernel Tuner replays without a GPU. A file holds one workload on one gpu."""

from __future__ import annotations

from typing import Any

import pandas as pd

from tuner.errors import TunerError
from tuner.export import history
from tuner.store.imports.documents import ABSENT

_RESERVED = frozenset(
    [
        *("time", "times", "timestamp", "__error__", "compile_time", "verification_time", "benchmark_time"),
        *("strategy_time", "framework_time", "grid_size_x", "grid_size_y", "grid_size_z"),
    ]
)
_NOT_BUILT = ("compile_error", "too_large")


def render(trials: pd.DataFrame) -> str:
    origin = history.origin(trials)
    points = history.points(trials, _RESERVED)
    # Kernel Tuner wants a value for every parameter in every config, and at least one parameter.
    values = history.values_of([point.config for point in points])
    names = list(values) or ["variant"]
    absent = ABSENT
    while any(absent in each for each in values.values()):
        absent += ABSENT
    configs = [{name: point.config.get(name, absent) for name in names} for point in points]
    cache: dict[str, Any] = {}
    for config, point in zip(configs, points, strict=True):
        key = ",".join(map(str, config.values()))
        if key in cache:
            raise TunerError(f"Kernel Tuner cannot tell apart two configs that both read {key!r}. Export as t4 or csv.")
        cache[key] = config | _outcome(point)
    head = {
        "device_name": origin["gpu"],
        "kernel_name": origin["op"],
        "problem_size": _problem_size(origin),
        "tune_params_keys": names,
        "tune_params": history.values_of(configs),
        "objective": "time",
        "tile_tuner": origin | {"absent": absent},
    }
    # Kernel Tuner appends to the file's text, so the cache must come last, with no newline after the closing braces.
    return history.json_text(head, "cache", cache)


def _problem_size(origin: dict[str, Any]) -> list[int]:
    """An imported cache's own size, which names its workload. Replay needs one, but makes no use of it."""
    sizes = origin["workload"].split("x")
    return [int(size) for size in sizes] if len(sizes) <= 3 and all(size.isdecimal() for size in sizes) else [1]


def _outcome(point: history.Point) -> dict[str, Any]:
    if point.time_us is None:
        result: dict[str, Any] = {
            "__error__": "CompilationFailedConfig" if point.status in _NOT_BUILT else "RuntimeFailedConfig"
        }
    else:
        result = {"time": point.time_us / 1e3, "times": [point.time_us / 1e3]}
    unrecorded = dict.fromkeys(["verification_time", "benchmark_time", "strategy_time", "framework_time"], 0.0)
    return result | {"compile_time": point.compile_ms} | unrecorded | {"timestamp": str(point.recorded_at)}
