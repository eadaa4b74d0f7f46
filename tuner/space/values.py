"""The values that parameters and constants may have, and the checks on them as a user wrote them."""

import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import TypeAlias

import numpy as np

from tuner.errors import TunerError
from tuner.reading import MAX_BITS

Value: TypeAlias = int | float | bool | str
Config: TypeAlias = dict[str, Value]
Parameters: TypeAlias = Mapping[str, tuple[Value, ...]]

MAX_VALUES = 1_000_000
"""For one parameter."""
MAX_PARAMETERS = 500


def plain(value: object, place: str) -> Value:
    """The value as a Python int, float, bool or str."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, int | float | str):
        raise TunerError(f"{place}: {reprlib.repr(value)} is not an int, float, bool or string")
    if isinstance(value, float) and math.isnan(value):
        raise TunerError(f"{place}: nan equals nothing, not even itself; use another value")
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise TunerError(f"{place}: an integer has more than {MAX_BITS:,} bits; use a smaller one")
    return value


def typed(value: Value) -> tuple[type, Value]:
    """A key that tells 1, 1.0 and True apart, as a kernel may."""
    return type(value), value


def checked_parameters(parameters: object) -> dict[str, tuple[Value, ...]]:
    given = _by_name(parameters, "parameters")
    if len(given) > MAX_PARAMETERS:
        raise TunerError(f"there are {len(given):,} parameters, past the limit of {MAX_PARAMETERS}; tune fewer at once")
    return {name: _checked_values(name, values) for name, values in given.items()}


def checked_constants(constants: object) -> dict[str, Value]:
    return {name: plain(value, f"constant {name!r}") for name, value in _by_name(constants, "constants").items()}


def to_dicts(columns: Mapping[str, Iterable[Value]]) -> Iterator[Config]:
    """A dict for each row, until a column ends: so with no columns, never."""
    rows = zip(*columns.values(), strict=False) if columns else repeat(())
    return map(dict, map(zip, repeat(tuple(columns)), rows))


def spell(values: Mapping[str, Value]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def _by_name(given: object, what: str) -> Mapping[str, object]:
    if not isinstance(given, Mapping):
        raise TunerError(f"{what} must be a dict by name, not {reprlib.repr(given)}")
    for name in given:
        if not isinstance(name, str) or not name:
            raise TunerError(f"{what}: {name!r} is not a name; use a string such as 'BLOCK_M'")
    return given


def _checked_values(name: str, given: object) -> tuple[Value, ...]:
    place = f"parameter {name!r}"
    if isinstance(given, np.ndarray):
        given = given.tolist()
    if not isinstance(given, list | tuple | range):
        example = [given] if isinstance(given, int | float | str) else [16, 32, 64]
        raise TunerError(f"{place}: {reprlib.repr(given)} is not a list of values; write one, such as {example}")
    if not given:
        raise TunerError(f"{place} has no values; give it at least one")
    if given[MAX_VALUES:]:
        raise TunerError(f"{place} has more than {MAX_VALUES:,} values; list fewer, or use a larger step")
    if isinstance(given, range):
        return tuple(given)
    values: dict[tuple[type, Value], Value] = {}
    for each in given:
        value = plain(each, place)
        if typed(value) in values:
            raise TunerError(f"{place} lists {value!r} twice; remove one")
        values[typed(value)] = value
    return tuple(values.values())
