"""Our own format: each winner, with all that is needed to use it and to check it later."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from tuner.store import config_of

FORMAT = "tile-tuner-winners"
VERSION = 1

_MEASUREMENT = (
    "rank",
    "time_us",
    "spread_us",
    "floor_us",
    "timing",
    "reference",
    "baseline",
    "source",
    "torch_version",
    "triton_version",
)


def render(winners: pd.DataFrame) -> str:
    entries = [_entry(row) for row in winners.to_dict("records")]
    return json.dumps({"format": FORMAT, "version": VERSION, "winners": entries}, indent=2, ensure_ascii=False) + "\n"


def _entry(row: Mapping[Hashable, Any]) -> dict[str, Any]:
    return {
        "op": row["op"],
        "workload": row["workload"],
        "options": json.loads(row["options"]),
        "variant": row["variant"],
        "gpu": row["gpu"],
        "arch": row["arch"],
        "config": config_of(row),
    } | {name: None if pd.isna(row[name]) else row[name] for name in _MEASUREMENT}
