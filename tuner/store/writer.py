"""A store, open for adding to."""

from __future__ import annotations

import logging
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tuner.errors import TunerError
from tuner.records import Funnel, Trial
from tuner.store import files, journal

if TYPE_CHECKING:
    import pyarrow as pa

_log = logging.getLogger(__name__)


class Store:
    """A folder of results. Any number of processes may add to it at once: each writes a journal of its own.

    Use it in a `with` block, whose end seals the journal into Parquet. A journal that is never sealed loses nothing.
    """

    def __init__(self, folder: files.StrPath) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self._journal: tuple[Path, FileIO] | None = None
        self._turn = threading.Lock()
        with self._writing():
            if self.folder.exists() and not self.folder.is_dir():
                raise TunerError(f"Cannot write results to {self.folder}: it is a file. Name a folder.")
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def add(self, record: Trial | Funnel) -> None:
        """Once this returns, the record outlives the process, however that ends."""
        with self._writing():
            if self._journal is None:
                path = self.folder / (files.new_stem() + files.JOURNAL)
                self._journal = path, journal.create(path)
            journal.append(self._journal[1], record)

    def add_all(self, trials: Sequence[Trial]) -> None:
        """Writes many trials straight to a sealed file: all of them, or none."""
        from tuner.store import sealing

        with self._writing():
            sealing.write(self.folder, files.new_stem(), trials, [])

    def add_table(self, table: pa.Table) -> int:
        """Seals the rows of a table that the folder does not hold yet, all or none, and returns their number."""
        from tuner.store import current, parquet, reader, tables

        stored, _ = reader.joined(reader.read([self.folder], {}).values())
        known = tables.parameters(stored)
        for name in tables.parameters(table):
            if name not in known and (alike := [each for each in known if each.lower() == name.lower()]):
                _log.warning("%s has a parameter %r, which %r does not match.", self.folder, alike[0], name)
        new = current.news(table, stored)
        if len(new):
            with self._writing():
                parquet.write(self.folder / f"{files.new_stem()}-{len(new):06}{files.SEALED}", new, [])
        return len(new)

    def trials(self, *, op: str) -> list[Trial]:
        """The latest record of each of the op's trials in this folder, whatever its context. None is imported."""
        return trials_in(self.folder, op=op)

    def close(self) -> None:
        """Seals the journals that dead writers left here, then its own."""
        with self._turn:
            own, self._journal = self._journal, None
            paths = journal.find([self.folder])
            if own is None and not paths:
                return
            from tuner.store import sealing

            for path in paths:
                sealing.seal_if_abandoned(path)
            if own is not None:
                with own[1]:
                    sealing.seal(*own)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._turn:
                yield
        except OSError as error:
            raise TunerError(
                f"Cannot write results to {self.folder}: {error.strerror or error}. "
                "Name a folder that can be written and has free space. Nothing stored before is lost."
            ) from error


def trials_in(folder: Path, *, op: str) -> list[Trial]:
    """What `Store.trials` gives, for a folder that need not be writable."""
    if not journal.find([folder]) and not files.find([folder], files.SEALED, recursive=False):
        return []  # A first sweep does not wait for PyArrow to load.

    from tuner.store.index import index_of

    return index_of(folder).trials(op)
