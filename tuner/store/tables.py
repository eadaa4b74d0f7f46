"""Trials as an Arrow table: a column for each field of `Trial`, then one for each parameter.

The `config` column is the exact record. The parameter columns repeat it, so that a million trials load without parsing
a million configs.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import pyarrow as pa

from tuner.records import Trial
from tuner.store.columns import from_text, plain, to_text

PARAMETER = "config."
"""Starts the name of a parameter's column in memory, where it must not meet a field's."""
MIXED = pa.large_string()
"""The type of a parameter whose values have no type in common. Each value is JSON text."""
LABEL = pa.dictionary(pa.int32(), pa.string())
"""The type of text that many trials share."""

_TYPES = {"int": pa.int64(), "float": pa.float64(), "bool": pa.bool_()}
_UNSHARED = ("config", "launches")
SCHEMA = pa.schema(
    (
        field.name,
        pa.large_string() if field.name in _UNSHARED else _TYPES.get(str(field.type).removesuffix(" | None"), LABEL),
    )
    for field in fields(Trial)
)


def parameters(table: pa.Table) -> list[str]:
    return [name.removeprefix(PARAMETER) for name in table.column_names if name.startswith(PARAMETER)]


def from_trials(trials: Sequence[Trial]) -> pa.Table:
    cells = {name: [getattr(trial, name) for trial in trials] for name in SCHEMA.names}
    configs = cells["config"]
    cells["config"] = [to_text(config) for config in configs]
    shared = {id(options): options for options in cells["options"]}
    texts = {key: to_text(options) for key, options in shared.items()}
    cells["options"] = [texts[id(options)] for options in cells["options"]]
    # A compiler's output need not be valid Unicode.
    cells["reason"] = [reason.encode(errors="replace") for reason in cells["reason"]]
    table = pa.table(cells, schema=SCHEMA)
    for name in dict.fromkeys(name for config in configs for name in config):
        table = table.append_column(PARAMETER + name, parameter_column([config.get(name) for config in configs]))
    return table


def to_trials(table: pa.Table) -> list[Trial]:
    order = parameters(table)
    return [
        Trial(**row | {"config": from_text(row["config"], order), "options": json.loads(row["options"])})
        for row in table.select(SCHEMA.names).to_pylist()
    ]


def repeated(trial: Trial, count: int) -> pa.Table:
    """A table with the same fields in every row, and no parameters."""
    return from_trials([trial]).select(SCHEMA.names).take(pa.repeat(0, count))


def concatenate(tables: Sequence[pa.Table]) -> pa.Table:
    """One table, in which a parameter has one type and is null for the trials that lack it."""
    found: dict[str, set[pa.DataType]] = {}
    for table in tables:
        for name in parameters(table):
            found.setdefault(PARAMETER + name, set()).add(table[PARAMETER + name].type)
    types = {name: _common_type(each) for name, each in found.items()}
    parts = [
        pa.table(
            {name: table[name] for name in SCHEMA.names}
            | {name: _converted(table, name, wanted) for name, wanted in types.items()}
        )
        for table in tables
    ]
    return pa.concat_tables(parts) if parts else SCHEMA.empty_table()


def parameter_column(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values))
    if any(kind.__module__ == "numpy" for kind in kinds):
        values = [plain(value) if hasattr(value, "dtype") else value for value in values]
    wanted = _common_type(_type_of(value) for _, value in {(type(value), value) for value in values})
    if wanted == MIXED:
        return _as_text(values)
    if wanted == pa.float64():
        values = [value if value is None else float(value) for value in values]
    return pa.array(values, wanted)


def _type_of(value: Any) -> pa.DataType:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return MIXED
    return pa.infer_type([value])


def _common_type(types: Iterable[pa.DataType]) -> pa.DataType:
    distinct = set(types) - {pa.null()}
    if distinct == {pa.int64(), pa.float64()}:
        return pa.float64()
    return distinct.pop() if len(distinct) == 1 else MIXED


def _converted(table: pa.Table, name: str, wanted: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if name not in table.column_names:
        return pa.nulls(len(table), wanted)
    column = table[name]
    if wanted == MIXED and column.type != MIXED:
        encoded = column.combine_chunks().dictionary_encode()
        return _as_text(encoded.dictionary.to_pylist()).take(encoded.indices)
    return column.cast(wanted, safe=False)


def _as_text(values: list[Any]) -> pa.Array:
    return pa.array([value if value is None else to_text(value) for value in values], MIXED)
