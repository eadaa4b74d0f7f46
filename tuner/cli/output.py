"""Printing. Results go to stdout and all else to stderr; no text is read as markup, and none is cut short."""

from __future__ import annotations

import json
import logging
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
from rich.console import Console
from rich.text import Text

_LABEL_COLUMNS = 56

stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(text: str = "", *, indent: int = 0, style: str = "") -> None:
    """Print a line of the result. It wraps under its indent on a terminal, and stays one line in a pipe."""
    _print(stdout, printable(text), indent, style)


def tell(text: str, *, style: str = "") -> None:
    """Print a line that is not part of the result."""
    _print(stderr, text, 0, style)


def printable(text: str) -> str:
    """With escapes for what stdout cannot encode, as Python writes to stderr."""
    return text.encode(stdout.encoding, "backslashreplace").decode(stdout.encoding)


def _print(console: Console, text: str, indent: int, style: str) -> None:
    whole = Text(text, style=style)  # It drops control characters.
    if not console.is_terminal:
        print(" " * indent + whole.plain.rstrip(), file=console.file, flush=True)
        return
    for line in whole.wrap(console, max(console.width - indent, 20)):
        line.rstrip()
        console.print(Text(" " * indent) + line, soft_wrap=True)


class Figure(NamedTuple):
    """A row of `say_figures`. Without a number it is a heading or a remark."""

    depth: int
    label: str
    number: int | None = None


def say_figures(rows: Sequence[Figure]) -> None:
    """Print labels with their numbers in a column. A long label, such as a rule named by its text, goes on below."""
    numbered = [row for row in rows if row.number is not None]
    width = min(max((2 * row.depth + len(row.label) for row in numbered), default=0), _LABEL_COLUMNS)
    digits = max((len(f"{row.number:,}") for row in numbered), default=0)
    for depth, label, number in rows:
        indent, room = 2 + 2 * depth, width - 2 * depth
        if number is None:
            say(label, indent=indent)
            continue
        first, *rest = textwrap.wrap(label, room, break_long_words=False, break_on_hyphens=False) or [""]
        say(f"{first:<{room}}  {number:>{digits},}", indent=indent)
        for line in rest:
            say(line, indent=indent + 4)


def print_json(result: Any) -> None:
    """Strict JSON: NaN and the infinities become null."""
    print(json.dumps(json.loads(msgspec.json.encode(result)), indent=2))


def config_text(config: Mapping[str, Any]) -> str:
    return " ".join(
        f"{name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in config.items()
    )


def time_text(time_us: float, spread_us: float | None = None) -> str:
    """At least three significant digits, always in microseconds so that lines compare at a glance."""
    decimals = 2 if time_us < 10 else 1 if time_us < 1000 else 0
    spread = f" +-{spread_us:,.{decimals}f}" if spread_us else ""
    return f"{time_us:,.{decimals}f}{spread} us"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class _Notes(logging.Handler):
    """Prints each note once, though every job of a file may raise it."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        line = " ".join(["warning:" if is_warning else "note:", *record.getMessage().split()])
        if line not in self._printed:
            self._printed.add(line)
            tell(line, style="yellow" if is_warning else "")


@contextmanager
def notes_to_stderr() -> Iterator[None]:
    """Print the library's log and Python's warnings, one line each."""
    logger, handler = logging.getLogger("tuner"), _Notes()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
