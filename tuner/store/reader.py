"""Gathers the records of journals and sealed files, while writers come and go."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import pyarrow as pa

from tuner.errors import TunerError
from tuner.records import Funnel
from tuner.store import files, journal, parquet, tables

_MOST_THREADS = 8


@dataclass(frozen=True, eq=False)
class Part:
    """One reading of one file."""

    trials: pa.Table
    funnels: list[Funnel]
    stamp: files.Stamp | None = None
    """Of a sealed file, from before it was read."""

    @cached_property
    def workloads(self) -> list[tuple[str, str]]:
        """The pairs of an op and a workload that it may have records of."""
        tried = product(self.trials["op"].unique().to_pylist(), self.trials["workload"].unique().to_pylist())
        return list(dict.fromkeys([*tried, *((each.op, each.workload) for each in self.funnels)]))


def read_under(paths: Sequence[files.StrPath]) -> tuple[pa.Table, list[Funnel]]:
    """The records under folders that a user named."""
    folders = [Path(path).expanduser() for path in paths]
    for folder in folders:
        if folder.is_file():
            raise TunerError(f"{folder} is a file. Give a folder of results; `tuner import` makes one from timings.")
        if not folder.is_dir():
            raise TunerError(f"There is no folder {folder}. Give one that a sweep has written its results to.")
    return joined(read(folders, {}, recursive=True).values())


def read(folders: list[Path], known: Mapping[Path, Part], *, recursive: bool = False) -> dict[Path, Part]:
    """Every file, in the order of writing. A sealed file that is `known`, and has not changed, is not read again."""
    parts = {}
    # Journals come first. One is removed only after its sealed file is in place, so whatever this loop misses is in
    # the listing that follows it.
    for path in journal.find(folders, recursive=recursive):
        contents = journal.read(path)
        parts[path] = Part(tables.from_trials(contents.trials), contents.funnels)
    unread = {}
    for path in files.find(folders, files.SEALED, recursive=recursive):
        stamp = files.stamp(path)
        if (part := known.get(path)) and part.stamp == stamp:
            parts[path] = part
        else:
            unread[path] = stamp
    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as threads:
        for path, records in zip(unread, threads.map(parquet.read, unread), strict=True):
            if records:
                parts[path] = Part(*records, unread[path])
    return dict(sorted(parts.items(), key=lambda pair: (pair[0].name, pair[0])))


def joined(parts: Collection[Part]) -> tuple[pa.Table, list[Funnel]]:
    """All their records. A trial may be there more than once."""
    return tables.concatenate([part.trials for part in parts]), [each for part in parts for each in part.funnels]
