"""Gathers the records of journals and sealed files, while writers come and go."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from tuner.errors import TunerError
from tuner.records import Funnel
from tuner.store import files, journal, parquet, tables

_MOST_THREADS = 8


def read_under(paths: Sequence[files.StrPath]) -> tuple[pa.Table, list[Funnel]]:
    """The records under folders that a user named."""
    folders = [Path(path).expanduser() for path in paths]
    for folder in folders:
        if folder.is_file():
            raise TunerError(f"{folder} is a file. Give the folder of results that holds it, {folder.parent}.")
        if not folder.is_dir():
            raise TunerError(f"There is no folder {folder}. Give one that a sweep has written its results to.")
    return read(folders, recursive=True)


def read(folders: list[Path], *, recursive: bool = False, journals: bool = True) -> tuple[pa.Table, list[Funnel]]:
    """Every record, in the order of writing. A trial may be there more than once."""
    parts = {}
    # Journals come first. One is removed only after its sealed file is in place, so whatever this loop misses is in
    # the listing that follows it.
    for path in journal.find(folders, recursive=recursive) if journals else []:
        contents = journal.read(path)
        parts[path] = tables.from_trials(contents.trials), contents.funnels
    sealed = files.find(folders, files.SEALED, recursive=recursive)
    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as threads:
        parts |= {path: part for path, part in zip(sealed, threads.map(parquet.read, sealed), strict=True) if part}
    ordered = [parts[path] for path in sorted(parts, key=lambda path: path.name)]
    return tables.concatenate([table for table, _ in ordered]), [each for _, funnels in ordered for each in funnels]
