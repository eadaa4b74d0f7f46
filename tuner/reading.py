"""The limits on a file that a user hands in. Past them it is refused before any work is done on it."""

import gzip
import os
from pathlib import Path
from typing import Any

from tuner.errors import TunerError

MAX_DEPTH = 50
MAX_BITS = 4096
"""Of an integer. Python refuses to print one a few times larger."""


def read_at_most(path: Path, most_bytes: int, *, gzipped: bool = False) -> bytes:
    with gzip.open(path) if gzipped else path.open("rb") as file:
        # A pipe and a gzip file do not say how much they hold.
        if os.fstat(file.fileno()).st_size <= most_bytes and len(data := file.read(most_bytes + 1)) <= most_bytes:
            return data
    raise TunerError(f"{path} holds more than {most_bytes:,} bytes, the most for a file of its kind. Split it.")


def checked_document(document: Any, path: Path | str) -> Any:
    """Parsed JSON or TOML, once it is known that all of it can be walked, stored and printed."""
    level = [document]
    for _ in range(MAX_DEPTH):
        inner: list[Any] = []
        for value in level:
            if isinstance(value, dict | list):
                inner += [*value, *value.values()] if isinstance(value, dict) else value
            elif isinstance(value, str) and not value.isascii() and value.encode(errors="replace").decode() != value:
                raise TunerError(f"{path}: {value[:80]!a} is not valid Unicode; correct it")
            elif isinstance(value, int) and value.bit_length() > MAX_BITS:
                raise TunerError(f"{path} has an integer of more than {MAX_BITS:,} bits; correct it")
        if not (level := inner):
            return document
    raise too_deep(path)


def too_deep(path: Path | str) -> TunerError:
    return TunerError(f"{path} is nested more than {MAX_DEPTH} deep; flatten it")
