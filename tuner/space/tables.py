"""Combinations of values for some of the parameters, packed into one integer each.

A *code* is an index into a parameter's values. A *key* holds one bit field of codes for each parameter of its table,
the first declared in the highest bits. So joining tables is an addition, and sorted keys are in product order.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from tuner.space.columns import Array
from tuner.space.values import Parameters

_LONG_AXIS = 1024


@dataclass(frozen=True)
class Packing:
    fields: Mapping[str, tuple[int, int]]
    """For each parameter, in declared order, its lowest bit and its mask."""
    dtype: type[Any]

    @staticmethod
    def of(names: Collection[str], parameters: Parameters) -> Packing:
        widths = {name: (len(values) - 1).bit_length() for name, values in parameters.items() if name in names}
        bit = total = sum(widths.values())
        fields = {}
        for name, width in widths.items():
            bit -= width
            fields[name] = bit, (1 << width) - 1
        # One bit stays spare, so that the key after the last can be formed.
        return Packing(fields, np.int32 if total <= 30 else np.int64 if total <= 62 else object)

    def unpack(self, keys: Array, name: str) -> Array:
        bit, mask = self.fields[name]
        return np.asarray((keys >> bit) & mask, np.intp)

    def pack(self, codes: Iterable[tuple[str, Array]]) -> Array:
        keys: Array = reduce(np.add, (each.astype(self.dtype) << self.fields[name][0] for name, each in codes))
        return keys


@dataclass(frozen=True, eq=False)
class Table:
    packing: Packing
    keys: Array

    @staticmethod
    def of_parameter(name: str, parameters: Parameters) -> Table:
        packing = Packing.of([name], parameters)
        return Table(packing, np.arange(len(parameters[name]), dtype=packing.dtype))

    @property
    def names(self) -> Collection[str]:
        return self.packing.fields.keys()

    def __len__(self) -> int:
        return len(self.keys)

    def codes(self, name: str) -> Array:
        return self.packing.unpack(self.keys, name)

    def repacked(self, packing: Packing) -> Array:
        """Its keys in another packing, whose other fields are zero."""
        if packing == self.packing:
            return self.keys
        return packing.pack((name, self.codes(name)) for name in self.names if name in packing.fields)


def combinations(tables: Iterable[Table]) -> int:
    return math.prod(map(len, tables))


def crossed(arrays: Sequence[Array]) -> list[Array]:
    """Each array along an axis of its own. Those of one element need none, which keeps within NumPy's 64 axes."""
    shaped, axes = [], 0
    for array in reversed(arrays):
        shaped.append(array.reshape(-1, *[1] * axes))
        axes += len(array) > 1
    return shaped[::-1]


def join(tables: Sequence[Table], packing: Packing) -> Array:
    """The keys of every combination of the tables' rows, on the axes of `crossed`."""
    parts = crossed([table.repacked(packing) for table in tables])
    return reduce(np.add, parts) if parts else np.zeros(1, packing.dtype)


def pieces(tables: Sequence[Table], most: int) -> Iterator[Sequence[Table]]:
    """The tables' product, cut into products of at most so many combinations."""
    if combinations(tables) <= most:
        yield tables
        return
    # What is computed from an uncut table alone is computed again for every piece, so a long one is cut first. Short
    # ones are cut from the outside, which leaves NumPy's inner loop whole.
    axis, table = max(enumerate(tables), key=lambda each: len(each[1]))
    least = _LONG_AXIS
    if len(table) <= least:
        axis, table = next((axis, table) for axis, table in enumerate(tables) if len(table) > 1)
        least = 1
    step = max(least, most * len(table) // combinations(tables))
    for start in range(0, len(table), step):
        part = replace(table, keys=table.keys[start : start + step])
        yield from pieces([*tables[:axis], part, *tables[axis + 1 :]], most)
