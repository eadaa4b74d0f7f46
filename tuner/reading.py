"""Reads a file that a user hands in. Past a limit it is refused, before any work is done on it."""

import gzip
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from tuner.errors import TunerError

MAX_DOCUMENT_BYTES = 2**23
MAX_DEPTH = 50
MAX_BITS = 4096
"""Of an integer. Python refuses to print one a few times larger."""


def read_at_most(path: Path, most_bytes: int, *, gzipped: bool = False) -> bytes:
    with gzip.open(path) if gzipped else path.open("rb") as file:
        # A pipe and a gzip file do not say how much they hold.
        if os.fstat(file.fileno()).st_size <= most_bytes and len(data := file.read(most_bytes + 1)) <= most_bytes:
            return data
    raise TunerError(f"{path} holds more than {most_bytes:,} bytes, the most for a file of its kind. Split it.")


def read_document(path: Path) -> Any:
    """What a `.json` file holds as JSON, or any other as TOML."""
    is_json = path.suffix.lower() == ".json"
    try:
        text = re.sub(r"\r\n?", "\n", read_at_most(path, MAX_DOCUMENT_BYTES).decode("utf-8-sig"))
        return checked_document(json.loads(text) if is_json else tomllib.loads(text), path)
    except TunerError:  # It is a ValueError too.
        raise
    except RecursionError:
        raise _too_deep(path) from None
    except OSError as error:
        raise TunerError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise TunerError(f"{path} is not UTF-8 text (see byte {error.start}); save it as UTF-8") from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        # The line's repr shows what an editor hides, such as a no-break space.
        number = re.search(r"line (\d+)", str(error))
        line = "".join(text.split("\n")[int(number[1]) - 1 :][:1]).strip(" \t") if number else ""
        quote = f", in {line[:80]!r}" if line else ""
        fix = "; JSON allows no comments, and no comma before a closing bracket" if is_json else ""
        raise TunerError(f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}{quote}{fix}") from None
    except ValueError as error:
        raise TunerError(f"{path} has a number that cannot be read ({str(error).partition(';')[0]})") from None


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
    raise _too_deep(path)


def _too_deep(path: Path | str) -> TunerError:
    return TunerError(f"{path} is nested more than {MAX_DEPTH} deep; flatten it")
