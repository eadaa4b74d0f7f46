"""Members in product order: from a position to its codes, back again, and all at once as a dataframe.

Groups of linked parameters may interleave in declared order. Fixing the parameters one after another narrows each
group to a run of its sorted keys, and the members that remain are the product of those runs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from tuner.space.columns import Array, Mask
from tuner.space.tables import Packing, Table, combinations, join
from tuner.space.values import Parameters, Value

if TYPE_CHECKING:
    import pandas as pd

_ROWS_IN_CACHE = 1 << 15


class ProductOrder:
    """For the product of tables that are not empty."""

    def __init__(self, parameters: Parameters, tables: Sequence[Table]) -> None:
        self._columns = {name: column for column, name in enumerate(parameters)}
        self._value_counts = np.array([len(values) for values in parameters.values()])
        self._tables = [replace(table, keys=np.sort(table.keys)) for table in tables]
        self._filtered = [
            table for table in self._tables if len(table) < math.prod(len(parameters[name]) for name in table.names)
        ]
        """Those of which a rule has removed a row."""
        self._size = combinations(tables)
        self._dtype: type[Any] = np.int64 if self._size < 2**63 else object
        home = {name: table for table in self._tables for name in table.names}
        self._steps = [
            (table, table.packing.fields[list(names)[-1]][0])
            for table, names in groupby((name for name in parameters if name in home), key=home.__getitem__)
        ]
        """Neighbouring parameters of one table are fixed in one step: the table, and the lowest bit that it fixes."""

    def codes(self, positions: Array) -> Array:
        offsets = positions.astype(self._dtype)
        runs = _Runs(self._tables, self._size, self._dtype)
        keys = {}
        for table, bit in self._steps:
            rows = runs.start[table] + offsets // runs.members_per_row(table)
            keys[table] = table.keys[rows.astype(np.intp)]
            offsets = offsets - runs.narrow(table, keys[table], bit)
        codes = np.zeros((len(positions), len(self._columns)), np.intp)
        for table in self._tables:
            for name in table.names:
                codes[:, self._columns[name]] = table.packing.unpack(keys[table], name)
        return codes

    def has(self, codes: Array) -> Mask:
        found: Mask = np.all((codes >= 0) & (codes < self._value_counts), axis=1)
        for table in self._filtered:
            wanted = self._keys(table, codes)
            found &= table.keys.take(table.keys.searchsorted(wanted), mode="clip") == wanted
        return found

    def positions(self, codes: Array) -> Array:
        members = np.flatnonzero(self.has(codes))
        positions = np.full(len(codes), -1, self._dtype)
        positions[members] = 0
        runs = _Runs(self._tables, self._size, self._dtype)
        for table, bit in self._steps:
            positions[members] += runs.narrow(table, self._keys(table, codes[members]), bit)
        return positions

    def _keys(self, table: Table, codes: Array) -> Array:
        return table.packing.pack((name, codes[:, self._columns[name]]) for name in table.names)


class _Runs:
    """For each of many configs, the rows of each table that agree with the parameters fixed so far."""

    def __init__(self, tables: Sequence[Table], size: int, dtype: type[Any]) -> None:
        self._dtype = dtype
        self._members: Array = np.array([size], dtype)
        self.start: dict[Table, Array | int] = dict.fromkeys(tables, 0)
        self._length: dict[Table, Array | int] = {table: len(table) for table in tables}

    def members_per_row(self, table: Table) -> Array:
        return self._members // self._length[table]

    def narrow(self, table: Table, keys: Array, bit: int) -> Array:
        """Fix the table's fields down to this bit, and give the number of members skipped over."""
        per_row = self.members_per_row(table)
        lowest = keys >> bit << bit
        start, stop = (table.keys.searchsorted(key).astype(self._dtype) for key in (lowest, lowest + (1 << bit)))
        skipped: Array = (start - self.start[table]) * per_row
        self.start[table], self._length[table] = start, stop - start
        self._members = per_row * (stop - start)
        return skipped


def build_frame(parameters: Parameters, tables: Sequence[Table], size: int) -> pd.DataFrame:
    import pandas as pd

    packing = Packing.of(parameters, parameters)
    keys = np.sort(join(sorted(tables, key=len), packing), axis=None) if size else np.zeros(0, packing.dtype)
    values = {name: _typed_array(each) for name, each in parameters.items()}
    columns: dict[str, Array] = {}
    for dtype in {each.dtype for each in values.values()}:  # one allocation is large enough to get huge pages
        names = [name for name, each in values.items() if each.dtype == dtype]
        columns.update(zip(names, np.empty((len(names), size), dtype), strict=True))
    for start in range(0, size, _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        for name, column in columns.items():
            if len(values[name]) == 1:
                column[rows] = values[name]
            else:
                values[name].take(packing.unpack(keys[rows], name), out=column[rows], mode="clip")
    return pd.DataFrame({name: columns[name] for name in parameters}, index=pd.RangeIndex(size), copy=False)


def _typed_array(values: Sequence[Value]) -> Array:
    """int64, float64 or bool where every value is of that type; otherwise the Python objects themselves."""
    types = set(map(type, values))
    if types in ({bool}, {float}) or (types == {int} and all(-(2**63) <= int(value) < 2**63 for value in values)):
        return np.array(values)
    return np.array(values, object)
