"""Trials as an Arrow table: a column for each field of `Trial`, then one for each parameter.

The `config` column is the exact record. The parameter columns repeat it, so that a million trials load without parsing
a million configs.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from itertools import chain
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

BLANK = Trial(op="", workload="", variant="", gpu="", arch="", config={}, status="ok")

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
    shared = {id(options): options for options in cells["options"]}
    texts = {key: to_text(options) for key, options in shared.items()}
    cells["options"] = [texts[id(options)] for options in cells["options"]]
    # A compiler's output need not be valid Unicode.
    cells["reason"] = [reason.encode(errors="replace") for reason in cells["reason"]]
    return from_columns(cells | config_columns(cells["config"]))


def from_columns(columns: Mapping[str, Any], blank: Trial = BLANK) -> pa.Table:
    """A table from arrays or lists, by their names in it. A field that has none gets its value from `blank`."""
    if missing := [name for name in SCHEMA.names if name not in columns]:
        defaults = from_trials([blank]).select(missing).take(pa.repeat(0, len(columns["config"])))
        columns = {**columns, **{name: defaults[name] for name in missing}}
    shown = [pa.field(name, values.type) for name, values in columns.items() if name.startswith(PARAMETER)]
    schema = pa.schema([*SCHEMA, *shown])
    return pa.table([columns[name] for name in schema.names], schema=schema)


def config_columns(configs: Sequence[Mapping[str, Any]]) -> dict[str, pa.Array]:
    """The `config` column, and one for each parameter."""
    names = dict.fromkeys(chain.from_iterable(configs))
    shown = {PARAMETER + name: parameter_column([config.get(name) for config in configs]) for name in names}
    return {"config": pa.array(map(to_text, configs), pa.large_string()), **shown}


def to_trials(table: pa.Table) -> list[Trial]:
    order = parameters(table)
    cells = {name: _cells(table[name]) for name in SCHEMA.names}
    cells["config"] = [from_text(text, order) for text in cells["config"]]
    options = {text: json.loads(text) for text in set(cells["options"])}
    cells["options"] = [options[text] for text in cells["options"]]
    return [Trial(**dict(zip(cells, row, strict=True))) for row in zip(*cells.values(), strict=True)]


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """The column's values. Rows with the same label share one string."""
    cells: list[Any] = column.to_numpy().tolist() if column.type == LABEL else column.to_pylist()
    return cells


def concatenate(tables: Sequence[pa.Table]) -> pa.Table:
    """One table, in which a parameter has one type and is null for the trials that lack it."""
    if not tables:
        return SCHEMA.empty_table()
    found: dict[str, set[pa.DataType]] = {}
    for table in tables:
        for name in parameters(table):
            found.setdefault(PARAMETER + name, set()).add(table[PARAMETER + name].type)
    for name, types in found.items():
        if len(types) > 1:
            tables = [_converted(table, name, _common_type(types)) for table in tables]
    # Every later step would pay for each file's chunk, and for merging the labels of all.
    return pa.concat_tables(tables, promote_options="default").combine_chunks()


def parameter_column(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values))
    if any(kind.__module__ == "numpy" for kind in kinds):
        values = [plain(value) if hasattr(value, "dtype") else value for value in values]
    # 1, 1.0 and True are equal, so their types keep them apart.
    wanted = _common_type(_type_of(value) for _, value in set(zip(map(type, values), values, strict=True)))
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


def _converted(table: pa.Table, name: str, wanted: pa.DataType) -> pa.Table:
    if (index := table.schema.get_field_index(name)) < 0 or (column := table[name]).type == wanted:
        return table
    if wanted != MIXED:
        return table.set_column(index, name, column.cast(wanted, safe=False))
    encoded = column.combine_chunks().dictionary_encode()
    return table.set_column(index, name, _as_text(encoded.dictionary.to_pylist()).take(encoded.indices))


def _as_text(values: list[Any]) -> pa.Array:
    return pa.array([value if value is None else to_text(value) for value in values], MIXED)
