"""One writer's append-only file: a header, then a line of JSON for each record.

The writer holds a lock on the file itself, which the kernel drops however the process ends. So anyone can tell a live
journal from an abandoned one, even in a folder that is read-only or was copied from another machine.
"""

from __future__ import annotations

import fcntl
import json
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path

import msgspec

from tuner.errors import TunerError
from tuner.reading import checked_document
from tuner.records import Funnel, Trial
from tuner.store import files
from tuner.store.columns import plain
from tuner.writing import replacing


@dataclass
class Contents:
    trials: list[Trial] = field(default_factory=list)
    funnels: list[Funnel] = field(default_factory=list)
    damaged: bool = False


@dataclass(frozen=True)
class _Header:
    format: str
    version: int


@dataclass(frozen=True)
class _Line:
    trial: Trial | None = None
    funnel: Funnel | None = None


def find(folders: list[Path], *, recursive: bool = False) -> list[Path]:
    return [path for path in files.find(folders, files.JOURNAL, recursive=recursive) if files.has_own_name(path)]


def create(path: Path) -> FileIO:
    """A new journal, which is locked and has its header before anyone else can see it."""
    with replacing(path) as draft:
        file = FileIO(draft, "a+")
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            _write(file, {"format": files.FORMAT, "version": files.VERSION})
        except BaseException:
            file.close()
            raise
    return file


def append(file: FileIO, record: Trial | Funnel) -> None:
    _write(file, {"trial" if isinstance(record, Trial) else "funnel": vars(record)})


def _write(file: FileIO, entry: dict[str, object]) -> None:
    # The standard encoder, because msgspec writes inf and NaN as null.
    line = json.dumps(entry, default=plain, ensure_ascii=False).encode(errors="replace") + b"\n"
    start = file.tell()
    try:
        while line:
            line = line[file.write(line) :]
    except BaseException:
        # Half a line would spoil the next record too.
        file.truncate(file.seek(start))
        raise


def try_lock(file: FileIO) -> bool:
    """Locks a journal until it is closed, unless it is in use. Readers share their lock; a writer does not."""
    try:
        fcntl.flock(file, (fcntl.LOCK_EX if file.writable() else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def read(path: Path) -> Contents:
    try:
        with FileIO(path) as file:
            live = not try_lock(file)
            data = file.readall()
    except FileNotFoundError:
        return Contents()  # It was sealed a moment ago.
    except OSError as error:
        files.warn_of_damage(path, f"it cannot be read ({error.strerror})")
        return Contents(damaged=True)
    return parse(path, data[: data.rfind(b"\n") + 1] if live else data)


def _fits_a_table(trial: Trial) -> bool:
    return all(abs(value) < 2**63 for value in vars(trial).values() if isinstance(value, int))


def parse(path: Path, data: bytes) -> Contents:
    """The intact records, with a warning if there is anything else."""
    contents = Contents()
    broken = []
    for number, text in enumerate(data.splitlines(), 1):
        try:
            document = json.loads(text.decode())
            if b"\\u" in text:  # Only an escape can spell half a character.
                checked_document(document, path)
            line = msgspec.convert(document, _Header if number == 1 else _Line)
        except (ValueError, RecursionError, TunerError, msgspec.ValidationError):
            line = None
        match line:
            case _Header(version=version):
                files.check_version(path, version)
            case _Line(trial=Trial() as trial) if _fits_a_table(trial):
                contents.trials.append(trial)
            case _Line(funnel=Funnel() as funnel):
                contents.funnels.append(funnel)
            case _:
                broken.append(number)
    if broken or not data:
        others = f", nor can {len(broken) - 1} more" if len(broken) > 1 else ""
        files.warn_of_damage(path, f"line {broken[0]} cannot be read{others}" if broken else "it is empty")
        contents.damaged = True
    return contents
