"""What each operator and function of an expression does to Python values: what Python does, within a size limit."""

import operator
from collections.abc import Callable
from typing import Any

from tuner.reading import MAX_BITS

FAILURES = (ArithmeticError, TypeError, ValueError)
"""What an operation raises for operands that it cannot take."""


def _within_limit(bits: int) -> None:
    """For the integers that `*`, `**` and `<<` make, and for the characters of a repeated string."""
    if bits > MAX_BITS:
        raise OverflowError(f"a result passes the limit of {MAX_BITS} bits or characters")


def _sized(value: Any) -> Any:
    if isinstance(value, int):
        _within_limit(value.bit_length())
    return value


def _multiply(a: Any, b: Any) -> Any:
    for text, times in ((a, b), (b, a)):
        if isinstance(text, str) and isinstance(times, int):
            _within_limit(len(text) * times)
    return _sized(a * b)


def _modulo(a: Any, b: Any) -> Any:
    if isinstance(a, str):
        raise TypeError("% takes numbers, not a string")
    return a % b


def _power(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int) and a and b > 0:
        _within_limit((a.bit_length() - 1) * b)
    return _sized(a**b)


def _shift_left(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int) and a:
        _within_limit(a.bit_length() + b)
    return a << b


def cdiv(a: Any, b: Any) -> Any:
    """Division rounded up, of numbers or arrays."""
    return -(-a // b)


def _is_pow2(a: Any) -> bool:
    """One of 1, 2, 4, ...; a float such as the 4.0 of `8 / 2` counts."""
    return bool(a >= 1 and a % 1 == 0 and int(a).bit_count() == 1)


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": _multiply,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": _modulo,
    "**": _power,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": _shift_left,
    ">>": operator.rshift,
    "negative": operator.neg,
    "positive": operator.pos,
    "min": min,
    "max": max,
    "abs": abs,
    "cdiv": cdiv,
    "is_pow2": _is_pow2,
    **COMPARISONS,
}
