"""Turns stored records into the dataframe that users see."""

from __future__ import annotations

import json

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from tuner.store import current, tables
from tuner.store.columns import LEADING, TRAILING, column_of
from tuner.store.groups import GROUP, group_ids
from tuner.store.standings import standings

_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
_KEYS = [*GROUP, "variant", "status", "time_us", "spread_us", "floor_us", "recorded_at", "imported"]
_MAY_BE_MISSING = ("smem_bytes", "registers", "spills", "moved_bytes")
# Long text that whole sweeps share. Other labels are plain strings, because categories outlive a filter and would turn
# up in users' counts and groups.
_CATEGORIES = ("options", "context", "source", "torch_version", "triton_version")


def build(records: current.Records) -> pd.DataFrame:
    table, stale = records.trials, records.stale
    keys = table.select(_KEYS).to_pandas()
    keys["stale"], keys["config"] = stale, pd.arrays.ArrowExtensionArray(table["config"])
    order, ranks = standings(keys)
    floor_us = _latest_floors(keys)[order]

    columns = {name: _field(name, table[name].take(order)) for name in tables.SCHEMA.names}
    parameters = {
        column_of(name): _parameter(table[tables.PARAMETER + name].take(order)) for name in tables.parameters(table)
    }
    time_us = columns["time_us"].where(columns["time_us"] > 0)
    columns |= parameters | {
        "rank": pd.Series(ranks),
        "floor_us": pd.Series(floor_us),
        "bandwidth_gbs": columns["moved_bytes"].astype(float) / time_us / 1e3,
        "floor_ratio": time_us / floor_us,
        "stale": pd.Series(stale[order]),
    }
    return pd.DataFrame({name: columns[name] for name in (*LEADING, *parameters, *TRAILING)}, copy=False)


def _latest_floors(rows: pd.DataFrame) -> NDArray[np.float64]:
    """Each sweep measures the floor again. The current rows of a workload share the latest, so that ratios compare."""
    ids = group_ids(rows, [*GROUP, "imported"])
    stale = rows["stale"].to_numpy()
    own = rows["floor_us"].to_numpy()
    known = np.where(stale, np.nan, own)
    latest = current.latest_rows(ids, np.where(np.isnan(known), -np.inf, rows["recorded_at"]))
    return np.where(stale, own, known[latest][ids])


def _field(name: str, column: pa.ChunkedArray) -> pd.Series:
    if column.type != tables.LABEL:
        return _series(column, nullable=name in _MAY_BE_MISSING)
    encoded = column.combine_chunks()
    labels, codes = pd.Index(encoded.dictionary.to_pandas()), encoded.indices.to_numpy()
    if name in _CATEGORIES:
        labels = pd.CategoricalIndex(labels, labels[np.bincount(codes, minlength=len(labels)) > 0].sort_values())
    return pd.Series(labels.take(codes), copy=False)


def _parameter(column: pa.ChunkedArray) -> pd.Series:
    if column.type != tables.MIXED:
        return _series(column, nullable=column.null_count > 0)
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    values = np.array([text and json.loads(text) for text in encoded.dictionary.to_pylist()], object)
    return pd.Series(values[encoded.indices.to_numpy()], dtype=object)


def _series(column: pa.ChunkedArray, *, nullable: bool) -> pd.Series:
    series: pd.Series = column.to_pandas(types_mapper=_NULLABLE.get if nullable else None, deduplicate_objects=False)
    # Arrow lends numbers read-only, and users write to their frames.
    return series.copy()
