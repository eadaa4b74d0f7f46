"""Python's operations on whole arrays of values.

NumPy does the work wherever it provably gives Python's answer. Everything else (big integers, strings, powers of
floats) is done by `OPERATIONS` one element at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tuner.space.operations import COMPARISONS, FAILURES, OPERATIONS, cdiv

Array: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]

_INT64 = 2**63
_EXACT_AS_FLOAT = 2**53


@dataclass(frozen=True, slots=True)
class Column:
    values: Array
    """bool, int64, float64 or object. No operation can tell True from 1, so a bool may be held as either."""
    bound: int = 1
    """No integer in an int64 or float64 array is larger in magnitude."""
    raised: Mask | None = None
    """Where Python would have raised. The values there mean nothing."""
    ints: Mask | None = None
    """In a float64 array, where Python would hold an int, as for the 4 of `min(A / B, 4)`. Those are held exactly."""

    def take(self, indices: Array) -> Column:
        """From a one-dimensional column, where an array of one element stands for all."""
        raised, ints = (None if each is None else each.take(indices, mode="clip") for each in (self.raised, self.ints))
        return Column(self.values.take(indices, mode="clip"), self.bound, raised, ints)

    def objects(self) -> Array:
        """The values with their Python types."""
        objects = self.values.astype(object, copy=False)
        return objects if self.ints is None else np.where(self.ints, self.values.astype(np.int64), objects)

    def fits_floats(self) -> bool:
        return self.values.dtype != object and self.bound <= _EXACT_AS_FLOAT

    def is_int(self) -> Mask:
        """For a column of numbers."""
        return np.array([self.values.dtype.kind != "f"]) if self.ints is None else self.ints

    def truth(self) -> Mask:
        return self.values.astype(bool, copy=False)


def column_of(values: Sequence[Any]) -> Column:
    """The narrowest column that holds these values exactly."""
    types = set(map(type, values))
    if types == {bool}:
        return Column(np.array(values, bool))
    if types <= {int, bool} and (bound := max(map(abs, values))) < _INT64:
        return Column(np.array(values, np.int64), bound)
    if types == {float}:
        return Column(np.array(values, np.float64))
    if types <= {int, bool, float}:
        ints = [type(each) is not float for each in values]
        if (bound := max(map(abs, compress(values, ints)))) <= _EXACT_AS_FLOAT:
            return Column(np.array(values, np.float64), bound, ints=np.array(ints))
    return Column(np.array(values, object))


def either(a: Mask | None, b: Mask | None) -> Mask | None:
    return b if a is None else a if b is None else a | b


def only(where: Mask, raised: Mask | None) -> Mask | None:
    """The failures that happen, given that their expression is reached only `where`."""
    return None if raised is None else where & raised


def choose(test: Mask, a: Column, b: Column) -> Column:
    """`a if test else b`, with each value keeping its type."""
    raised = either(only(test, a.raised), None if b.raised is None else only(~test, b.raised))
    bound = max(a.bound, b.bound)
    if "f" not in (a.values.dtype.kind, b.values.dtype.kind):
        return Column(np.where(test, a.values, b.values), bound, raised)
    if a.fits_floats() and b.fits_floats():
        return Column(np.where(test, a.values, b.values), bound, raised, np.where(test, a.is_int(), b.is_int()))
    return Column(np.where(test, a.objects(), b.objects()), bound, raised)


def apply(operation: str, *operands: Column) -> Column:
    """One of `OPERATIONS`, on one or two columns that broadcast together."""
    kinds = {operand.values.dtype.kind for operand in operands}
    result = None
    if kinds <= {"b", "i"}:
        result = _on_integers(operation, operands[0], operands[-1])
    elif all(operand.fits_floats() for operand in operands):
        result = _on_floats(operation, operands[0], operands[-1])
    result = result or _one_by_one(OPERATIONS[operation], operands)
    for operand in operands:
        if operand.raised is not None:
            result = replace(result, raised=either(result.raised, operand.raised))
    return result


def _on_integers(operation: str, a: Column, b: Column) -> Column | None:
    if operation in COMPARISONS:
        return Column(COMPARISONS[operation](a.values, b.values))
    x, y = a.values.astype(np.int64, copy=False), b.values.astype(np.int64, copy=False)
    larger = max(a.bound, b.bound)
    match operation:
        case "+" | "-" if a.bound + b.bound < _INT64:
            return Column(OPERATIONS[operation](x, y), a.bound + b.bound)
        case "*" if a.bound * b.bound < _INT64:
            return Column(x * y, a.bound * b.bound)
        case "/" if larger <= _EXACT_AS_FLOAT:
            return _divide(operation, x, y, 1)
        case "//" | "cdiv":
            return _divide(operation, x, y, a.bound)
        case "%":
            return _divide(operation, x, y, b.bound)
        case "**" if y.min() >= 0 and (most := int(y.max())) < 64 and a.bound**most < _INT64:
            return Column(x**y, max(a.bound**most, 1))
        case "<<" if y.min() >= 0 and (most := int(y.max())) < 64 and a.bound << most < _INT64:
            return Column(x << y, a.bound << most)
        case ">>" if y.min() >= 0:
            return Column(x >> np.minimum(y, 63), a.bound)
        case "&" | "|" | "^" if 2 * larger < _INT64 // 2:
            return Column(OPERATIONS[operation](x, y), 2 * larger)
        case "min" | "max":
            return Column((np.minimum if operation == "min" else np.maximum)(x, y), larger)
        case "negative" | "positive" | "abs":
            return Column(OPERATIONS[operation](x), a.bound)
        case "is_pow2":
            return Column((x > 0) & (x & (x - 1) == 0))
    return None


def _on_floats(operation: str, a: Column, b: Column) -> Column | None:
    x, y = a.values.astype(np.float64, copy=False), b.values.astype(np.float64, copy=False)
    if operation in COMPARISONS:
        return Column(COMPARISONS[operation](x, y))
    match operation:
        case "min" | "max":
            return choose(y < x if operation == "min" else y > x, b, a)
        case "is_pow2":
            return Column((x >= 1) & (np.frexp(x)[0] == 0.5))
        case "/":
            return _divide(operation, x, y, 1)
        case "//" | "cdiv" | "%":
            result = _divide(operation, x, y, max(a.bound, b.bound))
        case "+" | "-":
            result = Column(OPERATIONS[operation](x, y), a.bound + b.bound)
        case "*":
            result = Column(x * y, a.bound * b.bound)
        case "negative" | "positive" | "abs":
            result = Column(OPERATIONS[operation](x), a.bound)
        case _:
            return None
    if not (a.is_int().any() and b.is_int().any()):
        return replace(result, bound=1)
    return replace(result, ints=a.is_int() & b.is_int()) if result.fits_floats() else None


_DIVISIONS: dict[str, Callable[[Array, Array], Array]] = {
    "/": np.true_divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "cdiv": cdiv,
}


def _divide(operation: str, x: Array, y: Array, bound: int) -> Column:
    zero = y == 0
    return Column(_DIVISIONS[operation](x, y), bound, zero if zero.any() else None)


def _one_by_one(operation: Callable[..., Any], operands: Sequence[Column]) -> Column:
    def attempt(*values: Any) -> Any:
        try:
            return operation(*values)
        except FAILURES:
            return None

    results = np.frompyfunc(attempt, len(operands), 1)(*(operand.objects() for operand in operands))
    raised = results == None  # noqa: E711 - compares each element
    if raised.any():
        results[raised] = 0 if raised.all() else results[~raised][0]  # a stand-in that keeps the column narrow
    column = column_of(results.ravel().tolist())
    ints = None if column.ints is None else column.ints.reshape(results.shape)
    return Column(column.values.reshape(results.shape), column.bound, raised if raised.any() else None, ints)
