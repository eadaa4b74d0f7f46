"""Puts a file in place, whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tuner.errors import TunerError


def write(texts: Mapping[Path, str]) -> None:
    """No file is replaced until all are written."""
    with ExitStack() as drafts:
        for out, text in texts.items():
            drafts.enter_context(writing_to(out))
            if out.exists() and not out.is_file():
                raise TunerError(f"Cannot write {out}: it is a folder or a device. Name a file.")
            # A link stays a link, and what it points to is replaced.
            target = out.resolve()
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = drafts.enter_context(replacing(target))
            draft.write_text(text, encoding="utf-8", newline="")
            if target.exists():
                shutil.copymode(target, draft)


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    """Turns the file system's errors into a message that names `out`."""
    try:
        yield
    except OSError as error:
        raise TunerError(
            f"Cannot write {out}: {error.strerror}. Name a file in a folder that can be written and has free space."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a hidden file to write, which takes the place of `path` once it is whole and on the disk."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        yield draft
        _sync(draft)
        draft.replace(path)
        _sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Removes what a killed `replacing` left of the files whose names start with the stem of `path`."""
    for draft in path.parent.glob(f".{path.stem}*.tmp"):
        draft.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
