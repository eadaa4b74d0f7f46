"""Turns a journal into a Parquet file. The journal goes last, so that a kill at any step loses nothing."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path

from tuner.errors import TunerError
from tuner.records import Funnel, Trial
from tuner.store import current, files, journal, parquet, reader, tables
from tuner.store.index import index_of
from tuner.writing import remove_drafts


def write(folder: Path, stem: str, trials: Sequence[Trial], funnels: Sequence[Funnel]) -> None:
    """Writes the records, unless they would tell a reader nothing new."""
    if not trials and (not funnels or _are_known(folder, funnels)):
        return
    # A journal that was copied while it grew is sealed in both places. The count keeps the shorter file from replacing
    # the longer when the folders are merged.
    path = folder / f"{stem}-{len(trials) + len(funnels):06}{files.SEALED}"
    parquet.write(path, current.latest_trials(tables.from_trials(trials)), funnels)


def _are_known(folder: Path, funnels: Sequence[Funnel]) -> bool:
    parts = index_of(folder).sealed({(each.op, each.workload) for each in funnels})
    return current.change_nothing(funnels, *reader.joined(parts))


def seal(path: Path, file: FileIO) -> None:
    """Seals a journal that this process has locked. If that fails it stays, and is read as before."""
    try:
        file.seek(0)
        contents = journal.parse(path, file.readall())
        remove_drafts(path)
        write(path.parent, path.stem, contents.trials, contents.funnels)
        if contents.damaged:
            path.rename(path.with_suffix(".damaged"))
        else:
            path.unlink(missing_ok=True)
    except (OSError, TunerError) as error:
        warnings.warn(f"{path} could not be sealed into Parquet, and is kept as it is: {error}", stacklevel=2)


def seal_if_abandoned(path: Path) -> None:
    # Another writer may seal it first, and in a shared folder it may belong to another user.
    with suppress(FileNotFoundError, PermissionError), FileIO(path, "r+") as file:
        if journal.try_lock(file) and path.exists():
            seal(path, file)
