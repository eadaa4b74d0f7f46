"""The files of a store: their names and their version."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias

from tuner.errors import TunerError

StrPath: TypeAlias = str | os.PathLike[str]
Stamp: TypeAlias = tuple[int, ...]

FORMAT = "tile-tuner-store"
VERSION = 1
"""Raised only when an older reader would misread a file. Readers skip fields that they do not know and give missing
ones their defaults, so a new field with a default needs no new version."""

JOURNAL = ".jsonl"
SEALED = ".parquet"
_OWN_NAME = re.compile(r"trials-\d{8}T\d{12}Z-[0-9a-f]{8}")


def new_stem() -> str:
    """A name that no other writer on any machine will choose, and that sorts by time."""
    return f"trials-{datetime.now(UTC):%Y%m%dT%H%M%S%f}Z-{os.urandom(4).hex()}"


def has_own_name(path: Path) -> bool:
    return _OWN_NAME.match(path.name) is not None


def find(folders: Iterable[Path], suffix: str, *, recursive: bool) -> list[Path]:
    """The visible files with this suffix, oldest writer first."""
    found: set[Path] = set()
    for folder in folders:
        for parent, children, names in os.walk(folder):
            children[:] = [child for child in children if recursive and not child.startswith(".")]
            found.update(Path(parent, name) for name in names if name.endswith(suffix) and not name.startswith("."))
    return sorted(found, key=lambda path: (path.name, path))


def stamp(path: Path) -> Stamp:
    """It changes when the file does."""
    try:
        status = path.stat()
    except OSError:
        return ()  # Reading it will fail too, and say so.
    return status.st_ino, status.st_size, status.st_mtime_ns


def shipped_stores() -> list[Path]:
    """The results that come with the package: inside it in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "results" if (package / "results").is_dir() else package.parent / "results"
    return [store for name in ("h100", "h200") if (store := folder / name).is_dir()]


def check_version(path: Path, version: int) -> None:
    if version > VERSION:
        raise TunerError(
            f"{path} has store format {version}, and this release reads up to {VERSION}. "
            "Upgrade tile-tuner, or use another folder."
        )


def warn_of_damage(path: Path, problem: str) -> None:
    warnings.warn(
        f"{path} is damaged: {problem}. All intact trials are used, and a sweep measures lost ones again.",
        stacklevel=2,
    )
