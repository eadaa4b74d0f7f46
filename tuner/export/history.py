"""What T4, Kernel Tuner and Optuna share: each sees the trials of a workload as points in one space."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pandas as pd

from tuner.errors import TunerError
from tuner.records import UNJUDGED
from tuner.store.columns import LEADING, from_text, parameters_of
from tuner.store.groups import GROUP


class Point(NamedTuple):
    config: dict[str, Any]
    """With the variant as one more parameter, where there are several."""
    status: str
    reason: str
    time_us: float | None
    """None unless it is ok."""
    compile_ms: float
    recorded_at: datetime


def usable(frame: pd.DataFrame) -> pd.DataFrame:
    """The trials that were timed or that failed. A point has one outcome, and ours goes before an imported one."""
    judged = frame[~frame["status"].isin(UNJUDGED) & ~frame["stale"]].reset_index(drop=True)
    if judged["imported"].nunique() > 1:
        judged = judged.sort_values("imported", kind="stable").drop_duplicates([*GROUP, "variant", "config"])
    return judged.sort_index()


def origin(trials: pd.DataFrame) -> dict[str, Any]:
    """What `tuner import` needs to give one workload's trials their names back."""
    first = trials.iloc[0]
    variant = first["variant"] if trials["variant"].nunique() == 1 else None
    return {name: first[name] for name in LEADING} | {"variant": variant, "options": json.loads(first["options"])}


def points(trials: pd.DataFrame, reserved: Collection[str] = ()) -> list[Point]:
    """One workload's trials, in the order in which they ended. No parameter may have a `reserved` name."""
    several = trials["variant"].nunique() > 1
    taken = {*reserved, "variant"} if several else set(reserved)
    order = parameters_of(trials.columns)
    columns = ["variant", "config", "status", "reason", "time_us", "compile_s", "recorded_at"]
    by_time = trials["recorded_at"].to_numpy().argsort(kind="stable")
    rows = trials[columns].fillna({"compile_s": 0.0})
    cells = (rows[name].array.take(by_time).tolist() for name in columns)
    found = []
    for variant, text, status, reason, time_us, compile_s, recorded_at in zip(*cells, strict=True):
        config = from_text(text, order)
        if not taken.isdisjoint(config):
            raise TunerError(
                f"The parameter {min(taken.intersection(config))!r} of {variant!r} has a name that this format needs "
                "for itself. Rename the parameter, or export as csv."
            )
        found.append(
            Point(
                config={"variant": variant} | config if several else config,
                status=status,
                reason=reason,
                time_us=time_us if status == "ok" else None,
                compile_ms=compile_s * 1e3 if math.isfinite(compile_s) else 0.0,
                recorded_at=datetime.fromtimestamp(recorded_at, UTC),
            )
        )
    return found


def json_text(head: Mapping[str, Any], key: str, entries: list[Any] | dict[str, Any]) -> str:
    """An object of `head` and then `key`, whose entries have a line each. Indenting them takes five times as long."""
    if isinstance(entries, list):
        (start, end), lines = "[]", [json.dumps(each) for each in entries]
    else:
        (start, end), lines = "{}", [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in entries.items()]
    members = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in head.items()]
    members.append(f"{json.dumps(key)}: {start}\n" + ",\n".join(lines) + f"\n{end}")
    return "{\n" + ",\n".join(members) + "\n}"


def values_of(configs: Collection[dict[str, Any]]) -> dict[str, list[Any]]:
    """Each parameter's distinct values: numbers in ascending order, then text."""
    found: dict[str, dict[Any, None]] = {}
    for config in configs:
        for name, value in config.items():
            found.setdefault(name, {})[value] = None
    return {name: sorted(values, key=lambda each: (isinstance(each, str), each)) for name, values in found.items()}
