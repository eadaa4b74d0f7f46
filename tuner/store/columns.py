"""The names and order of a frame's columns, and how configs are written in them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from tuner.errors import TunerError
from tuner.records import Trial

LEADING = ("op", "workload", "variant", "gpu", "arch")
"""The columns before the parameters."""
_OUTCOME = ("status", "reason", "time_us", "spread_us", "rank")
_DERIVED = ("bandwidth_gbs", "floor_ratio", "stale")
_REST = tuple(field.name for field in fields(Trial) if field.name not in (*LEADING, *_OUTCOME, "config"))
TRAILING = (*_OUTCOME, *_REST, *_DERIVED, "config")
"""The columns after the parameters."""

_BESIDE_BASELINE = ("baseline_variant", "baseline_us", "speedup")
# `param_rank` is itself renamed, so that it cannot meet a renamed `rank`.
_TAKEN = re.compile(f"(param_)*({'|'.join([*LEADING, *TRAILING, *_BESIDE_BASELINE])})")


def column_of(parameter: str) -> str:
    """The column that shows a parameter."""
    return f"param_{parameter}" if _TAKEN.fullmatch(parameter) else parameter


def parameter_of(column: str) -> str:
    """The inverse of `column_of`."""
    return column.removeprefix("param_") if _TAKEN.fullmatch(column) else column


def parameters_of(columns: Iterable[object]) -> list[str]:
    """The parameters that a frame's columns may show, in their order."""
    return [parameter_of(str(name)) for name in columns if name not in (*LEADING, *TRAILING)]


def plain(value: Any) -> Any:
    """The `default` of a JSON encoder: it takes any mapping, and NumPy's scalars and arrays."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TunerError(f"Cannot store {value!r}: a config or a workload's options may hold only JSON values.")


to_text = json.JSONEncoder(sort_keys=True, default=plain).encode
"""JSON with sorted keys, so that equal configs have equal text."""


def from_text(text: str, order: Iterable[str]) -> dict[str, Any]:
    """A config from its text, with the parameters that `order` names first."""
    config: dict[str, Any] = json.loads(text)
    return {name: config[name] for name in order if name in config} | config


def config_of(row: Any) -> dict[str, Any]:
    """The exact config of a frame's row: a Series, a dict, or a tuple from `itertuples`."""
    cells = row._asdict() if isinstance(row, tuple) else dict(row)  # type: ignore[attr-defined]
    if not isinstance(cells.get("config"), str):
        raise TunerError("config_of needs one row with its `config` column, such as frame.iloc[0].")
    names = {column_of(name): name for name in json.loads(cells["config"])}
    return from_text(cells["config"], [names[column] for column in cells if column in names])
